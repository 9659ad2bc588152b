"""A ReLU network's two passes over the layer kernels. The kernels do not check bounds; `MLP` checks for them."""

from collections.abc import Sequence

import numpy as np
import torch

from gst_cli.compress.fast import linear, threads
from gst_cli.compress.fast.views import view
from gst_cli.compress.layers import TiedLinear

_NOT_WANTED = (0, 0, 0)


def forward(layers: Sequence[TiedLinear], inputs: np.ndarray) -> list[np.ndarray]:
    """The input of each layer, and the output of the last."""
    rows, cores = len(inputs), torch.get_num_threads()
    results = [inputs]
    for layer in layers:
        values, bias = view(layer.values), view(layer.bias)
        outputs = linear.empty(rows, len(bias))
        operands = results[-1], layer.in_features, values, bias, outputs, layer is not layers[-1]
        if len(bias) == 1 and len(values) == 1:
            linear.forward_to_scalar(*operands)
        elif cores > 1 and (parts := threads.share(cores, rows, values.size)) > 1:
            threads.forward_kernel(layer.structure)(parts, *operands)
        else:
            linear.forward_kernel(layer.structure)(*operands)
        results.append(outputs)
    return results


def backward(
    layers: Sequence[TiedLinear], activations: list[np.ndarray], dy: np.ndarray, weights: bool, features: range
) -> tuple[list[np.ndarray], np.ndarray]:
    """The gradients of each layer's values and bias, if `weights`, and of the input `features`."""
    gradients: list[np.ndarray] = []
    rows, cores = len(dy), torch.get_num_threads()
    for number in reversed(range(len(layers))):
        layer = layers[number]
        values = view(layer.values)
        first_column, columns, start = 0, values.shape[1], 0
        if number == 0:
            first_column, columns, start = _columns_holding(features, values.shape[1])
        parts = threads.share(cores, rows, values.size) if cores > 1 else 1
        dvalues = np.empty((parts, *(values.shape if weights else _NOT_WANTED)), np.float32)
        dbias = np.empty((parts, layer.out_features), np.float32)
        dx = linear.empty(rows, layer.structure.block * columns)
        given = activations[number], layer.in_features, values, activations[number + 1], dy, layer is not layers[-1]
        own = dvalues[0], dbias[0]
        if parts == 1:
            linear.backward_kernel(layer.structure)(*given, *own, dx, first_column)
        else:
            threads.backward_kernel(layer.structure)(*given, dvalues, dbias, dx, first_column)
        gradients[:0], dy = own, dx
    return gradients if weights else [], dy[:, start : start + len(features)]


def _columns_holding(features: range, width: int) -> tuple[int, int, int]:
    """Which columns of every slice to compute (the first, and how many), and where `features` then start."""
    slice_number, first_column = divmod(features.start, width)
    if first_column + len(features) <= width:  # such as a critic's action: a few columns of one slice
        return first_column, len(features), slice_number * len(features)
    return 0, width, features.start
