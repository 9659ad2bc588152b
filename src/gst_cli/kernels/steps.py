"""Optimiser steps and Polyak averaging, each in one pass. `mask` is read only if `masked`."""

import numpy as np

from gst_cli.kernels.tape import Flags, Floats, Real, real, step

# Moments decay towards zero wherever a unit is dead, and denormals are slow on many processors.
_TINY = np.float32(1e-30)
_ZERO = np.float32(0)


@step()
def adam(
    values: Floats,
    gradient: Floats,
    size: int,
    mask: Flags,
    masked: int,
    constants: Floats,
    mean: Floats,
    square: Floats,
) -> None:
    scale, mean_rate, square_rate, step_size = constants[0], constants[1], constants[2], constants[3]
    correction, epsilon, kept = constants[4], constants[5], constants[6]
    for i in range(size):
        slope = scale * gradient[i]
        new_mean = mean[i] + mean_rate * (slope - mean[i])
        new_square = square[i] + square_rate * (slope * slope - square[i])
        value = kept * values[i] - step_size * new_mean / (np.sqrt(new_square) * correction + epsilon)
        pruned = masked != 0 and mask[i] == 0
        values[i] = _ZERO if pruned else value
        mean[i] = _ZERO if pruned | (abs(new_mean) < _TINY) else new_mean
        square[i] = _ZERO if pruned | (new_square < _TINY) else new_square


@step()
def rmsprop(
    values: Floats, gradient: Floats, size: int, mask: Flags, masked: int, constants: Floats, square: Floats
) -> None:
    scale, square_rate, step_size, epsilon = constants[0], constants[1], constants[2], constants[3]
    for i in range(size):
        slope = scale * gradient[i]
        new_square = square[i] + square_rate * (slope * slope - square[i])
        value = values[i] - step_size * slope / np.sqrt(new_square + epsilon)
        pruned = masked != 0 and mask[i] == 0
        values[i] = _ZERO if pruned else value
        square[i] = _ZERO if pruned | (new_square < _TINY) else new_square


@step()
def sgd(values: Floats, gradient: Floats, size: int, mask: Flags, masked: int, constants: Floats, mean: Floats) -> None:
    scale, momentum, step_size, decay = constants[0], constants[1], constants[2], constants[3]
    for i in range(size):
        new_mean = momentum * mean[i] + scale * gradient[i] + decay * values[i]
        value = values[i] - step_size * new_mean
        pruned = masked != 0 and mask[i] == 0
        values[i] = _ZERO if pruned else value
        mean[i] = _ZERO if pruned | (abs(new_mean) < _TINY) else new_mean


@step(sums=True)
def add_squares(gradient: Floats, size: int, mask: Flags, masked: int, result: Floats) -> None:
    total = np.float64(0)
    for i in range(size):
        total += _ZERO if masked != 0 and mask[i] == 0 else gradient[i] * gradient[i]
    result[0] += total


@step()
def move_towards(target: Floats, values: Floats, size: int, rate: Real) -> None:
    for i in range(size):
        target[i] += real(rate) * (values[i] - target[i])
