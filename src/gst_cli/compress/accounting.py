"""What compression saves, counted from the tensors."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import nn

from gst_cli.compress.layers import TiedLayer, tied_layers
from gst_cli.compress.trainee import Trainee
from gst_cli.kernels.bases import BASES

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
    """How often an average update does each thing to a network, its target copy included."""

    network: nn.Module
    batch_size: int
    forward: float
    backward: float  # passes that carry a gradient down through the layers
    trained: float  # those of them that give weight gradients and an optimiser step
    target_updates: float
    for_norms: float = 0.0  # products with further batches, which only feed batch norm and so skip the last layer


@dataclass(frozen=True)
class Cost:
    weight_bytes_read: float
    weight_bytes_written: float
    multiply_adds: float


def _products_done(layer: TiedLayer, fast: bool) -> int:
    """Multiply-adds per use: in the structure's basis on the fast path, else with the expanded matrix."""
    in_basis = fast or layer.transforms
    return len(BASES[layer.structure].products) * layer.values[0].numel() if in_basis else layer.entries


def update_cost(workloads: Iterable[Workload], *, skip_zeros: bool) -> Cost:
    """Per update, as this program does it, or as hardware would that stores and multiplies only non-zero values."""
    read = written = multiply_adds = 0.0
    for work in workloads:
        layers = list(tied_layers(work.network).values())
        for layer in layers:
            if skip_zeros:
                stored, products = int(layer.values.count_nonzero()), int(layer.group_sizes()[layer.values != 0].sum())
            else:
                stored, products = (
                    layer.values.numel(),
                    _products_done(layer, getattr(work.network, "runs_fast", False)),
                )
            size = (stored + (0 if layer.bias is None else layer.out_features)) * layer.values.element_size()
            input_gradients = 0 if layer is next(work.network.children()) else work.backward
            read += size * (work.forward + input_gradients + work.trained + 2 * work.target_updates)
            written += size * (work.trained + work.target_updates)
            passes = work.forward + input_gradients + work.trained + work.for_norms * (layer is not layers[-1])
            multiply_adds += work.batch_size * layer.uses * products * passes
    return Cost(read, written, multiply_adds)
