"""Every use of llvmlite and of Numba's private APIs, apart from those in `pipeline` and `simd`.

These APIs can change in any Numba release, so review this module when raising the version bound.
An intrinsic receives Numba types, and returns its signature and a function that emits LLVM IR.
"""

import functools
import inspect
import itertools
import logging
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn, Protocol

import llvmlite
import numba
from llvmlite import ir
from numba.core import caching, cgutils, compiler, config, errors, serialize, types
from numba.core.base import BaseContext
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, overload_method, register_model
from numba.misc.appdirs import AppDirs
from numba.np import arrayobj

from mab_envs.compiled.pipeline import (
    DEBUG,
    InlineCompiler,
    JitCompiler,
    KernelCompiler,
    is_self_contained,
)
from mab_envs.errors import InvalidValueError

_COMMON_OPTIONS = {"error_model": "numpy", "boundscheck": DEBUG, "no_cfunc_wrapper": True}
JIT_OPTIONS = {**_COMMON_OPTIONS, "nogil": True, "pipeline_class": JitCompiler}
# Without Numba's runtime there is no reference counting in the inner loops, and no allocation.
_NO_RUNTIME_OPTIONS = {**_COMMON_OPTIONS, "_nrt": False, "no_cpython_wrapper": True}
KERNEL_OPTIONS = {**_NO_RUNTIME_OPTIONS, "pipeline_class": KernelCompiler}
INLINE_OPTIONS = {**_NO_RUNTIME_OPTIONS, "forceinline": True, "pipeline_class": InlineCompiler}

KERNEL_SIGNATURE = types.int64(*[types.int64] * 4)  # handle, start, stop, argument
COMPILER_LOCK = global_compiler_lock
COMPILATION_ERRORS = (errors.NumbaError, errors.UnsupportedBytecodeError)
TYPE_DESCRIPTORS = (types.Type, Signature, ir.Type)  # `str` identifies their instances

_PACKAGES = ("numba.", "mab_envs.", "agents.")
_INT64 = ir.IntType(64)
_UINT32_MAX = 2**32 - 1
_MAX_REASON_LENGTH = 200
# The Numba settings that change the generated code.
_CONFIG_NAMES = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")

Values = Sequence[ir.Value]
Lowering = tuple[Signature, Callable[..., ir.Value]]


class CodeStore(Protocol):
    """Stores the serialized machine code of one function, under a key for each target."""

    def is_enabled(self) -> bool:
        """Return whether the function may be stored."""

    def load(self, target: str) -> bytes | None:
        """Return the stored code, or None if there is none."""

    def save(self, target: str, payload: bytes) -> None:
        """Store the code."""


class _CacheAdapter(caching.NullCache):
    """Presents a `CodeStore` as the cache of a Numba dispatcher."""

    def __init__(self, store: CodeStore) -> None:
        self._store = store

    def load_overload(self, signature: Signature, context: BaseContext) -> object:
        target = _describe_target(signature, context)
        payload = self._store.load(target) if self._store.is_enabled() else None
        if payload is None:
            logging.getLogger("mab_envs.compiled").info("cache miss, compiling for %s", signature)
            return None
        rtsys.initialize(context)  # `context.refresh` also imports all of Numba's typing rules.
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Signature, result: compiler.CompileResult) -> None:
        if self._store.is_enabled() and is_self_contained(result.library):
            *fields, environments = result._reduce()
            # Loading an environment imports its module, and those of user code are unused.
            kept = [item for item in environments if item.globals["__name__"].startswith(_PACKAGES)]
            target = _describe_target(signature, result.target_context)
            self._store.save(target, serialize.dumps((*fields, kept)))


def _describe_target(signature: Signature, context: BaseContext) -> str:
    settings = [getattr(config, name) for name in _CONFIG_NAMES]
    versions = numba.__version__, llvmlite.__version__
    return repr((str(signature), versions, settings, DEBUG, context.codegen().magic_tuple()))


def get_cache_directory() -> Path:
    """Return `mab-envs` under `NUMBA_CACHE_DIR`, or under the user's cache directory."""
    if config.CACHE_DIR:
        return Path(config.CACHE_DIR, "mab-envs")
    return Path(AppDirs("mab-envs", appauthor=False).user_cache_dir)


def create_dispatcher(
    function: Callable[..., object], options: dict[str, object], store: CodeStore
) -> Dispatcher:
    """Return `function` as a lazily compiled Numba function that is cached in `store`."""
    if config.DISABLE_JIT:
        return _raise_jit_disabled
    dispatcher = numba.njit(**options)(function)
    dispatcher._cache = _CacheAdapter(store)
    return dispatcher


def _raise_jit_disabled(*arguments: object) -> NoReturn:
    raise InvalidValueError(
        "NUMBA_DISABLE_JIT is set, but the kernels of mab-envs cannot run uncompiled. Unset it, "
        "and set MAB_DEBUG=1 to check their array indices; print() also works in a kernel"
    )


class NativeFunction(NamedTuple):
    """The address of compiled code, and the library that keeps the address valid."""

    address: int
    library: object


def compile_kernel(function: Callable[..., int], store: CodeStore) -> NativeFunction:
    """Compile `function` with `KERNEL_SIGNATURE`, in the convention that `call_kernel` uses."""
    if config.DISABLE_JIT:
        _raise_jit_disabled()
    dispatcher = create_dispatcher(function, KERNEL_OPTIONS, store)
    dispatcher.compile(KERNEL_SIGNATURE)
    result = dispatcher.overloads[KERNEL_SIGNATURE.args]
    address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
    return NativeFunction(address, result.library)


def has_stored_kernel(store: CodeStore) -> bool:
    """Return whether `compile_kernel` would load its code from `store`."""
    return store.load(_describe_target(KERNEL_SIGNATURE, cpu_target.target_context)) is not None


def parse_compilation_error(error: Exception) -> tuple[str, list[tuple[str, int]]]:
    """Return the innermost reason in Numba's nested report, and its (path, line) locations."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))  # terminal colors
    reports = re.split(r"Failed in nopython mode pipeline.*|TypingError: (?!Failed)", text)
    summary = " ".join(reports[-1].split())
    reason = re.split(r' There are \d+ candidate| During: | raised from | File "', summary)[0]
    matches = re.findall(r'File "(.+?)", line (\d+)', text)
    return reason[:_MAX_REASON_LENGTH], [(path, int(line)) for path, line in matches]


class _StateModel(models.TupleModel):
    """Passes a state as one LLVM value. Numba would pass each field of each array separately."""

    def get_argument_type(self) -> ir.Type:
        return self.get_value_type()

    def as_argument(self, builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        return value

    get_return_type = get_argument_type
    from_argument = as_return = from_return = as_argument


@functools.cache
def register_state(cls: type) -> type:
    """Register the methods of a `state` class with Numba once, and return its Numba type."""
    # A separate Numba type keeps one state's method names apart from another's field names.
    # It must be truthy even without fields, or Numba treats its methods as unbound functions.
    numba_type = type(cls.__name__, (types.NamedTuple,), {"__bool__": lambda self: True})
    register_model(numba_type)(_StateModel)
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if not name.startswith("_"):
            _register_method(numba_type, name, method)
    return numba_type


def _register_method(numba_type: type, name: str, method: Callable[..., object]) -> None:
    def get_implementation(*argument_types: types.Type) -> object:
        return method

    vars(get_implementation)["__signature__"] = inspect.signature(method)
    overload_method(numba_type, name, jit_options=INLINE_OPTIONS, strict=False)(get_implementation)


def create_state_loader(get_state_type: Callable[[], types.Type]) -> Callable[[int], object]:
    """Return an intrinsic that rebuilds a state from the table at a kernel's handle."""

    @intrinsic
    def load_state(_: Context, handle: types.Type) -> Lowering:
        def emit(
            context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values
        ) -> object:
            table = builder.inttoptr(args[0], _INT64.as_pointer())
            words = (builder.load(cgutils.gep(builder, table, i)) for i in itertools.count(1))
            return _emit_load(context, builder, sig.return_type, words)

        return get_state_type()(types.int64), emit

    return load_state


def _emit_load(
    context: BaseContext, builder: ir.IRBuilder, value_type: types.Type, words: Iterator[ir.Value]
) -> ir.Value:
    if isinstance(value_type, types.BaseTuple):
        fields = [_emit_load(context, builder, field, words) for field in value_type]
        return context.make_tuple(builder, value_type, fields)
    if not isinstance(value_type, types.Array):
        return builder.bitcast(next(words), context.get_value_type(value_type))
    model = context.data_model_manager[value_type]
    item_type = context.get_data_type(value_type.dtype)
    data = builder.inttoptr(next(words), item_type.as_pointer())
    shape = [next(words) for _ in range(value_type.ndim)]
    strides = [_INT64(context.get_abi_sizeof(item_type))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    members = {
        "nitems": functools.reduce(builder.mul, shape),
        "itemsize": strides[-1],
        "data": data,
        "shape": cgutils.pack_array(builder, shape),
        "strides": cgutils.pack_array(builder, strides),
    }
    array = model.get_value_type()(None)  # `populate_array` emits three times the instructions
    for name, member in members.items():
        array = model.set(builder, array, member, name)
    return array


@intrinsic
def call_kernel(
    _: Context, handle: types.Type, start: types.Type, stop: types.Type, argument: types.Type
) -> Lowering:
    """Run the kernel at `handle` from compiled code, and propagate its exception, if any."""

    def emit(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> object:
        convention = context.call_conv
        function_type = convention.get_function_type(sig.return_type, sig.args)
        address = builder.load(builder.inttoptr(args[0], _INT64.as_pointer()))
        kernel = builder.inttoptr(address, function_type.as_pointer())
        status, result = convention.call_function(builder, kernel, sig.return_type, sig.args, args)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return KERNEL_SIGNATURE, emit


@intrinsic
def call_binary_function(_: Context, address: types.Type, x: types.Type, y: types.Type) -> Lowering:
    """Call the C function `double f(double, double)` at `address`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> object:
        function_type = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 2)
        return builder.call(builder.inttoptr(args[0], function_type.as_pointer()), args[1:])

    return types.float64(types.int64, types.float64, types.float64), emit


def _emit_identity(_: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> object:
    return args[0]


@intrinsic
def attach_methods(_: Context, state: types.Type) -> Lowering:
    """Make the methods of a `state` tuple that was constructed inside a kernel callable."""
    state_type = register_state(state.instance_class)(state.types, state.instance_class)

    def emit(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> object:
        # A tuple whose fields have one type is an LLVM array, but a state is always a struct.
        return context.make_tuple(builder, state_type, cgutils.unpack_tuple(builder, args[0]))

    return state_type(state), emit


@intrinsic(prefer_literal=True)
def replace_field(_: Context, state: types.Type, name: types.Type, value: types.Type) -> Lowering:
    """Return a copy of `state` in which the float field `name`, a literal, equals `value`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> object:
        return builder.insert_value(args[0], args[2], state.fields.index(name.literal_value))

    return state(state, name, types.float64), emit


@intrinsic
def require_float(_: Context, value: types.Type) -> Lowering:
    """Convert `value` to a float. Unlike `float`, reject at compile time one that may be None."""
    if not isinstance(value, types.Float | types.Integer | types.Boolean):
        raise errors.TypingError("it must return one real number on every path")
    return types.float64(types.float64), _emit_identity


@intrinsic
def multiply_high(_: Context, a: types.Type, b: types.Type) -> Lowering:
    """Return the upper 64 bits of the unsigned 128-bit product of `a` and `b`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> object:
        product = builder.mul(*(builder.zext(value, ir.IntType(128)) for value in args))
        return builder.trunc(builder.lshr(product, product.type(64)), _INT64)

    return types.int64(types.uint64, types.int64), emit


@intrinsic
def likely(_: Context, condition: types.Type) -> Lowering:
    """Return `condition`, with the branch-prediction hint that it is usually true."""

    def emit(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> object:
        bit = args[0].type
        expect = builder.module.declare_intrinsic(
            "llvm.expect", [bit], ir.FunctionType(bit, [bit] * 2)
        )
        return builder.call(expect, [args[0], bit(1)])

    return types.boolean(types.boolean), emit


@intrinsic
def assume_nonnegative(_: Context, index: types.Type) -> Lowering:
    """Return `index`, with the compiler hint that it is not negative.

    This removes the wraparound of negative indices, which doubles the cost of a small kernel.
    """

    def emit(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> object:
        is_valid = builder.icmp_signed(">=", args[0], _INT64(0))
        _emit_debug_check(context, builder, is_valid, "index is negative")
        builder.assume(is_valid)
        return args[0]

    return types.int64(types.int64), emit


@intrinsic
def truncate_to_uint32(_: Context, index: types.Type) -> Lowering:
    """Like `assume_nonnegative`, for an index in [0, 2³²) on which LLVM would drop that hint."""

    def emit(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> object:
        truncated = builder.and_(args[0], _INT64(_UINT32_MAX))
        is_valid = builder.icmp_signed("==", truncated, args[0])
        _emit_debug_check(context, builder, is_valid, "index is negative or exceeds 32 bits")
        return truncated

    return types.int64(types.int64), emit


def _emit_debug_check(
    context: BaseContext, builder: ir.IRBuilder, is_valid: ir.Value, message: str
) -> None:
    """In debug mode, raise an IndexError that names the source line unless `is_valid`."""
    if DEBUG:
        location = errors.loc_info["loc"]  # of the statement that is being compiled
        message = f"{message} in {location.filename}, line {location.line}"
        with cgutils.if_unlikely(builder, builder.not_(is_valid)):
            context.call_conv.return_user_exc(builder, IndexError, (message,))


def _enable_strict_indexing() -> None:
    """Replace Numba's bounds check, which accepts negative indices and names no line."""
    wrap_index, apply_indices = arrayobj.fix_integer_index, arrayobj.basic_indexing

    def check_index(
        context: BaseContext,
        builder: ir.IRBuilder,
        index_type: types.Type,
        index: ir.Value,
        size: ir.Value,
    ) -> ir.Value:
        if context.enable_boundscheck and not context.enable_nrt:
            index64 = context.cast(builder, index, index_type, types.int64)
            is_valid = builder.icmp_unsigned("<", index64, size)
            _emit_debug_check(context, builder, is_valid, "index is negative or out of bounds")
        return wrap_index(context, builder, index_type, index, size)

    def apply_checked_indices(context: BaseContext, *args: object, boundscheck: bool) -> object:
        # In a kernel, Numba's check would repeat `check_index`, and is slow to compile.
        return apply_indices(context, *args, boundscheck=boundscheck and context.enable_nrt)

    arrayobj.fix_integer_index, arrayobj.basic_indexing = check_index, apply_checked_indices


if DEBUG:
    _enable_strict_indexing()
