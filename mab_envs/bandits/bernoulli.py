"""The `Bandit-v0` environment."""

from dataclasses import InitVar, dataclass
from typing import Any, NamedTuple

from gymnasium.spaces import Discrete

from mab_envs.bandits.stochastic import StochasticBandit
from mab_envs.checks import check_beta_prior, number_array
from mab_envs.compiled.decorators import state
from mab_envs.compiled.random import Key, beta, uniform
from mab_envs.core.declaration import BetaPrior, Declaration
from mab_envs.core.protocols import ProblemState
from mab_envs.errors import InvalidValueError


@state
class Bernoulli(NamedTuple):
    """Bernoulli rewards whose means have a Beta(alpha, beta) prior."""

    alpha: float = 1.0
    beta: float = 1.0

    def draw_mean(self, key: Key) -> float:
        """Sample an arm's mean from the prior."""
        return uniform(key) if self.alpha == self.beta == 1.0 else beta(key, self.alpha, self.beta)

    def draw_reward(self, mean: float, key: Key) -> float:
        """Sample a reward with expectation `mean`."""
        return 1.0 * (uniform(key) < mean)


@state
class UniformBernoulli(Bernoulli):
    """`Bernoulli` with a uniform prior, which needs no compilation of the Beta sampler."""

    def draw_mean(self, key: Key) -> float:
        """Sample an arm's mean from the prior."""
        return uniform(key)


@dataclass(kw_only=True, eq=False)
class BernoulliBandit(StochasticBandit):
    """Arms that pay 1 or 0.

    ## Description
    Each arm pays 1 with a probability of its own: its mean. The means are fixed, or drawn from a
    Beta prior at every reset.

    ## Spaces
    The action is an arm. The observation is "statistics" or "last".

    ## Rewards
    0 or 1. Regret is measured against the arm with the highest mean.

    ## Episode end
    The episode terminates after `horizon` pulls.

    ## Arguments
    - `arms`: the number of arms; by default the length of `means`, or 10.
    - `means`: fixed means, or a table with one row of them for each run.
    - `split`: the rows of that table to use, as in `DatasetBandit-v0`.
    - `prior`: (alpha, beta) of the means; uniform by default.
    - `names`: the arm names.
    - `table`: a file or DataFrame of arms, which gives fixed means and names. `names`, and `rate`
      or `successes` and `trials`, then select columns that do not have default names.
    """

    table: InitVar[Any] = None
    rate: InitVar[str | None] = None
    successes: InitVar[Any] = None
    trials: InitVar[str | None] = None

    def __post_init__(self, table: Any, rate: Any, successes: Any, trials: Any) -> None:
        if table is not None:
            if self.means is not None:
                raise InvalidValueError("give means or a table, not both")
            from mab_envs.tables import read_arms

            self.names, self.means = read_arms(
                table, names=self.names, rate=rate, successes=successes, trials=trials
            )
        elif (rate, successes, trials) != (None, None, None):
            raise InvalidValueError(
                "rate, successes and trials name the columns of a table: give one"
            )
        super().__post_init__()
        if self.means is None:
            self.prior = BetaPrior(*check_beta_prior((1, 1) if self.prior is None else self.prior))
        else:
            number_array("means", self.means, self.means.ndim, 0, 1)

    def declare(self) -> Declaration:
        """Return the action space and the known properties of the rewards."""
        return Declaration(
            Discrete(self.arms), (0.0, 1.0), binary=True, prior=self.prior, arm_names=self.names
        )

    def world(self, runs: int) -> ProblemState:
        """Allocate the state of `runs` instances."""
        family = UniformBernoulli() if self.prior in (None, (1, 1)) else Bernoulli(*self.prior)
        return self.create_arms(family, runs)
