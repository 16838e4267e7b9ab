"""The `HeavyTailedBandit-v0` environment."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from gymnasium.spaces import Discrete

from mab_envs.bandits.gaussian import Gaussian
from mab_envs.bandits.stochastic import StochasticBandit
from mab_envs.checks import check_choice, check_normal_prior, check_number, check_positive
from mab_envs.compiled.decorators import state
from mab_envs.compiled.random import Key, exponential, gamma, normal, split
from mab_envs.core.declaration import Declaration, NormalPrior
from mab_envs.core.protocols import ProblemState
from mab_envs.errors import InvalidValueError


@state
class HeavyTailed(NamedTuple):
    """Student-t or Pareto rewards whose means have a Gaussian prior."""

    pareto: int
    tail: float
    scale: float
    means: Gaussian

    def draw_mean(self, key: Key) -> float:
        """Sample an arm's mean from the prior."""
        return self.means.draw_mean(key)

    def draw_reward(self, mean: float, key: Key) -> float:
        """Sample a reward with expectation `mean`."""
        if self.pareto:
            noise = math.expm1(exponential(key) / self.tail) - 1.0 / (self.tail - 1.0)
        else:
            half = self.tail / 2.0
            noise = normal(split(key, 0)) * math.sqrt(half / gamma(split(key, 1), half))
        return mean + self.scale * noise


@dataclass(kw_only=True, eq=False)
class HeavyTailedBandit(StochasticBandit):
    """Arms with heavy-tailed rewards, whose variance may be infinite.

    ## Description
    Each arm pays its mean plus centred Student-t or Pareto noise. The means are fixed, or drawn
    from a Gaussian prior at every reset.

    ## Spaces
    The action is an arm. The observation is "statistics" or "last".

    ## Rewards
    Unbounded. Regret is measured against the arm with the highest mean.

    ## Episode end
    The episode terminates after `horizon` pulls.

    ## Arguments
    - `arms`, `means`, `split`, `prior`, `names`: as in `GaussianBandit-v0`.
    - `rewards`: "student", which is symmetric, or "pareto", whose outliers are all high.
    - `tail`: the degrees of freedom, or the Pareto shape; above 1. Only moments below it are
      finite, so there is a variance only above 2.
    - `scale`: multiplies the noise.
    """

    rewards: str = "student"
    tail: float = 3.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("kind of rewards", self.rewards, ["student", "pareto"])
        self.tail, self.scale = (
            check_number("tail", self.tail),
            check_positive("scale", self.scale, 1e50),
        )
        if self.tail <= 1:
            raise InvalidValueError(
                f"tail must be above 1, or rewards have no mean; got {self.tail:g}"
            )
        if self.means is None:
            self.prior = NormalPrior(
                *check_normal_prior((0, 1) if self.prior is None else self.prior)
            )

    def declare(self) -> Declaration:
        """Return the action space and the known properties of the rewards."""
        noise = None
        if self.tail > 2:
            noise = self.scale * math.sqrt(self.tail / (self.tail - 2))
            noise /= self.tail - 1 if self.rewards == "pareto" else 1
        return Declaration(
            Discrete(self.arms),
            prior=self.prior,
            noise=noise,
            arm_names=self.names,
            heavy_tailed=True,
        )

    def world(self, runs: int) -> ProblemState:
        """Allocate the state of `runs` instances."""
        means = Gaussian(0.0, *self.prior or ())
        family = HeavyTailed(self.rewards == "pareto", self.tail, self.scale, means)
        return self.create_arms(family, runs)
