"""From a trained network into a trainee of the same layers, however each is tied."""

import torch
from torch import Tensor, nn

from gst_cli.compress import pruning, tying
from gst_cli.compress.layers import TiedLayer, covered_layers, tied_layers
from gst_cli.compress.trainee import Trainee


def _entries(layer: TiedLayer) -> Tensor:
    """In double precision, where the mean of equal entries is exactly their value."""
    return layer.expand(layer.values.detach().double())


@torch.no_grad()
def take(network: nn.Module, trained: nn.Module) -> bool:
    """In place. A stored value becomes the mean of its entries. Says whether every entry kept its value."""
    given, theirs, is_exact = trained.state_dict(), tied_layers(trained), True
    for name, layer in tied_layers(network).items():
        entries = _entries(theirs[name]).to(layer.values.device)
        means = tying.group_sums(entries, layer.structure) / layer.group_sizes().clamp(min=1)
        given[f"{name}.values"] = means
        is_exact &= torch.equal(layer.expand(means), entries)
    for name, tensor in network.state_dict().items():
        if not name.endswith("mask"):
            tensor.copy_(given[name])
    return is_exact


def zero_share(layers: list[TiedLayer]) -> float:
    """Of their entries. A policy file has no masks, so its zeros stand for what was pruned."""
    zeros = sum(int((_entries(layer) == 0).sum()) for layer in layers)
    return zeros / max(sum(layer.entries for layer in layers), 1)


def keep_pruned(trainee: Trainee, ceiling: float) -> None:
    """Mask the zeros of each covered layer, up to its network's share of the ceiling."""
    for layer in covered_layers(trainee.network).values():
        pruning.prune(trainee, layer, min(zero_share([layer]), ceiling * trainee.plan.depth))
