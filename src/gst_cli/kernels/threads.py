"""Share a layer's batch between threads. The cut depends only on the thread count, so results repeat."""

import functools

import numba
import numpy as np

from gst_cli.kernels import linear
from gst_cli.kernels.jit import Kernel, kernel
from gst_cli.kernels.structures import Structure

_MIN_PRODUCTS = 1 << 15  # multiply-adds per thread, below which waking it costs more than it saves
_MIN_ROWS = 24


def share(threads: int, rows: int, stored_values: int) -> int:
    """The number of threads worth using for a layer."""
    return max(min(threads, rows // _MIN_ROWS, rows * stored_values // _MIN_PRODUCTS), 1)


@kernel()
def _rows(part: int, parts: int, rows: int) -> tuple[int, int]:
    return part * rows // parts, (part + 1) * rows // parts


@kernel()
def _sum_into_first(partial: np.ndarray) -> None:
    for part in range(1, len(partial)):
        for i in range(partial.shape[1]):
            partial[0, i] += partial[part, i]


@functools.cache
def forward_kernel(structure: Structure) -> Kernel:
    forward_rows = linear.forward_kernel(structure)

    @kernel(structure.name, parallel=True)
    def forward(
        parts: int, x: np.ndarray, in_features: int, values: np.ndarray, bias: np.ndarray, y: np.ndarray, relu: bool
    ) -> None:
        for part in numba.prange(parts):
            start, end = _rows(np.int64(part), parts, len(x))
            forward_rows(x[start:end], in_features, values, bias, y[start:end], relu)

    return forward


@functools.cache
def backward_kernel(structure: Structure) -> Kernel:
    backward_rows = linear.backward_kernel(structure)

    @kernel(structure.name, parallel=True)
    def backward(
        x: np.ndarray,
        in_features: int,
        values: np.ndarray,
        y: np.ndarray,
        dy: np.ndarray,
        relu: bool,
        dvalues: np.ndarray,
        dbias: np.ndarray,
        dx: np.ndarray,
        first_column: int,
    ) -> None:
        """`dvalues` and `dbias` have a leading axis with room for each thread's sum. The totals end up first."""
        parts = len(dbias)
        for part in numba.prange(parts):
            start, end = _rows(np.int64(part), parts, len(x))
            x_own, y_own, dy_own, dx_own = x[start:end], y[start:end], dy[start:end], dx[start:end]
            backward_rows(
                x_own, in_features, values, y_own, dy_own, relu, dvalues[part], dbias[part], dx_own, first_column
            )
        _sum_into_first(dvalues.reshape(parts, dvalues.size // parts))
        _sum_into_first(dbias)

    return backward
