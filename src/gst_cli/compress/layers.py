"""The reference layer: expand, then multiply. It defines the right answer, on any device."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gst_cli.compress import tying
from gst_cli.compress.structures import DENSE, Structure


class TiedLinear(nn.Module):
    """A linear layer that stores only its distinct values.

    A covered layer has a `mask`, true for the values that are alive; a spared one has none. Pruned values are kept at
    zero by the optimiser, so the forward pass never reads the mask.
    """

    mask: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        structure: Structure = DENSE,
        *,
        covered: bool = True,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.structure = structure
        bound = in_features**-0.5  # each stored value is drawn as one entry of nn.Linear would be
        values = torch.empty(structure.stored_shape(in_features, out_features))
        self.values = nn.Parameter(values.uniform_(-bound, bound, generator=generator))
        self.bias = nn.Parameter(torch.empty(out_features).uniform_(-bound, bound, generator=generator))
        self.register_buffer("mask", self.group_sizes() > 0 if covered else None)
        if self.mask is not None:
            values.masked_fill_(~self.mask, 0)

    @property
    def entries(self) -> int:
        return self.in_features * self.out_features

    def group_sizes(self) -> Tensor:
        return tying.group_sizes(self.structure, self.in_features, self.out_features, self.values.device)

    def expand(self, stored: Tensor) -> Tensor:
        """Anything shaped like the stored values, as an [out, in] matrix."""
        return tying.expand(stored, self.structure, self.in_features, self.out_features)

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.expand(self.values), self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, {self.structure.name}"


def linear_layers(network: nn.Module) -> dict[str, TiedLinear]:
    return {name: module for name, module in network.named_modules() if isinstance(module, TiedLinear)}


def covered_layers(network: nn.Module) -> dict[str, TiedLinear]:
    return {name: layer for name, layer in linear_layers(network).items() if layer.mask is not None}
