"""Products on vectors that hold one feature of LANES images, so that a layer of any width fills them.

The vectors are found through tables of offsets, in floats, which is how one tile serves every stride and structure.
A tile that juts over an edge repeats the last row or column.
"""

import contextlib
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gst_cli.kernels import simd
from gst_cli.kernels.jit import kernel
from gst_cli.kernels.simd import LANES, Pointer, at

Gathered = tuple[Pointer, np.ndarray, np.ndarray]
Scattered = tuple[Pointer, np.ndarray, int, int]

HEIGHT, WIDTH = 3 * simd.REGISTERS // 16, 4  # of a tile, whose sums fill three quarters of the registers
_CELLS = list(product(range(HEIGHT), range(WIDTH)))
_INT64 = ir.IntType(64)


def _indices(builder: ir.IRBuilder, first: ir.Value, count: int, end: ir.Value) -> list[ir.Value]:
    last, wanted = builder.sub(end, _INT64(1)), [builder.add(first, _INT64(i)) for i in range(count)]
    return [builder.select(builder.icmp_signed("<", index, last), index, last) for index in wanted]


@intrinsic
def _rows(_: Any, base: Any, table: Any, first: Any) -> Any:
    """A tile's rows: base + table[first], and so on."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        array = context.make_array(table)(context, builder, args[1])
        entries = [builder.gep(array.data, [index]) for index in _indices(builder, args[2], HEIGHT, array.nitems)]
        return cgutils.pack_array(builder, [builder.gep(args[0], [builder.load(entry)]) for entry in entries])

    return types.UniTuple(simd.POINTER, HEIGHT)(base, table, types.int64), emit


@intrinsic
def _columns(_: Any, stride: Any, first: Any, end: Any) -> Any:
    """The offsets of a tile's columns."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return cgutils.pack_array(
            builder, [builder.mul(args[0], j) for j in _indices(builder, args[1], WIDTH, args[2])]
        )

    return types.UniTuple(types.int64, WIDTH)(types.int64, types.int64, types.int64), emit


@contextlib.contextmanager
def _rolled_loop(builder: ir.IRBuilder, count: ir.Value) -> Iterator[ir.Value]:
    """Over a count of at least 1. LLVM would unroll it, and then spill the sums."""
    module, before = builder.module, builder.block
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(_INT64)
    yield index
    following, loop = builder.add(index, _INT64(1)), ir.MDValue(module, (), str(len(module.metadata)))
    index.add_incoming(_INT64(0), before)
    index.add_incoming(following, builder.block)
    loop.operands = loop, module.add_metadata(["llvm.loop.unroll.disable"])
    builder.cbranch(builder.icmp_signed("!=", following, count), body, after).set_metadata("llvm.loop", loop)
    builder.position_at_end(after)


def _emit_sums(context: Any, builder: ir.IRBuilder, given: Any, operands: Any, read: Callable, sums: Any) -> None:
    """sums[i, j] += Σₖ rows[i][steps[k]] · read(right + columns[j] + k·step)."""
    rows, steps, right, columns, step = cgutils.unpack_tuple(builder, operands)
    table, rows = context.make_array(given[1])(context, builder, steps), cgutils.unpack_tuple(builder, rows)
    columns = [builder.gep(right, [column]) for column in cgutils.unpack_tuple(builder, columns)]
    with _rolled_loop(builder, table.nitems) as k:
        offset, depth = builder.load(builder.gep(table.data, [k])), builder.mul(k, step)
        left = [simd.read(builder, builder.gep(row, [offset])) for row in rows]
        for j, column in enumerate(columns):
            factor = read(builder.gep(column, [depth]))
            for i in range(HEIGHT):
                builder.store(simd.multiply_add(builder, left[i], factor, builder.load(sums[i, j])), sums[i, j])


@intrinsic
def _weighted_tile(_: Any, operands: Any, rows: Any, columns: Any, accumulate: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        starts, offsets = (cgutils.unpack_tuple(builder, arg) for arg in args[1:3])
        sums = {cell: cgutils.alloca_once_value(builder, simd.ZERO) for cell in _CELLS}
        with builder.if_then(args[3]):
            for i, j in _CELLS:
                builder.store(simd.read(builder, builder.gep(starts[i], [offsets[j]])), sums[i, j])
        _emit_sums(context, builder, operands, args[0], lambda weight: simd.splat(builder, builder.load(weight)), sums)
        for i, j in _CELLS:
            simd.write(builder, builder.load(sums[i, j]), builder.gep(starts[i], [offsets[j]]))

    return types.void(operands, rows, columns, types.boolean), emit


@intrinsic
def _dot_tile(_: Any, operands: Any, out: Any, out_row: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        sums = {cell: cgutils.alloca_once_value(builder, simd.ZERO) for cell in _CELLS}
        _emit_sums(context, builder, operands, args[0], lambda address: simd.read(builder, address), sums)
        for i in range(HEIGHT):
            vectors = [builder.load(sums[i, j]) for j in range(WIDTH)]
            for bit in (1, 2):  # after which lane l holds a part of column l mod 4
                pairs = zip(vectors[::2], vectors[1::2], strict=True)
                vectors = [builder.fadd(*simd.exchange(builder, *pair, bit)) for pair in pairs]
            address = simd.offset(builder, args[1], args[2], i)
            address = builder.bitcast(address, ir.VectorType(ir.FloatType(), WIDTH).as_pointer())
            total = builder.load(address, align=4)
            for lane in range(0, LANES, WIDTH):
                total = builder.fadd(
                    total, simd.shuffled(builder, vectors[0], vectors[0], [*range(lane, lane + WIDTH)])
                )
            builder.store(total, address, align=4)

    return types.void(operands, simd.POINTER, types.int64), emit


@kernel()
def weigh(inputs: Gathered, weights: tuple[Pointer, int, int], outputs: Scattered, accumulate: bool) -> None:
    """out[out_rows[i] + j·out_column] = (or +=) Σₖ x[x_rows[i] + steps[k]] · w[k·w_row + j·w_column], a scalar."""
    (x, x_rows, steps), (w, w_row, w_column), (out, out_rows, out_column, columns) = inputs, weights, outputs
    for j in range(0, columns, WIDTH):
        factors, targets = _columns(w_column, j, columns), _columns(out_column, j, columns)
        for i in range(0, len(x_rows), HEIGHT):
            operands = _rows(x, x_rows, i), steps, w, factors, w_row
            _weighted_tile(operands, _rows(out, out_rows, i), targets, accumulate)


@kernel()
def correlate(inputs: Gathered, y: Pointer, y_column: int, columns: int, out: np.ndarray) -> None:
    """out[i, j] += Σₖ x[x_rows[i] + steps[k]] · y[k·LANES + j·y_column], over all lanes. `out` has whole tiles."""
    (x, x_rows, steps), out_row = inputs, out.shape[1]
    for j in range(0, columns, WIDTH):
        factors = _columns(y_column, j, columns)
        for i in range(0, len(x_rows), HEIGHT):
            _dot_tile((_rows(x, x_rows, i), steps, y, factors, np.int64(LANES)), at(out, i * out_row + j), out_row)
