"""SIMD operations on `LANE_COUNT` floats, for loops over arms that LLVM does not vectorise.

`load` and `store` do not check bounds. Allocate their rows with `argmax.create_padded_table`.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import default_manager
from numba.extending import intrinsic, models, overload, register_model

from mab_envs.compiled.numba_internals import INLINE_OPTIONS

# Three vectors of four, because LLVM splits one vector of twelve between loop iterations.
_REGISTER_COUNT, REGISTER_WIDTH = 3, 4
LANE_COUNT = _REGISTER_COUNT * REGISTER_WIDTH
_VECTOR = ir.VectorType(ir.DoubleType(), REGISTER_WIDTH)
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_ROW = types.float64[::1]
# The sum is ln 2. The first term has few significant bits, so its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_MANTISSA_BITS, _EXPONENT_BIAS, _TAYLOR_DEGREE = 52, 1023, 12

_Registers: TypeAlias = list[ir.Value]
_Emitter: TypeAlias = Callable[..., ir.Value]  # Takes an `ir.IRBuilder` and the operands.


class Lanes(Protocol):
    """`LANE_COUNT` floats with elementwise arithmetic. Values exist only inside kernels."""

    def __add__(self, other: "Lanes | float") -> "Lanes": ...
    def __sub__(self, other: "Lanes | float") -> "Lanes": ...
    def __mul__(self, other: "Lanes | float") -> "Lanes": ...
    def __truediv__(self, other: "Lanes | float") -> "Lanes": ...


class LanesType(types.Type):
    """The Numba type of `Lanes`."""


LANES = LanesType("Lanes")


@register_model(LanesType)
class LanesModel(models.PrimitiveModel):
    """Represents `Lanes` in LLVM as an array of vectors."""

    def __init__(self, manager: object, numba_type: LanesType) -> None:
        super().__init__(manager, numba_type, ir.ArrayType(_VECTOR, _REGISTER_COUNT))


def _define_intrinsic(result: types.Type, *parameters: types.Type) -> Callable[..., _Emitter]:
    """Make `emit(builder, *operands)` callable from kernels. It sees lanes as `_Registers`."""

    def decorate(emit: _Emitter) -> _Emitter:
        def generate(_: object, builder: ir.IRBuilder, __: object, args: _Registers) -> object:
            operands = [
                cgutils.unpack_tuple(builder, value) if numba_type is LANES else value
                for numba_type, value in zip(parameters, args, strict=True)
            ]
            output = emit(builder, *operands)
            return cgutils.pack_array(builder, output) if result is LANES else output

        typed = result(*parameters), generate
        typers = (lambda _, a: typed), (lambda _, a, b: typed), (lambda _, a, b, c: typed)
        return intrinsic(typers[len(parameters) - 1])

    return decorate


def _define_elementwise(emit: _Emitter, operand_count: int = 2) -> _Emitter:
    """Return an intrinsic that applies `emit` to each register of its operands."""
    return _define_intrinsic(LANES, *[LANES] * operand_count)(
        lambda builder, *operands: list(map(functools.partial(emit, builder), *operands))
    )


def _create_constant(value: float) -> ir.Value:
    return _VECTOR([value] * REGISTER_WIDTH)


def _emit_addresses(builder: ir.IRBuilder, row: ir.Value, start: ir.Value) -> list[ir.Value]:
    data = builder.extract_value(row, default_manager[_ROW].get_field_position("data"))
    first = builder.bitcast(builder.gep(data, [start]), _VECTOR.as_pointer())
    return [builder.gep(first, [_INT64(index)]) for index in range(_REGISTER_COUNT)]


@_define_intrinsic(LANES, _ROW, types.int64)
def load(builder: ir.IRBuilder, row: ir.Value, start: ir.Value) -> _Registers:
    """Return `row[start : start + LANE_COUNT]`."""
    return [builder.load(address, align=8) for address in _emit_addresses(builder, row, start)]


@_define_intrinsic(types.int64, _ROW, types.int64, LANES)
def store(builder: ir.IRBuilder, row: ir.Value, start: ir.Value, lanes: _Registers) -> ir.Value:
    """Write `lanes` to `row[start : start + LANE_COUNT]`, and return `start`."""
    for register, address in zip(lanes, _emit_addresses(builder, row, start), strict=True):
        builder.store(register, address, align=8)
    return start


def _emit_shuffle(builder: ir.IRBuilder, register: ir.Value, order: list[int]) -> ir.Value:
    return builder.shuffle_vector(register, register, ir.VectorType(_INT32, REGISTER_WIDTH)(order))


@_define_intrinsic(LANES, types.float64)
def broadcast(builder: ir.IRBuilder, value: ir.Value) -> _Registers:
    """Return lanes that all hold `value`."""
    register = builder.insert_element(_VECTOR(None), value, _INT32(0))
    return [_emit_shuffle(builder, register, [0] * REGISTER_WIDTH)] * _REGISTER_COUNT


def _emit_select(comparison: str, builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


# These return the second operand where either operand is NaN.
maximum = _define_elementwise(functools.partial(_emit_select, ">"))
minimum = _define_elementwise(functools.partial(_emit_select, "<"))


@_define_elementwise
def mask_equal(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Return `a` with NaN where it equals `b`."""
    return builder.select(builder.fcmp_ordered("==", a, b), _create_constant(np.nan), a)


def _emit_max(builder: ir.IRBuilder, lanes: _Registers) -> ir.Value:
    """Return a register whose elements all hold the maximum of `lanes`."""
    result = _create_constant(-np.inf)
    for register in lanes:
        result = _emit_select(">", builder, register, result)
    for order in ([1, 0, 3, 2], [2, 3, 0, 1]):
        result = _emit_select(">", builder, result, _emit_shuffle(builder, result, order))
    return result


@_define_intrinsic(types.float64, LANES)
def reduce_max(builder: ir.IRBuilder, lanes: _Registers) -> ir.Value:
    """Return the maximum of the lanes that are not NaN, or -inf if there are none."""
    return builder.extract_element(_emit_max(builder, lanes), _INT32(0))


@_define_intrinsic(LANES, LANES)
def broadcast_max(builder: ir.IRBuilder, lanes: _Registers) -> _Registers:
    """Return `broadcast(reduce_max(lanes))`."""
    return [_emit_max(builder, lanes)] * _REGISTER_COUNT


@_define_intrinsic(types.float64, LANES)
def reduce_sum(builder: ir.IRBuilder, lanes: _Registers) -> ir.Value:
    """Return the sum of the lanes."""
    register = functools.reduce(builder.fadd, lanes)
    for order in ([2, 3, 0, 1], [1, 0, 3, 2]):
        register = builder.fadd(register, _emit_shuffle(builder, register, order))
    return builder.extract_element(register, _INT32(0))


def _emit_comparison(comparison: str, builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    flags = builder.fcmp_ordered(comparison, a, b)
    return builder.zext(builder.bitcast(flags, ir.IntType(REGISTER_WIDTH)), _INT64)


@_define_intrinsic(types.int64, LANES)
def find_register_max_bits(builder: ir.IRBuilder, lanes: _Registers) -> ir.Value:
    """Return a bit mask of the maxima among the first `REGISTER_WIDTH` lanes."""
    return _emit_comparison("==", builder, lanes[0], _emit_max(builder, lanes[:1]))


def _define_comparison(comparison: str) -> _Emitter:
    @_define_intrinsic(types.int64, LANES, LANES)
    def compare(builder: ir.IRBuilder, a: _Registers, b: _Registers) -> ir.Value:
        bits = _INT64(0)
        for index in range(_REGISTER_COUNT):
            word = _emit_comparison(comparison, builder, a[index], b[index])
            # Empty inline assembly keeps LLVM from merging the registers with a slow shuffle.
            word = builder.asm(ir.FunctionType(_INT64, [_INT64]), "", "=r,0", [word], False)
            bits = builder.or_(bits, builder.shl(word, _INT64(index * REGISTER_WIDTH)))
        return bits

    return compare


# Bit i of the result is set if the comparison is true in lane i. Comparisons with NaN are false.
compare_equal, compare_at_least = _define_comparison("=="), _define_comparison(">=")


@_define_intrinsic(types.int64, types.int64)
def find_lowest_bit(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    """Return the index of the lowest set bit, or 64 if there is none."""
    return builder.cttz(bits, ir.IntType(1)(0))


@_define_intrinsic(types.int64, types.int64)
def count_bits(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    """Return the number of set bits."""
    return builder.ctpop(bits)


def _emit_llvm_call(name: str, builder: ir.IRBuilder, *registers: ir.Value) -> ir.Value:
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(registers))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v4f64")
    return builder.call(function, registers)


sqrt = _define_elementwise(functools.partial(_emit_llvm_call, "sqrt"), 1)
multiply_add = _define_elementwise(functools.partial(_emit_llvm_call, "fmuladd"), 3)  # a * b + c


def _emit_exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Return 2ⁿ times the Taylor series of `exp(x - n ln 2)`, accurate to 4e-16 for |x| < 700."""
    emit_fma = functools.partial(_emit_llvm_call, "fmuladd", builder)
    # Adding this rounds to an integer n, and leaves the biased exponent of 2ⁿ in the low bits.
    rounding_offset = _create_constant(1.5 * 2.0**_MANTISSA_BITS + _EXPONENT_BIAS)
    shifted = emit_fma(x, _create_constant(1 / math.log(2)), rounding_offset)
    n, remainder = builder.fsub(shifted, rounding_offset), x
    for term in _LN2_HIGH, _LN2_LOW:
        remainder = emit_fma(n, _create_constant(-term), remainder)
    series = _create_constant(1 / math.factorial(_TAYLOR_DEGREE))
    for power in reversed(range(_TAYLOR_DEGREE)):
        series = emit_fma(series, remainder, _create_constant(1 / math.factorial(power)))
    words = ir.VectorType(_INT64, REGISTER_WIDTH)
    scale = builder.shl(builder.bitcast(shifted, words), words([_MANTISSA_BITS] * REGISTER_WIDTH))
    return builder.fmul(series, builder.bitcast(scale, _VECTOR))


exp = _define_elementwise(_emit_exp, 1)


def _overload_operator(python_operator: Callable[..., object], emit: _Emitter) -> None:
    """Define the operator between two `Lanes`, and between `Lanes` and a float."""
    operation = _define_elementwise(emit)
    implementations = {
        (LANES, LANES): lambda a, b: operation(a, b),
        (LANES, types.float64): lambda a, b: operation(a, broadcast(b)),
        (types.float64, LANES): lambda a, b: operation(broadcast(a), b),
    }
    register = overload(python_operator, jit_options=INLINE_OPTIONS, strict=False)
    register(lambda a, b: implementations.get((a, b)))


_overload_operator(operator.add, ir.IRBuilder.fadd)
_overload_operator(operator.sub, ir.IRBuilder.fsub)
_overload_operator(operator.mul, ir.IRBuilder.fmul)
_overload_operator(operator.truediv, ir.IRBuilder.fdiv)
