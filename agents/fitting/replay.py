"""Replays a subject's choices and rewards through an agent, and records its predictions.

There are three loops. The fastest tries many settings of a `Learner` in one kernel call. The second
calls the kernels of any `CompiledAgent`, and the third the public methods of any agent.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from agents.algorithms.learner import Learner
from agents.core.action_distribution import ActionDistribution, create_action_distribution
from agents.core.agent import Agent
from agents.core.agent_state import AgentState, create_agent_state
from agents.core.compiled import CompiledAgent
from agents.core.env_info import create_env_info
from agents.core.rule_tables import find_state
from agents.fitting.sequence import TrialSequence
from mab_envs.arrays import Bools, Floats, Floats32, Ints
from mab_envs.compiled.decorators import assume_nonnegative, inline, jit, state
from mab_envs.compiled.kernel import Kernel, call_kernel
from mab_envs.core.declaration import Declaration
from mab_envs.core.seeding import RunSeed
from mab_envs.errors import InvalidValueError

_BATCH_SIZE = 128  # candidates in one kernel call


class Policies(NamedTuple):
    """An agent's predictions, as [row, arm]. The scores are NaN if its rule writes none."""

    probabilities: Floats
    scores: Floats


@state
class _SettingsReplay(NamedTuple):
    agent_state: AgentState  # of one run
    distribution: ActionDistribution
    block: Ints
    context: Floats32
    choice: Ints
    reward: Floats
    mask: Bools
    settings: Floats  # [candidate, setting]
    likelihoods: Floats  # [candidate, row]


def _replay_unmasked(replay: _SettingsReplay, start: int, stop: int, _: int) -> int:
    return _replay_settings(replay, start, stop, False)


def _replay_masked(replay: _SettingsReplay, start: int, stop: int, _: int) -> int:
    return _replay_settings(replay, start, stop, True)


@inline
def _replay_settings(replay: _SettingsReplay, start: int, stop: int, is_masked: bool) -> int:
    agent_state, distribution = replay.agent_state, replay.distribution
    for candidate in range(start, stop):
        rule = agent_state.rule.restart(replay.settings[candidate])
        for index in range(len(replay.choice)):
            row = assume_nonnegative(index)
            if row and replay.block[row] != replay.block[row - 1]:
                rule.restart(replay.settings[candidate])
            if is_masked:
                for arm in range(replay.mask.shape[1]):
                    agent_state.steps.mask[0, arm] = replay.mask[row, arm]
            step = agent_state.steps.create_step(0, replay.context[row], row, is_masked)
            choice = assume_nonnegative(replay.choice[row])
            distribution.set_arm(step, -1)
            rule.write_probabilities(step, distribution)
            replay.likelihoods[candidate, row] = distribution.probabilities[choice]
            if not math.isnan(replay.reward[row]):
                rule.learn(step, choice, replay.reward[row])
    return 0


class SettingsReplayer:
    """Evaluates many settings of a `Learner`. It keeps the kernel of the latest sequence."""

    def __init__(self, agent: Learner, problem: Declaration) -> None:
        self.agent, self.problem = agent, problem
        self._bound: tuple[TrialSequence, _SettingsReplay, Kernel] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return SettingsReplayer, (self.agent, self.problem)

    def compute_likelihoods(self, sequence: TrialSequence, settings: Floats) -> Floats:
        """Return the probability of each choice as [candidate, row]."""
        if self._bound is None or self._bound[0] is not sequence:
            problem = self.problem
            rule = self.agent.rule(problem, problem.contexts)
            replay = _SettingsReplay(
                create_agent_state(rule, problem, 1, RunSeed(0)),
                create_action_distribution(problem.arms),
                *(sequence.block, sequence.context, sequence.choice, sequence.reward),
                mask=sequence.mask,
                settings=np.empty((_BATCH_SIZE, settings.shape[1])),
                likelihoods=np.empty((_BATCH_SIZE, len(sequence))),
            )
            function = _replay_masked if sequence.is_masked else _replay_unmasked
            self._bound = sequence, replay, Kernel(replay, function)
        _, replay, kernel = self._bound
        likelihoods = np.empty((len(settings), len(sequence)))
        for start in range(0, len(settings), _BATCH_SIZE):
            count = min(_BATCH_SIZE, len(settings) - start)
            replay.settings[:count] = settings[start : start + count]
            kernel.run(0, count, 0)
            likelihoods[start : start + count] = replay.likelihoods[:count]
        return likelihoods


@jit
def _replay_kernels(
    handles: tuple[int, int],
    buffers: tuple[Floats32, Bools, Ints, Floats, Floats, Floats],
    rows: tuple[Ints, Floats32, Bools, Ints, Floats],
    outputs: tuple[Floats, Floats],
) -> int:
    """Replay each block as one run. Return the first row without a distribution, or -1."""
    context_buffer, mask_buffer, action_buffer, reward_buffer, probabilities, scores = buffers
    block, context, mask, choice, reward = rows
    run, step_index = 0, 0
    for row in range(len(choice)):
        if row and block[row] != block[row - 1]:
            run, step_index = run + 1, 0
        for feature in range(context.shape[1]):
            context_buffer[run, feature] = context[row, feature]
        for arm in range(mask.shape[1]):
            mask_buffer[run, arm], scores[arm] = mask[row, arm], np.nan
        if call_kernel(handles[0], run, run + 1, step_index) < 0:
            return row
        for arm in range(mask.shape[1]):
            outputs[0][row, arm], outputs[1][row, arm] = probabilities[run, arm], scores[arm]
        if not math.isnan(reward[row]):
            action_buffer[run], reward_buffer[run] = choice[row], reward[row]
            call_kernel(handles[1], run, run + 1, step_index)
        step_index += 1
    return -1


def replay(agent: Agent, problem: Declaration, sequence: TrialSequence) -> Policies:
    """Reset `agent`, and return its predictions of `sequence`."""
    if isinstance(agent, CompiledAgent):
        agent.reset(create_env_info(problem, len(sequence.block_rows)), seed=0)
        bound = agent.create_probability_kernel(sequence.is_masked)
        if bound is not None and not _needs_propensities(agent):
            mask, buffer = agent.agent_state.steps.mask, agent.agent_state.buffer
            inputs = (buffer.context, mask, buffer.action, buffer.reward)
            outputs = np.empty(sequence.mask.shape), np.empty(sequence.mask.shape)
            row = _replay_kernels(
                (bound.kernel.handle, agent.learn_kernel.handle),
                (*inputs, bound.probabilities, agent.agent_state.steps.scores),
                (sequence.block, sequence.context, sequence.mask, sequence.choice, sequence.reward),
                outputs,
            )
            if row < 0:
                return Policies(*outputs)
    return replay_in_python(agent, problem, sequence)  # which also reports a kernel's error


def replay_in_python(
    agent: Agent,
    problem: Declaration,
    sequence: TrialSequence,
    respond: Callable[[int, object, Policies], tuple[int, float]] | None = None,
) -> Policies:
    """Like `replay`. `respond(row, observation, policies)` may replace each choice and reward."""
    policies = Policies(*np.full((2, *sequence.mask.shape), np.nan))
    for rows in sequence.block_rows:
        agent.reset(problem, seed=0)
        scores = np.empty(problem.arms)
        if isinstance(agent, CompiledAgent):
            scores = agent.agent_state.steps.scores[: problem.arms]
        needs_propensities = _needs_propensities(agent)
        for row in rows.tolist():
            observation = _get_observation(problem, sequence.context[row])
            mask = sequence.mask[row] if sequence.is_masked else None
            try:
                scores[:] = np.nan
                probabilities = agent.get_action_probabilities(observation, mask)
                policies.probabilities[row], policies.scores[row] = probabilities, scores
                choice, reward = int(sequence.choice[row]), float(sequence.reward[row])
                if respond is not None:
                    choice, reward = respond(row, observation, policies)
                if needs_propensities and not math.isnan(reward):
                    agent.update(observation, choice, reward, probabilities[choice])
                elif not math.isnan(reward):
                    agent.update(observation, choice, reward)
            except InvalidValueError as error:
                raise type(error)(f"{sequence.format_location(row)}: {error}") from None
    return policies


def _needs_propensities(agent: Agent) -> bool:
    """Return whether the agent would take an update without an `act` for historical data."""
    return isinstance(agent, CompiledAgent) and bool(
        find_state(agent.agent_state.rule, "MirrorDescentRule")
    )


def _get_observation(problem: Declaration, context: Floats32) -> object:
    if problem.context_space is None:
        return None
    return int(context[0]) if problem.context_space.shape == () else context
