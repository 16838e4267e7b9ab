"""The vector environment through which a rollout steps wrapped and third-party environments."""

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from mab_envs.arrays import Floats
from mab_envs.envs.env import ProblemEnv
from mab_envs.errors import InvalidValueError

StepOutput = tuple[object, SupportsFloat, bool, bool, dict[str, object]]
MISSING_REGRET_MESSAGE = 'the environment of a comparison must report info["regret"]'


def _get_regret(info: dict[str, Any]) -> float:
    if "regret" not in info:
        raise InvalidValueError(MISSING_REGRET_MESSAGE)
    regret = float(info["regret"])  # a vector environment takes its dtype from the first info
    if not math.isfinite(regret):
        raise InvalidValueError(f'info["regret"] must be a finite number, got {regret}')
    return regret


def _collect_regrets(infos: Sequence[dict[str, Any]]) -> Floats:
    with contextlib.suppress(KeyError):
        regrets = np.fromiter(map(operator.itemgetter("regret"), infos), np.float64, len(infos))
        if np.count_nonzero(np.isfinite(regrets)) == len(infos):
            return regrets
    return np.array(list(map(_get_regret, infos)))


class RegretValidator(gym.Wrapper):
    """Validates `info["regret"]`, and drops the other entries except a slate's "feedback"."""

    def step(self, action: object) -> StepOutput:
        """Step the wrapped environment and process its info."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        kept: dict[str, object] = {"regret": _get_regret(info)}
        if "feedback" in info and isinstance(self.unwrapped, ProblemEnv):
            kept["feedback"] = info["feedback"]
        return observation, reward, terminated, truncated, kept


class LockstepVectorEnv(gym.vector.SyncVectorEnv):
    """A `SyncVectorEnv` for one episode of equal length in each environment.

    It omits the autoreset and the merging of infos, which take longer than a bandit's step.

    Args:
        env_functions: The functions that create the environments.
        has_regret: Whether `step` returns each `info["regret"]`.
        has_feedback: Whether `step` returns each `info["feedback"]`.
    """

    def __init__(
        self, env_functions: Sequence[Callable[[], gym.Env]], has_regret: bool, has_feedback: bool
    ) -> None:
        super().__init__(env_functions)
        self._has_regret, self._has_feedback = has_regret, has_feedback
        # `step` validates all regrets at once.
        self._steps = [(env.env if type(env) is RegretValidator else env).step for env in self.envs]

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step each environment, and return the results in new arrays."""
        pairs = zip(self._steps, iterate(self.action_space, actions), strict=True)
        outputs = [step(action) for step, action in pairs]
        observations, rewards, terminated, truncated, infos = zip(*outputs, strict=True)
        merged_infos = {"regret": _collect_regrets(infos)} if self._has_regret else {}
        if self._has_feedback:
            merged_infos["feedback"] = np.array([info["feedback"] for info in infos])
        return (
            self._stack_observations(observations),
            np.fromiter(rewards, np.float64),
            np.fromiter(terminated, np.bool_),
            np.fromiter(truncated, np.bool_),
            merged_infos,
        )

    def _stack_observations(self, observations: tuple[object, ...]) -> object:
        space = self.single_observation_space
        if isinstance(space, Box | Discrete):
            stacked = np.array(observations)
            if (stacked.shape[1:], stacked.dtype) == (space.shape, space.dtype):
                return stacked
        # Gymnasium's function is slower, but it converts or rejects any other observation.
        return concatenate(space, observations, create_empty_array(space, self.num_envs))  # type: ignore[arg-type]
