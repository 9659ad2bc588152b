"""Copy scattered rows of a large array into a batch."""

import numpy as np

from gst_cli.kernels.jit import kernel
from gst_cli.kernels.simd import LANES, at, loader, prefetch, store

_ROWS_AHEAD = 4
_load = loader(1)


@kernel()
def gather(source: np.ndarray, rows: np.ndarray, target: np.ndarray, first_column: int) -> None:
    """target[i, first_column:][:width] = source[rows[i]]. The rows lie in main memory, so they are asked for early."""
    width = source.shape[1]
    for i in range(len(rows)):
        row, ahead = at(source, rows[i] * width), at(source, rows[min(i + _ROWS_AHEAD, len(rows) - 1)] * width)
        out = at(target, i * target.shape[1] + first_column)
        for column in range(0, width, LANES):
            prefetch(at(ahead, column))
            inside = width - column, LANES
            store(_load(at(row, column), 0, inside), at(out, column), 0, inside)
