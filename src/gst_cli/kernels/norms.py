"""Batch norm, RMS norm and weights of a fixed length. Activations are tiles of [features, width], `apart` floats apart.

Each step may write over the activations or the gradient that it is given.
"""

import numpy as np

from gst_cli.kernels.simd import (
    LANES,
    WHOLE,
    at,
    broadcast,
    first_lanes,
    gate,
    lane_sum,
    loader,
    root,
    scale_add,
    store,
)
from gst_cli.kernels.tape import Floats, Real, real, step

_ZERO, _ONE = np.float32(0), np.float32(1)
_TINY = np.float32(1e-16)  # keeps a row that is all pruned at zero
_load = loader(1)


@step()
def standardise(
    x: Floats,
    y: Floats,
    features: int,
    rows: int,
    width: int,
    apart: int,
    gain: Floats,
    bias: Floats,
    relu: int,
    running_mean: Floats,
    running_var: Floats,
    training: int,
    rate: Real,
    epsilon: Real,
    used: Floats,
) -> None:
    """y = gain·(x − mean)/√(variance + ε) + bias, then ReLU if asked. `used` gets each mean and 1/√(variance + ε).

    With `training` the moments are the batch's, and the running ones move towards them. The sums are taken about the
    first row, so that one pass keeps the variance of features that are far from zero.
    """
    tiles, share, unbiased = (rows + width - 1) // width, np.float32(1 / rows), np.float32(rows / max(rows - 1, 1))
    for feature in range(features):
        mean, variance, start = running_mean[feature], running_var[feature], feature * width
        if training:
            origin, sums, squares = broadcast(x[start]), broadcast(_ZERO), broadcast(_ZERO)
            for tile in range(tiles):
                own_sums, own_squares = broadcast(_ZERO), broadcast(_ZERO)  # so that tiles need not wait for each other
                for i in range(0, width, LANES):
                    deviation = _load(at(x, start + tile * apart + i), 0, WHOLE) - origin
                    deviation = first_lanes(deviation, rows - tile * width - i)
                    own_sums, own_squares = own_sums + deviation, own_squares + deviation * deviation
                sums, squares = sums + own_sums, squares + own_squares
            shift = lane_sum(sums) * share
            mean, variance = x[start] + shift, max(lane_sum(squares) * share - shift * shift, _ZERO)
            running_mean[feature] += real(rate) * (mean - running_mean[feature])
            running_var[feature] += real(rate) * (unbiased * variance - running_var[feature])
        precision = _ONE / np.sqrt(variance + real(epsilon))
        used[2 * feature], used[2 * feature + 1] = mean, precision
        slope, centre, level = gain[feature] * precision, broadcast(mean), broadcast(bias[feature])
        for tile in range(tiles):
            for i in range(start + tile * apart, start + tile * apart + width, LANES):
                value = scale_add(slope, _load(at(x, i), 0, WHOLE) - centre, level)
                store(gate(value, value) if relu else value, at(y, i), 0, WHOLE)


@step()
def standardise_back(
    x: Floats,
    dy: Floats,
    dx: Floats,
    features: int,
    rows: int,
    width: int,
    apart: int,
    gain: Floats,
    bias: Floats,
    relu: int,
    training: int,
    used: Floats,
    dgain: Floats,
    dbias: Floats,
) -> None:
    """The ReLU's input is worked out again, which is faster than reading it. Rows of padding get no gradient."""
    tiles, share = (rows + width - 1) // width, np.float32(1 / rows)
    for feature in range(features):
        centre, precision, start = broadcast(used[2 * feature]), used[2 * feature + 1], feature * width
        slope, level = gain[feature] * precision, broadcast(bias[feature])
        sums, products = broadcast(_ZERO), broadcast(_ZERO)
        for tile in range(tiles):
            own_sums, own_products = broadcast(_ZERO), broadcast(_ZERO)
            for i in range(start + tile * apart, start + tile * apart + width, LANES):
                deviation, passed = _load(at(x, i), 0, WHOLE) - centre, _load(at(dy, i), 0, WHOLE)
                if relu:
                    passed = gate(passed, scale_add(slope, deviation, level))
                own_sums, own_products = own_sums + passed, own_products + passed * deviation
                store(passed * broadcast(slope), at(dx, i), 0, WHOLE)
            sums, products = sums + own_sums, products + own_products
        dbias[feature], dgain[feature] = lane_sum(sums), lane_sum(products) * precision
        mean, tilt = broadcast(dbias[feature] * slope * share), dgain[feature] * precision * slope * share
        for tile in range(tiles if training else 0):  # the gradient through the batch's own moments
            for i in range(0, width, LANES):
                place = start + tile * apart + i
                through = scale_add(tilt, _load(at(x, place), 0, WHOLE) - centre, mean)
                through = first_lanes(through, rows - tile * width - i)
                store(_load(at(dx, place), 0, WHOLE) - through, at(dx, place), 0, WHOLE)


@step()
def rms(x: Floats, y: Floats, features: int, width: int, gain: Floats, epsilon: Real, scales: Floats) -> None:
    """y = gain·x/√(mean(x²) + ε), for one tile. `scales` gets each row's 1/√(mean(x²) + ε)."""
    for i in range(0, width, LANES):
        total = broadcast(_ZERO)
        for feature in range(features):
            value = _load(at(x, feature * width + i), 0, WHOLE)
            total = total + value * value
        scale = broadcast(_ONE) / root(scale_add(np.float32(1 / features), total, broadcast(real(epsilon))))
        store(scale, at(scales, i), 0, WHOLE)
        for feature in range(features):
            value = _load(at(x, feature * width + i), 0, WHOLE)
            store(broadcast(gain[feature]) * value * scale, at(y, feature * width + i), 0, WHOLE)


@step()
def rms_back(
    x: Floats, dy: Floats, dx: Floats, features: int, width: int, gain: Floats, scales: Floats, sums: Floats
) -> None:
    """For one tile. Each gain's gradient adds to its vector of `sums`."""
    for i in range(0, width, LANES):
        total, scale = broadcast(_ZERO), _load(at(scales, i), 0, WHOLE)
        for feature in range(features):
            both = _load(at(dy, feature * width + i), 0, WHOLE) * _load(at(x, feature * width + i), 0, WHOLE)
            total, own = scale_add(gain[feature], both, total), at(sums, feature * LANES)
            store(_load(own, 0, WHOLE) + both * scale, own, 0, WHOLE)
        along = total * scale * scale * broadcast(np.float32(1 / features))
        for feature in range(features):
            place = feature * width + i
            given = _load(at(dy, place), 0, WHOLE) * broadcast(gain[feature])
            store(scale * (given - along * _load(at(x, place), 0, WHOLE)), at(dx, place), 0, WHOLE)


@step()
def unit_columns(matrix: Floats, rows: int, columns: int) -> None:
    """Scale each column to length 1."""
    scale = np.full(columns, _TINY)
    for row in range(rows):
        for i in range(columns):
            scale[i] += matrix[row * columns + i] * matrix[row * columns + i]
    for i in range(columns):
        scale[i] = _ONE / np.sqrt(scale[i])
    for row in range(rows):
        for i in range(columns):
            matrix[row * columns + i] *= scale[i]


@step(sums=True)
def unit_mean_square(gain: Floats, features: int, bias: Floats, biases: int) -> None:
    """Scale the two together, so that their squares add up to 1 for each feature."""
    total = np.float32(1e-8)
    for i in range(features):
        total += gain[i] * gain[i]
    for i in range(biases):
        total += bias[i] * bias[i]
    factor = np.sqrt(np.float32(features) / total)
    for i in range(features):
        gain[i] *= factor
    for i in range(biases):
        bias[i] *= factor
