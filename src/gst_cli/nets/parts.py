"""The parts of a network for vectors. Each has its definition, `forward`, in plain PyTorch, and its passes on kernels.

The kernels do not check bounds; `Network` checks for them.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gst_cli.compress.layers import TiedLinear
from gst_cli.compress.views import view
from gst_cli.kernels import linear, norms, threads
from gst_cli.nets.description import NORM_EPSILON

# From the gradient by a part's outputs, whether its weights' gradients are wanted, and which input features' are,
# to those gradients. The features' may come with columns to spare.
WayBack = Callable[[np.ndarray, bool, range], tuple[list[np.ndarray], np.ndarray]]

_NOT_WANTED = (0, 0, 0)
_MOMENTUM = 0.01  # of the running statistics


class Part(Protocol):
    in_features: int

    def run(self, inputs: np.ndarray, training: bool) -> tuple[np.ndarray, WayBack]:
        """With `training`, batch norm uses the batch's own moments, and moves its running ones towards them."""

    def rescale(self, fast: bool) -> None:
        """Put the weights back on their sphere."""


def run(parts: Iterable[Part], inputs: np.ndarray, training: bool) -> tuple[np.ndarray, list[WayBack]]:
    ways = []
    for part in parts:
        inputs, way = part.run(inputs, training)
        ways.append(way)
    return inputs, ways


def run_back(
    parts: Sequence[Part], ways: Sequence[WayBack], dy: np.ndarray, weights: bool, features: range
) -> tuple[list[np.ndarray], np.ndarray]:
    # Batch norm treats each feature alone, so behind a first one only the wanted features need a gradient.
    narrow = 2 if not weights and isinstance(parts[0], BatchNorm) and isinstance(parts[1], Linear) else 1
    gradients: list[np.ndarray] = []
    for number in reversed(range(len(parts))):
        own, dy = ways[number](dy, weights, features if number < narrow else range(parts[number].in_features))
        gradients[:0] = own
    return gradients, dy


class Linear(TiedLinear):
    def __init__(self, *sizes: Any, relu: bool, **options: Any) -> None:
        super().__init__(*sizes, **options)
        self.relu = relu
        self._no_bias = np.zeros(self.out_features, np.float32)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = super().forward(inputs)
        return outputs.relu() if self.relu else outputs

    def run(self, inputs: np.ndarray, training: bool) -> tuple[np.ndarray, WayBack]:
        rows, cores, values, bias = len(inputs), torch.get_num_threads(), view(self.values), self.bias
        parts = threads.share(cores, rows, values.size) if cores > 1 else 1
        outputs = linear.empty(rows, self.out_features)
        operands = inputs, self.in_features, values, self._no_bias if bias is None else view(bias), outputs, self.relu
        if self.out_features == 1 and len(values) == 1:
            linear.forward_to_scalar(*operands)
        elif parts > 1:
            threads.forward_kernel(self.structure)(parts, *operands)
        else:
            linear.forward_kernel(self.structure)(*operands)

        def way_back(dy: np.ndarray, weights: bool, features: range) -> tuple[list[np.ndarray], np.ndarray]:
            first_column, columns, start = _columns_holding(features, values.shape[1])
            dvalues = np.empty((parts, *(values.shape if weights else _NOT_WANTED)), np.float32)
            dbias = np.empty((parts, self.out_features), np.float32)
            dx = linear.empty(rows, self.structure.block * columns)
            given = inputs, self.in_features, values, outputs, dy, self.relu
            if parts == 1:
                linear.backward_kernel(self.structure)(*given, dvalues[0], dbias[0], dx, first_column)
            else:
                threads.backward_kernel(self.structure)(*given, dvalues, dbias, dx, first_column)
            own = [dvalues[0]] if bias is None else [dvalues[0], dbias[0]]
            return own if weights else [], np.ascontiguousarray(dx[:, start : start + len(features)]) if start else dx

        return outputs, way_back

    def rescale(self, fast: bool) -> None:
        """Each row of the matrix to length 1. Rows that share any stored values share all, so those are scaled."""
        shape = self.structure.values_per_block // self.structure.block, -1, self.values.shape[-1]
        if fast:
            norms.unit_columns(view(self.values).reshape(shape))
        else:
            rows = self.values.detach().view(shape)
            rows.copy_(functional.normalize(rows, dim=1, eps=1e-8))


def _columns_holding(features: range, width: int) -> tuple[int, int, int]:
    """Which columns of every slice to compute (the first, and how many), and where `features` then start."""
    slice_number, first_column = divmod(features.start, width)
    if first_column + len(features) <= width:  # such as a critic's action: a few columns of one slice
        return first_column, len(features), slice_number * len(features)
    return 0, width, features.start


def _to_unit_mean_square(parameters: Sequence[Tensor], fast: bool) -> None:
    """Scale some vectors together, so that their squares add up to 1 for each feature."""
    vectors: list[Any] = [view(parameter) if fast else parameter.detach() for parameter in parameters]
    factor = (len(vectors[0]) / (sum(vector @ vector for vector in vectors) + 1e-8)) ** 0.5
    for vector in vectors:
        vector *= factor


class BatchNorm(nn.Module):
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, features: int, relu: bool) -> None:
        super().__init__()
        self.in_features, self.relu = features, relu
        self.weight, self.bias = nn.Parameter(torch.ones(features)), nn.Parameter(torch.zeros(features))
        self.register_buffer("running_mean", torch.zeros(features))
        self.register_buffer("running_var", torch.ones(features))

    def forward(self, inputs: Tensor) -> Tensor:
        given = self.running_mean, self.running_var, self.weight, self.bias
        outputs = functional.batch_norm(inputs, *given, self.training, _MOMENTUM, NORM_EPSILON)
        return outputs.relu() if self.relu else outputs

    def run(self, inputs: np.ndarray, training: bool) -> tuple[np.ndarray, WayBack]:
        mean, variance = view(self.running_mean), view(self.running_var)
        if training:
            mean, variance = norms.batch_moments(inputs, _MOMENTUM, mean, variance)
        gain, bias, outputs = view(self.weight), view(self.bias), linear.empty(len(inputs), self.in_features)
        precision = norms.standardise(inputs, mean, variance, NORM_EPSILON, gain, bias, self.relu, outputs)

        def way_back(dy: np.ndarray, weights: bool, features: range) -> tuple[list[np.ndarray], np.ndarray]:
            """Without `weights`, `dy` holds only the columns of `features`."""
            arrays = inputs, mean, precision, gain, bias
            if not weights and len(features) < self.in_features:
                arrays = tuple(np.ascontiguousarray(array[..., features.start : features.stop]) for array in arrays)  # type: ignore[assignment]
            zeros = [np.zeros_like(arrays[1])] * 2
            sums = list(norms.standardise_sums(*arrays, self.relu, dy)) if weights or training else zeros
            dx = linear.empty(len(dy), len(features))
            if features:
                norms.standardise_back(*arrays, self.relu, dy, *(sums if training else zeros), dx)
            return sums if weights else [], dx

        return outputs, way_back

    def rescale(self, fast: bool) -> None:
        _to_unit_mean_square((self.weight, self.bias), fast)


class RMSNorm(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.in_features = features
        self.weight = nn.Parameter(torch.ones(features))

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.rms_norm(inputs, [self.in_features], self.weight, NORM_EPSILON)

    def run(self, inputs: np.ndarray, training: bool) -> tuple[np.ndarray, WayBack]:
        gain, outputs = view(self.weight), linear.empty(len(inputs), self.in_features)
        scales = norms.rms(inputs, NORM_EPSILON, gain, outputs)

        def way_back(dy: np.ndarray, weights: bool, features: range) -> tuple[list[np.ndarray], np.ndarray]:
            dx = linear.empty(*outputs.shape)
            dgain = norms.rms_back(inputs, scales, gain, dy, dx)
            return [dgain] if weights else [], np.ascontiguousarray(dx[:, features.start :])

        return outputs, way_back

    def rescale(self, fast: bool) -> None:
        _to_unit_mean_square((self.weight,), fast)


class Residual(nn.Sequential):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.in_features = parts[0].in_features
        self._parts: tuple[Part, ...] = parts

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + super().forward(inputs)

    def run(self, inputs: np.ndarray, training: bool) -> tuple[np.ndarray, WayBack]:
        inner, ways = run(self._parts, inputs, training)

        def way_back(dy: np.ndarray, weights: bool, features: range) -> tuple[list[np.ndarray], np.ndarray]:
            gradients, dx = run_back(self._parts, ways, dy, weights, features)
            dx[:, : len(features)] += dy[:, features.start : features.stop]
            return gradients, dx

        return np.add(inner, inputs[:, : self.in_features], out=linear.empty(*inner.shape)), way_back

    def rescale(self, fast: bool) -> None:
        for part in self._parts:
            part.rescale(fast)
