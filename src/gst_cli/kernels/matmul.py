"""A matrix product for small operands that are already in cache, where BLAS would spend its time packing them."""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gst_cli.kernels import simd
from gst_cli.kernels.jit import kernel
from gst_cli.kernels.simd import LANES, Pointer, at

# The largest tile fills three quarters of the registers with sums; the smaller ones finish the edges.
_HEIGHTS = (6, 4, 1)
_WIDTHS = (4, 2, 1) if simd.REGISTERS == 32 else (2, 1)
_INT64 = ir.IntType(64)


def _emit_tile(builder: ir.IRBuilder, height: int, width: int, args: Any) -> None:
    a, a_row, a_step, b, b_row, c, c_row, depth, accumulate = args
    cells = list(product(range(height), range(width)))
    targets = {(i, j): builder.gep(simd.offset(builder, c, c_row, i), [_INT64(j * LANES)]) for i, j in cells}
    sums = {cell: cgutils.alloca_once_value(builder, simd.ZERO) for cell in cells}
    with builder.if_then(accumulate):
        for cell in cells:
            builder.store(simd.read(builder, targets[cell]), sums[cell])
    with cgutils.for_range(builder, depth) as loop:
        a_now = builder.gep(a, [builder.mul(loop.index, a_step)])
        b_now = builder.gep(b, [builder.mul(loop.index, b_row)])
        right = [simd.read(builder, builder.gep(b_now, [_INT64(j * LANES)])) for j in range(width)]
        for i in range(height):
            left = simd.splat(builder, builder.load(simd.offset(builder, a_now, a_row, i)))
            for j in range(width):
                builder.store(simd.multiply_add(builder, left, right[j], builder.load(sums[i, j])), sums[i, j])
    for cell in cells:
        simd.write(builder, builder.load(sums[cell]), targets[cell])


@intrinsic
def _tile(_: Any, height: Any, width: Any, operands: Any) -> Any:
    """One tile of C, of `height` rows and `width` vectors, summed in registers."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        for rows, vectors in product(_HEIGHTS, _WIDTHS):
            same_height = builder.icmp_signed("==", args[0], _INT64(rows))
            with builder.if_then(builder.and_(same_height, builder.icmp_signed("==", args[1], _INT64(vectors)))):
                _emit_tile(builder, rows, vectors, cgutils.unpack_tuple(builder, args[2]))

    return types.void(types.int64, types.int64, operands), emit


@kernel()
def matmul(
    a: Pointer,
    a_row: int,
    a_step: int,
    b: Pointer,
    b_row: int,
    c: Pointer,
    c_row: int,
    shape: tuple[int, int, int],
    accumulate: bool,
) -> None:
    """C = A·B, or C += A·B, for a `shape` of (rows, depth, columns).

    A may have any strides, so it can be a transpose. The rows of B and C must be padded to whole vectors.
    """
    rows, depth, columns = shape
    column = 0
    for width in _WIDTHS:
        while column + (width - 1) * LANES < columns:
            row = 0
            for height in _HEIGHTS:
                while row + height <= rows and (height, rows - row) != (6, 8):  # two of 4 beat 6, 1 and 1
                    left, right, out = at(a, row * a_row), at(b, column), at(c, row * c_row + column)
                    _tile(height, width, (left, a_row, a_step, right, b_row, out, c_row, depth, accumulate))
                    row += height
            column += width * LANES
