"""The rules behind `CompiledAgent.recommend_action`.

A recommender is a rule that shares the tables of an agent's rule and only reads them. It depends on
the type of those tables, not on the agent, so a few compiled kernels serve all agents.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from agents.core.action_distribution import ActionDistribution, create_action_distribution
from agents.core.agent_state import AgentState, choose_batch
from agents.core.arm_statistics import ArmStatistics, create_arm_statistics
from agents.core.probabilities import find_probability_rule
from agents.core.protocols import CompiledRule, ProbabilityRule, RecommendationRule
from agents.core.ridge import Regression
from agents.core.rule_tables import State, get_child_states, get_class_name
from agents.core.sample_means import can_use_sample_means
from agents.core.step_context import StepContext
from agents.core.untried import MIN_UNTRIED_SD
from mab_envs.arrays import Floats, Ints
from mab_envs.compiled.decorators import inline, state
from mab_envs.compiled.kernel import Kernel
from mab_envs.core.declaration import Declaration
from mab_envs.core.simulator import StepBuffer


@inline
def _compute_mean(total: float, weight: float) -> float:
    """Return a weighted mean. An arm without any data or prior ranks last."""
    return total / weight if weight > 0.0 else -np.inf


@state
class EstimateRecommender(NamedTuple):
    """Recommends the highest entry of a [row, arm] table, except the score of an untried arm."""

    estimates: Floats

    def choose(self, step: StepContext) -> int:
        """Return the recommended arm."""
        for arm in range(step.arms):
            estimate = self.estimates[step.row, arm]
            step.scores[arm] = estimate if estimate < MIN_UNTRIED_SD else -np.inf
        return step.best()


@state
class MeanRecommender(NamedTuple):
    """Recommends the highest `(total + prior_total) / (pulls + prior_pulls)`."""

    total: Floats | Ints
    pulls: Floats | Ints
    prior_total: float = 0.0
    prior_pulls: float = 0.0

    def choose(self, step: StepContext) -> int:
        """Return the recommended arm."""
        total, pulls = self.total[step.row], self.pulls[step.row]
        for arm in range(step.arms):
            weight = pulls[arm] + self.prior_pulls
            step.scores[arm] = _compute_mean(total[arm] + self.prior_total, weight)
        return step.best()


@state
class BetaRecommender(NamedTuple):
    """Recommends the highest mean of the posteriors Beta(a, b)."""

    a: Floats
    b: Floats

    def choose(self, step: StepContext) -> int:
        """Return the recommended arm."""
        a, b = self.a[step.row], self.b[step.row]
        for arm in range(step.arms):
            step.scores[arm] = _compute_mean(a[arm], a[arm] + b[arm])
        return step.best()


@state
class WeightedMeanRecommender(NamedTuple):
    """Like `MeanRecommender`, for discounted or sliding-window statistics."""

    statistics: State
    prior_total: float
    prior_pulls: float

    def choose(self, step: StepContext) -> int:
        """Return the recommended arm."""
        total, pulls = self.statistics.total[step.row], self.statistics.pulls[step.row]
        scale = self.statistics.get_scale(step.row)
        for arm in range(step.arms):
            weight = pulls[arm] * scale + self.prior_pulls
            step.scores[arm] = _compute_mean(total[arm] * scale + self.prior_total, weight)
        return step.best()


@state
class NormalPosteriorRecommender(NamedTuple):
    """Recommends the highest mean from the `compute_posterior` method of a rule."""

    rule: State

    def choose(self, step: StepContext) -> int:
        """Return the recommended arm."""
        for arm in range(step.arms):
            mean, sd = self.rule.compute_posterior(step.row, arm)
            step.scores[arm] = mean if sd < MIN_UNTRIED_SD else -np.inf
        return step.best()


@state
class RegressionRecommender(NamedTuple):
    """Recommends the highest predicted reward in the context."""

    regression: Regression

    def choose(self, step: StepContext) -> int:
        """Return the recommended arm."""
        self.regression.predict_mean(step)
        return step.best()


@state
class ModeRecommender(NamedTuple):
    """Recommends the arm that the rule is most likely to select next."""

    rule: ProbabilityRule
    distribution: ActionDistribution

    def choose(self, step: StepContext) -> int:
        """Return the recommended arm."""
        self.distribution.set_arm(step, -1)
        self.rule.write_probabilities(step, self.distribution)
        for arm in range(step.arms):
            step.scores[arm] = self.distribution.probabilities[arm]
        return step.best()


@state
class MethodRecommender(NamedTuple):
    """Calls the rule's own `recommend_arm`."""

    rule: RecommendationRule

    def choose(self, step: StepContext) -> int:
        """Return the recommended arm."""
        return self.rule.recommend_arm(step)


@state
class SampleMeanRule(NamedTuple):
    """A user's rule, with the sample means from which its default recommendation is computed."""

    rule: CompiledRule
    statistics: ArmStatistics

    def choose(self, step: StepContext) -> float:
        """Return the action of `rule`."""
        return self.rule.choose(step)

    def get_probability_rule(self) -> ProbabilityRule | None:
        """Return the state that computes the action probabilities of `rule`, if there is one."""
        return find_probability_rule(self.rule)

    def learn(self, step: StepContext, arm: int, reward: float) -> None:
        """Update the sample means and `rule`."""
        self.statistics.add_reward(step.row, arm, reward)
        self.rule.learn(step, arm, reward)


def _recommend_weighted_beta_mean(rule: State) -> State:
    return WeightedMeanRecommender(rule.statistics, rule.alpha, rule.alpha + rule.beta)


def _recommend_weighted_mean(statistics: State) -> State:
    return WeightedMeanRecommender(statistics, 0.0, 0.0)


def _recommend_greedy_estimate(rule: State) -> State:
    statistics = rule.statistics
    if rule.step_size:
        return EstimateRecommender(statistics.mean)
    return MeanRecommender(statistics.total, statistics.pulls)


# The recommender for each built-in state that estimates the arms' means, by class name.
_RECOMMENDERS: dict[str | None, Callable[[State], State]] = {
    "ArmStatistics": lambda table: MeanRecommender(table.total, table.pulls),
    "EpsilonGreedyRule": _recommend_greedy_estimate,
    "BetaPosteriors": lambda posteriors: BetaRecommender(posteriors.a, posteriors.b),
    "LazyBoundRule": lambda rule: BetaRecommender(rule.successes, rule.failures),
    "NormalPosteriors": lambda posteriors: EstimateRecommender(posteriors.mean),
    "EstimatedNormalPosteriors": lambda posteriors: EstimateRecommender(posteriors.mean),
    "PosteriorMoments": lambda posteriors: EstimateRecommender(posteriors.mean),
    "Counts": lambda counts: MeanRecommender(
        counts.successes, counts.pulls, counts.alpha, counts.alpha + counts.beta
    ),
    "BetaThompsonRule": _recommend_weighted_beta_mean,
    "SimdBetaRule": _recommend_weighted_beta_mean,
    "NormalThompsonRule": NormalPosteriorRecommender,
    "SimdNormalRule": lambda rule: WeightedMeanRecommender(
        rule.statistics, rule.prior_total, rule.prior_pulls
    ),
    "ScalarStatistics": _recommend_weighted_mean,
    "DiscountedStatistics": _recommend_weighted_mean,
    "SlidingWindowStatistics": _recommend_weighted_mean,
}


def _find_estimate_recommender(rule: State) -> State | None:
    """Return the recommender of the outermost state in `rule` that estimates the means."""
    if hasattr(rule, "recommend_arm"):
        return MethodRecommender(rule)
    if class_name := get_class_name(rule):
        if class_name in _RECOMMENDERS:
            return _RECOMMENDERS[class_name](rule)
        if hasattr(rule, "predict_mean"):
            return RegressionRecommender(rule)
    for field, child in get_child_states(rule).items():
        # `offline` holds only the historical rewards of an agent that learns a policy.
        if field != "offline" and (recommender := _find_estimate_recommender(child)):
            return recommender
    return None


def add_sample_means(rule: CompiledRule, problem: Declaration, rows: int) -> CompiledRule:
    """Return `rule`, wrapped if it is a user's rule that has no estimates to recommend from."""
    is_needed = get_class_name(rule) is None and can_use_sample_means(problem)
    if is_needed and hasattr(rule, "_fields") and _find_estimate_recommender(rule) is None:
        return SampleMeanRule(rule, create_arm_statistics(rows, problem.arms))
    return rule


def find_recommender(agent_state: AgentState) -> State | None:
    """Return the rule that makes the recommendations of `agent_state`, if there is one."""
    rule = agent_state.rule
    if get_class_name(rule) == "UniformArmRule":
        return rule  # All arms tie, so the rule's own kernel serves, and no other is compiled.
    if (recommender := _find_estimate_recommender(rule)) is not None:
        return recommender
    if (probability_rule := find_probability_rule(rule)) is None:
        return None
    arms = agent_state.steps.mask.shape[1]
    return ModeRecommender(probability_rule, create_action_distribution(arms))


def bind_recommender(agent_state: AgentState, buffer: StepBuffer) -> Kernel | None:
    """Return a kernel that writes each run's recommended arm into `buffer`, or None.

    Its argument is `TIE_BREAK_STEP`. It reads the contexts from `buffer`, and returns a negative
    status for an invalid arm.
    """
    if (recommender := find_recommender(agent_state)) is None:
        return None
    return Kernel(agent_state._replace(rule=recommender, buffer=buffer), choose_batch)
