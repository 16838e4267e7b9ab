"""Evaluates agents that learn, by replaying the rows of a log as if they were new pulls."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from agents.core.agent import Agent
from agents.core.env_info import create_env_info
from agents.core.probabilities import ProbabilitiesUnavailableError
from agents.evaluation.adapters import normalize_agents
from agents.evaluation.log_contexts import LogContexts, create_log_declaration
from agents.evaluation.log_reader import read_log
from mab_envs.arrays import Floats, Ints
from mab_envs.checks import check_integer, check_memory_limit
from mab_envs.errors import InvalidValueError
from mab_envs.tables.reader import Source

_MAX_Z_SCORE = 4.0  # The mean importance weight may differ from 1 by this many standard errors.
_NO_ROW = -1  # pads the rows of a run that is shorter than the others
_PROPENSITY_TOLERANCE = 1e-3  # Relative differences below this are taken as rounding.


@dataclass(frozen=True)
class ReplayResult:
    """The outcome of `replay_log`.

    Attributes:
        rewards: For each label, the [step, run] rewards. All agents have the same number of steps.
        method: "queues" or "rejection".
        row_count: The number of rows in the log.
    """

    rewards: dict[str, Floats]
    method: str
    row_count: int

    def summary(self) -> pd.DataFrame:
        """Summarise each agent.

        Returns:
            A DataFrame indexed by agent, best first, with the mean `reward` per step, its standard
            deviation `reward_sd` over runs, the `rows_used` by each run, and the `method`.
        """
        rows = {
            label: (rewards.mean(), rewards.mean(axis=0).std(), len(rewards), self.method)
            for label, rewards in self.rewards.items()
        }
        columns = ["reward", "reward_sd", "rows_used", "method"]
        frame = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
        return frame.rename_axis("agent").sort_values("reward", ascending=False, kind="stable")


def replay_log(log: Source, agents: object, *, runs: int = 100, seed: int = 0) -> ReplayResult:
    """Estimate the reward that learning agents would have earned on the traffic of a log.

    Each run shuffles the rows and uses each at most once. All agents stop at the first step for
    which a run of any agent has no row left. The runs of a simulated log may be different problems,
    so each shuffle takes the rows of one of them, in turn.

    Args:
        log: The result of `read_log` or `collect_log`, or a table with the same columns.
        agents: A dict by label, or a list. The agents are copied and start without data.
        runs: The number of shuffles.
        seed: The seed of the shuffles and of the agents.

    Returns:
        The rewards of each agent, and the number of rows that they used.

    Raises:
        ValueError: If the replay would be biased, because the log has no propensities or because
            its policy did not give every action a positive probability.
    """
    frame, agent_groups = read_log(log), normalize_agents(agents)
    runs, seed = check_integer("runs", runs), check_integer("seed", seed, 0)
    if any(len(group) > 1 for group in agent_groups.values()):
        raise InvalidValueError("replay_log takes one agent for each label, not a list")
    spec = create_log_declaration(frame)
    _check_support(frame)
    rows = _assign_rows(frame, runs)
    by_action = frame.groupby("action")["propensity"]
    is_fixed_policy = (by_action.max() <= by_action.min() * (1 + _PROPENSITY_TOLERANCE)).all()
    uses_queues = spec.context_space is None and is_fixed_policy
    replay = _replay_queues if uses_queues else _replay_with_rejection
    rewards: dict[str, list[Floats]] = {}
    for label, [original] in agent_groups.items():
        agent, rng = copy.deepcopy(original), np.random.default_rng(seed)
        agent.reset(create_env_info(spec, runs), seed=seed)
        order = _shuffle_rows(rows, rng)
        max_steps = min(map(len, rewards.values()), default=None)
        rewards[label] = list(itertools.islice(replay(frame, agent, order, rng), max_steps))
    step_count = min(map(len, rewards.values()))
    if step_count == 0:
        raise InvalidValueError(
            f"{(rows != _NO_ROW).sum(axis=1).min():,} rows do not suffice for one step, because "
            f"the smallest propensity is {frame['propensity'].min():.3g}; use evaluate_off_policy"
        )
    arrays = {label: np.array(steps[:step_count]) for label, steps in rewards.items()}
    return ReplayResult(arrays, "queues" if uses_queues else "rejection", len(frame))


def _assign_rows(log: pd.DataFrame, runs: int) -> Ints:
    """Return the indices of the log's rows for each shuffle, as a padded [run, position] array."""
    run_ids = log["run"] if "run" in log else np.zeros(len(log))
    groups = list(itertools.islice(log.groupby(run_ids, dropna=False).indices.values(), runs))
    row_count = max(map(len, groups))
    check_memory_limit(f"{runs:,} shuffles of {row_count:,} rows", 32 * runs * row_count)
    rows = np.full((runs, row_count), _NO_ROW)
    for index, group in enumerate(groups):
        rows[index :: len(groups), : len(group)] = group
    return rows


def _shuffle_rows(rows: Ints, rng: np.random.Generator) -> Ints:
    """Permute the rows of each run, and keep the padding at the end."""
    order = rng.permuted(rows, axis=1)
    return np.take_along_axis(order, (order == _NO_ROW).argsort(axis=1, kind="stable"), axis=1)


def _check_support(log: pd.DataFrame) -> None:
    """Reject a log whose policy could not take every action in every context."""
    if "propensity" not in log:
        raise InvalidValueError(
            "replay is biased unless the logging policy is known; give the log a propensity "
            "column, which is 1 / arms for a uniformly random policy"
        )
    arm_names = log.attrs["arm_names"]
    counts = np.bincount(log["action"], minlength=len(arm_names))
    if not counts.all():
        raise InvalidValueError(
            f"replay would be biased: the log has no row with action {arm_names[counts.argmin()]!r}"
        )
    weights = 1 / (len(arm_names) * log["propensity"].to_numpy())
    tolerance = _MAX_Z_SCORE * weights.std() / np.sqrt(len(weights)) + _PROPENSITY_TOLERANCE
    if abs(weights.mean() - 1) > tolerance:
        raise InvalidValueError(
            f"replay would be biased: the mean of 1 / (arms × propensity) is {weights.mean():.3g}, "
            "not 1, so the propensities are wrong or some actions could not be selected"
        )


def _replay_queues(
    log: pd.DataFrame, agent: Agent, order: Ints, rng: np.random.Generator
) -> Iterator[Floats]:
    """Yield each step's rewards, taking the next unused row of the selected arm."""
    actions, rewards = log["action"].to_numpy(), log["reward"].to_numpy()
    arm_count, run_indices = actions.max() + 1, np.arange(len(order))
    row_actions = np.where(order == _NO_ROW, arm_count, actions[order])
    queues = np.take_along_axis(order, row_actions.argsort(axis=1, kind="stable"), axis=1)
    counts = np.array([np.bincount(row, minlength=arm_count)[:arm_count] for row in row_actions])
    ends = counts.cumsum(axis=1)
    cursors = ends - counts
    observations = np.zeros(len(order), np.int64)
    while True:
        arms = np.asarray(agent.act(observations))
        positions = cursors[run_indices, arms]
        if (positions == ends[run_indices, arms]).any():
            return
        cursors[run_indices, arms] += 1
        step_rewards = rewards[queues[run_indices, positions]]
        agent.update(observations, arms, step_rewards)
        yield step_rewards


def _replay_with_rejection(
    log: pd.DataFrame, agent: Agent, order: Ints, rng: np.random.Generator
) -> Iterator[Floats]:
    """Yield each step's rewards, accepting a row with probability ∝ π(action) / propensity."""
    actions, rewards = log["action"].to_numpy(), log["reward"].to_numpy()
    acceptance = (log["propensity"].min() / log["propensity"]).to_numpy()
    contexts, run_count = LogContexts(log), len(order)
    rows, cursors = np.zeros((2, run_count), np.int64)
    row_counts = np.count_nonzero(order != _NO_ROW, axis=1)
    while True:
        is_pending = np.ones(run_count, bool)
        while is_pending.any():
            if (cursors == row_counts)[is_pending].any():
                return
            rows[is_pending] = order[is_pending, cursors[is_pending]]
            cursors += is_pending
            observations = contexts.get_observations(rows)
            probabilities = _get_match_probabilities(agent, observations, actions[rows])
            is_pending &= rng.random(run_count) >= probabilities * acceptance[rows]
        # An accepted row is distributed as the agent's own action, whatever policy logged it.
        propensities = probabilities if agent.needs_propensity else None
        agent.update(observations, actions[rows], rewards[rows], propensities)
        yield rewards[rows]


def _get_match_probabilities(agent: Agent, observations: object, actions: Ints) -> Floats:
    """Return the probability that each run selects its entry of `actions`, or a 0/1 sample."""
    try:
        return agent.get_action_probabilities(observations)[np.arange(len(actions)), actions]
    except ProbabilitiesUnavailableError:
        return np.equal(agent.act(observations), actions).astype(float)
