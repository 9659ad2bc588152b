"""The group of things that must follow a network when it is pruned or converted."""

import copy
from collections.abc import Mapping
from typing import Generic, Protocol, TypeVar

from torch import nn

from gst_cli.base.state import Stateful
from gst_cli.compress.layers import TiedLayer
from gst_cli.compress.optim import POWERS, Optimizer, Slot
from gst_cli.compress.plan import Plan
from gst_cli.compress.views import view
from gst_cli.kernels import steps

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

    def copies(self, layer: TiedLayer) -> list[TiedLayer]:
        """One of the network's layers, and its twin in the target copy."""
        twin = self._twins.get(layer)
        return [layer, twin] if isinstance(twin, TiedLayer) else [layer]

    def slot(self, layer: TiedLayer) -> Slot:
        """The moments of a layer's stored values."""
        return next(slot for slot in self.optimizer.slots.values() if slot.parameter is layer.values)

    def update_target(self, rate: float) -> None:
        """Polyak averaging. A pruned value is zero on both sides, so it stays zero."""
        for slot in self.optimizer.slots.values() if self._twins else ():
            target = getattr(self._twins[slot.module], slot.attribute)
            if self.optimizer.runs_fast:
                steps.move_towards(view(target).ravel(), view(slot.parameter).ravel(), rate)
            else:
                target.lerp_(slot.parameter.detach(), rate)
