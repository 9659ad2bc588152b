"""Batch norm, RMS norm and unit-length weight rows. Activations are [batch, features]."""

import numpy as np

from gst_cli.kernels.jit import kernel

_ZERO, _ONE = np.float32(0), np.float32(1)
_TINY = np.float32(1e-16)  # keeps a row that is all pruned at zero


@kernel()
def batch_moments(
    x: np.ndarray, rate: float, running_mean: np.ndarray, running_var: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The batch's mean and variance, towards which the running ones move. `x` may have columns to spare.

    The sums are taken about the first row, so that one pass keeps the variance of features that are far from zero.
    """
    rows, features = len(x), len(running_mean)
    mean, variance, origin = np.zeros(features, np.float32), np.zeros(features, np.float32), x[0]
    for number in range(1, rows):
        row = x[number]
        for i in range(features):
            deviation = row[i] - origin[i]
            mean[i] += deviation
            variance[i] += deviation * deviation
    share, unbiased, step = np.float32(1 / rows), np.float32(rows / max(rows - 1, 1)), np.float32(rate)
    for i in range(features):
        shift = mean[i] * share
        mean[i], variance[i] = origin[i] + shift, max(variance[i] * share - shift * shift, _ZERO)
        running_mean[i] += step * (mean[i] - running_mean[i])
        running_var[i] += step * (unbiased * variance[i] - running_var[i])
    return mean, variance


@kernel()
def standardise(
    x: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    epsilon: float,
    gain: np.ndarray,
    bias: np.ndarray,
    relu: bool,
    y: np.ndarray,
) -> np.ndarray:
    """y = gain·(x − mean)/√(variance + ε) + bias, then ReLU if asked. Gives 1/√(variance + ε)."""
    precision = _ONE / np.sqrt(variance + np.float32(epsilon))
    slope = gain * precision
    for number in range(len(y)):
        row, out = x[number], y[number]
        for i in range(len(slope)):
            value = slope[i] * (row[i] - mean[i]) + bias[i]
            out[i] = _ZERO if relu and value <= 0 else value
    return precision


@kernel()
def standardise_sums(
    x: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    gain: np.ndarray,
    bias: np.ndarray,
    relu: bool,
    dy: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of the gain and the bias. The ReLU's input is worked out again, which is faster than reading it."""
    dgain, dbias, slope = np.zeros_like(gain), np.zeros_like(gain), gain * precision
    for number in range(len(dy)):
        row, by = x[number], dy[number]
        for i in range(len(slope)):
            deviation, given = row[i] - mean[i], by[i]
            passed = _ZERO if relu & (slope[i] * deviation + bias[i] <= 0) else given
            dbias[i] += passed
            dgain[i] += passed * deviation
    return dgain * precision, dbias


@kernel()
def standardise_back(
    x: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    gain: np.ndarray,
    bias: np.ndarray,
    relu: bool,
    dy: np.ndarray,
    dgain: np.ndarray,
    dbias: np.ndarray,
    dx: np.ndarray,
) -> None:
    """`dgain` and `dbias` carry the gradient through the batch's own moments. For running ones, pass zeros."""
    share = np.float32(1 / len(dy))
    slope, level, tilt = gain * precision, dbias * share, dgain * precision * share
    for number in range(len(dy)):
        row, by, out = x[number], dy[number], dx[number]
        for i in range(len(slope)):
            deviation, given = row[i] - mean[i], by[i]
            passed = _ZERO if relu & (slope[i] * deviation + bias[i] <= 0) else given
            out[i] = slope[i] * (passed - level[i] - tilt[i] * deviation)


@kernel(sums=True)
def rms(x: np.ndarray, epsilon: float, gain: np.ndarray, y: np.ndarray) -> np.ndarray:
    """y = gain·x/√(mean(x²) + ε). Gives each row's 1/√(mean(x²) + ε)."""
    scales = np.empty(len(y), np.float32)
    for number in range(len(y)):
        row, out, total = x[number], y[number], _ZERO
        for i in range(len(gain)):
            total += row[i] * row[i]
        scales[number] = scale = _ONE / np.sqrt(total / np.float32(len(gain)) + np.float32(epsilon))
        for i in range(len(gain)):
            out[i] = gain[i] * row[i] * scale
    return scales


@kernel(sums=True)
def rms_back(x: np.ndarray, scales: np.ndarray, gain: np.ndarray, dy: np.ndarray, dx: np.ndarray) -> np.ndarray:
    """Fills `dx`, and gives the gain's gradient."""
    dgain = np.zeros_like(gain)
    for number in range(len(dy)):
        row, by, out, scale, total = x[number], dy[number], dx[number], scales[number], _ZERO
        for i in range(len(gain)):
            total += by[i] * gain[i] * row[i]
        along = total * scale * scale / np.float32(len(gain))
        for i in range(len(gain)):
            dgain[i] += by[i] * row[i] * scale
            out[i] = scale * (by[i] * gain[i] - along * row[i])
    return dgain


@kernel()
def unit_columns(values: np.ndarray) -> None:
    """Scale each column of each [rows, columns] matrix of a stack to length 1."""
    for matrix in values:
        scale = np.full(matrix.shape[1], _TINY)
        for number in range(len(matrix)):
            row = matrix[number]
            for i in range(len(scale)):
                scale[i] += row[i] * row[i]
        scale = _ONE / np.sqrt(scale)
        for number in range(len(matrix)):
            row = matrix[number]
            for i in range(len(scale)):
                row[i] *= scale[i]
