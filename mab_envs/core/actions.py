"""Validation of actions, which kernels use as unchecked indices."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mab_envs.arrays import Actions, Ints
from mab_envs.checks import is_array_in_range
from mab_envs.compiled.decorators import assume_nonnegative, state
from mab_envs.core.declaration import Declaration
from mab_envs.errors import InvalidValueError


@state
class ActionBounds(NamedTuple):
    """The range of the actions, for kernels."""

    low: float
    high: float

    def contains(self, action: Any) -> bool:
        """Return whether `action` is in the range."""
        return (self.low <= action) & (action <= self.high)

    def contains_all(self, actions: Actions, start: int, stop: int) -> bool:
        """Return whether the actions of the runs from `start` to `stop` are in the range."""
        valid_count = 0
        for offset in range(stop - start):  # without an early exit, the loop is vectorized
            valid_count += self.contains(actions[assume_nonnegative(start + offset)])
        return valid_count == stop - start


@state
class SlateBounds(ActionBounds):
    """The range of the arms in a slate."""

    def contains(self, action: Ints) -> bool:
        """Return whether each entry of the slate `action` is in the range."""
        is_valid = True
        for position in range(len(action)):
            is_valid &= (self.low <= action[position]) & (action[position] <= self.high)
        return is_valid


def create_action_bounds(spec: Declaration) -> ActionBounds:
    """Return the bounds of the actions of `spec`."""
    return (SlateBounds if spec.slate_size else ActionBounds)(*spec.action_range)


def validate_actions(actions: ArrayLike, spec: Declaration, runs: int | None) -> Actions:
    """Return a new array with one valid action per run. `runs` is None for a single environment.

    The array is flat, or [run, position] for slates.
    """
    array, action_shape = np.asarray(actions), (spec.slate_size,) if spec.slate_size else ()
    shape = action_shape if runs is None else (runs, *action_shape)
    if array.shape != shape and not (spec.continuous and array.shape == (*shape, 1)):
        expected = "one action" if runs is None else f"{runs} actions, one for each run"
        if spec.slate_size:
            expected += f" (an action is a vector of {spec.slate_size} arms)"
        raise InvalidValueError(f"expected {expected}, got an array of shape {array.shape}")
    low, high = spec.action_range
    number_type = "number" if spec.continuous else "whole number"
    array = array.reshape(-1, *action_shape)
    if array.dtype.kind in "iu" and not spec.continuous and is_array_in_range(array, low, high):
        return array.astype(np.int64)
    if array.dtype.kind in "iuf":
        valid = (array >= low) & (array <= high)
        if array.dtype.kind == "f":
            valid &= np.isfinite(array) if spec.continuous else array == np.floor(array)
        if valid.all():
            return array.astype(np.float64) if spec.continuous else array.astype(np.int64)
        array = array[~valid]
    invalid_action = array.ravel().tolist()[0]
    raise InvalidValueError(
        f"an action must be a {number_type} from {low:.10g} to {high:.10g}, got {invalid_action!r}"
    )
