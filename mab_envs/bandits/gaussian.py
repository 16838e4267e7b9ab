"""The `GaussianBandit-v0` environment."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from mab_envs.arrays import Floats
from mab_envs.bandits.stochastic import Arms, StochasticBandit
from mab_envs.checks import check_normal_prior, check_number, number_array
from mab_envs.compiled.decorators import state
from mab_envs.compiled.random import Key, normal
from mab_envs.core.declaration import Declaration, NormalPrior
from mab_envs.core.protocols import ProblemState
from mab_envs.errors import InvalidValueError


@state
class Gaussian(NamedTuple):
    """Gaussian rewards whose means have a Gaussian prior."""

    noise: float
    prior_mean: float = 0.0
    prior_sd: float = 1.0

    def draw_mean(self, key: Key) -> float:
        """Sample an arm's mean from the prior."""
        return self.prior_mean + self.prior_sd * normal(key)

    def draw_reward(self, mean: float, key: Key) -> float:
        """Sample a reward with expectation `mean`."""
        return mean + self.noise * normal(key)


@state
class UnequalNoiseArms(Arms):
    """Gaussian arms, in whose `family` the field `noise` is an array [arm]."""

    family: Any

    def pull(self, run: int, arm: int, t: int, reward_key: Key) -> tuple[float, float]:
        """Return the reward and the regret of `arm` at step `t`."""
        mean = self.mean[run, arm]
        return mean + self.family.noise[arm] * normal(reward_key), self.best[run] - mean


def validate_noise(noise: Any, arm_count: int) -> float | Floats:
    """Return one standard deviation for all arms or, if they differ, one for each."""
    if isinstance(noise, str) or not np.iterable(noise):
        return check_number("noise", noise, 0)
    sds = number_array("noise", noise, low=0)
    if len(sds) != arm_count:
        raise InvalidValueError(
            f"noise must be one number, or one for each of {arm_count:,} arms; got {len(sds):,}"
        )
    return sds if np.ptp(sds) else sds.item(0)


def declare_gaussian_arms(problem: StochasticBandit, noise: Any, **fields: Any) -> Declaration:
    """Return a declaration with `noise`. Arms with unequal noise are not exchangeable."""
    fields |= {"arm_noise": noise, "symmetric": False} if np.ndim(noise) else {"noise": noise}
    return Declaration(Discrete(problem.arms), arm_names=problem.names, **fields)


def create_gaussian_arms(problem: StochasticBandit, noise: Any, runs: int) -> Arms:
    """Allocate the arms of `runs` runs, for a result of `validate_noise`."""
    family = Gaussian(noise, *problem.prior or ())
    return problem.create_arms(family, runs, UnequalNoiseArms if np.ndim(noise) else Arms)


@dataclass(kw_only=True, eq=False)
class GaussianBandit(StochasticBandit):
    """Arms with Gaussian rewards; by default the 10-armed testbed.

    ## Description
    Each arm pays its mean plus Gaussian noise. The means are fixed, or drawn from a Gaussian prior
    at every reset.

    ## Spaces
    The action is an arm. The observation is "statistics" or "last".

    ## Rewards
    Unbounded. Regret is measured against the arm with the highest mean.

    ## Episode end
    The episode terminates after `horizon` pulls.

    ## Arguments
    - `arms`: the number of arms; by default the length of `means`, or 10.
    - `means`: fixed means, or a table with one row of them for each run.
    - `split`: the rows of that table to use, as in `DatasetBandit-v0`.
    - `prior`: (mean, sd) of the means; (0, 1) by default.
    - `noise`: the standard deviation of a reward, for all arms or for each.
    - `names`: the arm names.
    """

    noise: float | Floats = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.noise = validate_noise(self.noise, self.arms)
        if self.means is None:
            self.prior = NormalPrior(
                *check_normal_prior((0, 1) if self.prior is None else self.prior)
            )

    def declare(self) -> Declaration:
        """Return the action space and the known properties of the rewards."""
        return declare_gaussian_arms(self, self.noise, prior=self.prior)

    def world(self, runs: int) -> ProblemState:
        """Allocate the state of `runs` instances."""
        return create_gaussian_arms(self, self.noise, runs)
