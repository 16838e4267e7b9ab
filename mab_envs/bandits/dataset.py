"""The `DatasetBandit-v0` environment."""

import copy
from dataclasses import InitVar, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box, Discrete

from mab_envs.arrays import Floats, Floats32, Ints
from mab_envs.bandits.inputs.examples import Examples, create_examples, load_examples
from mab_envs.bandits.inputs.payoffs import resolve_payoffs
from mab_envs.bandits.linear import MAX_FEATURES
from mab_envs.bandits.splits import ROW_SPLITS, hash_rows, select_rows
from mab_envs.checks import check_boolean, check_choice, check_integer, check_labels
from mab_envs.compiled.decorators import assume_nonnegative, state
from mab_envs.compiled.random import Key, below
from mab_envs.core.declaration import Declaration
from mab_envs.core.problem import Bandit
from mab_envs.core.protocols import ContextualProblemState
from mab_envs.core.provenance import DataSplit, compute_fingerprint
from mab_envs.errors import InvalidValueError

MAX_LABELS = 2000
# The lit segments of each digit on a seven-segment display.
DIGITS = ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg")


@state
class Dataset(NamedTuple):
    """The state of a problem whose contexts are the rows of a dataset."""

    numbers: Floats32  # [row, column]
    one_hot_indices: Ints  # [row, column]: the context indices of the one-hot features
    label: Ints
    outcomes: Floats  # [label, action, outcome]
    size: Ints
    regret: Floats
    permutation: Ints  # [run, index]: a Fisher-Yates shuffle of the rows; empty with replacement
    row: Ints  # the current row of each run

    def draw(self, run: int, key: Key) -> None:
        """Reset the row permutation of `run`."""
        for index in range(self.permutation.shape[1]):
            self.permutation[run, index] = index

    def show(self, run: int, t: int, key: Key, context: Floats32) -> None:
        """Sample a row and write its features into `context`."""
        if self.permutation.shape[1]:
            index = t + below(key, len(self.label) - t)
            row, self.permutation[run, index] = (
                self.permutation[run, index],
                self.permutation[run, t],
            )
        else:
            row = below(key, len(self.label))
        self.row[run] = row
        for i in range(len(context)):
            context[i] = 0.0
        for i in range(self.numbers.shape[1]):
            context[i] = self.numbers[row, i]
        for i in range(self.one_hot_indices.shape[1]):
            context[assume_nonnegative(self.one_hot_indices[row, i])] = 1.0

    def pull(self, run: int, arm: int, t: int, reward_key: Key) -> tuple[float, float]:
        """Return the reward and the regret of `arm` at step `t`."""
        label = self.label[self.row[run]]
        reward = self.outcomes[label, arm, below(reward_key, self.size[label, arm])]
        return reward, self.regret[label, arm]


@dataclass(kw_only=True, eq=False)
class DatasetBandit(Bandit):
    """A labelled dataset as a contextual bandit; by default the digits of a seven-segment display.

    ## Description
    Before each pull a random row is shown without its label. The context holds the row's numbers,
    then a 0 or 1 for each value of each categorical column, in sorted order.

    ## Spaces
    The action is an arm: a label, in sorted order, or an action of `payoff`. The observation is
    "regression" by default, and ends with the context.

    ## Rewards
    1 for the row's label and otherwise 0, or as `payoff` says. Regret is measured against an oracle
    that knows the label, and takes the action with the highest mean for it.

    ## Episode end
    The episode terminates after `horizon` pulls.

    ## Arguments
    - `table`, `label`: a file or DataFrame, and its column of labels.
    - `header`: whether the file's first row names the columns, where that is not clear. Without
      one they are named 1, 2, ...
    - `contexts`, `labels`: instead of a table, [row][feature] and one label a row.
    - `features`: the columns to show; by default all the others.
    - `categorical`: columns of codes, to take just as they are written. Other columns of text are
      categorical too, but are refused if two values differ only in their letter case.
    - `standardise`: give each column of numbers mean 0 and sd 1. If no column is categorical, a
      constant 1 then ends the context, for a linear agent's intercept.
    - `payoff`: {label: {action: reward}}, or [label][action], or a table with the columns label,
      action and reward. Several rewards, as a list or as rows, are equally likely.
    - `replace`: whether a row can be sampled again within a run.
    - `split`: the rows to draw from: "all", "train" (60%), "validation" (10%) or "test" (30%). By
      default a model trains on "train", a comparison with such a model uses "test", and anything
      else uses "all". The default digits are a whole population, and are split only on request.
    - `names`: the arm names.
    """

    observation: str = "auto"
    table: InitVar[Any] = None
    label: InitVar[Any] = None
    header: InitVar[bool | None] = None
    contexts: InitVar[Any] = None
    labels: InitVar[Any] = None
    features: Any = None
    categorical: Any = None
    standardise: bool = True
    payoff: Any = None
    replace: bool = True
    split: str | None = None
    names: Any = None

    def __post_init__(
        self, table: Any, label: Any, header: bool | None, contexts: Any, labels: Any
    ) -> None:
        super().__post_init__()
        self.standardise = check_boolean("standardise", self.standardise)
        self.replace = check_boolean("replace", self.replace)
        self.split = None if self.split is None else check_choice("split", self.split, ROW_SPLITS)
        self._is_population = table is None and contexts is None and self.split is None
        if table is not None:
            if contexts is not None or labels is not None:
                raise InvalidValueError("give a table and its label column, or contexts and labels")
            examples = load_examples(table, label, self.features, self.categorical, header)
        elif label is not None or header is not None:
            raise InvalidValueError("label and header describe a table, but table is None")
        else:
            if contexts is None and labels is None:
                contexts = [
                    [float(segment in segments) for segment in "abcdefg"] for segments in DIGITS
                ]
                labels = range(10)
            examples = create_examples(contexts, labels, self.features, self.categorical)
        self._store_examples(examples)

    def _store_examples(self, examples: Examples) -> None:
        (numbers, one_hot_indices, one_hot_count), self._label, self.label_names = examples
        self._row_keys = hash_rows(numbers, one_hot_indices, self._label)
        self._fingerprint = compute_fingerprint(np.sort(self._row_keys))
        check_integer("the number of distinct labels", len(self.label_names), 1, MAX_LABELS)
        if self.standardise:
            spread = np.where(np.ptp(numbers, axis=0) > 0, numbers.std(axis=0), np.inf)
            numbers = (numbers - numbers.mean(axis=0)) / spread
            numbers = (
                numbers if one_hot_count else np.column_stack([numbers, np.ones(len(numbers))])
            )
        if numbers.shape[1] + one_hot_count > MAX_FEATURES:
            raise InvalidValueError(
                f"a context would hold {numbers.shape[1] + one_hot_count:,} numbers; the limit is "
                f"{MAX_FEATURES:,}. Use features to leave out columns such as names or ids"
            )
        self._numbers = np.ascontiguousarray(numbers, np.float32)
        self._one_hot_indices, self._one_hot_count = (
            np.ascontiguousarray(one_hot_indices + numbers.shape[1]),
            one_hot_count,
        )
        self._payoffs = resolve_payoffs(self.payoff, self.label_names)
        mean = self._payoffs.mean
        self._regret = mean.max(axis=1, keepdims=True) - mean
        if self.names is None:
            self.names = self._payoffs.actions
        else:
            self.names = check_labels("names", self.names, len(mean.T))
        self._select_split(self.split or "all")

    def _select_split(self, split: str) -> None:
        self._active_split, self.row_indices = split, select_rows(self._row_keys, split)
        rows = slice(None) if split == "all" else self.row_indices
        self._examples = self._numbers[rows], self._one_hot_indices[rows], self._label[rows]
        if not self.replace and self.horizon > len(self.row_indices):
            suffix = "" if split == "all" else f", the size of the {split} split"
            raise InvalidValueError(
                f"without replacement, horizon must be at most "
                f"{len(self.row_indices):,} rows{suffix}"
            )

    def with_split(self, split: str) -> Self:
        """Return a copy that draws from the rows of `split`, with the same declaration."""
        problem = copy.copy(self)
        if split == "validation" and self.horizon > len(select_rows(self._row_keys, split)):
            problem.replace = True  # the smallest split must not limit the horizon of training
        problem._select_split(split)
        return problem

    @property
    def row_count(self) -> int:
        """The number of rows in all splits together."""
        return len(self._label)

    @property
    def data_split(self) -> DataSplit | None:
        """The rows that are drawn from; None for the default digits."""
        if self._is_population:
            return None
        return DataSplit(fingerprint=self._fingerprint, split=self._active_split)

    def declare(self) -> Declaration:
        """Return the action space and the known properties of the rewards."""
        low = np.append(
            self._numbers.min(axis=0, initial=0), np.zeros(self._one_hot_count, np.float32)
        )
        high = np.append(
            self._numbers.max(axis=0, initial=1), np.ones(self._one_hot_count, np.float32)
        )
        outcomes = self._payoffs.outcomes
        binary = bool(np.isin(outcomes, (0, 1)).all())
        return Declaration(
            Discrete(self._regret.shape[1]),
            (0.0, 1.0) if binary else (outcomes.min().item(), outcomes.max().item()),
            binary,
            context_space=Box(low, high),
            arm_names=self.names,
            symmetric=False,
        )

    def world(self, runs: int) -> ContextualProblemState:
        """Allocate the state of `runs` instances."""
        shared = *self._examples, *self._payoffs[:2], self._regret
        permutation = np.zeros((runs, 0 if self.replace else len(self.row_indices)), np.int64)
        return Dataset(*shared, permutation, np.zeros(runs, np.int64))

    def expected_rewards(self, world: Dataset, run: int) -> Floats:
        """Return the current mean of each arm in `run`."""
        return self._payoffs.mean[world.label[world.row[run]]]

    def describe(self, world: Dataset, run: int, context: Floats32) -> str:
        """Return the index and label of the current row."""
        row = self.row_indices[world.row[run]]
        return f"now showing row {row}, label {self.label_names[self._label[row]]}"
