"""The data of a comparison and its statistics, which tables, plots and storage build on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agents.common.provenance import convert_to_json, get_package_versions
from agents.evaluation.estimates import Estimate, estimate_curve, estimate_pooled_mean
from agents.evaluation.instances import MAX_STORED_MEANS, compute_instances
from agents.evaluation.metrics import REGRET, REGRET_SQUARED, RunMetrics
from mab_envs.arrays import Floats, Ints
from mab_envs.checks import check_choice, check_memory_limit
from mab_envs.core.problem import Problem
from mab_envs.core.seeding import RunSeed
from mab_envs.errors import InvalidValueError

# Keys of `ResultMetadata.notes` that describe the environment, and are equal for all agents.
ENV_NOTE_KEYS = ASSUMPTIONS, WARNING = "assumptions", "warning"
_NO_REGRET_REASON = 'the environment does not report info["regret"]'
_NO_SIMPLE_REGRET_REASON = (
    "it needs a non-adversarial bandit problem whose action is one arm and whose wrappers have no "
    "effect, and a stored result has it only from format 2 on"
)
_REFERENCE_NAMES = {"optimal": "Exact optimum", "lai_robbins": "Lai-Robbins bound (asymptotic)"}


def get_reference_name(key: str) -> str:
    """Return the display name of a reference curve."""
    return _REFERENCE_NAMES.get(key, key)


@dataclass(frozen=True)
class ResultMetadata:
    """The environment, the seed and the agents of a result."""

    env: str
    env_kwargs: dict[str, object]
    seed: RunSeed
    arm_names: tuple[str, ...]  # empty for a continuous action
    agents: dict[str, list[str]]  # reprs, by label
    notes: dict[str, dict[str, str]]


class ResultData:
    """The metrics of each label's agents, and the statistics that derive from them."""

    def __init__(
        self,
        records: dict[str, list[RunMetrics]],
        setup: ResultMetadata,
        problem: Problem | None = None,
    ) -> None:
        self.records, self.setup, self.problem = records, setup, problem
        first = next(iter(records.values()))[0]
        self.labels, self.runs = list(records), first.runs
        self.times: Ints = first.times
        self.horizon = int(first.times[-1])
        self.recommendation_times = first.recommendation_times

    @cached_property
    def metrics(self) -> list[str]:
        """The names of the metrics that are defined for this result. The others are NaN."""
        records = [record for group in self.records.values() for record in group]
        if all(np.isnan(record.regret).all() for record in records):
            return ["reward"]
        # A negative value shows that a problem's regret is not the gap between two means.
        has_simple_regret = all(
            record.simple_regret is not None and (record.simple_regret >= 0).all()
            for record in records
        )
        optional_names = ["simple_regret", "error_rate"] if has_simple_regret else []
        return ["regret", "reward", "best_action_rate", *optional_names]

    def require_metric(self, name: str) -> None:
        """Raise a ValueError that gives the reason if the metric `name` is not in `metrics`."""
        if name not in self.metrics:
            reason = _NO_SIMPLE_REGRET_REASON if "regret" in self.metrics else _NO_REGRET_REASON
            raise InvalidValueError(f"{name} is undefined for this result: {reason}")

    @cached_property
    def instances(self) -> Floats | None:
        """The true means as an array [run, arm]; None if they are unknown or not constant."""
        if self.problem is None:
            return None
        return compute_instances(self.problem, self.setup.seed, self.runs)

    def require_instances(self) -> Floats:
        """Return `instances`, or raise a ValueError that gives the reason why there are none."""
        check_memory_limit(
            f"the means of {self.runs:,} runs", 8 * self.runs * len(self.setup.arm_names)
        )
        if self.instances is None:
            reason = "its problem has contexts or changing means, or has no expected_rewards"
            if self.problem is None:
                reason = (
                    "its environment is not a stationary, context-free Problem, or it was "
                    f"stored in format 1 or with more than {MAX_STORED_MEANS:,} means"
                )
            raise InvalidValueError(f"this result has no table of true means: {reason}")
        return self.instances

    @cached_property
    def final_regret(self) -> dict[str, Floats]:
        """For each label, the cumulative regret at the end of each run."""
        return {label: self.average_members(label, "regret") for label in self.labels}

    @cached_property
    def references(self) -> dict[str, Floats]:
        """The reference curves of regret for this problem at `times`; NaN where undefined."""
        from agents.algorithms.optimal.references import compute_reference_curves

        return {} if self.problem is None else compute_reference_curves(self.problem, self.times)

    @cached_property
    def versions(self) -> dict[str, str]:
        """The versions of Python and the libraries that computed the result."""
        return get_package_versions()

    @cached_property
    def problem_settings(self) -> object:
        """All settings of the problem as JSON values; None for any other environment."""
        return convert_to_json(self.problem)

    @property
    def has_named_arms(self) -> bool:
        """Whether any arm has a name other than its default."""
        return any(name != f"arm {arm}" for arm, name in enumerate(self.setup.arm_names))

    @property
    def has_vector_actions(self) -> bool:
        """Whether each step pulls several arms, as a slate or a duel does."""
        return bool(self.records[self.labels[0]][0].pulls.sum() > self.runs * self.horizon)

    @property
    def env_notes(self) -> dict[str, str]:
        """The "assumptions" about the environment and a "warning" about it, if there are any."""
        notes = self.setup.notes[self.labels[0]]
        return {key: notes[key] for key in ENV_NOTE_KEYS if key in notes}

    def format_env_notes(self) -> list[str]:
        """Return `env_notes` as lines of text."""
        return [f"{key.capitalize()}: {text}" for key, text in self.env_notes.items()]

    def ranking(self) -> list[str]:
        """Return the labels in order of increasing mean regret, or else of decreasing reward."""
        return sorted(self.labels, key=lambda label: self.stack_losses(label).mean())

    def stack_losses(self, label: str) -> Floats:
        """Return the [member, run] regrets of `label` or, without regret, its negated rewards."""
        if "regret" in self.metrics:
            return self.stack_members(label, "regret")
        return -self.stack_members(label, "reward")

    def stack_members(self, label: str, field: str) -> Floats:
        """Return one field of the metrics of each agent under `label`.

        Args:
            label: The label of an agent or of a pool of agents.
            field: A field of `RunMetrics`, such as "regret" or "reward".

        Returns:
            An array whose first axis is the member of the pool.
        """
        records = self.records[check_choice("label", label, self.labels)]
        return np.array([getattr(record, field) for record in records])

    def average_members(self, label: str, field: str) -> Floats:
        """Return the mean of `stack_members(label, field)` over the members of the pool."""
        return self.stack_members(label, field).mean(axis=0)

    def regret(self, label: str, confidence: float = 0.95) -> Estimate[float]:
        """Estimate the mean final regret.

        Args:
            label: The label of an agent.
            confidence: The confidence level of the interval.

        Returns:
            The `mean`, its `se`, the bounds `low` and `high`, and the `p_value` against 0.
        """
        return estimate_pooled_mean(confidence, self.stack_members(label, "regret"))

    def difference(self, label: str, other: str, confidence: float = 0.95) -> Estimate[float]:
        """Estimate the difference between two mean final regrets, paired by run.

        If the environment reports no regret, it is estimated as the reward of `other` minus that
        of `label`.

        Args:
            label: The label of an agent.
            other: The label whose regret is subtracted.
            confidence: The confidence level of the interval.

        Returns:
            The `mean`, its `se`, the bounds `low` and `high`, and the `p_value` against 0.
        """
        first, second = self.stack_losses(label), self.stack_losses(other)
        terms = [first - second] if label == other else [first, -second]
        return estimate_pooled_mean(confidence, *terms)

    def regret_curve(self, label: str, confidence: float = 0.95) -> Estimate[Floats]:
        """Estimate the mean cumulative regret at each of `times`.

        Args:
            label: The label of an agent.
            confidence: The confidence level of the pointwise intervals.

        Returns:
            An estimate whose fields are arrays.
        """
        sums = self.stack_members(label, "sums")
        moments = sums[..., REGRET], sums[..., REGRET_SQUARED]
        return estimate_curve(*moments, self.final_regret[label], confidence)

    def estimate_simple_regret_curve(
        self, label: str, confidence: float = 0.95
    ) -> Estimate[Floats]:
        """Estimate the mean regret of the recommended arm at each of `recommendation_times`.

        Args:
            label: The label of an agent.
            confidence: The confidence level of the pointwise intervals.

        Returns:
            An estimate whose fields are arrays.
        """
        self.require_metric("simple_regret")
        return estimate_curve(
            self.stack_members(label, "simple_regret_sums"),
            self.stack_members(label, "simple_regret_square_sums"),
            self.average_members(label, "simple_regret"),
            confidence,
        )

    def estimate_error_rate_curve(self, label: str, confidence: float = 0.95) -> Estimate[Floats]:
        """Estimate how often the recommended arm is suboptimal at each of `recommendation_times`.

        Args:
            label: The label of an agent.
            confidence: The confidence level of the pointwise intervals.

        Returns:
            An estimate whose fields are arrays.
        """
        self.require_metric("error_rate")
        counts = self.stack_members(label, "error_counts")
        final_errors = np.mean(self.stack_members(label, "simple_regret") > 0, axis=0)
        curve = estimate_curve(counts, counts, final_errors, confidence)
        return curve._replace(low=np.maximum(curve.low, 0), high=np.minimum(curve.high, 1))

    def rates(self, label: str) -> Floats:
        """Compute the mean increase per pull of each column of `RunMetrics.sums`.

        Args:
            label: The label of an agent.

        Returns:
            An array [time, column] of means over the pulls since the previous element of `times`.
        """
        pulls = np.diff(self.times, prepend=0)[:, None] * self.runs
        return np.diff(self.average_members(label, "sums"), axis=0, prepend=0) / pulls

    def pulls_per_arm(self, label: str) -> Floats:
        """Compute how often each arm is pulled.

        Args:
            label: The label of an agent.

        Returns:
            The mean number of pulls of each arm in a run.
        """
        if not self.setup.arm_names:
            raise InvalidValueError("this problem has a continuous action, so it has no arms")
        return self.average_members(label, "pulls").sum(axis=0) / self.runs

    @property
    def title(self) -> str:
        """The name of the environment, the number of runs and the horizon."""
        runs = "1 run" if self.runs == 1 else f"{self.runs:,} runs"
        pulls = "1 pull" if self.horizon == 1 else f"{self.horizon:,} pulls"
        return f"{self.setup.env}: {runs} of {pulls}"
