"""Argmax with uniform tie-breaking over padded rows of scores.

A padded row is extended with NaN to a multiple of the SIMD width. NaN is never the maximum, so it
also marks unavailable arms.
"""

import numpy as np
from numpy.typing import NDArray

from mab_envs.arrays import Floats
from mab_envs.compiled.decorators import inline, likely, truncate_to_uint32
from mab_envs.compiled.random import Key, below
from mab_envs.compiled.simd import (
    LANE_COUNT,
    REGISTER_WIDTH,
    Lanes,
    broadcast,
    broadcast_max,
    compare_equal,
    count_bits,
    find_lowest_bit,
    find_register_max_bits,
    load,
    maximum,
    reduce_max,
)

NOT_FOUND = -1  # The index that is returned if all scores are NaN.


def create_padded_table(rows: int, arms: int, fill: float) -> Floats:
    """Return a [rows, arms] table of `fill` whose rows are padded with NaN."""
    width = -(-arms // LANE_COUNT) * LANE_COUNT
    buffer = np.full(rows * width + REGISTER_WIDTH, np.nan)
    # Align the table to a register, so that no load straddles two cache lines.
    start = -buffer.ctypes.data // buffer.itemsize % REGISTER_WIDTH
    table = buffer[start : start + rows * width].reshape(rows, width)
    table[:, :arms] = fill
    return table


def create_packed_rows(rows: int, arms: int) -> Floats:
    """Return a flat array for unpadded rows, with room for the padding of the last one."""
    return np.zeros(rows * arms + LANE_COUNT)


@inline
def find_packed_max_bits(packed: Floats, offset: int, padding: Floats, count: int) -> int:
    """Return `find_max_bits` of the row of `count` entries at `packed[offset:]`.

    `padding` is a padded row of at most `LANE_COUNT` zeros, one for each entry of that row.
    """
    scores = load(packed, offset) + load(padding, 0)
    return find_max_bits(scores) if count > REGISTER_WIDTH else find_register_max_bits(scores)


@inline
def compute_max(scores: Floats) -> float:
    """Return the maximum of a padded row, or -inf if all its scores are NaN."""
    maxima = broadcast(-np.inf)
    for start in range(0, len(scores), LANE_COUNT):
        maxima = maximum(load(scores, start), maxima)
    return reduce_max(maxima)


@inline
def sample_argmax(scores: Floats, key: Key) -> int:
    """Return a uniformly sampled index of the maximum of a padded row, or `NOT_FOUND`."""
    if len(scores) > LANE_COUNT:
        return sample_matching_index(scores, compute_max(scores), key)
    bits = find_max_bits(load(scores, 0))
    return find_lowest_bit(bits) if count_bits(bits) == 1 else sample_set_bit(bits, key)


@inline
def sample_max_lane(scores: Lanes, count: int, key: Key) -> int:
    """Return `sample_argmax` of lanes that are NaN from the index `count` on."""
    if count > REGISTER_WIDTH:
        bits = find_max_bits(scores)
    else:  # Ties among so few are rare enough for a branch, which skips the derivation of `key`.
        bits = find_register_max_bits(scores)
        if likely(count_bits(bits) == 1):
            return find_lowest_bit(bits)
    return sample_set_bit(bits, key)


@inline
def sample_matching_index(scores: Floats, score: float, key: Key) -> int:
    """Return a uniformly sampled index at which a padded row equals `score`, or `NOT_FOUND`."""
    target, index, match_count = broadcast(score), NOT_FOUND, 0
    for start in range(0, len(scores), LANE_COUNT):
        bits = compare_equal(load(scores, start), target)
        match_count += count_bits(bits)
        index = start + find_lowest_bit(bits) if bits else index
    if match_count > 1:
        rank = below(key, match_count)
        for start in range(0, len(scores), LANE_COUNT):
            bits = compare_equal(load(scores, start), target)
            if rank < count_bits(bits):
                return start + _SET_BIT_INDICES[rank, bits]
            rank -= count_bits(bits)
    return index


@inline
def find_max_bits(scores: Lanes) -> int:
    """Return a bit mask of the lanes that hold the maximum."""
    return compare_equal(scores, broadcast_max(scores))


@inline
def sample_set_bit(bits: int, key: Key) -> int:
    """Return the index of a uniformly sampled set bit, or `NOT_FOUND`, without branching."""
    rank = truncate_to_uint32(below(key, count_bits(bits)))
    return _SET_BIT_INDICES[rank, truncate_to_uint32(bits)]


def _tabulate_set_bits() -> NDArray[np.int8]:
    """Return the table [rank, bit mask] of the index of the set bit with that rank."""
    lanes = np.arange(LANE_COUNT)[:, None]
    is_set = np.arange(2**LANE_COUNT) >> lanes & 1
    indices = np.argsort(1 - is_set, axis=0, kind="stable")
    return np.where(lanes < is_set.sum(axis=0), indices, NOT_FOUND).astype(np.int8)


_SET_BIT_INDICES = _tabulate_set_bits()
