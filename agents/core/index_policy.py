"""The base class of agents that are defined by one index formula."""

import inspect
import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from agents.core.arm_statistics import ArmStatistics
from agents.core.compiled import CompiledAgent
from agents.core.index_batch import Formula, create_index_batch
from agents.core.index_compiler import compile_formula, is_argument_used
from agents.core.index_rules import (
    CachedIndexRule,
    CallWithoutVariance,
    CallWithVariance,
    EstimatedNoiseIndexRule,
    IndexRule,
    IndexStatistics,
)
from agents.core.noise import create_noise_estimator
from agents.core.protocols import CompiledRule
from agents.core.reward_scale import get_noise_bound
from agents.core.untried import UNTRIED_SCORE
from mab_envs.core.declaration import Declaration
from mab_envs.errors import InvalidTypeError

_INDEX_PARAMETERS = ["mean", "pulls", "t", "variance"]
_T_POSITION = 1 + _INDEX_PARAMETERS.index("t")  # after `self`


class IndexPolicy(CompiledAgent):
    """The base class of agents that implement only `index`, and select the arm that maximizes it.

    Attributes:
        untried_first: Whether every arm is pulled once first. If False, the index of an untried
            arm is evaluated with mean 0 and pulls 0.
        horizon: The problem's horizon. It is defined only inside `index`, as are the next two.
        arms: The number of arms.
        noise: The declared standard deviation of the rewards, or else half their range, or else
            the estimate for the arm.
    """

    invalid_action_message = (
        "has an index that is NaN: does it take the root or the log of a negative number?"
    )
    untried_first: ClassVar[bool] = True

    horizon: float
    arms: float
    noise: float

    @abstractmethod
    def index(self, mean: float, pulls: float, t: float) -> float:
        """Compute the index of one arm.

        The method is compiled. It can use `math`, NumPy's scalar functions, other functions and
        methods, and the agent's numeric attributes, which it receives as floats. An optional last
        parameter `variance` receives the mean squared deviation of the arm's rewards.

        Args:
            mean: The mean of the arm's rewards.
            pulls: The number of the arm's rewards.
            t: The number of the step, counted from 1.

        Returns:
            The index.
        """

    def check(self, problem: Declaration) -> None:
        """Extend `Agent.check` to raise a TypeError if `index` uses an unsupported value."""
        super().check(problem)
        self._compile_formula(problem)

    def rule(self, problem: Declaration, rows: int) -> CompiledRule:
        """Return the fastest rule that can evaluate `index` on `problem`."""
        formula, shape = self._compile_formula(problem), (rows, problem.arms)
        statistics = IndexStatistics(
            caller=CallWithVariance() if self._has_variance_parameter() else CallWithoutVariance(),
            min_pulls=1.0 if self.untried_first else 0.0,
            arms=ArmStatistics(np.zeros(shape), np.zeros(shape), np.zeros(shape)),
            squared_deviations=np.zeros(shape),
        )
        if math.isnan(getattr(formula, "noise", 0.0)):  # the field exists only if `index` reads it
            return EstimatedNoiseIndexRule(formula, statistics, create_noise_estimator(*shape))
        if self.untried_first and not is_argument_used(self.index.__code__, _T_POSITION):
            return CachedIndexRule(formula, statistics, np.full(shape, UNTRIED_SCORE))
        return IndexRule(formula, statistics, create_index_batch(*shape, problem.contexts))

    def _compile_formula(self, problem: Declaration) -> Formula:
        noise = get_noise_bound(problem)
        noise = math.nan if noise is None else noise  # `rule` replaces NaN with an estimate
        defaults = {"horizon": problem.horizon, "arms": problem.arms, "noise": noise}
        try:
            return compile_formula(self, defaults)
        except TypeError as error:
            code = self.index.__code__
            raise InvalidTypeError(
                f"the index of {self!r} ({code.co_filename}, line {code.co_firstlineno}) "
                f"does not compile: {error}"
            ) from None

    def _has_variance_parameter(self) -> bool:
        names = list(inspect.signature(self.index).parameters)
        is_misordered = any(
            name in _INDEX_PARAMETERS and _INDEX_PARAMETERS.index(name) != position
            for position, name in enumerate(names)
        )
        if is_misordered or len(names) < 3 or names[3:] not in ([], ["variance"]):
            raise InvalidTypeError(
                f"the index of {self!r} must take (self, mean, pulls, t) or "
                f"(self, mean, pulls, t, variance), not (self, {', '.join(names)})"
            )
        return "variance" in names
