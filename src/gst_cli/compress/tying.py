"""Move between stored values [values per block, in/B, out/B] and matrix entries [out, in]."""

import torch
from torch import Tensor
from torch.nn import functional

from gst_cli.compress.structures import Structure


def expand(stored: Tensor, structure: Structure, in_features: int, out_features: int) -> Tensor:
    """The matrix that the stored values stand for. Under autograd a value's gradient is the sum over its entries."""
    # Indexing by a tensor would sum gradients in an order that varies between threads.
    values = stored.unbind()
    rows = [torch.cat([values[value] for value in row]) for row in structure.index]
    return torch.cat(rows, dim=1)[:in_features, :out_features].T


def group_sums(matrix: Tensor, structure: Structure) -> Tensor:
    """For each stored value, the sum of its entries in `matrix`."""
    out_features, in_features = matrix.shape
    block = structure.block
    count, in_width, out_width = structure.stored_shape(in_features, out_features)
    padded = functional.pad(matrix, (0, block * in_width - in_features, 0, block * out_width - out_features))
    slices = padded.reshape(block, out_width, block, in_width)
    sums = matrix.new_zeros(count, in_width, out_width)
    for i, row in enumerate(structure.index):
        for j, value in enumerate(row):
            sums[value] += slices[i, :, j].T
    return sums


def group_sizes(structure: Structure, in_features: int, out_features: int, device: torch.device) -> Tensor:
    """For each stored value, its number of entries. Padding is no entry, so a size can be zero."""
    return group_sums(torch.ones(out_features, in_features, dtype=torch.int32, device=device), structure)
