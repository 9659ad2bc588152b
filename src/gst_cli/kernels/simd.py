"""Explicit vectors for Numba kernels, written as portable LLVM IR.

Numba's auto-vectoriser cannot hold a tile in registers or load a slice's ragged end. A *pack* is one vector from each
of several equally spaced slices; pointers are to float32, and strides and counts are in floats.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gst_cli.kernels import butterflies
from gst_cli.kernels.jit import Kernel

_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
REGISTERS = 32 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 16

VECTOR = ir.VectorType(ir.FloatType(), LANES)
ZERO = ir.Constant(VECTOR, None)
POINTER = types.CPointer(types.float32)
Pointer = Any
WHOLE = ()  # as the bounds of a load or a store: every lane is there
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Pack(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Pack{count}")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        super().__init__(manager, pack, ir.ArrayType(VECTOR, pack.count))


def splat(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first_lane = ir.Constant(ir.VectorType(_INT32, LANES), None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, _INT32(0)), empty, first_lane)


def offset(builder: ir.IRBuilder, pointer: ir.Value, stride: ir.Value, times: int) -> ir.Value:
    return builder.gep(pointer, [builder.mul(stride, _INT64(times))])


def read(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    return builder.load(builder.bitcast(pointer, VECTOR.as_pointer()), align=4)


def write(builder: ir.IRBuilder, vector: ir.Value, pointer: ir.Value) -> None:
    builder.store(vector, builder.bitcast(pointer, VECTOR.as_pointer()), align=4)


def call(builder: ir.IRBuilder, name: str, returns: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def multiply_add(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, left, right, total)


def _lanes_inside(builder: ir.IRBuilder, number: int, stride: ir.Value, in_slice: ir.Value, in_row: ir.Value) -> Any:
    """How many lanes of a pack's vector lie inside both its slice and the row."""
    left = builder.sub(in_row, builder.mul(stride, _INT64(number)))
    return builder.select(builder.icmp_signed("<", left, in_slice), left, in_slice)


def _mask(builder: ir.IRBuilder, lanes: ir.Value) -> ir.Value:
    numbers = ir.Constant(ir.VectorType(_INT32, LANES), list(range(LANES)))
    return builder.icmp_signed("<", numbers, splat(builder, builder.trunc(lanes, _INT32)))


def _each_vector(
    builder: ir.IRBuilder, count: int, args: Sequence[ir.Value], access: Callable[[int, ir.Value, Any], None]
) -> None:
    """Emit `access(number, address, mask)` for a pack's vectors. Only a ragged pack pays for masks."""
    pointer, bounds = args[0], [args[1], *cgutils.unpack_tuple(builder, args[2])]
    addresses = [offset(builder, pointer, bounds[0], number) for number in range(count)]
    if len(bounds) == 1:
        for number, address in enumerate(addresses):
            access(number, address, None)
        return
    is_whole = builder.icmp_signed(">=", _lanes_inside(builder, count - 1, *bounds), _INT64(LANES))
    with builder.if_else(is_whole, likely=True) as (whole, ragged):
        with whole:
            for number, address in enumerate(addresses):
                access(number, address, None)
        with ragged:
            for number, address in enumerate(addresses):
                access(number, address, _mask(builder, _lanes_inside(builder, number, *bounds)))


def _bounds(given: Any) -> Any:
    return types.UniTuple(types.int64, 2) if len(given) else given


def loader(count: int) -> Kernel:
    """`load(pointer, stride, left)`. `left` is WHOLE, or the floats left in (the slice, the row); others read as 0."""

    @intrinsic
    def load(_: Any, pointer: Any, stride: Any, left: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
            slots = [cgutils.alloca_once(builder, VECTOR) for _ in range(count)]

            def access(number: int, address: ir.Value, mask: Any) -> None:
                if mask is None:
                    vector = read(builder, address)
                else:
                    vector = call(builder, f"llvm.masked.load.v{LANES}f32.p0", VECTOR, address, _INT32(4), mask, ZERO)
                builder.store(vector, slots[number])

            _each_vector(builder, count, args, access)
            return cgutils.pack_array(builder, [builder.load(slot) for slot in slots])

        return Pack(count)(POINTER, types.int64, _bounds(left)), emit

    return load


@intrinsic
def store(_: Any, pack: Any, pointer: Any, stride: Any, left: Any) -> Any:
    """The reverse of a load: lanes past the end of the slice or the row are not written."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        vectors = cgutils.unpack_tuple(builder, args[0])

        def access(number: int, address: ir.Value, mask: Any) -> None:
            if mask is None:
                write(builder, vectors[number], address)
            else:
                name = f"llvm.masked.store.v{LANES}f32.p0"
                call(builder, name, ir.VoidType(), vectors[number], address, _INT32(4), mask)

        _each_vector(builder, pack.count, args[1:], access)

    return types.void(pack, POINTER, types.int64, _bounds(left)), emit


def mixer(matrix: np.ndarray) -> Kernel:
    """`mix(pack)`: the pack `matrix · pack`."""

    @intrinsic
    def mix(_: Any, pack: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
            terms, (sums, outputs) = cgutils.unpack_tuple(builder, args[0]), butterflies.factorise(matrix)
            for first, second, ratio in sums:
                if abs(ratio) == 1:
                    terms.append((builder.fadd if ratio > 0 else builder.fsub)(terms[first], terms[second]))
                else:
                    terms.append(multiply_add(builder, VECTOR([ratio] * LANES), terms[second], terms[first]))
            scaled = [builder.fmul(terms[term], VECTOR([float(scale)] * LANES)) for term, scale in outputs]
            return cgutils.pack_array(builder, scaled)

        return Pack(len(matrix))(pack), emit

    return mix


@intrinsic
def gate(_: Any, value: Any, by: Any) -> Any:
    """gate(x, x) is ReLU and gate(gradient, y) its derivative. NaN passes, so that divergence is seen."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        pairs = zip(*(cgutils.unpack_tuple(builder, arg) for arg in args), strict=True)
        return cgutils.pack_array(
            builder, [builder.select(builder.fcmp_ordered("<=", b, ZERO), ZERO, a) for a, b in pairs]
        )

    return value(value, by), emit


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        pairs = zip(*(cgutils.unpack_tuple(builder, arg) for arg in args), strict=True)
        return cgutils.pack_array(builder, [getattr(builder, instruction)(*pair) for pair in pairs])

    type_callable(symbol)(lambda _: lambda left, right: left if isinstance(left, Pack) and left == right else None)
    lower_builtin(symbol, Pack, Pack)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    return Pack(1)(types.float32), lambda _, builder, __, args: cgutils.pack_array(builder, [splat(builder, args[0])])


def spreader(count: int) -> Kernel:
    """`spread(pointer, stride, last)`: a vector of each of some equally spaced floats. Those past `last` repeat it."""

    @intrinsic
    def spread(_: Any, pointer: Any, stride: Any, last: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
            places = (builder.mul(args[1], _INT64(number)) for number in range(count))
            inside = (builder.select(builder.icmp_signed("<", place, args[2]), place, args[2]) for place in places)
            return cgutils.pack_array(
                builder, [splat(builder, builder.load(builder.gep(args[0], [n]))) for n in inside]
            )

        return Pack(count)(POINTER, types.int64, types.int64), emit

    return spread


@intrinsic
def zeros_like(_: Any, pack: Any) -> Any:
    return pack(pack), lambda context, builder, signature, args: ir.Constant(args[0].type, None)


@intrinsic
def scale_add(_: Any, scale: Any, pack: Any, total: Any) -> Any:
    """scale·pack + total."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        pairs = zip(*(cgutils.unpack_tuple(builder, arg) for arg in args[1:]), strict=True)
        return cgutils.pack_array(builder, [multiply_add(builder, splat(builder, args[0]), *pair) for pair in pairs])

    return pack(types.float32, pack, pack), emit


@intrinsic
def root(_: Any, pack: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        vectors = cgutils.unpack_tuple(builder, args[0])
        return cgutils.pack_array(builder, [call(builder, f"llvm.sqrt.v{LANES}f32", VECTOR, each) for each in vectors])

    return pack(pack), emit


@intrinsic
def first_lanes(_: Any, pack: Any, count: Any) -> Any:
    """A pack of one, with zeros in the lanes from `count` on."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        vector = builder.extract_value(args[0], 0)
        result = cgutils.alloca_once_value(builder, vector)
        with builder.if_then(builder.icmp_signed("<", args[1], _INT64(LANES)), likely=False):
            builder.store(builder.select(_mask(builder, args[1]), vector, ZERO), result)
        return cgutils.pack_array(builder, [builder.load(result)])

    return pack(pack, types.int64), emit


def shuffled(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes))


def exchange(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, bit: int) -> tuple[ir.Value, ir.Value]:
    """The first vector's lanes that have `bit` change places with the second's that lack it."""
    lanes = [lane + (LANES - bit) * bool(lane & bit) for lane in range(LANES)]
    return shuffled(builder, first, second, lanes), shuffled(builder, first, second, [lane + bit for lane in lanes])


@intrinsic
def transposed(_: Any, square: Any) -> Any:
    """Of a pack of as many vectors as a vector has lanes. Each round swaps one bit of the two numbers of a float."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        vectors, bit = cgutils.unpack_tuple(builder, args[0]), LANES
        while bit := bit // 2:
            for n in (n for n in range(LANES) if not n & bit):
                vectors[n], vectors[n + bit] = exchange(builder, vectors[n], vectors[n + bit], bit)
        return cgutils.pack_array(builder, vectors)

    return square(square), emit


def _sum_of_lanes(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    while half := vector.type.count // 2:
        halves = (shuffled(builder, vector, vector, list(range(start, start + half))) for start in (0, half))
        vector = builder.fadd(*halves)
    return builder.extract_element(vector, _INT32(0))


@intrinsic
def lane_sum(_: Any, pack: Any) -> Any:
    """The sum of the lanes of a pack of one."""
    return types.float32(pack), lambda _, builder, __, args: _sum_of_lanes(builder, builder.extract_value(args[0], 0))


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    """Of two packs of several vectors."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        pairs = list(zip(*(cgutils.unpack_tuple(builder, arg) for arg in args), strict=True))
        sums = [builder.fmul(*pair) for pair in pairs[:2]]
        for number, (first, second) in enumerate(pairs[2:]):
            sums[number % 2] = multiply_add(builder, first, second, sums[number % 2])
        return _sum_of_lanes(builder, builder.fadd(*sums))

    return types.float32(left, left), emit


@intrinsic
def at(_: Any, base: Any, floats: Any) -> Any:
    """A pointer `floats` past a pointer or the start of an array. It does not keep the array alive."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        start = context.make_array(base)(context, builder, args[0]).data if isinstance(base, types.Array) else args[0]
        return builder.gep(start, [args[1]])

    return (POINTER(base, types.int64), emit) if base.dtype == types.float32 else None


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    """Ask for a cache line. Any address is safe."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        call(builder, "llvm.prefetch.p0", ir.VoidType(), args[0], _INT32(0), _INT32(3), _INT32(1))

    return types.void(POINTER), emit


@intrinsic
def keep_alive(_: Any, array: Any) -> Any:
    """Numba frees an array after its last use, and a use through a pointer does not count. This does."""
    return types.void(array), lambda context, builder, signature, args: None
