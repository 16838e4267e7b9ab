"""An equivalent of `ScalarRidge` for many features, which is fastest if most of them are zero.

A rank-one update of A⁻¹ reads and writes the whole matrix. Here `BLOCK_SIZE` updates are collected
as `A⁻¹ = inverse - Gᵀ G`, and then applied as one matrix product. In between, a step reads only the
rows of the nonzero features.
"""

import math
from typing import NamedTuple

import numpy as np

from agents.core.step_context import StepContext
from agents.optimized.ridge import SparseFeatures, create_sparse_features
from mab_envs.arrays import Floats, Ints
from mab_envs.checks import check_memory_limit
from mab_envs.compiled.argmax import create_padded_table
from mab_envs.compiled.decorators import inline, state, truncate_to_uint32
from mab_envs.compiled.simd import LANE_COUNT, broadcast, load, multiply_add, reduce_sum, store

BLOCK_SIZE = LANE_COUNT
# The largest |x|² / ridge. Updates of A⁻¹ itself lose more digits than updates of a factor.
MAX_PRIOR_VARIANCE = 1e4
_SPARSITY_RATIO = 4  # of all features to nonzero ones, above which scalar code is faster


@inline
def _subtract_product(inverse: Floats, columns: Floats, gains: Floats) -> None:
    """Subtract `columns @ gains` from `inverse`. Both are symmetric.

    Only the blocks up to the diagonal are multiplied. Four rows at a time fill the registers.
    """
    for i in range(0, len(inverse), 4):
        for start in range(0, i + 1, LANE_COUNT):
            first = second = third = fourth = broadcast(0.0)
            for k in range(BLOCK_SIZE):
                lanes = load(gains[k], start)
                first = multiply_add(broadcast(columns[truncate_to_uint32(i), k]), lanes, first)
                second = multiply_add(
                    broadcast(columns[truncate_to_uint32(i + 1), k]), lanes, second
                )
                third = multiply_add(broadcast(columns[truncate_to_uint32(i + 2), k]), lanes, third)
                fourth = multiply_add(
                    broadcast(columns[truncate_to_uint32(i + 3), k]), lanes, fourth
                )
            for offset, products in enumerate((first, second, third, fourth)):
                entries = inverse[truncate_to_uint32(i + offset)]
                store(entries, start, load(entries, start) - products)
        for j in range(i // LANE_COUNT * LANE_COUNT):
            for offset in range(4):
                below = truncate_to_uint32(i + offset)
                inverse[j, below] = inverse[below, j]


@inline
def _compute_quadratic_form(matrix: Floats, features: SparseFeatures, count: int) -> float:
    """Return `xᵀ matrix x` from the lower triangle. Two rows at a time share their loads."""
    indices, values, total = features.indices, features.values, 0.0
    if count % 2:
        index = truncate_to_uint32(indices[0])
        total = values[0] ** 2 * matrix[index, index]
    for i in range(count % 2, count, 2):
        j, k = truncate_to_uint32(indices[i]), truncate_to_uint32(indices[i + 1])
        x_j, x_k = values[i], values[i + 1]
        sum_j, sum_k = 0.5 * x_j * matrix[j, j], 0.5 * x_k * matrix[k, k] + x_j * matrix[k, j]
        for previous in range(i):
            column = truncate_to_uint32(indices[previous])
            sum_j += values[previous] * matrix[j, column]
            sum_k += values[previous] * matrix[k, column]
        total += 2.0 * (x_j * sum_j + x_k * sum_k)
    return total


@state
class BlockedRidge(NamedTuple):
    """Applies the Sherman-Morrison updates in blocks. Feature axes are padded with zeros."""

    features: SparseFeatures
    weights: Floats  # [row, arm, feature]
    inverse: Floats  # [row, arm, feature, feature]: A⁻¹ without the pending updates
    gains: Floats  # [row, arm, update, feature]: G
    columns: Floats  # [row, arm, feature, update]: Gᵀ, which is 0 beyond the pending updates
    pending_count: Ints  # [row, arm]
    products: Floats  # [update]: scratch space for G x
    gain: Floats  # [feature]: scratch space for A⁻¹ x
    sd: Floats  # [arm]

    def predict_mean(self, step: StepContext) -> int:
        """Write the predictions into `step.scores`, and return the number of nonzero features."""
        count = self.features.load_context(step.context)
        for arm in range(step.arms):
            step.scores[arm] = self.features.multiply_vector(self.weights[step.row, arm], count)
        return count

    def predict_mean_and_sd(self, step: StepContext) -> None:
        """Write `step.scores` and `sd`."""
        count = self.predict_mean(step)
        for arm in range(step.arms):
            self.sd[arm] = math.sqrt(self.compute_variance(step.row, arm, count))

    def compute_variance(self, row: int, arm: int, count: int) -> float:
        """Return xᵀ A⁻¹ x, for the `count` nonzero features that are loaded."""
        features = self.features
        if count * _SPARSITY_RATIO > len(self.gain):
            return self.compute_gain(row, arm, count)
        products = features.multiply_columns(self.columns[row, arm], 0, count)
        variance = _compute_quadratic_form(self.inverse[row, arm], features, count)
        return max(variance - reduce_sum(products * products), 0.0)

    def compute_gain(self, row: int, arm: int, count: int) -> float:
        """Write `gain`, and return xᵀ A⁻¹ x."""
        features, gains = self.features, self.gains[row, arm]
        store(self.products, 0, features.multiply_columns(self.columns[row, arm], 0, count) * -1.0)
        for start in range(0, len(self.gain), LANE_COUNT):
            sums = features.multiply_columns(self.inverse[row, arm], start, count)
            for k in range(self.pending_count[row, arm]):
                sums = multiply_add(broadcast(self.products[k]), load(gains[k], start), sums)
            store(self.gain, start, sums)
        return max(features.multiply_vector(self.gain, count), 0.0)

    def compute_moments(self, step: StepContext, arm: int) -> tuple[float, float]:
        """Return `weights · x` and `xᵀ A⁻¹ x` of one arm."""
        count = self.features.load_context(step.context)
        mean = self.features.multiply_vector(self.weights[step.row, arm], count)
        return mean, self.compute_variance(step.row, arm, count)

    def update(self, step: StepContext, arm: int, reward: float) -> tuple[float, float]:
        """Add an observation, and return its prediction error and weight."""
        return self.add_observation(step, arm, reward, 1.0)

    def add_observation(
        self, step: StepContext, arm: int, reward: float, noise_variance: float
    ) -> tuple[float, float]:
        """Like `update`, for an observation with the weight `1 / noise_variance`."""
        row, count = step.row, self.features.load_context(step.context)
        weights, gains, columns = (
            self.weights[row, arm],
            self.gains[row, arm],
            self.columns[row, arm],
        )
        error = reward - self.features.multiply_vector(weights, count)
        weight = 1.0 / (noise_variance + self.compute_gain(row, arm, count))
        slot = truncate_to_uint32(self.pending_count[row, arm])
        for start in range(0, len(weights), LANE_COUNT):
            gain = load(self.gain, start)
            store(
                weights, start, multiply_add(broadcast(error * weight), gain, load(weights, start))
            )
            store(gains[slot], start, gain * math.sqrt(weight))
        for i in range(len(weights)):
            columns[i, slot] = gains[slot, i]
        self.pending_count[row, arm] = (slot + 1) % BLOCK_SIZE
        if slot + 1 == BLOCK_SIZE:
            _subtract_product(self.inverse[row, arm], columns, gains)
            for i in range(len(weights)):
                store(columns[i], 0, broadcast(0.0))
        return error, weight


def create_blocked_ridge(
    rows: int, arms: int, context_size: int, size: int, ridge: float
) -> BlockedRidge:
    """Return an empty regression. `size` counts the context features and the intercept."""
    width = create_padded_table(1, size, 0.0).size
    check_memory_limit(f"{arms:,} regressions on {size:,} features", 8 * rows * arms * width**2)

    def create_zeros(*shape: int) -> Floats:
        """Return an aligned table for each row and arm."""
        table = create_padded_table(rows * arms * math.prod(shape[:-1]), shape[-1], 0.0)
        return table.reshape(rows, arms, *shape)

    inverse = create_zeros(width, width)
    inverse[..., range(size), range(size)] = 1 / ridge
    return BlockedRidge(
        create_sparse_features(context_size, size),
        weights=create_zeros(width),
        inverse=inverse,
        gains=create_zeros(BLOCK_SIZE, width),
        columns=create_zeros(width, BLOCK_SIZE),
        pending_count=np.zeros((rows, arms), np.int64),
        products=np.zeros(BLOCK_SIZE),
        gain=np.zeros(width),
        sd=np.zeros(arms),
    )
