"""The state of a compiled rule over a batch of runs, and the kernels that choose and learn."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from agents.core.noise import apply_declared_noise
from agents.core.protocols import CompiledRule
from agents.core.step_context import StepContext
from mab_envs.arrays import Bools, Floats, Floats32, Ints, Keys
from mab_envs.compiled.argmax import NOT_FOUND, create_padded_table
from mab_envs.compiled.decorators import (
    assume_nonnegative,
    attach_methods,
    state,
    truncate_to_uint32,
)
from mab_envs.compiled.random import split
from mab_envs.core.actions import ActionBounds, create_action_bounds
from mab_envs.core.declaration import Declaration
from mab_envs.core.delay_calendar import FeedbackBuffer, create_feedback_buffer, derive_context_keys
from mab_envs.core.seeding import AGENT_STREAM, RunSeed
from mab_envs.core.simulator import (
    KERNEL_ERROR,
    StepBuffer,
    cast_action,
    create_step_buffer,
    get_arm_index,
)
from mab_envs.core.slates import SlateBuffer

_UPDATE_STEP = -1  # the `step_index` of a call to the rule's `learn`


@state
class RunRowIndexer(NamedTuple):
    """Assigns one table row to each run."""

    rows_per_run: int = 1

    def get_row(self, run: int, context: Floats32) -> int:
        """Return the row of `run`."""
        return run


@state
class ContextRowIndexer(NamedTuple):
    """Assigns one table row to each pair of a run and a discrete context."""

    rows_per_run: int

    def get_row(self, run: int, context: Floats32) -> int:
        """Return the row of `run` in `context`."""
        return truncate_to_uint32(run * self.rows_per_run + int(context[0]))


@state
class StepFactory(NamedTuple):
    """The random keys, counters and buffers from which the steps of any rule are built.

    Its type does not depend on the rule, so its method is compiled once for all rules.
    """

    row_indexer: RunRowIndexer | ContextRowIndexer
    keys: Keys  # [run]
    update_counts: Ints  # [row]
    mask: Bools  # [run, arm]
    scores: Floats  # [arm], padded

    def create_step(
        self, run: int, context: Floats32, step_index: int, masked: bool
    ) -> StepContext:
        """Return the argument of the rule's `choose` or, for `_UPDATE_STEP`, of its `learn`."""
        row = self.row_indexer.get_row(run, context)
        t = self.update_counts[row] + 1
        # Updates use negative key indices, unique to (row, t); choices use non-negative ones.
        update_index = row - (run + t) * self.row_indexer.rows_per_run - 1
        key = split(self.keys[run], step_index if step_index >= 0 else update_index)
        arms = self.mask.shape[1]
        return attach_methods(
            StepContext(run, row, t, arms, key, context, masked, self.mask[run], self.scores)
        )


@state
class AgentState(NamedTuple):
    """A rule, with the buffers through which it acts and learns."""

    rule: Any  # a `CompiledRule`, whose fields only its agent knows
    buffer: StepBuffer
    delay_buffer: FeedbackBuffer
    action_bounds: ActionBounds
    steps: StepFactory

    def choose(self, run: int, step_index: int, masked: bool) -> None:
        """Write the rule's action for `run` into the step buffer."""
        context = self.buffer.context[run]
        step = self.steps.create_step(run, context, assume_nonnegative(step_index), masked)
        self.buffer.action[run] = self.rule.choose(step)

    def learn(self, run: int, context: Floats32, action: float, reward: float) -> None:
        """Pass one reward of `run` to the rule."""
        step = self.steps.create_step(run, context, _UPDATE_STEP, False)
        self.rule.learn(step, cast_action(action), reward)
        self.steps.update_counts[step.row] = step.t


@state
class SlateAgentState(AgentState):
    """The `AgentState` of a `SlateRule`."""

    buffer: SlateBuffer  # type: ignore[assignment]

    def choose(self, run: int, step_index: int, masked: bool) -> None:
        """Let the rule write the slate of `run` into the step buffer."""
        slate, context = self.buffer.action[run], self.buffer.context[run]
        for position in range(len(slate)):
            slate[position] = NOT_FOUND  # so that a position that the rule skips is an error
        step = self.steps.create_step(run, context, assume_nonnegative(step_index), masked)
        self.rule.choose(step, slate)

    def learn(self, run: int, context: Floats32, action: Any, reward: float) -> None:
        """Pass the buffered feedback of `run` to the rule, which does not receive `reward`."""
        step = self.steps.create_step(run, context, _UPDATE_STEP, False)
        self.rule.learn(step, action, self.buffer.feedback[run])
        self.steps.update_counts[step.row] = step.t


def create_agent_state(
    rule: CompiledRule, spec: Declaration, runs: int, seed: RunSeed
) -> AgentState:
    """Return the initial state of `rule` for `runs` runs."""
    context_keys = derive_context_keys(seed, runs if spec.delayed else 0)
    return (SlateAgentState if spec.slate_size else AgentState)(
        rule if spec.arm_noise is None else apply_declared_noise(rule, spec.arm_noise),
        create_step_buffer(spec, runs),
        create_feedback_buffer(spec.schedule, context_keys, spec.horizon, spec.context_size),
        create_action_bounds(spec),
        StepFactory(
            ContextRowIndexer(spec.contexts) if spec.contexts > 1 else RunRowIndexer(),
            keys=derive_run_keys(seed, runs),
            update_counts=np.zeros(runs * spec.contexts, np.int64),
            mask=np.ones((runs, spec.arms), np.bool_),
            scores=create_padded_table(1, spec.arms, 0.0)[0],
        ),
    )


def derive_run_keys(seed: RunSeed, runs: int) -> Keys:
    """Return the key of the agent's random stream in each run."""
    run_indices = np.arange(seed.first_run, seed.first_run + runs, dtype=np.uint64)
    return split(seed.roots[AGENT_STREAM], run_indices)


def choose_batch(agent_state: AgentState, start: int, stop: int, step_index: int) -> int:
    """Choose an action in each run. Return `KERNEL_ERROR` if one is invalid."""
    for run in range(start, stop):
        agent_state.choose(assume_nonnegative(run), step_index, False)
    is_valid = agent_state.action_bounds.contains_all(agent_state.buffer.action, start, stop)
    return 0 if is_valid else KERNEL_ERROR


def choose_batch_masked(agent_state: AgentState, start: int, stop: int, step_index: int) -> int:
    """Like `choose_batch`, but among the arms that `agent_state.steps.mask` allows."""
    for run in range(start, stop):
        agent_state.choose(assume_nonnegative(run), step_index, True)
        action = agent_state.buffer.action[run]
        if not (
            agent_state.action_bounds.contains(action)
            and agent_state.steps.mask[run, get_arm_index(action)]
        ):
            return KERNEL_ERROR
    return 0


def select_update_function(spec: Declaration) -> Callable[..., int]:
    """Return `update_batch`, or `update_batch_delayed` if `spec` delays its rewards."""
    return update_batch_delayed if spec.delayed else update_batch


def update_batch(agent_state: AgentState, start: int, stop: int, _: int) -> int:
    """Learn from the buffered step of each run."""
    buffer = agent_state.buffer
    for run_index in range(start, stop):
        run = assume_nonnegative(run_index)
        agent_state.learn(run, buffer.context[run], buffer.action[run], buffer.reward[run])
    return 0


def update_batch_delayed(agent_state: AgentState, start: int, stop: int, t: int) -> int:
    """Queue step `t` of each run, and learn from the steps whose rewards are now due."""
    buffer, queue = agent_state.buffer, agent_state.delay_buffer
    for run in range(start, stop):
        for due in queue.push(run, t, buffer.action[run], buffer.reward[run], buffer.context[run]):
            slot = queue.get_slot(due)
            agent_state.learn(
                run, queue.context[run, slot], queue.action[run, slot], queue.reward[run, slot]
            )
    return 0
