"""Which values to prune, and which to regrow. When and how much is decided in `schedules`."""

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


def _units(trainee: Prunable, layer: TiedLayer, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each thing that is pruned as one: the size of its `numbers`, whether it is alive, and its entries."""
    assert layer.mask is not None
    sizes = layer.group_sizes()
    if not trainee.plan.whole_blocks:
        return numbers, layer.mask, sizes
    mean_squares = (numbers.square() * sizes).sum(0, keepdim=True) / sizes.sum(0)
    return mean_squares, layer.mask.any(0, keepdim=True), sizes.sum(0, keepdim=True)


def magnitude_mask(values: Tensor, mask: Tensor, group_sizes: Tensor, entries: int) -> Tensor:
    """Drop the smallest values until at least `entries` entries are gone. Ties go by position."""
    order = torch.where(mask, values.abs(), -1).flatten().argsort(stable=True)
    sizes = group_sizes.flatten()[order]
    kept = torch.empty_like(mask).flatten()
    kept[order] = sizes.cumsum(0) - sizes >= entries
    return kept.view_as(mask) & mask


@torch.no_grad()
def prune(trainee: Prunable, layer: TiedLayer, sparsity: float) -> None:
    """Prune one covered layer, its target copy and its moments."""
    assert layer.mask is not None
    entries = entries_to_prune(sparsity, layer.entries)
    values, mask, sizes = _units(trainee, layer, layer.values)
    _set_mask(trainee, layer, layer.mask & magnitude_mask(values, mask, sizes, entries))


def swapped_mask(values: Tensor, gradient: Tensor, mask: Tensor, group_sizes: Tensor, share: float) -> Tensor:
    """Swap up to `share` of the live values, the smallest, for the pruned ones with the largest gradients.

    Only values with a full group of entries take part, so that the sparsity stays. Ties go by position.
    """
    full = (group_sizes == group_sizes.max()).flatten()
    live, pruned = ((full & state).nonzero()[:, 0] for state in (mask.flatten(), ~mask.flatten()))
    slopes = gradient.flatten()[pruned].abs()
    count = min(int(share * len(live)), int(slopes.count_nonzero()))
    swapped = mask.flatten().clone()
    swapped[live[values.flatten()[live].abs().argsort(stable=True)[:count]]] = False
    swapped[pruned[slopes.argsort(stable=True, descending=True)[:count]]] = True
    return swapped.view_as(mask)


@torch.no_grad()
def regrow(trainee: Prunable, layer: TiedLayer, share: float) -> bool:
    """By the latest gradient, as in RigL and RLx2. A regrown value starts at zero. Says whether any did."""
    if not share or (gradient := trainee.slot(layer).gradient) is None:
        return False
    assert layer.mask is not None
    gradient = torch.as_tensor(gradient, device=layer.values.device)
    (values, alive, sizes), (slopes, *_) = _units(trainee, layer, layer.values), _units(trainee, layer, gradient)
    mask = swapped_mask(values, slopes, alive, sizes, share) & (layer.group_sizes() > 0)
    changed = not torch.equal(mask, layer.mask)
    _set_mask(trainee, layer, mask)
    return changed


def _set_mask(trainee: Prunable, layer: TiedLayer, mask: Tensor) -> None:
    for copy in trainee.copies(layer):
        copy.mask = mask.clone()
        copy.values.masked_fill_(~mask, 0)
    for moment in trainee.slot(layer).moments.values():
        moment.masked_fill_(~mask, 0)
