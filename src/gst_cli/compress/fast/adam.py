"""Adam with the mask, and Polyak averaging, each in one pass over memory."""

import numpy as np

from gst_cli.jit import kernel

# Moments decay towards zero wherever a unit is dead, and denormals are slow on many processors.
_TINY = np.float32(1e-30)
_ZERO = np.float32(0)


@kernel()
def step(
    values: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    mask: np.ndarray,
    constants: np.ndarray,
) -> None:
    """All arrays are flat. An empty `mask` keeps every value."""
    mean_rate, square_rate, step_size, correction, epsilon, kept = constants
    masked = len(mask) > 0
    for i in range(len(values)):
        new_mean = mean[i] + mean_rate * (gradient[i] - mean[i])
        new_square = square[i] + square_rate * (gradient[i] * gradient[i] - square[i])
        value = kept * values[i] - step_size * new_mean / (np.sqrt(new_square) * correction + epsilon)
        pruned = masked and not mask[i]
        values[i] = _ZERO if pruned else value
        mean[i] = _ZERO if pruned | (abs(new_mean) < _TINY) else new_mean
        square[i] = _ZERO if pruned | (new_square < _TINY) else new_square


@kernel()
def move_towards(target: np.ndarray, values: np.ndarray, rate: float) -> None:
    share = np.float32(rate)
    for i in range(len(target)):
        target[i] += share * (values[i] - target[i])
