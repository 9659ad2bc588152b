"""The two passes that batch norm takes over images, either way. A row is a line of pixels, with its channels last."""

import numpy as np

from gst_cli.kernels.jit import kernel

_ZERO = np.float32(0)


@kernel()
def sums(first: np.ndarray, second: np.ndarray, gates: np.ndarray, gated: np.ndarray) -> np.ndarray:
    """Each column's Σ first and Σ first·second. With `gates`, `first` goes back through a ReLU and into `gated`."""
    totals = np.zeros((2, first.shape[1]))
    plain, weighted = totals[0], totals[1]
    for row in range(len(first)):
        left, right = first[row], second[row]
        if len(gates):
            by, out = gates[row], gated[row]
            for i in range(len(left)):
                value = left[i]
                out[i] = _ZERO if by[i] <= 0 else value
            left = out
        for i in range(len(left)):
            plain[i] += left[i]
            weighted[i] += np.float64(left[i]) * right[i]
    return totals


@kernel()
def blend(first: np.ndarray, second: np.ndarray, factors: np.ndarray, relu: bool, out: np.ndarray) -> None:
    """out = factors[0]·first + factors[1]·second + factors[2], by column."""
    a, b, c = factors[0], factors[1], factors[2]
    for row in range(len(out)):
        left, right, target = first[row], second[row], out[row]
        for i in range(len(target)):
            value = a[i] * left[i] + c[i] + b[i] * right[i]
            target[i] = _ZERO if relu & (value <= 0) else value
