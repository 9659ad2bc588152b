"""The group of things that must follow a network when it is pruned or converted."""

import copy
from collections.abc import Mapping
from typing import Generic, Protocol, TypeVar

import torch
from torch import Tensor, nn

from gst_cli.base.state import Stateful
from gst_cli.compress.layers import TiedLayer
from gst_cli.compress.optim import POWERS, Optimizer, Slot
from gst_cli.compress.plan import Plan
from gst_cli.compress.taping import Tapes, place, tables_of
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
        self._tapes = Tapes([*tables_of(network), *tables_of(self.target)] if with_target else [])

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

    def update_target(self, rate: float, *, with_statistics: bool = False) -> None:
        """Polyak averaging. A pruned value is zero on both sides, so it stays zero.

        A copy that is never run on a training batch gathers no statistics of its own, and so needs the network's.
        """
        if self._twins and self.optimizer.runs_fast:
            self._tapes.get((rate, with_statistics), lambda: self._averaging(rate, with_statistics)).run()
        elif self._twins:
            torch._foreach_lerp_(
                _averaged(self.target, with_statistics), _averaged(self.network, with_statistics), rate
            )

    def _averaging(self, rate: float, with_statistics: bool) -> Tape:
        tape = Tape()
        for target, own in zip(
            *(_averaged(each, with_statistics) for each in (self.target, self.network)), strict=True
        ):
            tape.add(steps.move_towards, place(target), place(own), own.numel(), float(rate))
        return tape


def _averaged(network: nn.Module, with_statistics: bool) -> list[Tensor]:
    statistics = [buffer for buffer in network.buffers() if with_statistics and buffer.is_floating_point()]
    return [tensor.detach() for tensor in (*network.parameters(), *statistics)]
