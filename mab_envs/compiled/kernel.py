"""Binds a state to a function, giving a compiled kernel that is cheap to call from anywhere.

Passing a dozen arrays to Numba costs microseconds per call. Instead, their addresses and shapes are
written once into a table of 64-bit words, after the address of the compiled function. The address
of that table, the *handle*, is all that a caller needs, whether it is Python or another kernel.
A problem and an agent are therefore compiled separately, and still run in one compiled loop.
"""

import functools
import inspect
import linecache
import os
import struct
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

from mab_envs.compiled.cache import KernelCache
from mab_envs.compiled.decorators import inline, is_state_class, jit, register_definition
from mab_envs.compiled.fingerprint import (
    Definition,
    compute_fingerprint,
    find_dependencies,
    is_user_code,
    refresh_user_code,
)
from mab_envs.compiled.numba_internals import (
    COMPILATION_ERRORS,
    COMPILER_LOCK,
    JIT_OPTIONS,
    KERNEL_OPTIONS,
    KERNEL_SIGNATURE,
    NativeFunction,
    call_kernel,
    compile_kernel,
    create_dispatcher,
    create_state_loader,
    has_stored_kernel,
    parse_compilation_error,
    register_state,
)
from mab_envs.compiled.pipeline import discard_inline_code
from mab_envs.errors import InvalidTypeError, InvalidValueError

_MAX_LISTED_FUNCTIONS = 3
_INTEGER_TYPES, _FLOAT_TYPES = (int, np.integer, np.bool_), (float, np.floating)


class Kernel:
    """A compiled `function(state, start, stop, argument) -> int` over the runs in [start, stop).

    It keeps the arrays of `state` alive. A copy is bound to the copied arrays.

    Attributes:
        handle: The first argument of `call_kernel`, which runs the kernel from compiled code.
        run: `run(start, stop, argument)` runs the kernel from Python.
    """

    def __init__(self, state: tuple[object, ...], function: Callable[..., int]) -> None:
        self._state, self._function = state, function
        words: list[int] = []
        layout = _flatten_state(state, words)
        with COMPILER_LOCK:
            _discard_stale_code(function, layout)
            self._code = _compile_for_layout(function, layout)
        self._table = np.array([self._code.address, *words], dtype=np.int64)
        self.handle: int = self._table.ctypes.data
        self.run = self.bind_arguments()

    def bind_arguments(self, *arguments: int) -> Callable[..., int]:
        """Return the kernel as a Python function, with its leading arguments fixed."""
        return self._bind_entry_point(_get_entry_point(), arguments)

    def bind_single_step(self) -> Callable[[], int]:
        """Return `run(0, 1, 1)` as the cheapest Python call, which does not release the GIL."""
        return self._bind_entry_point(_get_single_step_entry_point(), ())

    def _bind_entry_point(
        self, entry_point: Callable[..., int], arguments: tuple[int, ...]
    ) -> Callable[..., int]:
        function = functools.partial(entry_point, self.handle, *arguments)
        # The function may outlive this object, and the handle is only an address.
        vars(function)["memory"] = self._table, self._state, self._code
        return function

    def __reduce__(self) -> tuple[object, ...]:
        return Kernel, (self._state, self._function)


def get_state_nbytes(state: object) -> int:
    """Return the total size in bytes of the arrays in `state`."""
    if isinstance(state, tuple):
        return sum(map(get_state_nbytes, state))
    return state.nbytes if isinstance(state, np.ndarray) else 0


def measure_bytes_per_run(create_state: Callable[[int], object]) -> int:
    """Return the bytes that each additional run adds to `create_state(runs)`."""
    return get_state_nbytes(create_state(2)) - get_state_nbytes(create_state(1))


@jit
def _call_from_python(handle: int, start: int, stop: int, argument: int) -> int:
    return call_kernel(handle, start, stop, argument)


@functools.cache
def _get_entry_point() -> Callable[..., int]:
    """Return `_call_from_python` without Numba's dispatch on argument types."""
    return _call_from_python.compile(KERNEL_SIGNATURE.args)  # type: ignore[attr-defined]


def _call_single_step(handle: int) -> int:
    return call_kernel(handle, 0, 1, 1)


@functools.cache
def _get_single_step_entry_point() -> Callable[[int], int]:
    options = {**JIT_OPTIONS, "nogil": False}
    cache = KernelCache((_call_single_step, options))
    return create_dispatcher(_call_single_step, options, cache).compile(KERNEL_SIGNATURE.args[:1])


class _ArrayLayout(NamedTuple):
    dtype: np.dtype
    ndim: int
    is_writable: bool


class _StateLayout(NamedTuple):
    state_class: type
    fields: tuple["_Layout", ...]


_Layout = _ArrayLayout | _StateLayout | np.dtype  # the dtype of a scalar


class KernelType(NamedTuple):
    """A function and the layout of its state. Unlike a `Kernel`, it holds no arrays or code."""

    function: Callable[..., int]
    layout: _Layout

    @classmethod
    def from_state(cls, state: tuple[object, ...], function: Callable[..., int]) -> "KernelType":
        """Return the type of `Kernel(state, function)`."""
        return cls(function, _flatten_state(state, []))

    def can_precompile(self) -> bool:
        """Return whether the kernel is built in, and neither loaded nor in the disk cache."""
        with COMPILER_LOCK:
            if self in _LOADED_TYPES or _find_user_code(*self):
                return False
            return not has_stored_kernel(_define_kernel(*self)[1])

    def precompile(self) -> None:
        """Compile the kernel into the disk cache."""
        with COMPILER_LOCK:
            _discard_stale_code(*self)
            _compile_for_layout(*self)


_LOADED_TYPES: set[KernelType] = set()  # those that this process has compiled or loaded


def _flatten_state(value: object, words: list[int]) -> _Layout:
    """Append `value` to `words`, and return its layout, which determines the compiled code."""
    if isinstance(value, np.ndarray):
        flags, dtype = value.flags, value.dtype
        if not (flags.c_contiguous and flags.aligned and dtype.isnative and value.ndim):
            raise InvalidValueError(
                "the arrays of a compiled state must be C-contiguous, aligned, in native byte "
                "order and have at least one dimension; use np.array(value, float, order='C')"
            )
        if dtype.kind not in "biufc":
            raise InvalidTypeError(f"the arrays of a compiled state must be numeric, got {dtype}")
        words += [value.ctypes.data, *value.shape]
        return _ArrayLayout(dtype, value.ndim, flags.writeable)
    if isinstance(value, tuple) and is_state_class(type(value)):
        return _StateLayout(type(value), tuple(_flatten_state(field, words) for field in value))
    if isinstance(value, _INTEGER_TYPES):
        words.append(int(value))
        return np.dtype(np.int64)
    if isinstance(value, _FLOAT_TYPES):
        words += struct.unpack("q", struct.pack("d", value))
        return np.dtype(np.float64)
    raise InvalidTypeError(
        f"a compiled state holds arrays, numbers and @state tuples, not {value!r}"
    )


def _get_numba_type(layout: _Layout) -> numba.types.Type:
    if isinstance(layout, _ArrayLayout):
        item_type = numba.from_dtype(layout.dtype)
        return numba.types.Array(item_type, layout.ndim, "C", readonly=not layout.is_writable)
    if isinstance(layout, _StateLayout):
        field_types = [_get_numba_type(field) for field in layout.fields]
        return register_state(layout.state_class)(field_types, layout.state_class)
    return numba.from_dtype(layout)


@functools.cache
def _find_user_code(function: Callable[..., int], layout: _Layout) -> list[Definition]:
    inline(function)  # This changes its description, so it precedes the first traversal.
    return list(filter(is_user_code, find_dependencies((function, layout))))


def _discard_stale_code(function: Callable[..., int], layout: _Layout) -> None:
    """Discard compiled code if user code, or a global that it reads, has changed since."""
    if refresh_user_code(_find_user_code(function, layout)):
        discard_inline_code()
        _find_user_code.cache_clear()
        _compile_for_layout.cache_clear()


def _define_kernel(
    function: Callable[..., int], layout: _Layout
) -> tuple[Callable[..., int], KernelCache]:
    """Return the function that loads a state and calls `function`, and its cache."""
    load_state = create_state_loader(lambda: _get_numba_type(layout))

    def kernel(handle: int, start: int, stop: int, argument: int) -> int:
        return function(load_state(handle), start, stop, argument)

    # Code that is loaded from disk is linked by symbol name, so each kernel needs a unique one.
    kernel.__qualname__ = f"{function.__name__}_{compute_fingerprint((function, layout))}"
    return kernel, KernelCache((kernel, layout, KERNEL_OPTIONS))


@functools.cache
def _compile_for_layout(function: Callable[..., int], layout: _Layout) -> NativeFunction:
    for definition in find_dependencies((function, layout)):
        register_definition(definition)
    _LOADED_TYPES.add(KernelType(function, layout))
    try:
        return compile_kernel(*_define_kernel(function, layout))
    except COMPILATION_ERRORS as error:
        user_code = _find_user_code(function, layout)
        # Numba's full report has hundreds of lines, and is useful only for a bug in mab-envs.
        cause = None if user_code else error
        raise InvalidTypeError(_describe_compilation_error(error, user_code)) from cause


def _describe_compilation_error(error: Exception, user_code: list[Definition]) -> str:
    """Name the failing line of user code or, if Numba reports none, the user's functions."""
    reason, locations = parse_compilation_error(error)
    codes = [item.__code__ for item in user_code if inspect.isfunction(item)]
    filenames = {os.path.abspath(code.co_filename): code.co_filename for code in codes}
    for path, line in locations:
        if filename := filenames.get(os.path.abspath(path)):
            source = linecache.getline(filename, line).strip()
            return f"Numba cannot compile {filename}, line {line} (`{source}`): {reason}"
    functions = " or ".join(
        f"{code.co_name} ({code.co_filename}, line {code.co_firstlineno})"
        for code in codes[:_MAX_LISTED_FUNCTIONS]
    )
    return f"Numba cannot compile {functions or 'a kernel'}: {reason}"
