"""One tensor's changes as positions and absolute new values, in whichever form is smallest."""

import enum
from typing import NamedTuple

import numpy as np

from gst_cli.jit import kernel
from gst_cli.sync.wire import PatchError, Reader, varint

_BYTE = np.dtype(np.uint8)


class Form(enum.IntEnum):
    UNCHANGED = 0
    WHOLE = 1
    BITMAP = 2
    GAPS = 3
    REPEAT = 4  # the changes of an earlier tensor, of which this one is another name


class Changes(NamedTuple):
    positions: np.ndarray | slice
    values: np.ndarray


@kernel()
def _write_gaps(positions: np.ndarray, out: np.ndarray) -> int:
    """Varints of the unchanged runs before each position. Gives their length, or −1 if they do not fit."""
    length, expected = 0, 0
    for position in positions:
        gap, expected = position - expected, position + 1
        while True:
            if length == len(out):
                return -1
            out[length] = gap & 0x7F | (0x80 if gap > 0x7F else 0)
            length += 1
            gap >>= 7
            if not gap:
                break
    return length


@kernel()
def _read_gaps(data: np.ndarray, size: int, positions: np.ndarray) -> int:
    """Gives the number of positions, or −1 if one is malformed or not below `size`."""
    count, expected, gap, shift = 0, 0, 0, 0
    for byte in data:
        gap |= (byte & 0x7F) << shift
        shift += 7
        if shift > 56 or gap >= size - expected:
            return -1
        if byte < 0x80:
            positions[count] = expected + gap
            count, expected, gap, shift = count + 1, expected + gap + 1, 0, 0
    return -1 if shift else count


def encode(old: np.ndarray, new: np.ndarray) -> list[bytes | memoryview]:
    changed = old != new
    positions = changed.nonzero()[0]
    if not len(positions):
        return [bytes((Form.UNCHANGED,))]
    bitmap_bytes = -(-len(new) // 8)
    form, where = Form.BITMAP, b""
    if len(positions) < bitmap_bytes:
        gaps = np.empty(min(bitmap_bytes - 1, 8 * len(positions)), _BYTE)
        if (length := _write_gaps(positions, gaps)) >= 0:
            form, where = Form.GAPS, varint(length) + gaps[:length].tobytes()
    if form is Form.BITMAP:
        where = np.packbits(changed, bitorder="little").tobytes()
    if len(where) + len(positions) * new.itemsize >= new.nbytes:
        return [bytes((Form.WHOLE,)), new.data]
    return [bytes((form,)), where, new.take(positions).data]


def decode(form: int, reader: Reader, target: np.ndarray) -> Changes:
    if form == Form.UNCHANGED:
        return Changes(slice(0), target[:0])
    if form == Form.WHOLE:
        return Changes(slice(None), reader.array(target.dtype, len(target)))
    if form == Form.BITMAP:
        bitmap = reader.array(_BYTE, -(-len(target) // 8))
        positions = np.unpackbits(bitmap, count=len(target), bitorder="little").view(bool).nonzero()[0]
    elif form == Form.GAPS:
        gaps = reader.array(_BYTE, reader.number())
        positions = np.empty(min(len(gaps), len(target)), np.int64)
        if (count := _read_gaps(gaps, len(target), positions)) < 0:
            raise PatchError("the patch names a position outside its tensor")
        positions = positions[:count]
    else:
        raise PatchError(f"the patch uses the unknown form {form}")
    return Changes(positions, reader.array(target.dtype, len(positions)))
