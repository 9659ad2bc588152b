"""What compression saves, counted from the tensors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from gst_cli.compress.counting import Cost, Passes, products
from gst_cli.compress.layers import tied_layers
from gst_cli.compress.trainee import Trainee

_WEIGHT_BITS = 16


@dataclass(frozen=True)
class Census:
    dense: int  # parameters of the same networks, untied and unpruned
    covered: int  # those of them that lie in covered layers
    nonzero: int  # the covered layers' stored values that are alive, and all other parameters
    prunable: int  # stored values that have a mask bit

    @property
    def ratio(self) -> float:
        return 1 - self.nonzero / self.dense

    @property
    def ratio_with_masks(self) -> float:
        return 1 - (self.nonzero + self.prunable / _WEIGHT_BITS) / self.dense

    @property
    def covered_share(self) -> float:
        return self.covered / self.dense


def census(networks: Iterable[nn.Module]) -> Census:
    dense = covered = nonzero = prunable = 0
    for network in networks:
        for parameter in network.parameters():
            dense += parameter.numel()
            nonzero += parameter.numel()  # a bias that starts at zero is stored all the same
        for layer in tied_layers(network).values():
            dense += layer.entries - layer.values.numel()
            if layer.mask is not None:
                covered += layer.entries
                prunable += layer.mask.numel()
                nonzero -= layer.values.numel() - int(layer.mask.count_nonzero())  # a regrown value is zero at first
    return Census(dense, covered, nonzero, prunable)


def training_bytes(trainees: Iterable[Trainee]) -> int:
    """The bytes held for weights, masks, target copies and moments, and for one gradient per weight."""
    total = 0
    for trainee in trainees:
        for network in {trainee.network, trainee.target}:
            total += sum(tensor.nbytes for tensor in network.state_dict().values())
        slots = trainee.optimizer.slots.values()
        total += sum(tensor.nbytes for slot in slots for tensor in (slot.parameter, *slot.moments.values()))
    return total


@dataclass(frozen=True)
class Workload:
    """What an average update does to a network. The other fields are those of `Passes`."""

    network: Any  # a module
    batch_size: int
    forward: float
    backward: float
    trained: float
    target_updates: float
    for_norms: float = 0.0

    @property
    def passes(self) -> Passes:
        return Passes(*(getattr(self, name) for name in Passes._fields))


def layer_costs(work: Workload) -> dict[str, dict[str, Cost]]:
    """Of an update, by layer, in three ways.

    `dense`: untied and unpruned. `as_run`: as this program does it, with the zeros that it does not skip.
    `tied_and_pruned`: on hardware that reads only the stored values that are not zero, and multiplies by each block in
    the way that takes fewest products.
    """
    layers, costs = tied_layers(work.network), {}
    first, last = next(work.network.children()), list(layers.values())[-1]
    for name, layer in layers.items():
        kept = (layer.values != 0).numpy(force=True)
        count = products(kept, layer.structure, layer.in_features, layer.out_features)
        runs_fast = getattr(work.network, "runs_fast", False)
        tied = round(count.tied * work.network.share_multiplied(layer, work.batch_size)) if runs_fast else count.tied
        ways = {
            "dense": (layer.entries, count.dense),
            "as_run": (kept.size, tied if runs_fast or layer.transforms else count.dense),
            "tied_and_pruned": (int(kept.sum()), count.tied_and_pruned),
        }
        biases, width = 0 if layer.bias is None else layer.out_features, layer.values.element_size()
        ends = {"is_first": layer is first, "is_last": layer is last}
        costs[name] = {
            way: work.passes.cost((stored + biases) * width, layer.uses * multiply_adds, **ends)
            for way, (stored, multiply_adds) in ways.items()
        }
    return costs


def total_cost(layers: Iterable[Mapping[str, Cost]]) -> dict[str, Cost]:
    total: dict[str, Cost] = {}
    for layer in layers:
        total = {way: total.get(way, Cost()) + cost for way, cost in layer.items()}
    return total
