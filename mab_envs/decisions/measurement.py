"""The probability of each response when a rule is applied to a noisy measurement of a category.

That is the integral of p(a | x) over x ~ N(centre, spread²). A rule without randomness changes its
action at a few points, so the integral is a sum of Gaussian tails. The other rules are integrated
by Gauss-Legendre panels, which narrow where p(a | x) is steep. Nearby centres share that work: in
units of the spread, exp(-(z - d)²/2) = exp(-z²/2) exp(-d²/2) Σ (z d)ⁿ / n! for a centre at distance
d from an anchor, so the integrals of the powers of z are taken once for each anchor.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mab_envs.arrays import Floats, Ints
from mab_envs.compiled.decorators import inline, jit, subroutine
from mab_envs.decisions.criteria import (
    Observer,
    compute_response,
    find_region_edges,
    has_ratio_above,
)
from mab_envs.decisions.inference import compute_log
from mab_envs.decisions.rules import BAYES, MAP, SOFTMAX

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_TAIL_SDS = 38.0  # in spreads: a Gaussian tail underflows beyond it
_PANEL_SDS = 7.0  # in spreads: the tails beyond it hold about 1e-12
_INVERSE_FACTORIALS = 1 / np.cumprod([1.0, *range(1, 15)])  # enough for 1e-11 with |d| ≤ 0.5
_MAX_PANEL_WIDTH = 2.0  # in spreads


def compute_measurement_responses(
    rule: int,
    beliefs: Sequence[Floats],
    spread: Floats,
    centres: Floats,
    starts: ArrayLike,
    stops: ArrayLike,
) -> Floats:
    """Return p(a | centre) without lapses for a batch of observers, as [row, action].

    `beliefs` are the temperature, prior, means, sds and cost. Observer i has the i-th entry of each
    and of `spread`, and is evaluated at `centres[starts[i]:stops[i]]`, which ascend. It assumes
    x ~ N(means[i, c], sds[i, c]²) in category c.
    """
    temperature, prior, *others = beliefs
    floats = (temperature, compute_log(prior), *others, spread, centres)
    arrays: list[Any] = [np.array(array, dtype=np.float64, order="C") for array in floats]
    arrays += [np.array(array, dtype=np.int64) for array in (starts, stops)]
    return _integrate_responses(rule, *arrays)


@jit
def _integrate_responses(
    rule: int,
    temperature: Floats,
    log_prior: Floats,
    means: Floats,
    sds: Floats,
    cost: Floats,
    spread: Floats,
    centres: Floats,
    starts: Ints,
    stops: Ints,
) -> Floats:
    rows = 0
    for i in range(len(starts)):
        rows += stops[i] - starts[i]
    out, posterior, row = np.zeros((rows, cost.shape[2])), np.empty(cost.shape[1]), 0
    for i in range(len(starts)):
        measurements = centres[starts[i] : stops[i]]
        if len(measurements):
            observer = (temperature[i], log_prior[i], means[i], sds[i], cost[i], posterior)
            radius, block = _TAIL_SDS * spread[i], out[row : row + len(measurements)]
            low, high = measurements[0] - radius, measurements[-1] + radius
            deterministic_rule = BAYES if rule == SOFTMAX else min(rule, MAP)
            edges = find_region_edges(deterministic_rule, observer, low, high)
            if rule in (BAYES, MAP):
                _add_tails(rule, observer, edges, measurements, spread[i], block)
            else:
                anchors = _select_anchors(measurements, spread[i])
                moments = np.zeros((len(anchors), out.shape[1], len(_INVERSE_FACTORIALS)))
                _add_panels(rule, observer, edges, anchors, spread[i], moments)
                _sum_series(moments, anchors, measurements, spread[i], block)
            row += len(measurements)
    return out


@subroutine
def _add_tails(
    rule: int, observer: Observer, edges: list[float], centres: Floats, spread: float, out: Floats
) -> None:
    probabilities = np.empty((len(edges) - 1, out.shape[1]))
    for region in range(len(probabilities)):
        # Evaluated near the centres: far from them, the posterior can underflow into a tie.
        inset = min(0.5 * (edges[region + 1] - edges[region]), spread)
        x = min(max(centres[len(centres) // 2], edges[region] + inset), edges[region + 1] - inset)
        compute_response(rule, observer, x, probabilities[region])
    scale = 1.0 / (spread * math.sqrt(2.0))
    for row in range(len(centres)):
        lower, lower_tail = -math.inf, 0.0
        for region in range(len(probabilities)):
            last = region == len(probabilities) - 1
            upper = math.inf if last else (edges[region + 1] - centres[row]) * scale
            upper_tail = 0.0 if last else 0.5 * math.erfc(abs(upper))
            mass = (
                1.0 - lower_tail - upper_tail
                if lower < 0 <= upper
                else abs(lower_tail - upper_tail)
            )
            for action in range(out.shape[1]):
                out[row, action] += mass * probabilities[region, action]
            lower, lower_tail = upper, upper_tail


@subroutine
def _select_anchors(centres: Floats, spread: float) -> Floats:
    """Return ascending points, one of which is within half a spread of each centre."""
    anchors, count, first = np.empty(len(centres)), 0, 0
    for row in range(len(centres)):
        if row + 1 == len(centres) or centres[row + 1] - centres[first] > spread:
            anchors[count] = 0.5 * (centres[first] + centres[row])
            count, first = count + 1, row + 1
    return anchors[:count]


@inline
def _sum_series(
    moments: Floats, anchors: Floats, centres: Floats, spread: float, out: Floats
) -> None:
    anchor = 0
    for row in range(len(centres)):
        while (
            anchor + 1 < len(anchors)
            and anchors[anchor + 1] - centres[row] < centres[row] - anchors[anchor]
        ):
            anchor += 1
        d = (centres[row] - anchors[anchor]) / spread
        kernel = math.exp(-0.5 * d * d)
        for action in range(out.shape[1]):
            total = 0.0
            for n in range(len(_INVERSE_FACTORIALS) - 1, -1, -1):
                total = total * d + moments[anchor, action, n] * _INVERSE_FACTORIALS[n]
            out[row, action] = kernel * total


@subroutine
def _add_panels(
    rule: int, observer: Observer, edges: list[float], centres: Floats, spread: float, out: Floats
) -> None:
    """Add E[p(a | x) zⁿ], for x = centre + z spread, to `out[centre, action, n]`."""
    _, _, means, sds, _, _ = observer
    at_lower, current = np.empty(out.shape[1]), np.empty(out.shape[1])
    powers = np.empty(len(_INVERSE_FACTORIALS))
    radius, width = _PANEL_SDS * spread, _MAX_PANEL_WIDTH * spread
    first, last, edge, lower = 0, 0, 0, -math.inf  # the panel is in reach of centres[first:last]
    while first < len(centres):
        lower = max(lower, centres[first] - radius)
        while edges[edge] <= lower and edge < len(edges) - 1:
            edge += 1
        width = min(2.0 * width, _MAX_PANEL_WIDTH * spread)
        min_width = 1e-7 * spread + 1e-15 * abs(lower)
        for c in range(len(means)):  # no panel may step over a narrow category
            width = min(width, max(_MAX_PANEL_WIDTH * sds[c], 0.5 * abs(lower - means[c])))
        compute_response(rule, observer, lower, at_lower)
        while True:
            upper = max(min(lower + width, edges[edge]), lower + min_width)
            compute_response(rule, observer, upper, current)
            if width <= min_width or not has_ratio_above(at_lower, current, 5.0):
                break
            width *= 0.5
        while last < len(centres) and centres[last] - radius < upper:
            last += 1
        for node in range(len(_NODES)):
            x = lower + 0.5 * (upper - lower) * (1.0 + _NODES[node])
            weight = 0.5 * (upper - lower) * _WEIGHTS[node] / (spread * math.sqrt(2.0 * math.pi))
            compute_response(rule, observer, x, current)
            for row in range(first, last):
                z = (x - centres[row]) / spread
                mass = weight * math.exp(-0.5 * z * z)
                for n in range(len(_INVERSE_FACTORIALS)):
                    powers[n], mass = mass, mass * z
                for action in range(len(current)):
                    for n in range(len(_INVERSE_FACTORIALS)):
                        out[row, action, n] += powers[n] * current[action]
        lower = upper
        while first < len(centres) and centres[first] + radius <= lower:
            first += 1
