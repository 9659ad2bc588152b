"""Change a layer's structure. One rule serves every conversion: a new value is the mean of its entries."""

import torch
from torch import Tensor, nn

from gst_cli.compress import pruning, tying
from gst_cli.compress.layers import TiedLayer
from gst_cli.compress.trainee import Prunable
from gst_cli.kernels.structures import Structure


@torch.no_grad()
def convert(trainee: Prunable, layer: TiedLayer, structure: Structure) -> None:
    """Convert one covered layer, its target copy and its moments. Its sparsity does not fall."""
    assert layer.mask is not None
    sparsity = pruning.pruned_entries(layer) / layer.entries
    old_sizes = layer.group_sizes().clamp(min=1)
    new_sizes = layer.group_sizes(structure).clamp(min=1)

    def regroup(stored: Tensor) -> Tensor:
        # In double precision the mean of equal entries is exactly their value.
        return (tying.group_sums(layer.expand(stored.double()), structure) / new_sizes).to(layer.values.dtype)

    # A value's gradient sums its entries' mostly independent gradients, so it grows with the root of their number.
    # Scaling the moments to match keeps mean / √square, the step, where it was and where it will settle.
    slot = trainee.slot(layer)
    moments, slot.gradient = slot.moments, None
    for name, moment in moments.items():
        half = trainee.powers[name] / 2
        moments[name] = regroup(moment / old_sizes**half) * new_sizes**half
    mask = regroup(layer.mask) > 0
    for copy, values in [(copy, regroup(copy.values)) for copy in trainee.copies(layer)]:
        copy.structure = structure
        copy.values = nn.Parameter(values, requires_grad=copy.values.requires_grad)
        copy.mask = mask.clone()
    pruning.prune(trainee, layer, sparsity)  # a projection revives the pruned entries that join a live one
