"""A problem as a `gymnasium.Env`."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Discrete

from mab_envs.arrays import Actions
from mab_envs.checks import check_choice, check_integer
from mab_envs.compiled.cached_views import CachedViewsMixin
from mab_envs.core.actions import validate_actions
from mab_envs.core.problem import Problem
from mab_envs.core.provenance import attach_provenance
from mab_envs.core.seeding import RunSeed
from mab_envs.core.simulator import INVALID_REWARD_MESSAGE
from mab_envs.envs.rendering import RENDER_MODES, render
from mab_envs.envs.vector_simulator import (
    ASSIGNED_GENERATOR,
    VectorSimulator,
    check_reset_options,
    draw_seed,
)
from mab_envs.errors import InvalidValueError
from mab_envs.registration import make_problem


class _SlateWriter:
    """Stores slates as a memoryview stores scalars: a value of another type raises a TypeError."""

    def __init__(self, slates: Actions) -> None:
        self._slates = slates

    def __setitem__(self, run: int, slate: Any) -> None:
        is_array = type(slate) is np.ndarray and slate.dtype == np.int64
        if not is_array or np.shape(slate) != self._slates.shape[1:]:
            raise TypeError("the slate must be validated")
        self._slates[run] = slate


class _BoxWriter:
    """Stores a number or a sample of a `Box`. A value of another type raises a TypeError."""

    def __init__(self, actions: Actions) -> None:
        self._actions = actions.data

    def __setitem__(self, run: int, action: Any) -> None:
        is_sample = type(action) is np.ndarray and action.shape == (1,) and action.dtype.kind == "f"
        self._actions[run] = action.item() if is_sample else action


class ProblemEnv(CachedViewsMixin, gym.Env[Any, Any]):
    """A Gymnasium environment in which each episode is one run of a problem.

    Args:
        problem: An environment id, a `Problem` subclass or a `Problem` instance.
        render_mode: "ansi", "rgb_array" or None.
        **kwargs: The arguments of the problem.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        problem: Problem | type[Problem] | str,
        render_mode: str | None = None,
        **kwargs: object,
    ) -> None:
        self.render_mode = render_mode and check_choice("render_mode", render_mode, RENDER_MODES)
        self.problem = make_problem(problem, **kwargs)
        self.declaration = self.problem.declaration
        self._batch = VectorSimulator(self.problem, 1)
        self.action_space = copy.deepcopy(self.declaration.action_space)
        self.observation_space = copy.deepcopy(self._batch.observation_space)
        attach_provenance(self, self.problem)
        self._is_running = False
        super().reset(seed=self._batch.initial_seed.seed)
        self._create_cached_views()

    def _create_cached_views(self) -> None:
        state = self._batch.state
        row = state.observation[0]
        discrete = isinstance(self.observation_space, Discrete)
        self._fast_observe = (lambda: int(row.item())) if discrete else row.copy
        actions, buffer = state.pending_actions, state.simulator.buffer
        has_slates = self.declaration.slate_size > 0
        writer = _BoxWriter(actions) if self.declaration.continuous else actions.data
        # Unpacking one tuple is faster than looking up each attribute.
        self._fast_step = (
            _SlateWriter(actions) if has_slates else writer,
            self._batch.advance.bind_single_step(),
            self._fast_observe,
            buffer.reward.data,
            buffer.regret.data,
            has_slates,
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start the next run, or the first run of `seed`, and return its observation and info.

        `options["means"]` replaces the arm means of this episode.
        """
        means = None
        if options:
            check_reset_options(options, ("means",))
            means = self._batch.validate_means(options)
        if seed is not None:
            super().reset(seed=check_integer("seed", seed, 0))
            self._batch.restart(seed)
            if isinstance(seed, RunSeed):  # its integer value does not identify the run
                self._np_random_seed = seed
        elif self._np_random_seed == ASSIGNED_GENERATOR:
            self._batch.restart(draw_seed(self.np_random))
        else:
            self._batch.state.ended[0] = self._batch.started = True
            self._batch.advance.run(0, 1, False)
        if means is not None:
            self._batch.set_means(means)
        self._is_running = True
        return self._fast_observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Apply `action`. The info dictionary contains the regret, and a slate's feedback."""
        if not self._is_running:
            moment = "after the episode's end" if self._batch.started else "before the first step()"
            raise ResetNeeded(f"call reset() {moment}")
        actions, advance, observe, rewards, regrets, has_feedback = self._fast_step
        try:
            actions[0] = action
        except (TypeError, ValueError):
            actions[0] = validate_actions(action, self.declaration, None)[0]
        ended = advance()
        if not (ended or has_feedback):
            return observe(), rewards[0], False, False, {"regret": regrets[0]}
        if ended < 0:
            validate_actions(action, self.declaration, None)
            raise InvalidValueError(INVALID_REWARD_MESSAGE)
        self._is_running = not ended
        feedback = {"feedback": self._batch.get_feedback()[0]} if has_feedback else {}
        return observe(), rewards[0], ended == 1, False, {"regret": regrets[0], **feedback}

    def render(self) -> Any:
        """Return the current run as text or as an RGB array, according to `render_mode`."""
        return render(self._batch, 0, self.render_mode)

    @property
    def last_pull(self) -> tuple[Any, ...]:
        """The step count, the last action and the last reward, and the feedback of a slate."""
        return self._batch.get_last_pull(0)
