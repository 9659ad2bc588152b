"""Run Python functions that release the GIL on the threads of Numba's pool.

With GNU OpenMP those are PyTorch's too. They spin between its operations, and would crowd out threads of our own.
"""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

import numba

from gst_cli.kernels.jit import kernel

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64)
_ONE_AT_A_TIME = threading.Lock()  # which Numba's simplest pool demands


@kernel(parallel=True)
def _each(callback: Any, parts: int) -> None:
    for part in numba.prange(parts):
        callback(numba.int64(part))


def share(work: Callable[[slice], Any], rows: int, threads: int, unit: int = 1) -> list[Any]:
    """The results of `work` on runs of whole `unit`s of rows. The arguments alone fix the cut, so results repeat."""
    units = -(-rows // unit)
    if (parts := min(threads, units)) <= 1:
        return [work(slice(0, rows))]
    results: list[Any] = [None] * parts

    def run(part: int) -> None:
        try:
            results[part] = work(slice(part * units // parts * unit, (part + 1) * units // parts * unit))
        except BaseException as error:  # it cannot pass through the pool
            results[part] = error

    with _ONE_AT_A_TIME:
        _each(_CALLBACK(run), parts)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
