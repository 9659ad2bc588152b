"""Wide tied layers under autograd: into the structure's basis, one grouped product by PyTorch, and back."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gst_cli.kernels.bases import BASES
from gst_cli.kernels.jit import Kernel, kernel
from gst_cli.kernels.simd import LANES, at, loader, mixer, store
from gst_cli.kernels.structures import Structure

# With fewer multiply-adds than this for each feature that is transformed, the transforms cost more than they save.
# scripts/benchmark_layers.py shows it.
_MIN_PRODUCTS_PER_FEATURE = 140


def pays(structure: Structure, entries: int, features: int) -> bool:
    """Whether a layer is faster here than expanded. `features` counts the inputs and outputs of one use of it."""
    return structure.block > 1 and entries >= _MIN_PRODUCTS_PER_FEATURE * features


def _mixing_kernel(name: str, matrix: np.ndarray) -> Kernel:
    load, mix = loader(matrix.shape[1]), mixer(matrix)

    @kernel(name)
    def mix_slices(source: np.ndarray, target: np.ndarray, width: int) -> None:
        """Rows of slices of `width`. On either side a row may end early: what is missing is padding."""
        (rows, inputs), outputs = source.shape, target.shape[1]
        for row in range(rows):
            for column in range(0, width, LANES):
                pack = mix(load(at(source, row * inputs + column), width, (width - column, inputs - column)))
                store(pack, at(target, row * outputs + column), width, (width - column, outputs - column))

    return mix_slices


class _Transform:
    """Mixes the slices of a tensor's last axis by a small matrix."""

    def __init__(self, name: str, matrix: np.ndarray) -> None:
        self.slices = len(matrix)
        self.kernels = _mixing_kernel(name, matrix), _mixing_kernel(f"{name}_back", matrix.T)

    def __call__(self, tensor: Tensor, width: int, features: int | None = None) -> Tensor:
        return _Mix.apply(tensor, self.kernels, width, features or self.slices * width)


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, kernels: Sequence[Kernel], width: int, features: int) -> Tensor:
        context.way_back = kernels[::-1], width, tensor.shape[-1]
        result = tensor.new_empty(*tensor.shape[:-1], features)
        source = tensor.detach().contiguous().numpy().reshape(-1, tensor.shape[-1])
        kernels[0](source, result.numpy().reshape(-1, features), width)
        return result

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return _Mix.apply(*gradients, *context.way_back), None, None, None


@dataclass(frozen=True)
class _Groups:
    """A basis with its components ordered so that each `size` in a row meet only one another."""

    count: int
    size: int
    inputs: _Transform
    weights: _Transform  # to [count, source, target]
    outputs: _Transform

    def transform_weights(self, values: Tensor) -> Tensor:
        """[count, source, target, *positions, in/B, out/B]."""
        mixed = self.weights(values.view(-1), values[0].numel())
        return mixed.view(self.count, self.size, self.size, *values.shape[1:])


@functools.cache
def _groups(structure: Structure) -> _Groups:
    basis = BASES[structure]
    reached = {source: tuple(to for of, to in basis.products if of == source) for source, _ in basis.products}
    groups = list(dict.fromkeys(reached.values()))
    order = [component for group in groups for component in group]
    products = [basis.products.index((source, target)) for group in groups for source in group for target in group]
    matrices = {"inputs": basis.inputs[order], "weights": basis.weights[products], "outputs": basis.outputs[:, order]}
    transforms = {role: _Transform(f"{structure.name}_{role}", matrix) for role, matrix in matrices.items()}
    return _Groups(len(groups), len(groups[0]), **transforms)


def compile_kernels(structure: Structure) -> None:
    groups, empty = _groups(structure), np.empty((0, 0), np.float32)
    for mix in (*groups.inputs.kernels, *groups.weights.kernels, *groups.outputs.kernels):
        mix(empty, empty, 0)


def linear(inputs: Tensor, values: Tensor, bias: Tensor | None, structure: Structure, out_features: int) -> Tensor:
    groups, (in_width, out_width) = _groups(structure), values.shape[-2:]
    weights = groups.transform_weights(values).transpose(2, 3).reshape(groups.count, groups.size * in_width, -1)
    rows = groups.inputs(inputs, in_width).view(-1, groups.count, groups.size * in_width)
    products = torch.bmm(rows.transpose(0, 1), weights).transpose(0, 1)
    outputs = groups.outputs(products.reshape(*inputs.shape[:-1], -1), out_width, out_features)
    return outputs if bias is None else outputs + bias


def conv2d(
    images: Tensor,
    values: Tensor,
    bias: Tensor | None,
    structure: Structure,
    out_channels: int,
    stride: tuple[int, ...],
    padding: tuple[int, int],
) -> Tensor:
    groups, (height, width, in_width, out_width) = _groups(structure), values.shape[1:]
    weights = groups.transform_weights(values).permute(0, 2, 6, 3, 4, 1, 5)
    weights = weights.reshape(-1, height, width, groups.size * in_width).movedim(-1, 1)
    pixels = groups.inputs(images.movedim(-3, -1), in_width).movedim(-1, -3)
    products = functional.conv2d(pixels, weights, None, stride, padding, groups=groups.count)
    outputs = groups.outputs(products.movedim(-3, -1), out_width, out_channels)
    return (outputs if bias is None else outputs + bias).movedim(-1, -3)
