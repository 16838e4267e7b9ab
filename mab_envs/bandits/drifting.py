"""The `DriftingBandit-v0` environment."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mab_envs.arrays import Floats32
from mab_envs.bandits.nonstationary import NonstationaryBandit
from mab_envs.bandits.stochastic import Arms
from mab_envs.checks import check_number
from mab_envs.compiled.decorators import inline, state
from mab_envs.compiled.random import Key, normal, split
from mab_envs.core.protocols import ContextualProblemState


@inline
def reflect_into_unit_interval(x: float) -> float:
    """Return `x` reflected at 0 and 1 until it lies in [0, 1]."""
    return abs(x - 2.0 * math.floor(0.5 * x + 0.5))


@state
class Drifting(NamedTuple):
    """Arms whose means follow Gaussian random walks."""

    arms: Arms
    drift: float
    is_bounded: int

    def draw(self, run: int, key: Key) -> None:
        """Sample the initial arm means of `run`."""
        self.arms.draw(run, key)

    def show(self, run: int, t: int, key: Key, context: Floats32) -> None:
        """Add a Gaussian increment to each mean."""
        if t > 0:
            means, best = self.arms.mean[run], -np.inf
            for arm in range(len(means)):
                mean = means[arm] + self.drift * normal(split(key, arm))
                means[arm] = (
                    reflect_into_unit_interval(mean)
                    if self.is_bounded and not 0.0 <= mean <= 1.0
                    else mean
                )
                best = max(best, means[arm])
            self.arms.best[run] = best

    def pull(self, run: int, arm: int, t: int, reward_key: Key) -> tuple[float, float]:
        """Return the reward and the regret of `arm` at step `t`."""
        return self.arms.pull(run, arm, t, reward_key)


@dataclass(kw_only=True, eq=False)
class DriftingBandit(NonstationaryBandit):
    """Arms whose means follow random walks.

    ## Description
    Between two pulls every mean takes an independent Gaussian step, whichever arm is pulled. A
    Bernoulli mean is reflected at 0 and 1.

    ## Spaces
    The action is an arm. The observation is "discounted" by default.

    ## Rewards
    0 or 1, or Gaussian. Regret is measured against the arm with the highest mean at each pull.

    ## Episode end
    The episode terminates after `horizon` pulls.

    ## Arguments
    - `drift`: the standard deviation of a step.
    - `rewards`: "bernoulli" or "gaussian".
    - `arms`, `means`, `split`, `prior`, `names`, `noise`: as in `Bandit-v0` or
      `GaussianBandit-v0`. They give the means at the first pull.
    """

    drift: float = 0.03

    def __post_init__(self) -> None:
        super().__post_init__()
        self.drift = check_number("drift", self.drift, 0, 1 if self.binary else 1e50)

    def world(self, runs: int) -> ContextualProblemState:
        """Allocate the state of `runs` instances."""
        return Drifting(self.create_initial_arms(runs), self.drift, self.binary)
