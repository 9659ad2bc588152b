"""A first convolution straight from the bytes of stacked frames, [batch, channels, height, width], with no padding.

Most of a game's screen stands still. So a window that holds the same bytes as in the image before is not multiplied
again: its outputs are copied, and its gradients are added up first.
"""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gst_cli.kernels.jit import Kernel, kernel
from gst_cli.kernels.matmul import matmul
from gst_cli.kernels.simd import LANES, POINTER, WHOLE, at, gate, keep_alive, loader, store

_ROWS = 48  # windows in one product
_ONE, _NO, _YES = np.int64(1), np.bool_(False), np.bool_(True)  # literals would each be compiled for
_load = loader(1)


def _widener(count: int) -> Kernel:
    @intrinsic
    def widen(_: Any, source: Any, start: Any, target: Any) -> Any:
        """target[:count] = source.flat[start:][:count], as floats."""

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
            narrow, wide = (ir.VectorType(kind, count) for kind in (ir.IntType(8), ir.FloatType()))
            first = builder.gep(context.make_array(source)(context, builder, args[0]).data, [args[1]])
            floats = builder.uitofp(builder.load(builder.bitcast(first, narrow.as_pointer()), align=1), wide)
            builder.store(floats, builder.bitcast(args[2], wide.as_pointer()), align=4)

        return types.void(source, types.int64, POINTER), emit

    return widen


@kernel()
def new_windows(frames: np.ndarray, taps: tuple[int, int], stride: tuple[int, int], is_new: np.ndarray) -> None:
    """Mark in [batch, rows, columns] the windows that differ from the image before."""
    batch, channels, height, width = frames.shape
    planes, changes = frames.reshape(batch, channels, -1), np.empty(height * width, np.uint8)
    tall = np.empty(len(changes) - (taps[0] - 1) * width, np.uint8)
    wide = np.empty(len(tall) - taps[1] + 1, np.uint8)
    for image in range(batch):
        changes[:], tall[:], wide[:] = 0, 0, image == 0
        for channel in range(channels if image else 0):
            now, before = planes[image, channel], planes[image - 1, channel]
            for i in range(len(changes)):
                changes[i] |= now[i] ^ before[i]
        for source, target, count, step in ((changes, tall, taps[0], width), (tall, wide, taps[1], _ONE)):
            for tap in range(count):
                shifted = source[tap * step :]
                for i in range(len(target)):
                    target[i] |= shifted[i]
        for row in range(is_new.shape[1]):
            for column in range(is_new.shape[2]):
                is_new[image, row, column] = wide[row * stride[0] * width + column * stride[1]] > 0


@functools.cache
def passes(tap_columns: int) -> tuple[Kernel, Kernel]:
    """Forward and backward. A place is a window's number in the batch; `y` is [places, whole vectors of channels].

    `corners` has the first byte of each new window, and `lines` each line of a window, from there.
    """
    widen = _widener(tap_columns)

    @kernel(str(tap_columns))
    def gather(frames: np.ndarray, corners: np.ndarray, lines: np.ndarray, windows: np.ndarray) -> None:
        for row in range(len(corners)):
            corner, target = corners[row], at(windows, row * windows.shape[1])
            for line in range(len(lines)):
                widen(frames, corner + lines[line], at(target, line * tap_columns))

    @kernel(str(tap_columns))
    def forward(
        frames: np.ndarray,
        is_new: np.ndarray,
        corners: np.ndarray,
        lines: np.ndarray,
        weights: np.ndarray,
        bias: np.ndarray,
        relu: bool,
        y: np.ndarray,
    ) -> None:
        (depth, width), back, done = weights.shape, y.size // len(frames), 0
        windows, products = np.empty((_ROWS, depth), np.float32), np.empty((_ROWS, width), np.float32)
        for place in range(len(y)):
            row, out = done % _ROWS, at(y, place * width)
            if not is_new[place]:
                for column in range(0, width, LANES):
                    store(_load(at(out, column - back), 0, WHOLE), at(out, column), 0, WHOLE)
                continue
            if not row:
                gather(frames, corners[done : done + _ROWS], lines, windows)
                shape = min(_ROWS, len(corners) - done), depth, width
                matmul(at(windows, 0), depth, _ONE, at(weights, 0), width, at(products, 0), width, shape, _NO)
            for column in range(0, width, LANES):
                pack = _load(at(products, row * width + column), 0, WHOLE) + _load(at(bias, column), 0, WHOLE)
                store(gate(pack, pack) if relu else pack, at(out, column), 0, WHOLE)
            done += 1
        keep_alive(windows)
        keep_alive(products)

    @kernel(str(tap_columns))
    def backward(
        frames: np.ndarray,
        is_new: np.ndarray,
        corners: np.ndarray,
        lines: np.ndarray,
        y: np.ndarray,
        dy: np.ndarray,
        dweights: np.ndarray,
        dbias: np.ndarray,
    ) -> None:
        """Add to `dweights` and `dbias`. `y` is empty if there was no ReLU."""
        (depth, width), per_image, done = dweights.shape, len(dy) // len(frames), 0
        windows, slopes = np.empty((_ROWS, depth), np.float32), np.zeros((len(corners), width), np.float32)
        latest = np.empty(per_image, np.int64)  # the new window that each one repeats
        for first in range(0, len(dy), per_image):
            for place in range(first, first + per_image):
                if is_new[place]:
                    latest[place - first], done = done, done + 1
                total = at(slopes, latest[place - first] * width)
                for column in range(0, width, LANES):
                    pack = _load(at(total, column), 0, WHOLE) + _load(at(dy, place * width + column), 0, WHOLE)
                    if len(y):
                        pack = gate(pack, _load(at(y, place * width + column), 0, WHOLE))
                    store(pack, at(total, column), 0, WHOLE)
        for first in range(0, len(corners), _ROWS):
            gather(frames, corners[first : first + _ROWS], lines, windows)
            shape = depth, min(_ROWS, len(corners) - first), width
            matmul(at(windows, 0), _ONE, depth, at(slopes, first * width), width, at(dweights, 0), width, shape, _YES)
        for row in range(len(slopes)):
            for column in range(width):
                dbias[column] += slopes[row, column]
        keep_alive(windows)

    return forward, backward
