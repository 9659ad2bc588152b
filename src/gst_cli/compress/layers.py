"""Layers that store only their distinct values. Expanding, then multiplying, defines the right answer."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gst_cli.compress import convolving, grouped, tying
from gst_cli.kernels.structures import DENSE, Structure


class TiedLayer(nn.Module):
    """A matrix of tied values at each of some `positions`.

    A covered layer has a `mask`, true for the values that are alive; a spared one has none. Pruned values are kept at
    zero by the optimiser, so the forward pass never reads the mask.
    """

    mask: Tensor | None
    bias: Any  # a parameter, or None
    stride: tuple[int, ...] = ()

    def __init__(
        self,
        in_features: int,
        out_features: int,
        structure: Structure = DENSE,
        *,
        positions: tuple[int, ...] = (),
        bias: bool = True,
        covered: bool = True,
        gain: float | None = None,
        fast_path: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        """Each value is drawn as one entry of nn.Linear would be or, given a `gain`, from N(0, gain² / fan-in)."""
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.structure = structure
        self.positions = positions
        self.fast_path = fast_path
        self.uses = 1  # of the weights, per example: the places that a convolution visits
        count, *widths = structure.stored_shape(in_features, out_features)
        values, biases = torch.empty(count, *positions, *widths), torch.zeros(out_features)
        bound = (in_features * math.prod(positions)) ** -0.5
        if gain is None:
            values.uniform_(-bound, bound, generator=generator)
            biases.uniform_(-bound, bound, generator=generator)
        else:
            values.normal_(0, gain * bound, generator=generator)
        self.values = nn.Parameter(values)
        self.bias = nn.Parameter(biases) if bias else None
        self.register_buffer("mask", self.group_sizes() > 0 if covered else None)
        if self.mask is not None:
            values.masked_fill_(~self.mask, 0)

    @property
    def entries(self) -> int:
        return self.in_features * self.out_features * math.prod(self.positions)

    @property
    def transforms(self) -> bool:
        """Whether `forward` multiplies a full batch in the structure's basis, with fewer products than entries."""
        return self._takes(convolving.pays if self.positions else grouped.pays)

    @property
    def has_kernels(self) -> bool:
        return self.fast_path and self.values.is_cpu and self.values.dtype == torch.float32

    def _takes(self, pays: Callable[[Structure, int, int], bool]) -> bool:
        features = self.in_features * math.prod(self.stride) + self.out_features
        return self.has_kernels and pays(self.structure, self.entries, features)

    def group_sizes(self, structure: Structure | None = None) -> Tensor:
        """Entries per stored value, in the layer's own structure or another."""
        sizes = tying.group_sizes(structure or self.structure, self.in_features, self.out_features, self.values.device)
        return sizes.expand(*self.positions, *sizes.shape).movedim(-3, 0).contiguous()

    def expand(self, stored: Tensor) -> Tensor:
        """Anything shaped like the stored values, as [*positions, out, in] entries."""
        return tying.expand(stored, self.structure, self.in_features, self.out_features)

    @property
    def weight(self) -> Tensor:
        """[out, in, *positions], as PyTorch's own layers have it."""
        return self.expand(self.values).movedim((-2, -1), (0, 1))

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, {self.structure.name}"


class TiedLinear(TiedLayer):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.transforms:
            return grouped.linear(inputs, self.values, self.bias, self.structure, self.out_features)
        return functional.linear(inputs, self.weight, self.bias)


class TiedConv2d(TiedLayer):
    """Tied over its channels, separately at each kernel position. It is fastest on channels-last images."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        structure: Structure = DENSE,
        *,
        kernel: tuple[int, int],
        stride: tuple[int, int] = (1, 1),
        padding: tuple[int, int] = (0, 0),
        **options: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, structure, positions=kernel, **options)
        self.stride, self.padding = stride, padding

    def forward(self, images: Tensor) -> Tensor:
        return self.convolve(images, relu=False)

    def convolve(self, images: Tensor, relu: bool) -> Tensor:
        operands = images, self.values, self.bias, self.structure, self.out_features, self.stride, self.padding
        if self.transforms and convolving.suits(images, self.values, self.padding):
            return convolving.conv2d(*operands, relu)
        if self._takes(grouped.pays):
            outputs = grouped.conv2d(*operands)
        else:
            weight = self.weight.contiguous(memory_format=torch.channels_last)
            outputs = functional.conv2d(images, weight, self.bias, self.stride, self.padding)
        return outputs.relu_() if relu else outputs


def tied_layers(network: nn.Module) -> dict[str, TiedLayer]:
    return {name: module for name, module in network.named_modules() if isinstance(module, TiedLayer)}


def covered_layers(network: nn.Module) -> dict[str, TiedLayer]:
    return {name: layer for name, layer in tied_layers(network).items() if layer.mask is not None}
