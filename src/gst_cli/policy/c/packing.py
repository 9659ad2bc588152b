"""A matrix's stored values, in the order in which the C reads them."""

from dataclasses import dataclass

import numpy as np

from gst_cli.policy.matrix import Matrix, mask_pays, words

CHUNK = 8  # inputs to a byte of the mask
INT16_MAX, _INT32_MAX = 2**15 - 1, 2**31 - 1


@dataclass(frozen=True)
class Packed:
    """For each column of outputs, each chunk of inputs and each value of a block: a mask byte, and what it keeps."""

    values: np.ndarray
    mask: np.ndarray | None
    width: int  # inputs to a slice, over all kernel positions
    steps: np.ndarray | None  # for int8, what 1 stands for in each output's weights
    input_limit: int  # for int8, the largest input with which no sum can overflow

    @property
    def chunks(self) -> int:
        return -(-self.width // CHUNK)


def pack(matrix: Matrix, precision: str) -> Packed:
    count, *_, columns = matrix.values.shape
    values, steps, limit = matrix.values.reshape(count, -1, columns), None, 0
    if precision == "int8":
        largest = np.abs(values).max(axis=(0, 1)).astype(float)
        step = np.where(largest > 0, largest / 127, 1)
        values = np.rint(values / step)
        steps = np.tile(step, matrix.structure.block)[: matrix.outputs]
        limit = min(INT16_MAX, _INT32_MAX // max(int(np.abs(values).sum(axis=(0, 1)).max()), 1))
    width = values.shape[1]
    chunked = np.pad(values, [(0, 0), (0, -width % CHUNK), (0, 0)]).reshape(count, -1, CHUNK, columns)
    flat = chunked.transpose(3, 1, 0, 2).ravel()
    kept = flat != 0
    mask = np.packbits(kept, bitorder="little") if mask_pays(int(kept.sum()), kept.size, precision) else None
    # Vector code loads a whole chunk, however few of its values are kept.
    stored = flat if mask is None else np.pad(flat[kept], (0, CHUNK))
    return Packed(words(stored, precision), mask, width, steps, limit)
