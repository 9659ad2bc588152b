"""A layer's stored values as a packed mask and the values that are not zero."""

import math

import numpy as np
import torch
from torch import Tensor

from gst_cli.sync.bits import words


def pack(values: Tensor) -> tuple[Tensor, Tensor | None]:
    """Flat values and their mask, or all the values and no mask if that is smaller. −0.0 counts as a value."""
    flat = values.flatten()
    kept = words(flat) != 0
    mask = torch.from_numpy(np.packbits(kept.numpy(), bitorder="little"))
    survivors = flat[kept]
    return (survivors, mask) if survivors.nbytes + mask.nbytes < flat.nbytes else (flat, None)


def unpack(values: Tensor, mask: Tensor | None, shape: tuple[int, ...]) -> Tensor:
    """Sizes are checked against the mask first, so a false shape allocates nothing."""
    count = math.prod(shape)
    if mask is None:
        if values.shape != (count,):
            raise ValueError(f"a layer of {count} values has {values.numel()}")
        return values.view(shape)
    if mask.dtype != torch.uint8 or mask.shape != (-(-count // 8),):
        raise ValueError(f"a layer of {count} values has a mask of {mask.nbytes} bytes")
    kept = torch.from_numpy(np.unpackbits(mask.numpy(), count=count, bitorder="little").view(bool))
    if values.shape != (int(kept.sum()),):
        raise ValueError(f"a mask keeps {int(kept.sum())} values, but {values.numel()} are stored")
    return values.new_zeros(count).masked_scatter_(kept, values).view(shape)
