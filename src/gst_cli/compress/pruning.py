"""Which values to prune. When and how much is decided in `schedules`."""

import math

import torch
from torch import Tensor

from gst_cli.compress.layers import TiedLayer
from gst_cli.compress.trainee import Prunable


def entries_to_prune(sparsity: float, entries: int) -> int:
    """The fewest entries that reach `sparsity`. The margin keeps 0.1 + 0.2 of 10 entries at 3."""
    return math.ceil(sparsity * entries - 1e-6)


def pruned_entries(layer: TiedLayer) -> int:
    return 0 if layer.mask is None else int(layer.group_sizes()[~layer.mask].sum())


def magnitude_mask(values: Tensor, mask: Tensor, group_sizes: Tensor, entries: int) -> Tensor:
    """Drop the smallest values until at least `entries` entries are gone. Ties go by position; nothing regrows."""
    order = torch.where(mask, values.abs(), -1).flatten().argsort(stable=True)
    sizes = group_sizes.flatten()[order]
    kept = torch.empty_like(mask).flatten()
    kept[order] = sizes.cumsum(0) - sizes >= entries
    return kept.view_as(mask) & mask


@torch.no_grad()
def prune(trainee: Prunable, layer: TiedLayer, sparsity: float) -> None:
    """Prune one covered layer, its target copy and its moments."""
    assert layer.mask is not None
    mask = magnitude_mask(layer.values, layer.mask, layer.group_sizes(), entries_to_prune(sparsity, layer.entries))
    for copy in trainee.copies(layer):
        copy.mask = mask.clone()
        copy.values.masked_fill_(~mask, 0)
    for moment in trainee.slot(layer).moments.values():
        moment.masked_fill_(~mask, 0)
