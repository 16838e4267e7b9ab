"""The number of pulls and the sample mean of each arm."""

from typing import NamedTuple

import numpy as np

from agents.core.untried import UNTRIED_SCORE
from mab_envs.arrays import Floats
from mab_envs.compiled.argmax import create_padded_table
from mab_envs.compiled.decorators import state


@state
class ArmStatistics(NamedTuple):
    """Tables with the shape [row, arm]. The counts are floats, which are exact up to 2⁵³."""

    pulls: Floats
    total: Floats
    mean: Floats  # `create_arm_statistics` pads the rows.

    def add_reward(self, row: int, arm: int, reward: float) -> float:
        """Record a reward of `arm`, and return the arm's new number of pulls."""
        pulls = self.pulls[row, arm] = self.pulls[row, arm] + 1.0
        total = self.total[row, arm] = self.total[row, arm] + reward
        self.mean[row, arm] = total / pulls  # Unlike running means, equal ratios tie exactly.
        return pulls


def create_arm_statistics(
    rows: int, arms: int, untried_mean: float = UNTRIED_SCORE
) -> ArmStatistics:
    """Return empty statistics, in which an arm without pulls has the mean `untried_mean`."""
    mean = create_padded_table(rows, arms, untried_mean)
    return ArmStatistics(np.zeros((rows, arms)), np.zeros((rows, arms)), mean)
