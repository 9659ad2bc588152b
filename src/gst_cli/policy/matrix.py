"""The stored values of a linear layer or a convolution, in NumPy."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from gst_cli.kernels.structures import Structure

PRECISIONS = {"bf16": 2, "fp16": 2, "fp32": 4, "int8": 1}  # bytes per stored value


def words(values: np.ndarray, precision: str) -> np.ndarray:
    """Values that `precision` holds exactly, in its own type. bf16, which NumPy lacks, comes as its bits."""
    if precision == "bf16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return values.astype({"fp16": np.float16, "fp32": np.float32, "int8": np.int8}[precision])


def mask_pays(kept: int, count: int, precision: str) -> bool:
    return kept * PRECISIONS[precision] + -(-count // 8) < count * PRECISIONS[precision]


@dataclass(frozen=True)
class Matrix:
    values: np.ndarray  # [values per block, *kernel positions, in/B, out/B], and zero where pruned
    structure: Structure
    inputs: int
    outputs: int

    @property
    def positions(self) -> tuple[int, ...]:
        return self.values.shape[1:-2]

    @property
    def entries(self) -> int:
        return self.inputs * self.outputs * math.prod(self.positions)

    def expanded(self) -> np.ndarray:
        """[*positions, in, out]."""
        rows = [np.concatenate([self.values[value] for value in row], axis=-2) for row in self.structure.index]
        return np.concatenate(rows, axis=-1)[..., : self.inputs, : self.outputs]

    def times(self, rows: np.ndarray) -> np.ndarray:
        """[batch, positions · in] → [batch, out]. Only a convolution's values, which are few, are ever expanded."""
        if self.positions or self.structure.block == 1:
            return rows @ self._flat
        padded = np.zeros((len(rows), self.inputs + 1), np.float32)
        padded[:, :-1] = rows
        met = padded.take(self._partners, axis=1).reshape(-1, self._partners.shape[1])
        return (met @ self.values.reshape(met.shape[1], -1)).reshape(len(rows), -1)[:, : self.outputs]

    @functools.cached_property
    def _flat(self) -> np.ndarray:
        return (self.values if self.structure.block == 1 else self.expanded()).reshape(-1, self.outputs)

    @functools.cached_property
    def _partners(self) -> np.ndarray:
        """[output slice, row of the stored values] → the input that it meets there, or the zero after the last."""
        count, width, _ = self.values.shape
        partners = np.full((self.structure.block, count, width), self.inputs)
        for i, row in enumerate(self.structure.index):
            partners[i, list(row)] = np.arange(len(row) * width).reshape(-1, width).clip(max=self.inputs)
        return partners.reshape(len(partners), -1)
