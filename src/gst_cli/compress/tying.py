"""Move between stored values [values per block, …, in/B, out/B] and matrix entries […, out, in].

The axes in between are a convolution's kernel positions, each of which has a matrix of its own.
"""

import torch
from torch import Tensor
from torch.nn import functional

from gst_cli.kernels.structures import Structure


def expand(stored: Tensor, structure: Structure, in_features: int, out_features: int) -> Tensor:
    """The matrix that the stored values stand for. Under autograd a value's gradient is the sum over its entries."""
    if structure.block == 1:
        return stored.squeeze(0).mT
    # Indexing by a tensor would sum gradients in an order that varies between threads.
    values = stored.unbind()
    rows = [torch.cat([values[value] for value in row], dim=-2) for row in structure.index]
    return torch.cat(rows, dim=-1)[..., :in_features, :out_features].mT


def group_sums(matrix: Tensor, structure: Structure) -> Tensor:
    """For each stored value, the sum of its entries in `matrix`."""
    *positions, out_features, in_features = matrix.shape
    block = structure.block
    count, in_width, out_width = structure.stored_shape(in_features, out_features)
    padded = functional.pad(matrix, (0, block * in_width - in_features, 0, block * out_width - out_features))
    slices = padded.reshape(*positions, block, out_width, block, in_width)
    sums = matrix.new_zeros(count, *positions, in_width, out_width)
    for i, row in enumerate(structure.index):
        for j, value in enumerate(row):
            sums[value] += slices[..., i, :, j, :].mT
    return sums


def group_sizes(structure: Structure, in_features: int, out_features: int, device: torch.device) -> Tensor:
    """For each stored value of one matrix, its number of entries. Padding is no entry, so a size can be zero."""
    count, in_width, out_width = structure.stored_shape(in_features, out_features)
    inputs, outputs = (
        (torch.arange(structure.block * width, device=device) < features).view(-1, width)
        for width, features in ((in_width, in_features), (out_width, out_features))
    )
    sizes = torch.zeros(count, in_width, out_width, dtype=torch.int32, device=device)
    for i, row in enumerate(structure.index):
        for j, value in enumerate(row):
            sizes[value] += inputs[j, :, None] & outputs[i]
    return sizes
