"""The interface of problems whose action is a slate, which is a vector of arms, and its encoders.

A duel is a slate of two. The feedback of a step has one number in [0, 1] for each position.
"""

from typing import NamedTuple, Protocol

import numpy as np

from mab_envs.arrays import Floats, Floats32, Ints
from mab_envs.compiled.decorators import inline, state, truncate_to_uint32
from mab_envs.compiled.random import Key
from mab_envs.core.declaration import Declaration
from mab_envs.core.observations import FixedScale, StatisticsEncoder


class SlateProblemState(Protocol):
    """A batch of instances of a problem whose action is a slate."""

    def draw(self, run: int, key: Key, /) -> None:
        """Sample the instance of `run`."""

    def pull(
        self, run: int, slate: Ints, t: int, key: Key, feedback: Floats, /
    ) -> tuple[float, float]:
        """Write into `feedback`, which is 0 on entry, and return the reward and the regret."""


@state
class SlateBuffer(NamedTuple):
    """The `StepBuffer` of a problem whose action is a slate."""

    context: Floats32
    action: Ints  # [run, position]
    reward: Floats
    regret: Floats
    feedback: Floats  # [run, position]


@inline
def is_repeated(slate: Ints, position: int) -> bool:
    """Return whether the arm at `position` also occurs at an earlier position of `slate`."""
    is_found = False
    for earlier_position in range(position):
        is_found |= slate[earlier_position] == slate[position]
    return is_found


@inline
def count_examined_positions(feedback: Floats, is_cascade: bool) -> int:
    """Return the number of leading positions with an outcome. A cascade ends at its click."""
    if is_cascade:
        for position in range(len(feedback)):
            if feedback[position] > 0.0:
                return position + 1
    return len(feedback)


@state
class ItemEncoder(NamedTuple):
    """Encodes the statistics of each item's observed outcomes."""

    statistics: StatisticsEncoder
    is_cascade: bool

    def clear(self, run: int) -> None:
        """Reset the statistics of `run`."""
        self.statistics.clear(run)

    def add_feedback(self, run: int, slate: Ints, feedback: Floats, row: Floats32) -> None:
        """Update the columns of each examined item in `row`."""
        for position in range(count_examined_positions(feedback, self.is_cascade)):
            if not is_repeated(slate, position):
                arm = truncate_to_uint32(slate[position])
                self.statistics.update_observation(run, arm, feedback[position], row)


@state
class PairEncoder(NamedTuple):
    """Encodes the statistics of each ordered pair (i, j), at the index `i * arms + j`."""

    statistics: StatisticsEncoder
    arms: int

    def clear(self, run: int) -> None:
        """Reset the statistics of `run`."""
        self.statistics.clear(run)

    def add_feedback(self, run: int, slate: Ints, feedback: Floats, row: Floats32) -> None:
        """Update the columns of both orders of the pair. A duel of one arm has no information."""
        if slate[0] != slate[1]:
            for position in range(2):
                pair = truncate_to_uint32(slate[position] * self.arms + slate[1 - position])
                self.statistics.update_observation(run, pair, feedback[position], row)


@state
class LastSlateEncoder(NamedTuple):
    """Encodes each position of the last slate as a one-hot arm, followed by its feedback."""

    arms: int

    def clear(self, run: int) -> None:
        """Do nothing, because this encoder has no state."""

    def add_feedback(self, run: int, slate: Ints, feedback: Floats, row: Floats32) -> None:
        """Write `slate` and `feedback` into `row`."""
        for position in range(len(slate)):
            start = position * (self.arms + 1)
            for arm in range(self.arms):
                row[start + arm] = arm == slate[position]
            row[start + self.arms] = 2.0 * feedback[position] - 1.0


SlateEncoder = ItemEncoder | PairEncoder | LastSlateEncoder


def create_slate_encoder(spec: Declaration, runs: int, horizon: int) -> SlateEncoder:
    """Create the encoder that `spec.observation` and `spec.feedback` select, for `runs` runs."""
    if spec.observation == "last":
        return LastSlateEncoder(spec.arms)
    shape = (runs, spec.statistic_count)
    unit_scale = FixedScale(centre=0.5, inverse_spread=2.0, use_softsign=0.0)
    statistics = StatisticsEncoder(unit_scale, 1 / horizon, np.zeros(shape), np.zeros(shape))
    if spec.feedback == "duel":
        return PairEncoder(statistics, spec.arms)
    return ItemEncoder(statistics, spec.feedback == "cascade")
