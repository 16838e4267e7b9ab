"""Access to the arrays of a compiled rule, under names that do not depend on its optimization.

A rule is a tree of `@state` tuples. Its arrays are either learned tables, which define the agent,
or caches, which a new rule recomputes. State classes are identified by name, because most of them
are defined in higher layers.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from agents.core.agent_state import AgentState
from agents.core.index_rules import CachedIndexRule
from agents.core.noise import NoiseEstimator
from mab_envs.compiled.kernel import Kernel
from mab_envs.core.delay_calendar import DelayCalendar
from mab_envs.errors import InvalidValueError

Tables: TypeAlias = dict[str, NDArray[Any]]  # of floats, integers or flags
State: TypeAlias = Any  # a `@state` tuple, whose fields depend on its class

# {class: {field: stored name}}. The stored names are part of the file format and never change.
# The other arrays of these classes are caches.
_STORED_NAMES: dict[str, dict[str, str]] = {
    "ArmStatistics": {"pulls": "pulls", "total": "reward_sums", "mean": "means"},
    "IndexStatistics": {"squared_deviations": "squared_deviations"},
    "BetaPosteriors": {"a": "alpha", "b": "beta"},
    "LazyBoundRule": {"successes": "alpha", "failures": "beta"},
    "NormalPosteriors": {
        "effective_pulls": "effective_pulls",
        "mean": "posterior_means",
        "sd": "posterior_sds",
    },
    "EstimatedNormalPosteriors": {"mean": "posterior_means", "sd": "posterior_sds"},
    "NoiseEstimator": {
        "pulls": "noise_pulls",
        "mean": "noise_means",
        "sd": "noise_sds",
        "low": "min_reward",
        "high": "max_reward",
    },
    "ResidualVariance": {
        "residual_count": "residual_counts",
        "squares": "residual_squares",
        "pooled_count": "pooled_residual_count",
        "pooled_squares": "pooled_residual_squares",
        "largest_square": "max_residual_square",
    },
    "ABTestRule": {"assignment_counts": "assignment_counts", "committed_arm": "committed_arm"},
    "PhasedEliminationRule": {
        "assignment_counts": "assignment_counts",
        "is_active": "active_arms",
        "elimination_count": "elimination_count",
    },
    "MirrorDescentRule": {"loss": "losses", "offline_pulls": "offline_pull_count"},
    "RestartRule": {
        "epsilon": "exploration_probability",
        "segment_count": "segment_count",
        "pulls": "segment_pulls",
        "total_pulls": "segment_length",
    },
    "GaussianBoundRule": {"width": "inverse_root_pulls"},
    "GLRDetector": {"vertices": "hull_vertices", "sizes": "hull_sizes"},
    "CUSUMDetector": {
        "pulls": "cusum_pulls",
        "reference": "cusum_reference",
        "increase": "cusum_increase",
        "decrease": "cusum_decrease",
    },
    "GradientRule": {"preference": "preferences", "mean_reward": "baseline"},
    "PropensityBuffer": {
        "probabilities": "pending_probabilities",
        "pull_ids": "pending_pulls",
        "head": "pending_start",
        "size": "pending_count",
    },
    "NarrowRidge": {"weights": "ridge_weights", "factors": "ridge_ud_factors"},
    "WideRidge": {"weights": "ridge_weights", "root": "ridge_inverse_roots"},
    "BlockedRidge": {
        "weights": "ridge_arm_weights",
        "inverse": "ridge_inverses",
        "gains": "ridge_pending_rows",
        "columns": "ridge_pending_columns",
        "pending_count": "ridge_pending_count",
    },
    "CenteredRidge": {
        "first_reward": "first_reward",
        "offset": "offset",
        "offset_precision": "offset_precision",
    },
    "InverseGammaNoise": {"pulls": "noise_pulls", "squares": "noise_squares"},
    "DiscountedStatistics": {
        "pulls": "discounted_pulls",
        "total": "discounted_reward_sums",
        "latest_weight": "latest_weight",
    },
    "SlidingWindowStatistics": {
        "pulls": "window_pulls",
        "total": "window_reward_sums",
        "arms": "window_arms",
        "rewards": "window_rewards",
        "next_slot": "window_position",
    },
    "IndexCache": {"mean": "index_means", "width": "index_widths"},
    "PosteriorMoments": {
        "total": "moment_sums",
        "count": "moment_counts",
        "log_count": "moment_log_counts",
        "mean": "moment_means",
        "sd": "moment_sds",
        "remaining": "remaining_pulls",
    },
    "DuelStatistics": {"wins": "duel_wins", "mean": "duel_means", "width": "duel_widths"},
    "RUCBRule": {"hypothesis": "hypothesized_best_arm"},
    "Counts": {"successes": "successes", "pulls": "pulls"},
    "GittinsRule": {"pulls_left": "remaining_pulls"},
    "TableLearner": {"counts": "outcome_counts", "belief": "beliefs"},
    "CategoryLearner": {"counts": "outcome_counts", "mean": "means", "squares": "squares"},
    "ForgetfulCategoryLearner": {"recent_counts": "recent_counts"},
    "QLearningRule": {"value": "values", "choice_kernel": "choice_kernels"},
    "WinStayLoseShiftRule": {"last_arm": "last_arm", "stay_probability": "stay_probability"},
    "KalmanRule": {"mean": "posterior_offsets", "variance": "relative_variances"},
    "GaussianArms": {"variance": "variances", "max_variance": "max_variance"},
    "Assignments": {"counts": "assignment_counts"},
    "LUCBRule": {"leader": "round_leader"},
    "EliminationRule": {"is_active": "active_arms", "round_end": "round_end"},
}
_STORED_NAMES["DeclaredNoise"] = _STORED_NAMES["NoiseEstimator"]
_CACHE_CLASSES = {
    "IndexBatch",
    *("LazyBoundIndex", "LazyTopThompsonRule"),
    *("AllocationSolver", "Threshold"),
    *("LogisticRegression", "SharedRidge", "SharedThompsonRule", "SparseFeatures", "SquareCBRule"),
    *("ArgmaxCache", "BonusCache", "CachedIndexRule", "IDSRule", "LazyThompsonRule"),
    *("PosteriorGrid", "SimdBetaRule", "SoftmaxRule", "VectorizedIntegrator", "VectorizedUCBRule"),
    "PosteriorGroups",
}
_CONSTANT_CLASSES = {
    "ActionDistribution",  # scratch storage
    "DenseNetwork",
    "DiscountedBonus",
    "Feedback",
    "FiniteBonus",
    "ManyArmPlan",
    "TwoArmPlan",
}
_NAME_PREFIXES = {"constant_ridge": "constant_", "offline": "offline_"}
# The last axis of these tables is the arm, padded to a width that depends on the processor.
_PADDED_NAMES = {
    *("means", "pending_probabilities", "ridge_weights", "ridge_ud_factors", "index_means"),
    *("index_widths", "discounted_pulls", "discounted_reward_sums", "window_pulls"),
    *("window_reward_sums", "moment_sums", "moment_counts", "moment_log_counts", "moment_means"),
    "moment_sds",
}
# The states whose tables for one arm depend only on the sum and the number of its rewards.
COUNT_BASED_CLASSES = frozenset(
    {
        "IndexBatch",
        *("ArgmaxCache", "ArmStatistics", "BetaPosteriors", "BonusCache", "CachedIndexRule"),
        *("BetaDensities", "IDSRule", "NormalDensities", "PosteriorGrid", "VectorizedIntegrator"),
        "PosteriorGroups",
        *("EpsilonGreedyRule", "ExplorationThreshold", "FewArmsGreedyRule", "FewArmsUCBRule"),
        *("GaussianRadius", "IndexRule", "IndexStatistics", "LazyBoundRule", "LazyThompsonRule"),
        *("ManyArmsGreedyRule", "ManyArmsUCBRule", "NormalBoundRule", "NormalPosteriors"),
        *("NormalQuantile", "RescaledRule", "SoftmaxRule", "ThompsonRule", "VectorizedUCBRule"),
    }
)
# The states in which an arm that is added later is equivalent to an arm that was never pulled.
EXTENSIBLE_CLASSES = COUNT_BASED_CLASSES | {
    *("BlockedRidge", "LogisticRegression", "SparseFeatures", "SquareCBRule"),
    *("CenteredRidge", "EstimatedNoiseIndexRule", "EstimatedNormalPosteriors", "KnownNoise"),
    *("EstimatedSpreadSoftmaxRule", "InverseGammaNoise", "LinEpsilonGreedyRule", "LinUCBRule"),
    *("LinThompsonRule", "NarrowRidge", "NoiseEstimator", "ResidualVariance", "WideRidge"),
}


class RuleTables(NamedTuple):
    """Views of the arrays of an `AgentState`."""

    learned: Tables  # by stored name, without padding
    caches: Tables  # by field path


def get_class_name(state: State) -> str | None:
    """Return the name of a built-in state's class, or None for a user's class."""
    is_built_in = type(state).__module__.startswith(("agents.", "mab_envs."))
    return type(state).__name__ if is_built_in else None


def get_child_states(state: State) -> dict[str, State]:
    """Return the nested states by field, except the constants whose classes are generated."""
    return {
        field: value
        for field, value in state._asdict().items()
        if hasattr(value, "_fields")
        and not (field in ("formula", "sizes") and get_class_name(state))
    }


def iterate_states(state: State) -> Iterator[State]:
    """Yield `state` and all states that are nested in it."""
    yield state
    for child in get_child_states(state).values():
        yield from iterate_states(child)


def find_state(rule: State, class_name: str) -> State | None:
    """Return the first built-in state of a class in `rule`, or None."""
    return next((s for s in iterate_states(rule) if get_class_name(s) == class_name), None)


def consists_of(rule: State, class_names: Collection[str]) -> bool:
    """Return whether every state of `rule` that has fields is of one of these built-in classes."""
    return all(get_class_name(state) in class_names for state in iterate_states(rule) if state)


def format_settings(state: State) -> str:
    """Return the scalar fields of a rule, as text that is equal for equal settings."""
    values = (
        format_settings(value) if isinstance(value, tuple) else repr(float(value))
        for value in state
        if isinstance(value, tuple | int | float | np.number)
    )
    return f"({', '.join(values)})"


def collect_tables(agent_state: AgentState) -> RuleTables:
    """Return views of the learned tables and the caches of `agent_state`."""
    queue, arms = agent_state.delay_buffer, agent_state.steps.mask.shape[1]
    learned: Tables = {
        "update_counts": agent_state.steps.update_counts,
        "delayed_actions": queue.action,
        "delayed_rewards": queue.reward,
        "delayed_contexts": queue.context,
    }
    if isinstance(queue, DelayCalendar):
        learned |= {"delayed_links": queue.links, "delivered_counts": queue.delivered_count}
    caches: Tables = {}

    def visit_state(state: State, path: str, prefix: str) -> None:
        class_name = get_class_name(state) or ""
        if class_name in _CONSTANT_CLASSES:
            return
        for field, array in state._asdict().items():
            if not (isinstance(array, np.ndarray) and array.flags.writeable):
                continue
            if name := _STORED_NAMES.get(class_name, {}).get(field):
                width = array.shape[-2] if name == "ridge_inverse_roots" else None
                is_padded = name in _PADDED_NAMES and class_name != "CategoryLearner"
                learned[prefix + name] = array[..., : arms if is_padded else width]
            elif class_name in _STORED_NAMES or class_name in _CACHE_CLASSES:
                caches[path + field] = array
            else:
                learned[f"fields.{path}{field}"] = array
        for field, child in get_child_states(state).items():
            child_prefix = _NAME_PREFIXES.get(field, "") if class_name else f"{field}."
            visit_state(child, f"{path}{field}.", prefix + child_prefix)

    visit_state(agent_state.rule, "", "")
    return RuleTables(learned, caches)


def have_equal_layout(first: Tables, second: Tables) -> bool:
    """Return whether the tables have the same names, shapes and dtypes."""
    return first.keys() == second.keys() and all(
        (table.shape, table.dtype) == (second[name].shape, second[name].dtype)
        for name, table in first.items()
    )


def copy_tables(source: Mapping[str, NDArray[np.generic]], destination: Tables) -> None:
    """Copy each table into the leading entries of its destination, which may have more arms."""
    if source.keys() != destination.keys():
        names = sorted(source.keys() ^ destination.keys())
        raise InvalidValueError(f"the agent's settings changed after reset; {names} do not match")
    for name, table in source.items():
        destination[name][tuple(map(slice, table.shape))] = table


def refresh_derived_tables(rule: State) -> None:
    """Recompute the tables of a new rule that derive from the learned tables copied into it."""
    for state in iterate_states(rule):
        if get_class_name(state) == "VectorizedUCBRule":
            pulls = state.statistics.pulls
            state.width[:, : pulls.shape[1]] = np.sqrt(1.0 / np.maximum(pulls, 1.0)) * (pulls > 0)
        elif isinstance(state, CachedIndexRule):
            Kernel(state, _refresh_indices).run(0, len(state.indices), 0)
        elif isinstance(state, NoiseEstimator):
            for row in np.flatnonzero(state.pulls.any(axis=1)):
                state.update_sds(int(row))


def _refresh_indices(rule: CachedIndexRule, start: int, stop: int, _: int) -> int:
    for row in range(start, stop):
        for arm in range(rule.indices.shape[1]):
            rule.indices[row, arm] = rule.statistics.compute_index(rule.formula, row, arm, 1)
    return 0
