"""The group of things that must follow a network when it is pruned or converted."""

import copy
from collections.abc import Mapping
from typing import Generic, Protocol, TypeVar

import torch
from torch import nn

from gst_cli.base.state import Stateful
from gst_cli.compress.layers import TiedLayer
from gst_cli.compress.optim import POWERS, Optimizer, Slot
from gst_cli.compress.plan import Plan
from gst_cli.compress.taping import Tapes, place
from gst_cli.kernels import steps
from gst_cli.kernels.tape import Tape

Network = TypeVar("Network", bound=nn.Module)


class Prunable(Protocol):
    """What pruning and conversion need of a trainee."""

    @property
    def network(self) -> nn.Module: ...

    @property
    def plan(self) -> Plan: ...

    @property
    def powers(self) -> Mapping[str, int]:
        """Of the gradient, that each moment follows."""

    def copies(self, layer: TiedLayer) -> list[TiedLayer]: ...

    def slot(self, layer: TiedLayer) -> Slot: ...


class Trainee(Stateful, Generic[Network]):
    """A network with its optimiser and its target copy. Without `with_target` it is its own target."""

    powers = POWERS

    def __init__(
        self, network: Network, optimizer: Optimizer, plan: Plan | None = None, *, with_target: bool = False
    ) -> None:
        self.saved = ("network", "optimizer", *["target"] * with_target)
        self.network = network
        self.optimizer = optimizer
        self.plan = plan or Plan()
        optimizer.keeps_gradients = self.plan.regrowth > 0
        self.target = copy.deepcopy(network).requires_grad_(False) if with_target else network
        self._twins = dict(zip(network.modules(), self.target.modules(), strict=True)) if with_target else {}
        self._tapes = Tapes(module._parameters for pair in self._twins.items() for module in pair if module._parameters)

    def copies(self, layer: TiedLayer) -> list[TiedLayer]:
        """One of the network's layers, and its twin in the target copy."""
        twin = self._twins.get(layer)
        return [layer, twin] if isinstance(twin, TiedLayer) else [layer]

    def slot(self, layer: TiedLayer) -> Slot:
        """The moments of a layer's stored values."""
        return next(slot for slot in self.optimizer.slots.values() if slot.parameter is layer.values)

    def renew_target(self) -> None:
        """Make it a copy of the network as that is now."""
        if self.target is not self.network:
            self.target.load_state_dict(self.network.state_dict())

    def update_target(self, rate: float) -> None:
        """Polyak averaging. A pruned value is zero on both sides, so it stays zero."""
        if self._twins and self.optimizer.runs_fast:
            self._tapes.get(rate, lambda: self._averaging(rate)).run()
        elif self._twins:
            torch._foreach_lerp_(
                list(self.target.parameters()), [own.detach() for own in self.network.parameters()], rate
            )

    def _averaging(self, rate: float) -> Tape:
        tape = Tape()
        for target, own in zip(self.target.parameters(), self.network.parameters(), strict=True):
            tape.add(steps.move_towards, place(target), place(own), own.numel(), float(rate))
        return tape
