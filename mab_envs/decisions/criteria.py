"""The measurements at which a deterministic rule changes its action.

With two categories the log odds are quadratic in x, so the ties have a closed form. With more, the
search advances by steps over which a quadratic bound proves that the best action cannot change.
"""

import math

import numpy as np

from mab_envs.arrays import Floats
from mab_envs.compiled.decorators import inline, jit, subroutine
from mab_envs.decisions.inference import (
    compute_category_posterior,
    compute_log,
    compute_normal_log_density,
    find_min_cost_action,
)
from mab_envs.decisions.rules import BAYES, MAP, apply_rule

_MIN_STEP = 1e-7  # in units of the smallest standard deviation
_SAFETY_FACTOR = 0.999  # keeps rounding error from carrying a long step past a root
_STEPS_PER_DOUBLING = 2000  # of the minimum step; bounds the work where two actions tie throughout
_BISECTION_STEPS = 30
_NEGLIGIBLE_PROBABILITY = 1e-6

# The temperature, log prior, means, sds, cost, and a buffer for the posterior.
Observer = tuple[float, Floats, Floats, Floats, Floats, Floats]


def compute_criteria(
    prior: Floats, means: Floats, sds: Floats, cost: Floats, low: float, high: float
) -> Floats:
    """Return the measurements in (`low`, `high`) at which the action of least cost changes."""
    observer = (1.0, compute_log(prior), means, sds, cost, np.empty(len(prior)))
    return np.array(_find_bayes_edges(observer, low, high)[1:-1])


@jit
def _find_bayes_edges(observer: Observer, low: float, high: float) -> list[float]:
    return find_region_edges(BAYES, observer, low, high)


@subroutine
def compute_response(rule: int, observer: Observer, x: float, out: Floats) -> None:
    """Write p(a | x) to `out`."""
    temperature, log_prior, means, sds, cost, posterior = observer
    compute_category_posterior(x, log_prior, means, sds, posterior)
    apply_rule(rule, temperature, posterior, cost, out)


@subroutine
def has_ratio_above(first: Floats, second: Floats, ratio: float) -> bool:
    """Return whether any probability that is not negligible changes by more than `ratio`."""
    for action in range(len(first)):
        a, b = first[action] + _NEGLIGIBLE_PROBABILITY, second[action] + _NEGLIGIBLE_PROBABILITY
        if a > ratio * b or b > ratio * a:
            return True
    return False


@subroutine
def find_region_edges(rule: int, observer: Observer, low: float, high: float) -> list[float]:
    """Return `low`, the measurements at which the rule BAYES or MAP changes its action, `high`."""
    _, _, means, sds, cost, _ = observer
    previous, current = np.empty(cost.shape[1]), np.empty(cost.shape[1])
    edges, lower, step_count, min_sd = [low], low, 0, math.inf
    for sd in sds:  # `sds.min()` takes a second to compile
        min_sd = min(min_sd, sd)
    while lower < high:
        if len(means) == 2:
            upper = min(_find_next_tie(rule, observer, lower), high)
            compute_response(rule, observer, 0.5 * (lower + upper), current)
            if lower > low and has_ratio_above(previous, current, 1.0):
                edges.append(lower)
            previous, current = current, previous
        else:
            step_count += 1
            lower += _compute_safe_step(rule, observer, lower)
            if lower >= high:
                break
            scale = 2.0 ** (step_count // _STEPS_PER_DOUBLING)
            step = scale * _MIN_STEP * min_sd + 1e-10 * abs(lower - means[0]) + 1e-15 * abs(lower)
            lower, upper = max(lower - 0.25 * step, edges[-1]), min(lower + step, high)
            compute_response(rule, observer, lower, previous)
            compute_response(rule, observer, upper, current)
            if has_ratio_above(previous, current, 1.0):
                for _ in range(_BISECTION_STEPS):
                    middle = 0.5 * (lower + upper)
                    compute_response(rule, observer, middle, current)
                    changed = has_ratio_above(previous, current, 1.0)
                    lower, upper = (lower, middle) if changed else (middle, upper)
                edges.append(upper)
                upper += step  # past the tie at the criterion
        lower = upper
    edges.append(high)
    return edges


@inline
def _find_next_tie(rule: int, observer: Observer, start: float) -> float:
    """Return the first x above `start` at which two actions tie, for two categories."""
    _, log_prior, means, sds, cost, _ = observer
    distance, nearest = (means[1] - means[0]) / sds[1], math.inf
    a, b = 0.5 * (1.0 / sds[1] ** 2 - 1.0 / sds[0] ** 2), -distance / sds[1]
    at_first_mean = log_prior[0] - log_prior[1] + math.log(sds[1] / sds[0]) + 0.5 * distance**2
    for action in range(cost.shape[1]):
        for other in range(action):
            odds = (cost[1, other] - cost[1, action]) / (cost[0, action] - cost[0, other])
            c = at_first_mean - (0.0 if rule == MAP else math.log(odds))
            q = -0.5 * (b + math.copysign(math.sqrt(b * b - 4.0 * a * c), b))
            for x in (means[0] + q / a, means[0] + c / q):  # NaN where there is no tie
                nearest = x if start < x < nearest else nearest
    return nearest


@subroutine
def _compute_safe_step(rule: int, observer: Observer, x: float) -> float:
    """Return a step from `x` over which no action can overtake the best one."""
    _, log_prior, means, sds, cost, posterior = observer
    if rule == MAP:  # the most probable state has the least expected 0-1 cost
        cost = np.ones((len(means), len(means)))
        for c in range(len(means)):
            cost[c, c] = 0.0
    compute_category_posterior(x, log_prior, means, sds, posterior)
    best, step = find_min_cost_action(posterior, cost), math.inf
    log_terms, signs = np.empty(len(means)), np.empty(len(means))
    for action in range(cost.shape[1]):
        for c in range(len(means)):
            excess = cost[c, action] - cost[c, best]
            log_terms[c] = (
                log_prior[c] + compute_normal_log_density(x, means[c], sds[c]) + np.log(abs(excess))
            )
            signs[c] = 0.0 if log_terms[c] == -math.inf else math.copysign(1.0, excess)
        step = min(step, _bound_next_root(x, log_terms, signs, means, sds))
    return step


@subroutine
def _bound_next_root(
    x: float, log_terms: Floats, signs: Floats, means: Floats, sds: Floats
) -> float:
    """Return a lower bound on the distance to the next root of a signed sum of Gaussians.

    By Jensen's inequality, the log of the larger side stays above a quadratic in the step. Each
    term of the smaller side gets an equal share of the gap between the sides, which it uses up at
    the root of a quadratic.
    """
    log_positive = log_negative = -math.inf
    for c in range(len(signs)):
        if signs[c] > 0:
            log_positive = np.logaddexp(log_positive, log_terms[c])
        elif signs[c] < 0:
            log_negative = np.logaddexp(log_negative, log_terms[c])
    log_larger, log_smaller = max(log_positive, log_negative), min(log_positive, log_negative)
    if log_smaller == -math.inf:
        return math.inf
    side = 1.0 if log_positive >= log_negative else -1.0
    slope = precision = smaller_count = 0.0
    for c in range(len(signs)):
        smaller_count += signs[c] == -side
        if signs[c] == side:
            weight = math.exp(log_terms[c] - log_larger) / sds[c] ** 2
            slope, precision = slope + weight * (means[c] - x), precision + weight
    log_budget = log_larger + np.log(-math.expm1(log_smaller - log_larger) / smaller_count)
    step = math.inf
    for c in range(len(signs)):
        if signs[c] == -side:
            margin = _SAFETY_FACTOR * np.logaddexp(0.0, log_budget - log_terms[c])
            a, b = 0.5 * (1.0 / sds[c] ** 2 - precision), slope - (means[c] - x) / sds[c] ** 2
            root = math.sqrt(b * b - 4.0 * a * margin)  # NaN if the margin is never used up
            if b < 0.0 and root >= 0.0:
                step = min(step, 2.0 * margin / (root - b))
            elif a < 0.0:
                step = min(step, (b + root) / (-2.0 * a))
    return step
