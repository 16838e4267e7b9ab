"""The compiled state and the step kernel of the Gymnasium environments."""

from typing import NamedTuple

import numpy as np

from mab_envs.arrays import Actions, Bools, Floats32, Ints
from mab_envs.compiled.decorators import assume_nonnegative, inline, state
from mab_envs.core.actions import ActionBounds, create_action_bounds
from mab_envs.core.delay_calendar import FeedbackBuffer, create_feedback_buffer
from mab_envs.core.feedback_schedule import FeedbackSchedule
from mab_envs.core.observations import create_observation_encoder, create_observation_space
from mab_envs.core.problem import Problem
from mab_envs.core.protocols import ContextEncoder, ObservationEncoder
from mab_envs.core.regression_encoder import create_context_encoder
from mab_envs.core.simulator import (
    KERNEL_ERROR,
    SimulatorState,
    SlateSimulatorState,
    create_simulator_state,
    create_step_buffer,
    get_arm_index,
)
from mab_envs.core.slates import SlateEncoder, create_slate_encoder

INVALID_ACTION = -2


@state
class EnvState(NamedTuple):
    """A simulator together with each run's step counter, observation and delayed rewards."""

    simulator: SimulatorState
    summary: ObservationEncoder
    context_encoder: ContextEncoder
    delay_buffer: FeedbackBuffer
    observation: Floats32
    t: Ints
    ended: Bools
    pending_actions: Actions  # not yet validated
    action_bounds: ActionBounds

    def reset_run(self, run: int) -> None:
        """Start the next episode of `run`."""
        self.simulator.reset_run(run)
        self.summary.clear(run)
        self.context_encoder.clear(run)
        for i in range(self.observation.shape[1]):
            self.observation[run, i] = 0.0
        self.simulator.buffer.reward[run] = self.simulator.buffer.regret[run] = 0.0
        self.t[run] = 0

    def apply_action(self, run: int) -> None:
        """Apply the pending action of `run` and increment its step counter."""
        self.simulator.buffer.action[run] = self.pending_actions[run]
        self.simulator.pull(run, self.t[run])
        self.t[run] += 1

    def update_observation(self, run: int) -> None:
        """Add the last reward of `run` to its observation."""
        buffer = self.simulator.buffer
        arm, reward = get_arm_index(buffer.action[run]), buffer.reward[run]
        self.summary.update_observation(run, arm, reward, self.observation[run])
        self.context_encoder.add_reward(run, arm, reward, buffer.context[run])

    def write_remaining_time(self, run: int, column: int) -> None:
        """Write the remaining fraction of the horizon into `column` of the observation."""
        horizon = self.simulator.horizon
        self.observation[run, column] = (horizon - self.t[run]) * (1.0 / horizon)

    def sample_context(self, run: int) -> None:
        """Sample the context of the next step, unless the episode has ended."""
        if self.t[run] < self.simulator.horizon:
            self.simulator.sample_context(run, self.t[run])

    def write_context(self, run: int, context_start: int) -> None:
        """Copy the context to the end of the observation."""
        context = self.simulator.buffer.context
        for i in range(context.shape[1]):
            self.observation[run, assume_nonnegative(context_start + i)] = context[run, i]
        self.context_encoder.write_predictions(run, context[run], self.observation[run])


@state
class DelayedEnvState(EnvState):
    """The `EnvState` of a problem whose rewards are delayed or batched."""

    def update_observation(self, run: int) -> None:
        """Buffer the last reward of `run`, and add the rewards that are due to its observation."""
        buffer, delay_buffer, row = self.simulator.buffer, self.delay_buffer, self.observation[run]
        arm, reward = get_arm_index(buffer.action[run]), buffer.reward[run]
        for due_step in delay_buffer.push(run, self.t[run] - 1, arm, reward, buffer.context[run]):
            slot = delay_buffer.get_slot(due_step)
            due_arm, due_reward = delay_buffer.action[run, slot], delay_buffer.reward[run, slot]
            self.summary.update_observation(run, due_arm, due_reward, row)
            self.context_encoder.add_reward(
                run, due_arm, due_reward, delay_buffer.context[run, slot]
            )


@state
class SlateEnvState(EnvState):
    """The `EnvState` of a problem whose action is a slate. Its feedback is never delayed."""

    simulator: SlateSimulatorState
    summary: SlateEncoder  # type: ignore[assignment]

    def apply_action(self, run: int) -> None:
        """Apply the pending slate of `run` and increment its step counter."""
        for position in range(self.pending_actions.shape[1]):
            self.simulator.buffer.action[run, position] = self.pending_actions[run, position]
        self.simulator.pull(run, self.t[run])
        self.t[run] += 1

    def update_observation(self, run: int) -> None:
        """Add the last feedback of `run` to its observation."""
        buffer, row = self.simulator.buffer, self.observation[run]
        self.summary.add_feedback(run, buffer.action[run], buffer.feedback[run], row)


def create_env_state(problem: Problem, runs: int) -> EnvState:
    """Allocate the state of `runs` environments of `problem`."""
    spec = problem.declaration
    buffer = create_step_buffer(spec, runs)
    simulator, schedule = create_simulator_state(problem, buffer), spec.schedule
    if spec.observation == "last":  # one pull is observed per step, so a batch is serialised
        schedule = FeedbackSchedule(delay=schedule.max_pending_pulls - 1)
    size = (create_observation_space(spec).shape or (1,))[0]
    context_size = spec.context_size if spec.observation == "regression" else 0
    create_encoder = create_slate_encoder if spec.slate_size else create_observation_encoder
    scalar_class = DelayedEnvState if spec.delayed else EnvState
    return (SlateEnvState if spec.slate_size else scalar_class)(
        simulator,
        create_encoder(spec, runs, problem.horizon),  # type: ignore[arg-type]
        create_context_encoder(spec, runs),
        create_feedback_buffer(schedule, simulator.context_key, problem.horizon, context_size),
        np.zeros((runs, size), np.float32),
        np.zeros(runs, np.int64),
        np.ones(runs, np.bool_),
        np.zeros_like(buffer.action),
        create_action_bounds(spec),
    )


# Each phase below is a separate loop, so that it is vectorised or keeps its arrays in registers.


@inline
def _apply_actions(env_state: EnvState, start: int, stop: int) -> int:
    count, valid_count = stop - start, 0
    if not env_state.action_bounds.contains_all(env_state.pending_actions, start, stop):
        return INVALID_ACTION
    for run in range(start, stop):
        if not env_state.ended[assume_nonnegative(run)]:
            env_state.apply_action(assume_nonnegative(run))
    for offset in range(count):
        run = assume_nonnegative(start + offset)
        valid_count += env_state.ended[run] | env_state.simulator.is_reward_in_range(run)
    if valid_count < count:
        return KERNEL_ERROR
    for run in range(start, stop):
        if not env_state.ended[assume_nonnegative(run)]:
            env_state.update_observation(assume_nonnegative(run))
    return 0


@inline
def _write_observations(env_state: EnvState, start: int, stop: int, is_step: int) -> None:
    context_start = env_state.observation.shape[1] - env_state.simulator.buffer.context.shape[1]
    if context_start > 0:
        for run in range(start, stop):
            env_state.write_remaining_time(
                assume_nonnegative(run), assume_nonnegative(context_start - 1)
            )
    for run in range(start, stop):
        if is_step | env_state.ended[assume_nonnegative(run)]:
            env_state.sample_context(assume_nonnegative(run))
    if context_start < env_state.observation.shape[1]:
        for run in range(start, stop):
            if is_step | env_state.ended[assume_nonnegative(run)]:
                env_state.write_context(assume_nonnegative(run), context_start)


def step_batch(env_state: EnvState, start: int, stop: int, is_step: int) -> int:
    """Reset the ended runs and, if `is_step`, apply the pending actions in the others.

    Returns the number of ended runs, or a negative error code. An invalid action changes no state.
    """
    error_code = _apply_actions(env_state, start, stop) if is_step else 0
    if error_code:
        return error_code
    reset_count = 0
    for offset in range(stop - start):
        reset_count += env_state.ended[assume_nonnegative(start + offset)]
    if reset_count:
        for run in range(start, stop):
            if env_state.ended[run]:
                env_state.reset_run(run)
    _write_observations(env_state, start, stop, is_step)
    ended = 0
    for offset in range(stop - start):
        run = assume_nonnegative(start + offset)
        has_ended = env_state.ended[run] = env_state.t[run] == env_state.simulator.horizon
        ended += has_ended
    return ended
