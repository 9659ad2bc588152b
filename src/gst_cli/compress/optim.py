"""Adam over stored values, and the group of things that must follow a network when it is pruned or converted."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from gst_cli.compress.fast import adam as fast_adam
from gst_cli.compress.fast.views import view
from gst_cli.compress.layers import TiedLinear

_BETAS = (0.9, 0.999)
_EPSILON = 1e-8
_NO_MASK = np.empty(0, bool)

Gradients = Sequence[np.ndarray | Tensor]
Network = TypeVar("Network", bound=nn.Module)


@dataclass
class Slot:
    """One parameter's moments. It is found through its module, because a conversion replaces the parameter."""

    module: nn.Module
    attribute: str
    mean: Tensor
    square: Tensor

    @property
    def parameter(self) -> Tensor:
        return getattr(self.module, self.attribute)

    @property
    def mask(self) -> Tensor | None:
        return self.module.mask if self.attribute == "values" and isinstance(self.module, TiedLinear) else None


class Adam:
    """Adam with decoupled weight decay, which keeps pruned values and their moments at exactly zero."""

    def __init__(
        self, network: nn.Module, learning_rate: float, *, weight_decay: float = 0.0, fast_path: bool = True
    ) -> None:
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.runs_fast = fast_path and all(
            parameter.is_cpu and parameter.dtype == torch.float32 and parameter.is_contiguous()
            for parameter in network.parameters()
        )
        self.steps = 0
        self.slots: dict[str, Slot] = {}
        for name, parameter in network.named_parameters():
            path, _, attribute = name.rpartition(".")
            moments = torch.zeros_like(parameter), torch.zeros_like(parameter)
            self.slots[name] = Slot(network.get_submodule(path), attribute, *moments)

    def step(self, gradients: Gradients) -> None:
        """`gradients` are in the order of the network's `parameters()`."""
        self.steps += 1
        mean_rate, square_rate = 1 - _BETAS[0], 1 - _BETAS[1]
        step_size = self.learning_rate / (1 - _BETAS[0] ** self.steps)
        correction = (1 - _BETAS[1] ** self.steps) ** -0.5
        kept = 1 - self.learning_rate * self.weight_decay
        constants = np.array([mean_rate, square_rate, step_size, correction, _EPSILON, kept], np.float32)
        for slot, gradient in zip(self.slots.values(), gradients, strict=True):
            parameter, mask = slot.parameter, slot.mask
            if self.runs_fast:
                array = view(parameter)
                if gradient.shape != array.shape:
                    raise ValueError(f"expected a gradient of shape {array.shape}, got {gradient.shape}")
                flat = array.ravel(), np.asarray(gradient).ravel(), view(slot.mean).ravel(), view(slot.square).ravel()
                fast_adam.step(*flat, _NO_MASK if mask is None else view(mask).ravel(), constants)
                continue
            values, gradient = parameter.detach(), torch.as_tensor(gradient, device=parameter.device)
            slot.mean.lerp_(gradient, mean_rate)
            slot.square.lerp_(gradient.square(), square_rate)
            values.mul_(kept).addcdiv_(slot.mean, slot.square.sqrt() * correction + _EPSILON, value=-step_size)
            if mask is not None:
                for tensor in (values, slot.mean, slot.square):
                    tensor.masked_fill_(~mask, 0)

    def state_dict(self) -> dict[str, Any]:
        moments = {name: {"mean": slot.mean, "square": slot.square} for name, slot in self.slots.items()}
        return {"steps": self.steps, "moments": moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for name, slot in self.slots.items():
            slot.mean.copy_(state["moments"][name]["mean"])
            slot.square.copy_(state["moments"][name]["square"])


class Trainee(Generic[Network]):
    """A network with its optimiser and its target copy. Without `with_target` it is its own target."""

    def __init__(self, network: Network, optimizer: Adam, *, with_target: bool = False) -> None:
        self.network = network
        self.optimizer = optimizer
        self.target = copy.deepcopy(network).requires_grad_(False) if with_target else network
        self._twins = dict(zip(network.modules(), self.target.modules(), strict=True)) if with_target else {}

    def copies(self, layer: TiedLinear) -> list[TiedLinear]:
        """One of the network's layers, and its twin in the target copy."""
        twin = self._twins.get(layer)
        return [layer, twin] if isinstance(twin, TiedLinear) else [layer]

    def slot(self, layer: TiedLinear) -> Slot:
        """The moments of a layer's stored values."""
        return next(slot for slot in self.optimizer.slots.values() if slot.parameter is layer.values)

    def update_target(self, rate: float) -> None:
        """Polyak averaging. A pruned value is zero on both sides, so it stays zero."""
        for slot in self.optimizer.slots.values():
            target = getattr(self._twins[slot.module], slot.attribute)
            if self.optimizer.runs_fast:
                fast_adam.move_towards(view(target).ravel(), view(slot.parameter).ravel(), rate)
            else:
                target.lerp_(slot.parameter.detach(), rate)

    def state_dict(self) -> dict[str, Any]:
        target = self.target.state_dict() if self._twins else {}
        return {"network": self.network.state_dict(), "target": target, "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
        if self._twins:
            self.target.load_state_dict(state["target"])
