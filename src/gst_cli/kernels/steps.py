"""Optimiser steps and Polyak averaging, each in one pass. Arrays are flat, and an empty `mask` keeps every value."""

import numpy as np

from gst_cli.kernels.jit import kernel

# Moments decay towards zero wherever a unit is dead, and denormals are slow on many processors.
_TINY = np.float32(1e-30)
_ZERO = np.float32(0)


@kernel()
def adam(
    values: np.ndarray,
    gradient: np.ndarray,
    mask: np.ndarray,
    constants: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
) -> None:
    scale, mean_rate, square_rate, step_size, correction, epsilon, kept = constants
    masked = len(mask) > 0
    for i in range(len(values)):
        slope = scale * gradient[i]
        new_mean = mean[i] + mean_rate * (slope - mean[i])
        new_square = square[i] + square_rate * (slope * slope - square[i])
        value = kept * values[i] - step_size * new_mean / (np.sqrt(new_square) * correction + epsilon)
        pruned = masked and not mask[i]
        values[i] = _ZERO if pruned else value
        mean[i] = _ZERO if pruned | (abs(new_mean) < _TINY) else new_mean
        square[i] = _ZERO if pruned | (new_square < _TINY) else new_square


@kernel()
def rmsprop(
    values: np.ndarray, gradient: np.ndarray, mask: np.ndarray, constants: np.ndarray, square: np.ndarray
) -> None:
    scale, square_rate, step_size, epsilon = constants
    masked = len(mask) > 0
    for i in range(len(values)):
        slope = scale * gradient[i]
        new_square = square[i] + square_rate * (slope * slope - square[i])
        value = values[i] - step_size * slope / np.sqrt(new_square + epsilon)
        pruned = masked and not mask[i]
        values[i] = _ZERO if pruned else value
        square[i] = _ZERO if pruned | (new_square < _TINY) else new_square


@kernel()
def sgd(values: np.ndarray, gradient: np.ndarray, mask: np.ndarray, constants: np.ndarray, mean: np.ndarray) -> None:
    scale, momentum, step_size, decay = constants
    masked = len(mask) > 0
    for i in range(len(values)):
        new_mean = momentum * mean[i] + scale * gradient[i] + decay * values[i]
        value = values[i] - step_size * new_mean
        pruned = masked and not mask[i]
        values[i] = _ZERO if pruned else value
        mean[i] = _ZERO if pruned | (abs(new_mean) < _TINY) else new_mean


@kernel(sums=True)
def square_sum(gradient: np.ndarray, mask: np.ndarray) -> float:
    total, masked = np.float64(0), len(mask) > 0
    for i in range(len(gradient)):
        total += _ZERO if masked and not mask[i] else gradient[i] * gradient[i]
    return total


@kernel()
def move_towards(target: np.ndarray, values: np.ndarray, rate: float) -> None:
    share = np.float32(rate)
    for i in range(len(target)):
        target[i] += share * (values[i] - target[i])
