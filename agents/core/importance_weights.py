"""Updates of a `MirrorDescentRule` with propensities that the caller supplies."""

import numpy as np

from agents.core.agent_state import AgentState
from agents.core.log_updates import LoggedSteps, replay_steps
from agents.core.rule_tables import State
from mab_envs.arrays import Floats


def write_propensities(agent_state: AgentState, propensities: Floats) -> None:
    """Make the next update of the rule weight its buffered step by `propensities`."""
    pending, buffer = agent_state.rule.propensities, agent_state.buffer
    capacity, arms = len(pending.pull_ids), agent_state.steps.mask.shape[1]
    contexts = agent_state.steps.row_indexer.rows_per_run
    for run, arm in enumerate(buffer.action.tolist()):
        row = run * contexts + (int(buffer.context[run, 0]) if contexts > 1 else 0)
        slots = (pending.head[run] + np.arange(pending.size[run] + 1)) % capacity
        matches = np.flatnonzero(pending.pull_ids[slots[:-1], run] == row * arms + arm)
        slot = slots[matches[0] if len(matches) else -1]
        if not len(matches):
            if len(slots) == capacity:  # Like `push`, discard the oldest pull to keep a free slot.
                pending.head[run], pending.size[run] = slots[1], capacity - 2
            pending.pull_ids[slot, run] = row * arms + arm
            pending.probabilities[slot, run, :arms] = 1.0  # 0 would mark an arm as masked
            pending.size[run] += 1
        pending.probabilities[slot, run, arm] = propensities[run]


def add_logged_losses(agent_state: AgentState, steps: LoggedSteps) -> None:
    """Add a log to the rule, without matching its rows to the rule's own pending pulls."""
    rule: State = agent_state.rule
    if steps.propensities is None:
        pending_counts = rule.propensities.size.copy()
        rule.propensities.size[:] = 0
        replay_steps(agent_state, steps)
        rule.propensities.size[:] = pending_counts
        return
    contexts, runs = agent_state.steps.row_indexer.rows_per_run, len(agent_state.steps.keys)
    actions = steps.actions.astype(np.int64)
    rows = steps.contexts[:, 0].astype(np.int64) if contexts > 1 else np.zeros_like(actions)
    losses = np.zeros((contexts, rule.loss.shape[1]))
    weighted = (rule.max_reward - steps.rewards) / rule.reward_width / steps.propensities
    np.add.at(losses.ravel(), rows * losses.shape[1] + actions, weighted)
    rule.loss[:] += np.tile(losses, (runs, 1))
    agent_state.steps.update_counts[:] += np.tile(np.bincount(rows, minlength=contexts), runs)
