"""The work of one tied and pruned layer, counted in NumPy."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gst_cli.kernels.bases import BASES
from gst_cli.kernels.structures import Structure


class Products(NamedTuple):
    """Multiply-adds for one use of a matrix."""

    dense: int
    tied: int  # in the structure's basis, zeros included
    pruned: int  # by each entry that is not zero
    tied_and_pruned: int  # each block in whichever of those two ways takes fewer


def products(kept: np.ndarray, structure: Structure, inputs: int, outputs: int) -> Products:
    """`kept` says which stored values are not zero: [values per block, *kernel positions, in/B, out/B]."""
    _, *positions, in_width, out_width = kept.shape
    is_input, is_output = (
        np.arange(structure.block * width).reshape(-1, width) < features  # or else padding
        for width, features in ((in_width, inputs), (out_width, outputs))
    )
    entries = np.zeros(kept.shape[1:], np.int16)  # of each block
    for i, row in enumerate(structure.index):
        for j, value in enumerate(row):
            entries += kept[value] & is_input[j, :, None] & is_output[i]
    in_basis = len(BASES[structure].products)
    dense = inputs * outputs * math.prod(positions)
    return Products(dense, in_basis * entries.size, int(entries.sum()), int(np.minimum(entries, in_basis).sum()))


@dataclass(frozen=True)
class Cost:
    weight_bytes_read: float = 0.0
    weight_bytes_written: float = 0.0
    multiply_adds: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(a + b for a, b in zip(dataclasses.astuple(self), dataclasses.astuple(other), strict=True)))


class Passes(NamedTuple):
    """How often an average update does each thing to a network, its target copy included."""

    batch_size: int
    forward: float
    backward: float  # passes that carry a gradient down through the layers
    trained: float  # those of them that give weight gradients and an optimiser step
    target_updates: float
    for_norms: float = 0.0  # products with further batches, which only feed batch norm and so skip the last layer

    def cost(self, size: int, multiply_adds: int, *, is_first: bool, is_last: bool) -> Cost:
        """Of a layer of `size` bytes, which takes `multiply_adds` for one example."""
        passes = self.forward + (0 if is_first else self.backward) + self.trained
        return Cost(
            float(size * (passes + 2 * self.target_updates)),
            float(size * (self.trained + self.target_updates)),
            float(self.batch_size * multiply_adds * (passes + (0 if is_last else self.for_norms))),
        )
