"""The `SwitchingBandit-v0` environment."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mab_envs.arrays import Floats, Floats32, Ints
from mab_envs.bandits.nonstationary import NonstationaryBandit
from mab_envs.bandits.stochastic import Arms
from mab_envs.checks import check_integer, check_number, number_array
from mab_envs.compiled.decorators import state
from mab_envs.compiled.random import Key, split, uniform
from mab_envs.core.protocols import ContextualProblemState
from mab_envs.errors import InvalidValueError

DEFAULT_RATE = 0.004


@state
class Switching(NamedTuple):
    """Arms whose means are replaced at change points."""

    arms: Arms
    phases: Floats  # [phase, arm]; empty when the means are drawn
    change_points: Ints  # the last is never reached
    rate: float
    switch_count: Ints  # the number of change points passed

    def draw(self, run: int, key: Key) -> None:
        """Sample the initial arm means of `run`."""
        self.switch_count[run] = 0
        self.arms.draw(run, key)

    def show(self, run: int, t: int, key: Key, context: Floats32) -> None:
        """Replace the means if step `t` is a change point."""
        if self.rate:
            is_change_point = t > 0 and uniform(split(key, 0)) < self.rate
        else:
            is_change_point = t == self.change_points[self.switch_count[run]]
        if is_change_point:
            self.switch_count[run] += 1
            if len(self.phases):
                self.set_means(run, self.phases[self.switch_count[run] % len(self.phases)])
            else:
                self.arms.draw(run, split(key, 1))

    def set_means(self, run: int, means: Floats) -> None:
        """Set the means of `run` and update their maximum."""
        self.arms.best[run] = means[0]
        for arm in range(len(means)):
            self.arms.mean[run, arm] = means[arm]
            self.arms.best[run] = max(self.arms.best[run], means[arm])

    def pull(self, run: int, arm: int, t: int, reward_key: Key) -> tuple[float, float]:
        """Return the reward and the regret of `arm` at step `t`."""
        return self.arms.pull(run, arm, t, reward_key)


@dataclass(kw_only=True, eq=False)
class SwitchingBandit(NonstationaryBandit):
    """Arms whose means all change at change points that the agent does not observe.

    ## Description
    At a change point the means are drawn afresh from the prior, or become the next row of `means`.

    ## Spaces
    The action is an arm. The observation is "discounted" by default.

    ## Rewards
    0 or 1, or Gaussian. Regret is measured against the arm with the highest mean at each pull.

    ## Episode end
    The episode terminates after `horizon` pulls.

    ## Arguments
    - `change_points`: the numbers of pulls after which the means change.
    - `switch_rate`: instead, the probability of a change before each pull. Without either it is
      0.004, or the rows of `means` share the horizon equally.
    - `means`: [phase][arm]. After the last row comes the first again.
    - `rewards`: "bernoulli" or "gaussian".
    - `arms`, `prior`, `names`, `noise`: as in `Bandit-v0` or `GaussianBandit-v0`.
    """

    change_points: Any = None
    switch_rate: float | None = None
    split: None = field(default=None, init=False)  # `means` holds phases, not instances

    def __post_init__(self) -> None:
        phases = None if self.means is None else number_array("means[phase][arm]", self.means, 2)
        self.means = None if phases is None else phases[0]
        super().__post_init__()
        self.phases = np.zeros((0, self.arms)) if phases is None else phases
        if phases is not None and self.binary:
            number_array("means", phases, 2, 0, 1)
        if self.change_points is None and self.switch_rate is None:
            if phases is None:
                self.switch_rate = DEFAULT_RATE
            elif len(phases) > self.horizon:
                raise InvalidValueError(
                    f"means has {len(phases):,} phases, more than there are pulls"
                )
            else:
                self.change_points = np.arange(1, len(phases)) * self.horizon // len(phases)
        if self.switch_rate is None:
            self.change_points = self._validate_change_points()
        elif self.change_points is None:
            self.switch_rate = check_number("switch_rate", self.switch_rate, 0, 1)
        else:
            raise InvalidValueError("give change_points or a switch_rate, not both")
        self._phase_ends = np.array([*(self.change_points or ()), self.horizon], np.int64)

    def _validate_change_points(self) -> tuple[int, ...]:
        values = np.atleast_1d(self.change_points).tolist()
        points = tuple(
            check_integer("a change point", point, 1, self.horizon - 1) for point in values
        )
        if (np.diff(points) <= 0).any():
            raise InvalidValueError(
                f"change_points must be strictly increasing, got {values!r:.80}"
            )
        if len(self.phases) > len(points) + 1:
            raise InvalidValueError(
                f"the {len(self.phases)} phases of means need {len(self.phases) - 1} change "
                f"points, got {len(points)}"
            )
        return points

    def world(self, runs: int) -> ContextualProblemState:
        """Allocate the state of `runs` instances."""
        arms, rate = self.create_initial_arms(runs), self.switch_rate or 0.0
        return Switching(arms, self.phases, self._phase_ends, rate, np.zeros(runs, np.int64))
