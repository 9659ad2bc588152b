"""Writes one pass of a network for vectors onto a tape, and lays out the memory that it needs."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from torch import Tensor

from gst_cli.kernels import linear, sparse
from gst_cli.kernels.simd import LANES
from gst_cli.kernels.tape import Place, Tape

LINE = 16  # floats in a cache line
# A tape's bases: the array that a pass is given, the one that it fills, and its own memory.
GIVEN, RESULT, _SCRATCH, FORWARD, BACKWARD = (Place(0, base) for base in range(1, 6))


def rounded_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def tile_width(rows: int) -> int:
    """Of the fewest equal tiles that hold a batch. The products take two vectors at a time."""
    tiles = -(-rows // sparse.WIDTH)
    return LANES if rows <= LANES else rounded_up(-(-rows // tiles), 2 * LANES)


@dataclass(frozen=True)
class Sheet:
    """Activations or their gradient, as [tiles, features, width]. In a gradient the rows of padding are zero."""

    place: Place
    features: int
    width: int

    @property
    def apart(self) -> int:
        return self.features * self.width

    def at(self, tile: int, feature: int = 0) -> Place:
        return self.place + (tile * self.apart + feature * self.width)


class Memory:
    """Taken afresh for each run, so that passes share what is in the cache, and threads share nothing."""

    __slots__ = ("_array", "address")

    def __init__(self, floats: int) -> None:
        self._array = np.empty(floats + LINE, np.float32)
        self.address = rounded_up(self._array.ctypes.data, 4 * LINE)


class Recorder:
    def __init__(self, rows: int, memory: Place, *, training: bool, gradients: Mapping[Tensor, Place]) -> None:
        """`gradients` says where each parameter's goes. It is empty if they are not wanted."""
        self.rows, self.width, self.training, self.gradients = rows, tile_width(rows), training, gradients
        self.all_tiles = self.tiles = range(-(-rows // self.width))  # the second: those that still count
        self.tape = Tape()
        self.add = self.tape.add
        self.is_traced = False  # whether a way back will read the activations
        self._needed: list[Sheet] = []  # later on, so that they may not be written over
        self._memory, self._size, self._scratch_size = memory, 0, 0
        self._free: dict[int, list[Sheet]] = defaultdict(list)
        self._constants: list[np.ndarray] = []

    def take(self, floats: int) -> Place:
        self._size += rounded_up(floats, LINE)
        return self._memory + (self._size - rounded_up(floats, LINE))

    def scratch(self, *sizes: int) -> list[Place]:
        """Until the next call."""
        *starts, end = accumulate((rounded_up(size, LINE) for size in sizes), initial=0)
        self._scratch_size = max(self._scratch_size, end)
        return [_SCRATCH + start for start in starts]

    def constant(self, indices: np.ndarray) -> Place:
        self._constants.append(np.ascontiguousarray(indices, np.int32))
        return Place(self._constants[-1].ctypes.data)

    def sheet(self, features: int) -> Sheet:
        if self._free[features]:
            return self._free[features].pop()
        return Sheet(self.take(len(self.all_tiles) * features * self.width), features, self.width)

    def keep(self, sheet: Sheet) -> None:
        """For the way back."""
        if self.is_traced:
            self._needed.append(sheet)

    @contextlib.contextmanager
    def holding(self, sheet: Sheet) -> Iterator[None]:
        self._needed.append(sheet)
        yield
        self._needed.remove(sheet)

    def release(self, sheet: Sheet) -> None:
        if sheet not in self._needed:
            self._free[sheet.features].append(sheet)

    def over(self, sheet: Sheet) -> Sheet:
        """For a result that may take its operand's place."""
        self.release(sheet)
        return self.sheet(sheet.features)

    def _spans(self, rows: range) -> list[tuple[int, int, int, int]]:
        """Each tile that holds some of the rows, with the first of those in it, in `rows`, and their number."""
        starts = [(tile, max(rows.start, tile * self.width)) for tile in self.tiles]
        spans = [(tile, first, min(rows.stop, (tile + 1) * self.width) - first) for tile, first in starts]
        return [(tile, first % self.width, first - rows.start, count) for tile, first, count in spans if count > 0]

    def read(self, features: int, row_length: int, rows: range) -> Sheet:
        """The given array, as these rows of the batch. The others are zero."""
        sheet = self.sheet(features)
        for tile, lane, row, count in self._spans(rows):
            if lane:
                self.add(linear.zero, sheet.at(tile), sheet.apart)
            given = GIVEN + row * row_length, row_length, count, features
            self.add(linear.transpose, *given, sheet.at(tile) + lane, self.width, self.width - lane)
        return sheet

    def write(self, sheet: Sheet, features: range, rows: range) -> None:
        """To the result, as [rows, features]."""
        for tile, lane, row, count in self._spans(rows):
            source = sheet.at(tile, features.start) + lane, self.width, len(features), count
            self.add(linear.transpose, *source, RESULT + row * len(features), len(features), len(features))

    def run(self, given: np.ndarray, result: np.ndarray, *earlier: Memory) -> Memory:
        """A way back is given the memory of its forward pass."""
        scratch, own = Memory(self._scratch_size), Memory(self._size)
        self.tape.run(given.ctypes.data, result.ctypes.data, *[each.address for each in (scratch, *earlier, own)])
        return own
