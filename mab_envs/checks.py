"""Argument validators. Each returns the normalised value or raises `InvalidValueError`."""

import difflib
import inspect
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mab_envs.arrays import Floats
from mab_envs.errors import InvalidValueError

# Sums of squares of numbers up to this size stay finite.
MAX_MAGNITUDE = 1e100
_MAX_PSEUDO_COUNT = 1e12
_PROBABILITY_TOLERANCE = 1e-6
_MIN_CHECKED_BYTES = 2**28  # smaller allocations do not justify importing psutil
_MAX_SIZE_FOR_PYTHON_LOOP = 32  # for fewer entries, the overhead of NumPy calls dominates


def check_integer(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Return `value` as an integer in [low, high]. Integral floats such as 1e6 are accepted."""
    if not _is_real(value) or not (isinstance(value, int) or float(value).is_integer()):
        raise InvalidValueError(f"{name} must be a whole number, got {value!r}")
    if value < low:
        raise InvalidValueError(f"{name} must be at least {low:,}, got {value}")
    if value > high:
        raise InvalidValueError(f"{name} must be at most {high:,}, got {value:,}")
    return int(value)


def check_number(
    name: str, value: Any, low: float = -MAX_MAGNITUDE, high: float = MAX_MAGNITUDE
) -> float:
    """Return `value` as a finite float in [low, high]."""
    if not _is_real(value) or not math.isfinite(value):
        raise InvalidValueError(f"{name} must be a finite number, got {value!r}")
    if value < low and high == MAX_MAGNITUDE:
        raise InvalidValueError(f"{name} must be at least {low:g}, got {value}")
    if not low <= value <= high:
        raise InvalidValueError(f"{name} must be in [{low:g}, {high:g}], got {value}")
    return float(value)


def check_positive(name: str, value: Any, high: float = MAX_MAGNITUDE) -> float:
    """Return `value` as a finite float in (0, high]."""
    if check_number(name, value) <= 0:
        raise InvalidValueError(f"{name} must be greater than 0, got {value}")
    return check_number(name, value, 0, high)


def check_boolean(name: str, value: object) -> bool:
    """Return `value` as a bool. The integers 0 and 1 are accepted."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise InvalidValueError(f"{name} must be true or false, got {value!r}")
    return bool(value)


def number_array(
    name: str,
    value: object,
    ndim: int = 1,
    low: float = -MAX_MAGNITUDE,
    high: float = MAX_MAGNITUDE,
) -> Floats:
    """Return `value` as a new, non-empty `ndim`-dimensional array with entries in [low, high]."""
    shape = "a list" if ndim == 1 else f"a rectangular {ndim}-dimensional table"
    try:
        array = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InvalidValueError(f"{name} must be {shape} of numbers: {error}") from None
    if array.ndim != ndim or array.size == 0:
        raise InvalidValueError(f"{name} must be {shape} of numbers, got shape {array.shape}")
    invalid_indices = np.argwhere(~((array >= low) & (array <= high)))
    if len(invalid_indices):
        check_number(
            name + "".join(f"[{i}]" for i in invalid_indices[0]),
            array[*invalid_indices[0]].item(),
            low,
            high,
        )
    return array


def check_distribution(name: str, value: object, ndim: int = 1) -> Floats:
    """Return `value` as an array of probabilities whose last axis sums to 1."""
    array = number_array(name, value, ndim, 0, 1)
    sums = array.sum(axis=-1, keepdims=True)
    invalid_rows = np.argwhere(abs(sums - 1) > _PROBABILITY_TOLERANCE)
    if len(invalid_rows):
        row = name + "".join(f"[{i}]" for i in invalid_rows[0][:-1])
        raise InvalidValueError(f"{row} must sum to 1, but sums to {sums[*invalid_rows[0]]:.8g}")
    return array / sums


def check_pair(name: str, value: Any, description: str) -> tuple[float, float]:
    """Return `value` as two finite floats. `description` names them, as in "(alpha, beta)"."""
    if np.shape(value) != (2,):
        raise InvalidValueError(f"{name} must be two numbers, {description}, got {value!r}")
    first, second = number_array(name, value).tolist()
    return first, second


def check_beta_prior(value: object) -> tuple[float, float]:
    """Return the positive parameters (alpha, beta) of a Beta prior."""
    alpha, beta = check_pair("prior", value, "(alpha, beta)")
    alpha = check_positive("the prior's alpha", alpha, _MAX_PSEUDO_COUNT)
    return alpha, check_positive("the prior's beta", beta, _MAX_PSEUDO_COUNT)


def check_normal_prior(value: object) -> tuple[float, float]:
    """Return the mean and the positive standard deviation of a Gaussian prior."""
    mean, sd = check_pair("prior", value, "(mean, sd)")
    return mean, check_positive("the prior's sd", sd)


def check_labels(name: str, value: Iterable[object], count: int) -> tuple[str, ...]:
    """Return `value` as exactly `count` strings."""
    texts = (value,) if isinstance(value, str) else tuple(map(str, value))
    if len(texts) != count:
        raise InvalidValueError(f"{name} must hold {count} names, got {len(texts)}")
    return texts


def check_choice(name: str, value: object, choices: Iterable[str]) -> str:
    """Return `value` if it is in `choices`, or raise an error that suggests the nearest choice."""
    names = list(choices)
    if isinstance(value, str) and value in names:
        return value
    folded = {choice.casefold(): choice for choice in names}
    nearest = difflib.get_close_matches(str(value).casefold(), folded, n=1)
    hint = f"; did you mean {folded[nearest[0]]!r}?" if nearest else "."
    raise InvalidValueError(f"unknown {name} {value!r}{hint} Known: {', '.join(names) or 'none'}")


def check_keywords(owner: str, function: Callable[..., object], keywords: Iterable[str]) -> None:
    """Raise an error if `function` does not accept one of `keywords`."""
    parameters = inspect.signature(function).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in keywords:
            check_choice(f"{owner} argument", name, (key for key in parameters if key != "self"))


def check_memory_limit(name: str, size: float) -> None:
    """Raise an error if `size` bytes exceed half of the physical memory."""
    if size > _MIN_CHECKED_BYTES:
        import psutil

        limit = psutil.virtual_memory().total / 2
        if size > limit:
            raise InvalidValueError(
                f"{name} would need {size / 1e9:,.1f} GB of memory; "
                f"the limit on this machine is {limit / 1e9:,.1f} GB"
            )


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def is_array_in_range(array: np.ndarray, low: float, high: float) -> bool:
    """Return whether every entry of a numeric `array` is in [low, high]. NaN is not."""
    if array.size <= _MAX_SIZE_FOR_PYTHON_LOOP:
        return all(low <= value <= high for value in array.ravel().tolist())
    return bool(low <= array.min() and array.max() <= high)
