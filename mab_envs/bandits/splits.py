"""The partition of a table's rows into train, validation and test splits.

Stored models rely on it: after a change here, their training rows would become test rows.
"""

import numpy as np

from mab_envs.arrays import Floats, Ints, Keys
from mab_envs.errors import InvalidValueError

ROW_SPLITS = ("all", "train", "validation", "test")
VALIDATION_FRACTION, TEST_FRACTION = 0.1, 0.3


def hash_rows(numbers: Floats, categories: Ints, labels: Ints) -> Keys:
    """Return a distinct key for each row that depends on its content and not on its index."""
    words = np.column_stack([numbers.astype(np.float32).view(np.uint32), categories])
    multipliers = _mix_bits(np.arange(1, words.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    keys = _mix_bits(words.astype(np.uint64) @ multipliers)
    order = np.lexsort((labels, keys))
    duplicate_index = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    keys[order] += duplicate_index.astype(np.uint64)
    return _mix_bits(keys)


def select_rows(keys: Keys, split: str) -> Ints:
    """Return the ascending indices of the rows in `split`."""
    row_count = len(keys)
    if split == "all":
        return np.arange(row_count)
    if row_count < 3:
        raise InvalidValueError(f"{row_count} row(s) are too few to hold any out; pass split='all'")
    test_start = row_count - max(round(TEST_FRACTION * row_count), 1)
    validation_start = test_start - max(round(VALIDATION_FRACTION * row_count), 1)
    parts = np.split(np.argsort(keys, kind="stable"), [validation_start, test_start])
    return np.sort(parts[ROW_SPLITS.index(split) - 1])


def _mix_bits(words: Keys) -> Keys:
    """Apply the finaliser of SplitMix64."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
