"""Faster equivalents of `agents.algorithms.ucb.UCBRule`.

The index is factored as `mean + bonus * width`, where `bonus = c * sqrt(ln t)` is common to all
arms and `width = 1 / sqrt(pulls)` changes only for the pulled arm.
"""

import math
from typing import NamedTuple

import numpy as np

from agents.core.action_distribution import ActionDistribution
from agents.core.arm_statistics import ArmStatistics
from agents.core.protocols import CompiledRule, ProbabilityRule
from agents.core.step_context import StepContext
from agents.optimized.argmax_cache import ArgmaxCache, create_argmax_cache
from agents.optimized.bonus_cache import BonusCache, create_bonus_cache
from mab_envs.arrays import Floats
from mab_envs.compiled import argmax, simd
from mab_envs.compiled.decorators import state, truncate_to_uint32

_MAX_UNCACHED_ARMS = 48  # With more arms, an `ArgmaxCache` is faster than computing every index.
_WIDTH_TABLE = np.sqrt(1.0 / np.maximum(np.arange(1024.0), 1.0))
# A width is at most 1, so `index - _BONUS_DISCOUNT * bonus` decreases as the bonus grows.
_BONUS_DISCOUNT = 1.01


@state
class VectorizedUCBRule(NamedTuple):
    """Computes the indices of `LANE_COUNT` arms at a time."""

    statistics: ArmStatistics
    c: float
    width: Floats  # [row, arm], padded
    bonus_cache: BonusCache

    def compute_bonus(self, step: StepContext) -> float:
        """Return `c * sqrt(ln t)`."""
        return self.c * math.sqrt(math.log(step.t))

    def get_bonus(self, step: StepContext) -> float:
        """Return the cached result of `compute_bonus`."""
        return self.bonus_cache.get_bonus(self, step)

    def compute_indices(self, step: StepContext, bonus: float, start: int) -> simd.Lanes:
        """Return the indices of the `LANE_COUNT` arms from `start`."""
        mean = simd.load(self.statistics.mean[step.row], start)
        return simd.multiply_add(
            simd.broadcast(bonus), simd.load(self.width[step.row], start), mean
        )

    def write_scores(self, step: StepContext, bonus: float) -> float:
        """Write all indices to `step.scores`, and return their maximum."""
        maxima = simd.broadcast(-np.inf)
        for start in range(0, len(step.scores), simd.LANE_COUNT):
            indices = self.compute_indices(step, bonus, start)
            simd.store(step.scores, start, indices)
            maxima = simd.maximum(indices, maxima)
        return simd.reduce_max(maxima)

    def choose(self, step: StepContext) -> int:
        """Return the arm with the highest index."""
        max_index = self.write_scores(step, self.get_bonus(step))
        if step.masked:
            return step.best()
        return argmax.sample_matching_index(step.scores, max_index, step.key)

    def write_probabilities(self, step: StepContext, distribution: ActionDistribution) -> None:
        """Write the uniform distribution over the arms with the highest score."""
        self.write_scores(step, self.get_bonus(step))
        distribution.set_best(step)

    def learn(self, step: StepContext, arm: int, reward: float) -> None:
        """Update the mean and the width of `arm`."""
        pulls = self.statistics.add_reward(step.row, arm, reward)
        if pulls < len(_WIDTH_TABLE):
            self.width[step.row, arm] = _WIDTH_TABLE[truncate_to_uint32(int(pulls))]
        else:
            self.width[step.row, arm] = math.sqrt(1.0 / pulls)


@state
class FewArmsUCBRule(NamedTuple):
    """Keeps the indices of at most `LANE_COUNT` arms in registers."""

    rule: VectorizedUCBRule

    def choose(self, step: StepContext) -> int:
        """Return the arm with the highest index."""
        if step.masked:
            return self.rule.choose(step)
        indices = self.rule.compute_indices(step, self.rule.get_bonus(step), 0)
        return argmax.sample_max_lane(indices, step.arms, step.key)

    def get_probability_rule(self) -> ProbabilityRule:
        """Return `rule`, which has the same distribution."""
        return self.rule

    def learn(self, step: StepContext, arm: int, reward: float) -> None:
        """Update `rule`."""
        self.rule.learn(step, arm, reward)


@state
class ManyArmsUCBRule(NamedTuple):
    """Caches the best arms by their discounted index, which rises only when the arm is pulled."""

    rule: VectorizedUCBRule
    argmax_cache: ArgmaxCache

    def compute_discounted_index(self, row: int, arm: int, bonus: float) -> float:
        """Return `index - _BONUS_DISCOUNT * bonus`."""
        index = self.rule.statistics.mean[row, arm] + bonus * self.rule.width[row, arm]
        return index - _BONUS_DISCOUNT * bonus

    def choose(self, step: StepContext) -> int:
        """Sample a cached arm, after rebuilding the cache if it is stale."""
        row, cache, bonus = step.row, self.argmax_cache, self.rule.get_bonus(step)
        if step.masked:
            return self.rule.choose(step)
        arm = cache.sample_arm(row, step.key)
        if self.compute_discounted_index(row, arm, bonus) > cache.runner_up_bound[row]:
            return arm
        cache.rebuild(row, step.scores, self.rule.write_scores(step, bonus))
        cache.runner_up_bound[row] -= _BONUS_DISCOUNT * bonus
        return cache.sample_arm(row, step.key)

    def get_probability_rule(self) -> ProbabilityRule:
        """Return `rule`, which has the same distribution."""
        return self.rule

    def learn(self, step: StepContext, arm: int, reward: float) -> None:
        """Update `rule` and the cache."""
        self.rule.learn(step, arm, reward)
        score = self.compute_discounted_index(step.row, arm, self.rule.get_bonus(step))
        self.argmax_cache.update_score(step.row, arm, score, True)


def create_optimized_ucb_rule(statistics: ArmStatistics, c: float) -> CompiledRule:
    """Return the fastest UCB rule for the number of arms in `statistics`, which has no pulls."""
    rows, arms = statistics.pulls.shape
    width = argmax.create_padded_table(rows, arms, 0.0)
    rule = VectorizedUCBRule(statistics, c, width, create_bonus_cache())
    if arms > _MAX_UNCACHED_ARMS:
        return ManyArmsUCBRule(rule, create_argmax_cache(rows, arms))
    return FewArmsUCBRule(rule) if arms <= simd.LANE_COUNT else rule
