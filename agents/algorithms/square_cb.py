"""SquareCB, which turns any regression into a contextual bandit algorithm."""

import math
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from agents.algorithms.estimator_oracle import Estimator, EstimatorOracle, resolve_estimator
from agents.algorithms.linear import LinearAgent
from agents.algorithms.propensities import sample_arm
from agents.core.action_distribution import ActionDistribution
from agents.core.agent import Agent
from agents.core.env_info import EnvInfo
from agents.core.log_updates import LoggedSteps
from agents.core.noise import NoiseEstimator, create_noise_estimator
from agents.core.protocols import CompiledRule
from agents.core.ridge import Regression
from agents.core.step_context import StepContext
from mab_envs.arrays import Bools, Floats, Ints
from mab_envs.checks import check_positive
from mab_envs.compiled.argmax import compute_max
from mab_envs.compiled.decorators import state
from mab_envs.core.declaration import Declaration
from mab_envs.core.seeding import RunSeed
from mab_envs.errors import InvalidValueError


@state
class PredictionTable(NamedTuple):
    """The predictions of a model that is fitted and evaluated in Python."""

    predictions: Floats  # [run, arm]

    def predict_mean(self, step: StepContext) -> None:
        """Copy the predictions into `step.scores`."""
        for arm in range(step.arms):
            step.scores[arm] = self.predictions[step.run, arm]

    def update(self, step: StepContext, arm: int, reward: float) -> None:
        """Do nothing."""


@state
class SquareCBRule(NamedTuple):
    """Samples arms by inverse gap weighting."""

    regression: Regression | PredictionTable
    gamma: float
    spread: NoiseEstimator  # with one arm: the standard deviation of all rewards
    probabilities: Floats  # [arm]: scratch space

    def write_policy(self, step: StepContext, probabilities: Floats) -> None:
        """Write `1 / (arms + rate * gap)` for each arm. The best arms share the remainder."""
        self.regression.predict_mean(step)
        step.apply_action_mask()
        row, best_score, arm_count = step.row, compute_max(step.scores), 0
        for arm in range(step.arms):
            arm_count += step.allows(arm)
        rate = self.gamma * math.sqrt(arm_count * step.t) / self.spread.get_sd(row, 0)
        has_equal_rewards = self.spread.high[row] <= self.spread.low[row]
        rate = 0.0 if has_equal_rewards else rate
        remainder, best_count = 1.0, 0
        for arm in range(step.arms):
            gap = best_score - step.scores[arm]  # NaN for an unavailable arm
            probabilities[arm] = 1.0 / (arm_count + rate * gap) if gap >= 0.0 else 0.0
            remainder -= probabilities[arm]
            best_count += gap == 0.0
        share = remainder / best_count
        for arm in range(step.arms):
            probabilities[arm] += share if step.scores[arm] == best_score else 0.0

    def choose(self, step: StepContext) -> int:
        """Sample an arm."""
        self.write_policy(step, self.probabilities)
        return sample_arm(step, self.probabilities)

    def write_probabilities(self, step: StepContext, distribution: ActionDistribution) -> None:
        """Write the distribution from which `choose` samples."""
        self.write_policy(step, distribution.probabilities)

    def learn(self, step: StepContext, arm: int, reward: float) -> None:
        """Update the regression and the spread."""
        self.regression.update(step, arm, reward)
        self.spread.add_reward(step.row, 0, reward)


class SquareCB(LinearAgent):
    """Samples an arm with a probability that is inverse to the gap in its predicted reward.

    With K available arms, an arm whose prediction is `gap` below the best has the probability
    `1 / (K + gamma * sqrt(K t) * gap / s)`, where s is the standard deviation of all rewards so
    far. The best arm has the remainder. Each arm has a regression, or all share one if the problem
    declares arm features.

    Args:
        gamma: Larger values explore less.
        regressor: A scikit-learn regressor or pipeline, or the class name of a regressor. A copy is
            refitted on an arm's standardised rewards whenever their number has grown by 10% and by
            5. The default is an online ridge regression, which is compiled and far faster.
        ridge: The L2 penalty of the default regression.
        intercept: Whether the default regression appends a constant 1 to the context. A discrete
            context always has one.
    """

    runs_per_batch = 8  # with a regressor, which fits and predicts for one run at a time

    def __init__(
        self,
        gamma: float = 3.0,
        regressor: Estimator | str | None = None,
        ridge: float = 1.0,
        intercept: bool = False,
    ) -> None:
        super().__init__(ridge, intercept)
        self.gamma, self.regressor = check_positive("gamma", gamma, 1e12), regressor
        if regressor is not None:
            resolve_estimator(regressor)
            if self.ridge != 1.0 or self.intercept:
                raise InvalidValueError("ridge and intercept do not apply if regressor is given")

    @property
    def supports_compiled_rollout(self) -> bool:  # type: ignore[override]
        """Whether the regression is compiled."""
        return self.regressor is None

    def check(self, problem: Declaration) -> None:
        """Also require a vector context if there is a regressor."""
        super().check(problem)
        if self.regressor is not None and not isinstance(problem.context_space, Box):
            raise InvalidValueError(f"{self!r} needs a Box context, got {problem.context_space}")

    def create_rule(self, problem: Declaration, rows: int, optimized: bool) -> CompiledRule:
        """Return the rule on a ridge regression, or on the predictions of `regressor`."""
        if self.regressor is None:
            return super().create_rule(problem, rows, optimized)
        return self._create_policy(problem, rows, PredictionTable(np.zeros((rows, problem.arms))))

    def _create_policy(
        self, problem: Declaration, rows: int, regression: Regression | PredictionTable
    ) -> CompiledRule:
        spread = create_noise_estimator(rows, 1)
        return SquareCBRule(regression, self.gamma, spread, np.zeros(problem.arms))

    def _start(self, env_info: EnvInfo, seed: RunSeed) -> None:
        self._oracle: EstimatorOracle | None = None
        super()._start(env_info, seed)
        if self.regressor is not None:
            template = resolve_estimator(self.regressor)
            self._oracle = EstimatorOracle(template, self.problem, self.agent_state.steps.keys)

    def _create_cached_views(self) -> None:
        super()._create_cached_views()
        self._fast_path_enabled &= self.regressor is None

    def _write_predictions(self, observation: object) -> None:
        if self._oracle is not None:
            self._write_contexts(observation)
            contexts, counts = self.agent_state.buffer.context, self.agent_state.steps.update_counts
            predictions = self._oracle.predict(contexts, int(counts[0]))
            self.agent_state.rule.regression.predictions[:] = predictions

    def _choose(self, observation: object, mask: Bools | None) -> Ints | Floats:
        self._write_predictions(observation)
        return super()._choose(observation, mask)

    def _compute_probabilities(self, observation: object, mask: Bools | None) -> Floats:
        self._write_predictions(observation)
        return super()._compute_probabilities(observation, mask)

    def _recommend(self, observation: object) -> Ints | None:
        self._write_predictions(observation)
        return super()._recommend(observation)

    def _learn(self, observation: object, actions: Ints | Floats, rewards: Floats) -> None:
        super()._learn(observation, actions, rewards)
        if self._oracle is not None:
            self._oracle.history.append(self.agent_state.buffer.context, actions, rewards)

    def _learn_from_log(self, steps: LoggedSteps) -> None:
        if self._oracle is None:
            super()._learn_from_log(steps)
        else:
            Agent._learn_from_log(self, steps)

    def _require_state_in_rule(self, operation: str) -> EnvInfo:
        if self.regressor is not None:
            raise InvalidValueError(f"{self!r} does not support {operation} with a regressor")
        return super()._require_state_in_rule(operation)
