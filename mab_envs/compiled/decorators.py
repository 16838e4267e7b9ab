"""The decorators that mark code for Numba, such as `inline` and `state`, and compiler hints."""

import functools
import inspect
import weakref
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
from numba.extending import overload
from numpy.typing import NDArray

from mab_envs.compiled.cache import KernelCache
from mab_envs.compiled.fingerprint import record_user_code
from mab_envs.compiled.numba_internals import (
    INLINE_OPTIONS,
    JIT_OPTIONS,
    assume_nonnegative,
    attach_methods,
    create_dispatcher,
    likely,
    register_state,
    truncate_to_uint32,
)

__all__ = [
    "assume_nonnegative",
    "attach_methods",
    "inline",
    "inline_reassociated",
    "jit",
    "likely",
    "state",
    "subroutine",
    "truncate_to_uint32",
]

Function = TypeVar("Function", bound=Callable[..., object])
Class = TypeVar("Class", bound=type)

# Copies of the read-only arrays that are being unpickled, by the id of the original.
_WRITABLE_COPIES: dict[int, NDArray[np.generic]] = {}


def inline(function: Function) -> Function:
    """Let kernels call `function`, which must not allocate. From Python it runs uncompiled."""
    return _mark_inline(function, INLINE_OPTIONS)


def inline_reassociated(function: Function) -> Function:
    """Like `inline`, but let the compiler reorder floating-point sums to vectorize them."""
    return _mark_inline(function, {**INLINE_OPTIONS, "fastmath": {"reassoc"}})


def subroutine(function: Function) -> Function:
    """Let `jit` functions call `function`, which may allocate. From Python it runs uncompiled.

    It is optimized only as a part of its caller, which takes half as long as nesting `jit`.
    """
    return _mark_inline(function, {**INLINE_OPTIONS, "_nrt": True, "forceinline": False})


def state(cls: Class) -> Class:
    """Let kernels call the methods of a NamedTuple of arrays, numbers and other states.

    The methods are compiled like `inline` functions, and take their arguments by position.
    """
    cls._is_state = True  # type: ignore[attr-defined]
    if "__reduce__" not in vars(cls):
        cls.__reduce__ = _reduce_state  # type: ignore[assignment]
    register_state(cls)
    return cls


def jit(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return create_dispatcher(function, JIT_OPTIONS, KernelCache((function, JIT_OPTIONS)))


def is_state_class(value: object) -> bool:
    """Return whether `value` is a class that was decorated with `state`."""
    return isinstance(value, type) and "_is_state" in vars(value)


def register_definition(definition: object) -> None:
    """Register a `state` class or an `inline` function with Numba, if it is not registered yet.

    A definition that was pickled by value arrives in a worker without its decorator having run.
    """
    if is_state_class(definition):
        register_state(definition)
    elif inspect.isfunction(definition) and "_inline_options" in vars(definition):
        _register_inline(definition)


def _mark_inline(function: Function, options: Mapping[str, object]) -> Function:
    vars(function)["_inline_options"] = options
    _register_inline(function)
    return function


@functools.cache
def _register_inline(function: Callable[..., object]) -> None:
    @overload(function, jit_options=vars(function)["_inline_options"], strict=False)
    def get_implementation(*argument_types: object, **keyword_types: object) -> object:
        record_user_code(function)  # type: ignore[arg-type]
        return function


def _reduce_state(self: tuple[object, ...]) -> tuple[object, ...]:
    return _restore_state, (type(self), *self)


def _restore_state(cls: type, *fields: object) -> object:
    return tuple.__new__(cls, map(_ensure_writable, fields))


def _ensure_writable(field: object) -> object:
    """Copy a read-only array, as joblib and Dask deliver. States that shared it share the copy."""
    if not isinstance(field, np.ndarray) or field.flags.writeable:
        return field
    if id(field) not in _WRITABLE_COPIES:
        _WRITABLE_COPIES[id(field)] = np.array(field)
        weakref.finalize(field, _WRITABLE_COPIES.pop, id(field))
    return _WRITABLE_COPIES[id(field)]
