"""Eight floats as one value of compiled code, with the usual operators.

The loops of a small problem are 10 to 100 entries long. Left to vectorise them itself, LLVM spends
more on overlap tests and remainders than on arithmetic. Over arrays padded to whole `LANES` neither
is needed. LLVM splits the value into as many registers as the processor requires.

Nothing here checks bounds. An index is a number or a pair, and the last axis must be contiguous.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from sdkt_plugin.rvm.backends.numba.jit import allocating, inlined
from sdkt_plugin.rvm.problem import MAX_COLUMNS

LANES = 8
Lanes = Any
_PLACE_BITS = MAX_COLUMNS - 1


class _Vector(types.Type):
    def __init__(self, element: ir.Type) -> None:
        self.llvm = ir.VectorType(element, LANES)
        super().__init__(f"lanes({element})")


register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))
_FLOATS, _FLAGS, _INTEGERS = map(_Vector, (ir.DoubleType(), ir.IntType(1), ir.IntType(64)))
_PLACES = _INTEGERS.llvm(list(range(LANES)))


def _repeated(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    if isinstance(value.type, ir.VectorType):
        return value
    blank = ir.VectorType(value.type, LANES)(None)
    first = builder.insert_element(blank, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(cgutils.int32_t, LANES)(None))


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _operator(function: Callable[..., Any], result: _Vector, emit: Callable[..., Any]) -> None:
    """Define a function of two values. A scalar beside lanes stands for eight of itself."""

    def typer(left: types.Type, right: types.Type) -> _Vector | None:
        return result if isinstance(left, _Vector) or isinstance(right, _Vector) else None

    def lower(_context: Any, builder: ir.IRBuilder, _signature: Any, values: Any) -> ir.Value:
        return emit(builder, *(_repeated(builder, value) for value in values))

    type_callable(function)(lambda _context: typer)
    for operands in ((_Vector, _Vector), (_Vector, types.float64), (types.float64, _Vector)):
        lower_builtin(function, *operands)(lower)


_FUSED = ("contract",)
for _add in (operator.add, operator.iadd):
    _operator(_add, _FLOATS, lambda builder, a, b: builder.fadd(a, b, flags=_FUSED))
_operator(operator.sub, _FLOATS, lambda builder, a, b: builder.fsub(a, b, flags=_FUSED))
_operator(operator.mul, _FLOATS, lambda builder, a, b: builder.fmul(a, b, flags=_FUSED))
_operator(operator.truediv, _FLOATS, lambda builder, a, b: builder.fdiv(a, b))
_operator(operator.gt, _FLAGS, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_operator(operator.lt, _FLAGS, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_operator(operator.and_, _FLAGS, lambda builder, a, b: builder.and_(a, b))


def _address(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    """Where the lanes of the arguments ``array, index`` start."""
    kind, index = signature.args[0], values[1]
    index = cgutils.unpack_tuple(builder, index) if kind.ndim > 1 else [index]
    array = context.make_array(kind)(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    lanes = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    return builder.bitcast(pointer, lanes.as_pointer())


def _forbid_unrolling(builder: ir.IRBuilder) -> None:
    """Emit no instruction, but "convergently": LLVM then adds no remainder to the loop around."""
    nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
    builder.call(nothing, [], attrs=("convergent", "nounwind", "readnone"))


@intrinsic
def load(_typing: Any, array: Any, index: Any) -> Any:
    """The lanes of a padded float64 array that start at ``index``."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        _forbid_unrolling(builder)
        return builder.load(_address(context, builder, signature, values), align=8)

    return _FLOATS(array, index), emit


@intrinsic
def load_some(_typing: Any, array: Any, index: Any, count: Any) -> Any:
    """Only ``count`` lanes, and then zeros: for an array without padding, which may be float32."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        bits, address = array.dtype.bitwidth, _address(context, builder, signature, values)
        kind = ir.VectorType(context.get_data_type(array.dtype), LANES)
        wanted = builder.icmp_signed("<", _PLACES, _repeated(builder, values[2]))
        arguments = address, cgutils.int32_t(bits // 8), wanted, kind(None)
        lanes = _call(builder, f"llvm.masked.load.v{LANES}f{bits}.p0", kind, *arguments)
        return builder.fpext(lanes, _FLOATS.llvm)

    return _FLOATS(array, index, types.int64), emit


@intrinsic
def store(_typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        _forbid_unrolling(builder)
        address = _address(context, builder, signature, values)
        builder.store(_repeated(builder, values[2]), address, align=8)

    return types.void(array, index, lanes), emit


def _function(signature: Any, emit: Callable[..., ir.Value]) -> Any:
    return signature, lambda _context, builder, _signature, values: emit(builder, *values)


@intrinsic
def spread(_typing: Any, value: Any) -> Any:
    return _function(_FLOATS(types.float64), _repeated)


@intrinsic
def lane(_typing: Any, lanes: Any, place: Any) -> Any:
    return _function(types.float64(lanes, types.int64), ir.IRBuilder.extract_element)


@intrinsic
def where(_typing: Any, flags: Any, chosen: Any, other: Any) -> Any:
    def emit(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        return builder.select(*(_repeated(builder, value) for value in values))

    return _function(_FLOATS(flags, chosen, other), emit)


@intrinsic
def total(_typing: Any, lanes: Any) -> Any:
    def emit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        zero = ir.DoubleType()(-0.0)
        result = _call(builder, f"llvm.vector.reduce.fadd.v{LANES}f64", zero.type, zero, value)
        result.fastmath.add("reassoc")
        return result

    return _function(types.float64(lanes), emit)


@intrinsic
def ranked(_typing: Any, leaders: Any, lanes: Any, start: Any) -> Any:
    """A running argmax, from ``spread(0.0)``, with the values at ``start`` entered in it.

    Positive floats are ordered as their bits are. With its place written over the last bits of
    each, a maximum of integers finds both value and place; the first place, among near ties.
    """

    def emit(builder: ir.IRBuilder, best: ir.Value, value: ir.Value, first: ir.Value) -> ir.Value:
        kind = _INTEGERS.llvm
        bits = builder.or_(builder.bitcast(value, kind), kind([_PLACE_BITS] * LANES))
        bits = builder.sub(bits, builder.add(_repeated(builder, first), _PLACES))
        best = _call(builder, f"llvm.smax.v{LANES}i64", kind, bits, builder.bitcast(best, kind))
        return builder.bitcast(best, _FLOATS.llvm)

    return _function(_FLOATS(leaders, lanes, types.int64), emit)


@intrinsic
def winner(_typing: Any, leaders: Any) -> Any:
    """The place of the largest value that was `ranked`, or -1 if none was above zero."""

    def emit(builder: ir.IRBuilder, best: ir.Value) -> ir.Value:
        integer, bits = ir.IntType(64), builder.bitcast(best, _INTEGERS.llvm)
        top = _call(builder, f"llvm.vector.reduce.smax.v{LANES}i64", integer, bits)
        place = builder.and_(builder.not_(top), integer(_PLACE_BITS))
        found = builder.icmp_signed(">", top, integer(_PLACE_BITS))
        return builder.select(found, place, integer(-1))

    return _function(types.int64(leaders), emit)


@inlined
def padded(length: int) -> int:
    return length + -length % LANES


@allocating
def aligned(rows: int, length: int) -> np.ndarray:
    """An empty matrix whose rows are `padded`, and start on cache lines."""
    entries = rows * padded(length)
    spare = np.empty(entries + LANES)
    skip = -(np.int64(spare.ctypes.data) // 8) % LANES
    return spare[skip : skip + entries].reshape(rows, padded(length))
