"""The kernel and the validation behind `Agent.get_action_probabilities`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from agents.core.action_distribution import ActionDistribution, create_action_distribution
from agents.core.agent_state import AgentState
from agents.core.protocols import ProbabilityRule
from agents.core.reward_scale import RescaledRule
from mab_envs.arrays import Bools, Floats
from mab_envs.compiled.decorators import assume_nonnegative, state
from mab_envs.compiled.kernel import Kernel
from mab_envs.core.simulator import KERNEL_ERROR
from mab_envs.errors import InvalidValueError

SUM_TOLERANCE = 1e-6  # accepts a row that was normalized in float32


class ProbabilitiesUnavailableError(InvalidValueError):
    """An agent cannot compute its action probabilities."""


class ProbabilityKernel(NamedTuple):
    """A kernel, and the [run, arm] array into which it writes the action probabilities."""

    kernel: Kernel
    probabilities: Floats


@state
class ProbabilityState(NamedTuple):
    """An agent's state, with the buffers for its action probabilities."""

    agent_state: AgentState
    distribution: ActionDistribution
    probabilities: Floats  # [run, arm]
    is_masked: int  # If nonzero, the action mask applies. Both cases share the compiled code.


def write_probabilities_batch(
    probability_state: ProbabilityState, start: int, stop: int, step_index: int
) -> int:
    """Write the probabilities of each run. Return `KERNEL_ERROR` if a row is no distribution."""
    agent_state, distribution, probabilities, is_masked = probability_state
    for run_index in range(start, stop):
        run = assume_nonnegative(run_index)
        context = agent_state.buffer.context[run]
        step = agent_state.steps.create_step(run, context, step_index, is_masked != 0)
        distribution.set_arm(step, -1)
        agent_state.rule.write_probabilities(step, distribution)
        total, is_valid = 0.0, True
        for arm in range(step.arms):
            probability = distribution.probabilities[arm]
            probabilities[run, arm] = min(probability, 1.0)  # A sum may round to more than 1.
            is_valid &= probability >= 0.0 if step.allows(arm) else probability == 0.0
            total += probability
        if not (is_valid and abs(total - 1.0) <= SUM_TOLERANCE):
            return KERNEL_ERROR
    return 0


def find_probability_rule(rule: Any) -> ProbabilityRule | None:
    """Return the state whose `write_probabilities` describes `rule`, or None."""
    if isinstance(rule, RescaledRule):  # It affects only `learn`.
        rule = rule.rule
    if has_matching_method(rule, "get_probability_rule", "choose"):
        rule = rule.get_probability_rule()
    return rule if has_matching_method(rule, "write_probabilities", "choose") else None


def bind_probability_kernel(agent_state: AgentState, masked: bool) -> ProbabilityKernel | None:
    """Return the kernel for `agent_state`, or None if its rule has no `write_probabilities`."""
    if (rule := find_probability_rule(agent_state.rule)) is None:
        return None
    runs, arms = agent_state.steps.mask.shape
    probabilities, distribution = np.zeros((runs, arms)), create_action_distribution(arms)
    probability_state = ProbabilityState(
        agent_state._replace(rule=rule), distribution, probabilities, int(masked)
    )
    return ProbabilityKernel(Kernel(probability_state, write_probabilities_batch), probabilities)


def run_probability_kernel(
    agent: object, bound_kernel: ProbabilityKernel | None, step_index: int, error_message: str
) -> Floats:
    """Return a copy of the probabilities that `bound_kernel` writes for all runs of `agent`."""
    if bound_kernel is None:
        raise ProbabilitiesUnavailableError(
            f"{agent!r} cannot compute its action probabilities: "
            "its rule must define write_probabilities(step, distribution)"
        )
    kernel, probabilities = bound_kernel
    if kernel.run(0, len(probabilities), step_index) < 0:
        raise InvalidValueError(
            f"the action probabilities of {agent!r} are not a distribution over the available "
            f"arms: its write_probabilities is incorrect, or it {error_message}"
        )
    return probabilities.copy()


def has_matching_method(instance: object, method: str, sampler: str) -> bool:
    """Return whether `instance` has `method`, and no subclass has since overridden `sampler`."""
    for base in type(instance).__mro__:
        if method in vars(base) or sampler in vars(base):
            return method in vars(base)
    return False


def require_matching_method(agent: object, method: str, sampler: str) -> None:
    """Raise an error if `agent` inherits `method`, which cannot describe its own `sampler`."""
    if not has_matching_method(agent, method, sampler):
        raise ProbabilitiesUnavailableError(
            f"{agent!r} cannot compute its action probabilities: "
            f"a class that defines {sampler} must also define {method}"
        )


def validate_probabilities(
    agent: object, values: ArrayLike, shape: tuple[int, int], mask: Bools | None
) -> Floats:
    """Return a copy of the [run, arm] probabilities that `agent` computed in Python."""
    prefix = f"the action probabilities of {agent!r}"
    try:
        probabilities = np.array(values, np.float64)
    except (TypeError, ValueError):
        raise InvalidValueError(f"{prefix} must be numbers, got {values!r:.60}") from None
    if probabilities.shape != shape:
        raise InvalidValueError(
            f"{prefix} must have the shape [run, arm] = {shape}, got {probabilities.shape}"
        )
    is_valid = (probabilities >= 0).all(axis=1)
    is_valid &= abs(probabilities.sum(axis=1) - 1) <= SUM_TOLERANCE
    if not is_valid.all():
        raise InvalidValueError(
            f"{prefix} must be non-negative and sum to 1, got {probabilities[~is_valid][0]}"
        )
    if mask is not None and probabilities[~mask].any():
        raise InvalidValueError(f"{prefix} must be 0 for the arms that the mask excludes")
    return np.minimum(probabilities, 1.0)
