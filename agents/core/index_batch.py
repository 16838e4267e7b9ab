"""Evaluates an index formula for several rows in one loop.

The runs of a batch are usually at the same step `t`. In a flat loop over their arms, LLVM hoists
the terms that depend on `t` alone and vectorizes the rest, however few arms a row has.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from agents.core.arm_statistics import ArmStatistics
from agents.core.step_context import TIE_BREAK_STREAM, StepContext
from mab_envs.arrays import Floats, Ints
from mab_envs.compiled.argmax import (
    LANE_COUNT,
    count_bits,
    create_packed_rows,
    create_padded_table,
    find_lowest_bit,
    find_packed_max_bits,
    sample_set_bit,
)
from mab_envs.compiled.decorators import assume_nonnegative, likely, state
from mab_envs.compiled.random import split
from mab_envs.core.simulator import KERNEL_ERROR

_MAX_ENTRIES, _MAX_ROWS = 512, 64  # of a batch, which must fit in the L1 cache
_FIRST_ROW, _STOP_ROW, _T, _HAS_NAN = range(4)  # the entries of `IndexBatch.status`


class Formula(Protocol):
    """The `@state` tuple into which the methods and attributes of an `IndexPolicy` are compiled."""

    index: Callable[..., float]


class FormulaInputs(Protocol):
    """The [row, arm] tables of the arguments of a formula."""

    @property
    def arms(self) -> ArmStatistics:
        """The pulls and the means, whose rows are not padded."""

    @property
    def squared_deviations(self) -> Floats:
        """The sums of the squared deviations of the rewards from their mean."""

    def evaluate_formula(
        self, formula: Formula, mean: float, pulls: float, squared_deviations: float, t: int
    ) -> float:
        """Evaluate `formula` on the statistics of one arm at step `t`."""


@state
class IndexBatch(NamedTuple):
    """A cache of the indices of consecutive rows at one step, which is valid until any update."""

    indices: Floats  # packed rows
    padding: Floats  # a padded row of zeros
    status: Ints
    next_t: Ints  # [row]; it only selects the rows that are worth evaluating together
    max_rows: int

    def get_offset(self, formula: Formula, statistics: FormulaInputs, step: StepContext) -> int:
        """Return the offset of `step.row` in `indices`, after evaluating it if necessary."""
        status, row = self.status, step.row
        has_row = (status[_FIRST_ROW] <= row) & (row < status[_STOP_ROW])
        if not likely(has_row & (status[_T] == step.t)):
            self.evaluate_rows(formula, statistics, row, step.t)
        return (row - status[_FIRST_ROW]) * step.arms

    def write_scores(self, offset: int, step: StepContext) -> bool:
        """Copy the row at `offset` to `step.scores`, and return whether an index is NaN."""
        has_nan = False
        for arm in range(step.arms):
            index = step.scores[arm] = self.indices[assume_nonnegative(offset + arm)]
            has_nan |= np.isnan(index)
        return has_nan

    def select_arm(self, offset: int, step: StepContext) -> int:
        """Return `step.best()` of the row at `offset`, or `KERNEL_ERROR` if an index is NaN."""
        bits = 0
        if likely((not step.masked) & (step.arms <= LANE_COUNT) & (self.status[_HAS_NAN] == 0)):
            bits = find_packed_max_bits(self.indices, offset, self.padding, step.arms)
        if likely(count_bits(bits) == 1):  # `step.key` is then never derived
            return find_lowest_bit(bits)
        if bits:
            return sample_set_bit(bits, split(step.key, TIE_BREAK_STREAM))
        return KERNEL_ERROR if self.write_scores(offset, step) else step.best()

    def evaluate_rows(
        self, formula: Formula, statistics: FormulaInputs, first_row: int, t: int
    ) -> None:
        """Evaluate `first_row` and the rows after it that are at the same step."""
        pulls, _, mean = statistics.arms
        stop_row, max_row = first_row + 1, min(first_row + self.max_rows, len(self.next_t))
        next_t, arm_count = self.next_t[first_row], pulls.shape[1]
        while stop_row < max_row and self.next_t[assume_nonnegative(stop_row)] == next_t:
            stop_row += 1
        self.status[_T] = 0  # in case the formula raises an exception
        has_nan = False
        for i in range((stop_row - first_row) * arm_count):
            flat_index = assume_nonnegative(first_row * arm_count + i)
            squares = statistics.squared_deviations.flat[flat_index]
            index = self.indices[i] = statistics.evaluate_formula(
                formula, mean.flat[flat_index], pulls.flat[flat_index], squares, t
            )
            has_nan |= np.isnan(index)
        self.status[_HAS_NAN] = has_nan
        self.status[_FIRST_ROW], self.status[_STOP_ROW], self.status[_T] = first_row, stop_row, t

    def invalidate(self, step: StepContext) -> None:
        """Discard the indices after an update of `step.row`."""
        self.status[_T] = 0
        self.next_t[step.row] = step.t + 1


def create_index_batch(rows: int, arms: int, contexts: int) -> IndexBatch:
    """Return an empty cache. With several contexts, a step reads few of the adjacent rows."""
    max_rows = 1 if contexts > 1 else max(min(_MAX_ENTRIES // arms, _MAX_ROWS), 1)
    return IndexBatch(
        indices=create_packed_rows(max_rows, arms),
        padding=create_padded_table(1, arms, 0.0)[0],
        status=np.zeros(4, np.int64),
        next_t=np.ones(rows, np.int64),
        max_rows=max_rows,
    )
