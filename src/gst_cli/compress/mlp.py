"""A ReLU network of tied layers: the one seam behind which the fast path lies."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from gst_cli.compress.fast import network as fast
from gst_cli.compress.fast.bases import BASES
from gst_cli.compress.layers import TiedLinear
from gst_cli.compress.optim import Gradients
from gst_cli.compress.structures import DENSE, Structure


@dataclass(frozen=True)
class Coverage:
    """Which layers are compressed, and how they start. A `structure` of None compresses nothing."""

    structure: Structure | None = None
    first: bool | None = None  # None: only if it holds more than a tenth of its network
    last: bool = False

    def structures(self, sizes: Sequence[int]) -> list[Structure | None]:
        """One for each layer of an MLP, None for a spared layer."""
        return self.choose([(inputs + 1) * outputs for inputs, outputs in pairwise(sizes)])

    def choose(self, parameters: Sequence[int]) -> list[Structure | None]:
        """The same for any layers, given how many parameters each would have if dense."""
        covered = [True] * len(parameters)
        covered[0] = 10 * parameters[0] > sum(parameters) if self.first is None else self.first
        covered[-1] = self.last
        return [self.structure if cover else None for cover in covered]


class Pullback(Protocol):
    """Takes the gradient of a loss by a network's outputs back through the network. Use it once, before any update."""

    def to_weights(self, gradient: np.ndarray) -> Gradients:
        """In the order of `parameters()`."""

    def to_inputs(self, gradient: np.ndarray, features: range) -> np.ndarray: ...


@dataclass(slots=True)
class _FastPullback:
    layers: list[TiedLinear]
    activations: list[np.ndarray]

    def to_weights(self, gradient: np.ndarray) -> Gradients:
        return fast.backward(self.layers, self.activations, self._checked(gradient), True, range(0))[0]

    def to_inputs(self, gradient: np.ndarray, features: range) -> np.ndarray:
        if features.step != 1 or not 0 <= features.start <= features.stop <= self.layers[0].in_features:
            raise ValueError(f"{features} is not a run of the {self.layers[0].in_features} input features")
        return fast.backward(self.layers, self.activations, self._checked(gradient), False, features)[1]

    def _checked(self, gradient: np.ndarray) -> np.ndarray:
        if gradient.shape != self.activations[-1].shape:
            raise ValueError(f"expected a gradient of shape {self.activations[-1].shape}, got {gradient.shape}")
        return np.ascontiguousarray(gradient, np.float32)


@dataclass
class AutogradPullback:
    parameters: list[nn.Parameter]
    inputs: Tensor
    outputs: Tensor

    def to_weights(self, gradient: np.ndarray) -> Gradients:
        return torch.autograd.grad(self.outputs, self.parameters, self.outputs.new_tensor(gradient))

    def to_inputs(self, gradient: np.ndarray, features: range) -> np.ndarray:
        (of_inputs,) = torch.autograd.grad(self.outputs, self.inputs, self.outputs.new_tensor(gradient))
        return of_inputs[:, features.start : features.stop].numpy(force=True)


class MLP(nn.Module):
    """`forward` is the reference, in plain PyTorch. `infer` and `trace` take the fast path where there is one.

    Those two work on float32 arrays of [batch, features], because autograd and PyTorch's dispatcher would cost a third
    of a tied update. They read the first `in_features` columns, so an actor and a critic can share one array.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        structures: Sequence[Structure | None],
        *,
        masks: bool = True,
        fast_path: bool = True,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.fast_path = fast_path
        # A plain list beside the registered modules: going through nn.ModuleList costs microseconds per call.
        self.layers = [
            TiedLinear(inputs, outputs, structure or DENSE, covered=masks and bool(structure), generator=generator)
            for (inputs, outputs), structure in zip(pairwise(sizes), structures, strict=True)
        ]
        for number, layer in enumerate(self.layers):
            self.add_module(str(number), layer)

    @property
    def runs_fast(self) -> bool:
        values = self.layers[0].values
        supported = all(layer.structure in BASES for layer in self.layers)
        return self.fast_path and supported and values.is_cpu and values.dtype == torch.float32

    def forward(self, inputs: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            inputs = layer(inputs).relu()
        return self.layers[-1](inputs)

    def infer(self, inputs: np.ndarray) -> np.ndarray:
        if self.runs_fast:
            return fast.forward(self.layers, self._checked(inputs))[-1]
        with torch.no_grad():
            return self(self._as_tensor(inputs)).numpy(force=True)

    def trace(self, inputs: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """The outputs, and the way back to gradients."""
        if self.runs_fast:
            activations = fast.forward(self.layers, self._checked(inputs))
            return activations[-1], _FastPullback(self.layers, activations)
        tensor = self._as_tensor(inputs).requires_grad_()
        outputs = self(tensor)
        return outputs.numpy(force=True), AutogradPullback(list(self.parameters()), tensor, outputs)

    def _checked(self, inputs: np.ndarray) -> np.ndarray:
        if inputs.ndim != 2 or not len(inputs) or inputs.shape[1] < self.layers[0].in_features:
            raise ValueError(f"expected one or more rows of {self.layers[0].in_features} inputs, got {inputs.shape}")
        return np.ascontiguousarray(inputs, np.float32)

    def _as_tensor(self, inputs: np.ndarray) -> Tensor:
        return self.layers[0].values.new_tensor(self._checked(inputs)[:, : self.layers[0].in_features])
