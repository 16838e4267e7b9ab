"""The base of problems whose arm means are fixed or sampled from a prior for each run."""

import copy
import itertools
import os
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import numpy as np

from mab_envs.arrays import Floats
from mab_envs.bandits.splits import ROW_SPLITS, hash_rows, select_rows
from mab_envs.checks import MAX_MAGNITUDE, check_choice, check_integer, check_labels, number_array
from mab_envs.compiled.decorators import state
from mab_envs.compiled.random import Key, split
from mab_envs.core.problem import MAX_ARMS, Bandit
from mab_envs.core.protocols import RewardFamily
from mab_envs.core.provenance import DataSplit, compute_fingerprint
from mab_envs.core.simulator import EpisodeCounter, create_episode_counter
from mab_envs.errors import InvalidValueError

# By default, a smaller table of instances is a whole distribution, and no row is held out.
MIN_ROWS_TO_SPLIT = 10


@state
class Arms(NamedTuple):
    """The arm means of each run, with rewards from `family`."""

    family: RewardFamily
    fixed: Floats  # empty when the means are drawn
    mean: Floats  # [run, arm]
    best: Floats

    def draw(self, run: int, key: Key) -> None:
        """Sample the initial arm means of `run`."""
        best = -np.inf
        for arm in range(self.mean.shape[1]):
            mean = self.fixed[arm] if len(self.fixed) else self.family.draw_mean(split(key, arm))
            self.mean[run, arm] = mean
            best = max(best, mean)
        self.best[run] = best

    def pull(self, run: int, arm: int, t: int, reward_key: Key) -> tuple[float, float]:
        """Return the reward and the regret of `arm` at step `t`."""
        mean = self.mean[run, arm]
        return self.family.draw_reward(mean, reward_key), self.best[run] - mean


@state
class InstanceArms(NamedTuple):
    """`Arms` whose means in run i are row i of a table, which repeats if it has too few rows."""

    arms: Arms
    instances: Floats  # [instance, arm]
    counter: EpisodeCounter
    mean: Floats  # that of `arms`
    best: Floats

    def draw(self, run: int, key: Key) -> None:
        """Copy the arm means of `run` from the table."""
        row, best = self.counter.get_index(run) % len(self.instances), -np.inf
        for arm in range(self.mean.shape[1]):
            self.mean[run, arm] = self.instances[row, arm]
            best = max(best, self.instances[row, arm])
        self.best[run] = best

    def pull(self, run: int, arm: int, t: int, reward_key: Key) -> tuple[float, float]:
        """Return the reward and the regret of `arm` at step `t`."""
        return self.arms.pull(run, arm, t, reward_key)


@dataclass(kw_only=True, eq=False)
class StochasticBandit(Bandit):
    """A bandit that validates `arms`, `means`, `prior` and `names` for consistency."""

    arms: int = None  # type: ignore[assignment]
    means: Any = None
    prior: Any = None
    names: Any = None
    split: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.means is not None:
            self._read_means()
            if self.prior is not None:
                raise InvalidValueError("give fixed means or a prior to draw them from, not both")
            arm_count = self.means.shape[-1]
            if self.arms not in (None, arm_count):
                raise InvalidValueError(f"arms is {self.arms}, but there are {arm_count} means")
            self.arms = arm_count
        self.arms = check_integer("arms", 10 if self.arms is None else self.arms, 1, MAX_ARMS)
        if self.names is not None:
            self.names = check_labels("names", self.names, self.arms)
        if self.split is not None:
            self.split = check_choice("split", self.split, ROW_SPLITS)
            if not self.row_count:
                raise InvalidValueError("split selects rows, but means is not a table of instances")
        elif 0 < self.row_count < MIN_ROWS_TO_SPLIT:
            self.split = "all"
        self._select_split(self.split or "all")

    @property
    def row_count(self) -> int:
        """The number of rows in the table of instances, or 0 if `means` is not one."""
        return len(self.means) if np.ndim(self.means) == 2 else 0

    def with_split(self, split: str) -> Self:
        """Return a copy that takes its instances from the rows of `split`."""
        problem = copy.copy(self)
        problem._select_split(split)
        return problem

    def _select_split(self, split: str) -> None:
        self.data_split: DataSplit | None = None
        if self.row_count:
            zeros = np.zeros(self.row_count, np.int64)
            self.row_indices = select_rows(hash_rows(self.means, zeros, zeros), split)
            self._instances = self.means[self.row_indices]
            self.data_split = DataSplit(fingerprint=compute_fingerprint(self.means), split=split)

    def create_arms(self, family: RewardFamily, runs: int, arms_class: type[Arms] = Arms) -> Arms:
        """Allocate the arms of `runs` runs with rewards from `family`."""
        fixed = np.zeros(0) if self.means is None or self.row_count else self.means
        arms = arms_class(family, fixed, np.zeros((runs, self.arms)), np.zeros(runs))
        if self.row_count:
            counter = create_episode_counter(runs)
            return cast(Arms, InstanceArms(arms, self._instances, counter, arms.mean, arms.best))
        return arms

    def get_arms(self, world: Any) -> Arms:
        """Return the part of the problem state that holds the means."""
        return world

    def expected_rewards(self, world: Any, run: int) -> Floats:
        """Return the current mean of each arm in `run`."""
        return self.get_arms(world).mean[run]

    def validate_means(self, means: object) -> Floats:
        """Return the means of a reset option as an array [row, arm]."""
        low, high = np.clip(self.declaration.reward_range, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        rows = np.atleast_2d(_convert_means(means, low, high))
        if rows.shape[1] != self.arms:
            raise InvalidValueError(f"expected {self.arms:,} means, got {rows.shape[1]:,}")
        return rows

    def set_means(self, world: Any, run: int, means: Floats) -> None:
        """Replace the means of `run`."""
        arms = self.get_arms(world)
        arms.mean[run], arms.best[run] = means, means.max()

    def _read_means(self) -> None:
        is_path = isinstance(self.means, os.PathLike) or (
            isinstance(self.means, str) and self.means.rpartition(".")[2].isalpha()
        )
        if is_path or hasattr(self.means, "columns"):
            from mab_envs.bandits.inputs.instances import read_instances

            arm_names, self.means = read_instances(self.means)
            self.names = arm_names if self.names is None else self.names
        self.means = _convert_means(self.means)
        if self.means.ndim == 2 and self.means.shape[1] == 1:
            raise InvalidValueError(
                f"means has {len(self.means):,} rows of one arm each; pass a flat list of means"
            )
        if self.means.ndim == 2 and len(self.means) == 1:
            self.means = self.means[0]


def _convert_means(means: Any, low: float = -MAX_MAGNITUDE, high: float = MAX_MAGNITUDE) -> Floats:
    has_rows = np.iterable(means) and any(np.ndim(row) for row in itertools.islice(means, 1))
    return number_array(
        "means", means, 2 if has_rows or hasattr(means, "columns") else 1, low, high
    )
