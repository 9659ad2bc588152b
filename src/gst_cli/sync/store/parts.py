"""A model cut into parts that fit the processor's cache, so that no step needs a whole tensor in memory."""

import functools
import json
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from gst_cli.sync.bits import DTYPES, Bits, Layout, words

PART_BYTES = 1 << 22
MAX_PARTS_PER_OBJECT = 24  # below 100 MiB, which S3's client still sends in one request
_MAX_SLICES = 1024  # in a part
_ALIGNMENT = 16  # the widest value
_MESSAGE_OVERHEAD = 1 << 16  # more than the layout, hashes and forms of any part


class Slice(NamedTuple):
    """Of a tensor's values, in row-major order."""

    name: str
    dtype: torch.dtype
    start: int
    stop: int

    @property
    def nbytes(self) -> int:
        return (self.stop - self.start) * self.dtype.itemsize


Part = tuple[Slice, ...]
Fill = Callable[[Slice, Tensor], None]  # copies a slice of some weights into a flat tensor of the slice's dtype


def size_of(layout: Layout) -> int:
    return sum(math.prod(shape) * DTYPES[dtype].itemsize for _, dtype, shape in layout)


def parts_per_object(layout: Layout) -> int:
    """As few objects as may be, and of like size, so that none costs a request for next to nothing."""
    count = max(math.ceil(size_of(layout) / PART_BYTES), 1)
    return math.ceil(count / math.ceil(count / MAX_PARTS_PER_OBJECT))


class Plan:
    """Each part travels as one message, and the messages of a group as one object."""

    def __init__(self, layout: Layout, part_bytes: int, parts_per_object: int) -> None:
        self.layout, self.part_bytes, self.parts_per_object = self.key = layout, part_bytes, parts_per_object
        self.nbytes = size_of(layout)
        self.max_object_bytes = parts_per_object * (part_bytes + _MESSAGE_OVERHEAD)

    @functools.cached_property
    def parts(self) -> list[Part]:
        parts: list[list[Slice]] = []
        room = 0
        for name, dtype_name, shape in self.layout:
            dtype, start, count = DTYPES[dtype_name], 0, math.prod(shape)
            while start < count:
                if room < dtype.itemsize or len(parts[-1]) == _MAX_SLICES:
                    parts.append([])
                    room = self.part_bytes
                parts[-1].append(piece := Slice(name, dtype, start, min(count, start + room // dtype.itemsize)))
                start, room = piece.stop, room - piece.nbytes
        return list(map(tuple, parts))

    @functools.cached_property
    def groups(self) -> list[list[Part]]:
        size = self.parts_per_object
        return [self.parts[first : first + size] for first in range(0, len(self.parts), size)]

    @functools.cached_property
    def _name(self) -> bytes:
        return json.dumps(self.key, separators=(",", ":")).encode()

    def digest(self, part_hashes: Iterable[bytes]) -> str:
        """Names a version's weights. Weights that are laid out or cut differently have different digests."""
        return xxhash.xxh3_128_hexdigest(self._name + b"".join(part_hashes))

    def digest_of(self, fill: Fill) -> str:
        buffer = Buffer(self)
        return self.digest(buffer.load(part, fill).hash() for part in self.parts)


class Buffer:
    """Memory for any one part of a plan."""

    def __init__(self, plan: Plan) -> None:
        padding = _ALIGNMENT * min(_MAX_SLICES, len(plan.layout))
        size = min(plan.part_bytes, plan.nbytes) + padding
        self._memory = torch.empty(size + -size % _ALIGNMENT, dtype=torch.uint8)
        self._typed: dict[torch.dtype, tuple[Tensor, np.ndarray]] = {}

    def view(self, part: Part) -> Bits:
        """Its slices, named by their numbers in the part."""
        tensors, arrays, offset = {}, [], 0
        for number, piece in enumerate(part):
            if piece.dtype not in self._typed:
                typed = self._memory.view(piece.dtype)
                self._typed[piece.dtype] = typed, words(typed).numpy().ravel()
            (tensor, array), end, width = self._typed[piece.dtype], offset + piece.nbytes, piece.dtype.itemsize
            tensors[f"{number:04}"] = tensor[offset // width : end // width]
            arrays.append(array[offset // array.itemsize : end // array.itemsize])
            offset = end + -end % _ALIGNMENT
        return Bits(tensors, arrays)

    def load(self, part: Part, fill: Fill) -> Bits:
        state = self.view(part)
        for piece, tensor in zip(part, state.tensors, strict=True):
            fill(piece, tensor)
        return state
