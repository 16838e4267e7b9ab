"""Converts a log to the arms and contexts of an agent, and passes its rows to a compiled rule."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from agents.core.agent_state import AgentState
from agents.core.env_info import create_env_info
from agents.core.validation import validate_contexts, validate_propensities, validate_rewards
from mab_envs.arrays import Floats, Floats32, Ints
from mab_envs.compiled.decorators import state
from mab_envs.compiled.kernel import Kernel
from mab_envs.core.actions import validate_actions
from mab_envs.core.declaration import Declaration
from mab_envs.errors import InvalidTypeError, InvalidValueError

if TYPE_CHECKING:
    import pandas as pd


class LoggedSteps(NamedTuple):
    """The validated columns of a log."""

    contexts: Floats32  # [step, feature]
    actions: Ints | Floats
    rewards: Floats
    propensities: Floats | None


def convert_log(
    log: pd.DataFrame, problem: Declaration, reward_range: tuple[float, float], agent: object
) -> LoggedSteps:
    """Validate every row of `log` for an agent that accepts `reward_range` on `problem`."""
    if not hasattr(log, "columns"):
        raise InvalidTypeError(f"log must be a DataFrame, as from read_log, got {log!r:.60}")
    for column in ("action", "reward"):
        if column not in log.columns:
            raise InvalidValueError(f"the log has no column {column!r}; name it with read_log")
    row_count = len(log)
    if not row_count:
        raise InvalidValueError("the log has no rows")
    actions = log["action"].to_numpy() if problem.continuous else _match_arms(log, problem)
    propensities = None
    if "propensity" in log.columns and log["propensity"].notna().any():
        propensities = validate_propensities(log["propensity"].to_numpy(), row_count)
    return LoggedSteps(
        _convert_contexts(log, problem),
        validate_actions(actions, problem, row_count),
        validate_rewards(log["reward"].to_numpy(), row_count, reward_range, agent),
        propensities,
    )


def _match_arms(log: pd.DataFrame, problem: Declaration) -> Ints:
    """Return the agent's index of each logged arm. Names take precedence over indices."""
    if log["action"].isna().any():
        raise InvalidValueError(f"row {log['action'].isna().argmax()} of the log has no action")
    codes, values = log["action"].factorize()
    is_numeric, log_names = values.dtype.kind in "iuf", log.attrs.get("arm_names")
    labels = [f"{value:.17g}" if is_numeric else str(value) for value in values]
    by_index = {str(arm): arm for arm in range(problem.arms)}
    by_name = {name: arm for arm, name in enumerate(problem.arm_names or ())}
    if is_numeric and log_names is not None:
        names = {str(index): str(name) for index, name in enumerate(log_names)}
        is_named = any(index != name for index, name in names.items())
        if is_named and (by_name or len(names) != problem.arms):
            labels = [names.get(label, label) for label in labels]
            by_index = {} if by_name else by_index
    matches = [
        [lookup[label] for label in labels]
        for lookup in (by_name, by_index)
        if lookup.keys() >= set(labels)
    ]
    if not matches:
        known = by_name or by_index
        unknown = [label for label in labels if label not in known]
        raise InvalidValueError(
            f"the log has the unknown arms {unknown!r:.200}; the agent has {list(known)!r:.200}"
        )
    if matches[0] != matches[-1]:
        raise InvalidValueError(
            "the logged actions can be arm names or arm indices; pass arms= to read_log"
        )
    return np.array(matches[0], np.int64)[codes]


def _convert_contexts(log: pd.DataFrame, problem: Declaration) -> Floats32:
    if not problem.context_size:
        return np.zeros((len(log), 0), np.float32)
    numbered = [name for name in log.columns if re.fullmatch(r"context(_\d+)?", str(name))]
    names = log.attrs.get("context_columns") or sorted(numbered, key=lambda n: (len(n), n))
    is_discrete = problem.context_space is not None and problem.context_space.shape == ()
    blocks = []
    for name in names:
        if name not in log.columns or log[name].isna().any():
            raise InvalidValueError(f"the context column {name!r} has missing values")
        column = log[name]
        if column.dtype != "category":
            blocks.append(column.to_numpy()[:, None])
            continue
        codes, category_count = column.cat.codes.to_numpy()[:, None], len(column.cat.categories)
        if is_discrete and category_count != problem.contexts:
            raise InvalidValueError(
                f"{name!r} has {category_count} categories, but the agent has {problem.contexts}"
            )
        blocks.append(codes if is_discrete else codes == np.arange(category_count))
    feature_count = sum(block.shape[1] for block in blocks)
    if feature_count != problem.context_size:
        raise InvalidValueError(
            f"the agent needs {problem.context_size} context features, but the log has "
            f"{feature_count} in the columns {list(names)}"
        )
    contexts = np.hstack(blocks)
    spec = Declaration(problem.action_space, context_space=problem.context_space)
    observations = contexts[:, 0] if is_discrete else contexts
    return np.ascontiguousarray(validate_contexts(observations, create_env_info(spec, len(log))))


@state
class _LogReplay(NamedTuple):
    agent_state: AgentState
    contexts: Floats32
    actions: Ints | Floats
    rewards: Floats


def replay_steps(agent_state: AgentState, steps: LoggedSteps) -> None:
    """Pass the steps to the rule of every run, in order and without delay."""
    replay = _LogReplay(agent_state, steps.contexts, steps.actions, steps.rewards)
    Kernel(replay, _replay_batch).run(0, len(agent_state.steps.keys), len(steps.rewards))


def _replay_batch(replay: _LogReplay, start: int, stop: int, step_count: int) -> int:
    for run in range(start, stop):
        for i in range(step_count):
            replay.agent_state.learn(run, replay.contexts[i], replay.actions[i], replay.rewards[i])
    return 0
