"""Validation of the rewards, masks and observations that callers pass to an agent."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from agents.core.env_info import EnvInfo
from mab_envs.arrays import Bools, Floats, Floats32
from mab_envs.checks import MAX_MAGNITUDE, is_array_in_range
from mab_envs.core.declaration import Declaration
from mab_envs.errors import InvalidValueError

UNBOUNDED_REWARD_RANGE = (-MAX_MAGNITUDE, MAX_MAGNITUDE)
_REAL_DTYPE_KINDS = "biuf"
_MIN_PROPENSITY = 1e-200  # Sums of importance weights stay finite.


def validate_rewards(
    rewards: ArrayLike, num_envs: int | None, reward_range: tuple[float, float], agent: object
) -> Floats:
    """Return a new array with one reward per run. `num_envs` is None for a single environment."""
    array = np.asarray(rewards)
    if array.shape != _get_batch_shape(num_envs):
        raise InvalidValueError(f"expected one reward for each run, got the shape {array.shape}")
    array, (low, high) = array.ravel(), reward_range
    if array.dtype.kind in _REAL_DTYPE_KINDS:
        array = array.astype(np.float64)
        if is_array_in_range(array, low, high):
            return array
        array = array[~((array >= low) & (array <= high))]
    is_unbounded = reward_range == UNBOUNDED_REWARD_RANGE
    expected = "finite rewards" if is_unbounded else f"rewards in [{low:g}, {high:g}]"
    raise InvalidValueError(f"{agent!r} needs {expected}, got {array.tolist()[0]!r}")


def validate_propensities(propensities: ArrayLike, num_envs: int | None) -> Floats:
    """Return a new array with one probability in (0, 1] per run."""
    array = np.asarray(propensities)
    if array.shape != _get_batch_shape(num_envs):
        raise InvalidValueError(f"expected one propensity per action, got the shape {array.shape}")
    array = array.ravel()
    if array.dtype.kind in _REAL_DTYPE_KINDS:
        is_valid = (array.astype(np.float64) >= _MIN_PROPENSITY) & (array <= 1)
        if is_valid.all():
            return array.astype(np.float64)
        array = array[~is_valid]
    raise InvalidValueError(f"a propensity must be in (0, 1], got {array.tolist()[0]!r}")


def validate_mask(mask: ArrayLike, env_info: EnvInfo) -> Bools:
    """Return the [run, arm] mask, given one mask for all runs or one for each run."""
    spec, array = env_info.declaration, np.asarray(mask)
    spec.require_scalar_action("an action mask")
    if spec.continuous:
        raise InvalidValueError("a mask needs arms, but this problem has a continuous action")
    shape = (env_info.num_envs or 1, spec.arms)
    if array.shape not in (shape, shape[1:]):
        raise InvalidValueError(
            f"a mask needs one flag for each of {spec.arms} arms, got the shape {array.shape}"
        )
    if array.dtype != np.bool_ and not ((array == 0) | (array == 1)).all():
        raise InvalidValueError("a mask must contain only True and False, or 1 and 0")
    if not array.any(axis=-1).all():
        raise InvalidValueError("a mask must leave at least one arm available")
    return np.broadcast_to(array.astype(np.bool_), shape)


def validate_contexts(observations: object, env_info: EnvInfo) -> Floats32:
    """Return the [run, feature] contexts, which are the last entries of each observation."""
    spec, runs = env_info.declaration, env_info.num_envs or 1
    array = np.asarray(observations)
    shape = (*_get_batch_shape(env_info.num_envs), *(env_info.observation_space.shape or ()))
    if array.shape != shape or array.dtype.kind not in _REAL_DTYPE_KINDS:
        raise InvalidValueError(
            f"expected an observation of shape {shape}, got {observations!r:.60}"
        )
    contexts = array.reshape(runs, -1)[:, -spec.context_size :]
    if isinstance(spec.context_space, Discrete):
        is_valid = (contexts >= 0) & (contexts < spec.contexts) & (contexts == np.floor(contexts))
        expected = f"an integer from 0 to {spec.contexts - 1}"
    else:
        is_valid, expected = abs(contexts) <= np.finfo(np.float32).max, "finite"
    if not is_valid.all():
        raise InvalidValueError(f"an observation must be {expected}, got {contexts[~is_valid][0]}")
    return contexts.astype(np.float32)


def create_context_writer(env_info: EnvInfo, context: Floats32) -> Callable[[object], bool] | None:
    """Return the fast path of `validate_contexts` for one run, or None if there is no context.

    The function copies an observation's context into `context`, and returns True. It returns False
    for an observation that is invalid or of an unusual type, which `validate_contexts` must handle.
    """
    spec, shape, context_view = env_info.declaration, env_info.observation_space.shape, context.data
    context_size, context_count = spec.context_size, spec.contexts

    def write_index(observation: Any) -> bool:
        is_valid = type(observation) in (int, np.int64) and 0 <= observation < context_count
        if is_valid:
            context_view[0] = observation
        return is_valid

    def write_features(observation: object) -> bool:
        if type(observation) is not np.ndarray:
            return False
        if observation.dtype != context.dtype or observation.shape != shape:
            return False
        context[:] = observation[-context_size:]
        return math.isfinite(sum(context_view))

    if not context_size:
        return None
    if isinstance(spec.context_space, Discrete):
        return write_index if shape == () else lambda observation: False
    return write_features if shape and len(shape) == 1 else lambda observation: False


class StepCounterCheck:
    """Raises an error if the first observations of an external environment count the steps.

    An agent with one table row for each context would never visit the same row twice.
    """

    # A real context could count up or down by chance over fewer than MIN_STEPS steps.
    MIN_STEPS, MAX_STEPS = 8, 32

    def __init__(self, spec: Declaration) -> None:
        self._step_count = min(spec.contexts - 1, spec.horizon or self.MAX_STEPS, self.MAX_STEPS)
        self._values: list[float] = []
        self.is_done = self._step_count < self.MIN_STEPS

    def add_observation(self, value: float) -> None:
        """Record the observation of the next step."""
        self._values.append(value)
        self.is_done |= set(np.diff(self._values)) not in (set(), {1}, {-1})
        if not self.is_done and len(self._values) >= self._step_count:
            raise InvalidValueError(
                f"the Discrete observation has counted from {self._values[0]:.0f} to {value:.0f}: "
                "is it a context? Set env.observation_is_context = False if it is a step counter, "
                "or True to learn separately for each value"
            )


def _get_batch_shape(num_envs: int | None) -> tuple[int, ...]:
    return () if num_envs is None else (num_envs,)
