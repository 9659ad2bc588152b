"""One tensor's changes on the wire: entropy-coded, or the paper's positions and absolute values."""

import enum
from typing import NamedTuple

import numpy as np

from gst_cli.kernels.jit import kernel
from gst_cli.sync import entropy
from gst_cli.sync.wire import PatchError, Reader, varint

ENCODINGS = ("entropy", "paper")
_BYTE = np.dtype(np.uint8)
_WORTH_TRYING_BYTES = 64


class Form(enum.IntEnum):
    UNCHANGED = 0
    WHOLE = 1
    BITMAP = 2
    GAPS = 3
    REPEAT = 4  # the changes of an earlier tensor, of which this one is another name
    RUNS = 5
    CODED = 6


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


def _gaps(positions: np.ndarray, limit: int) -> bytes | None:
    out = np.empty(min(limit, 8 * len(positions)), _BYTE)
    length = _write_gaps(positions, out)
    return varint(length) + out[:length].tobytes() if length >= 0 else None


def _where(changed: np.ndarray, positions: np.ndarray | None) -> tuple[Form, bytes]:
    """The smallest way to name the changes. `positions` lists them if they are few."""
    best = Form.BITMAP, np.packbits(changed, bitorder="little").tobytes()
    if positions is None:
        flips = np.diff(changed, prepend=False, append=False)
        edges = flips.nonzero()[0] if np.count_nonzero(flips) < len(best[1]) else None
    else:
        if gaps := _gaps(positions, len(best[1]) - 1):
            best = Form.GAPS, gaps
        breaks, edges = np.diff(positions) > 1, None
        if 2 * np.count_nonzero(breaks) < len(best[1]):
            edges = np.column_stack((positions[np.r_[True, breaks]], positions[np.r_[breaks, True]] + 1)).ravel()
    if edges is not None and (runs := _gaps(edges, len(best[1]))) and len(runs) < len(best[1]):
        best = Form.RUNS, runs
    return best


def _absolute(old: np.ndarray, new: np.ndarray) -> list[bytes | memoryview]:
    changed = old != new
    if not (count := np.count_nonzero(changed)):
        return []
    positions = changed.nonzero()[0] if 8 * count < len(changed) else None  # many would outweigh the tensor
    form, where = _where(changed, positions)
    return [bytes((form,)), where, new[changed if positions is None else positions].view(_BYTE).data]


def _length(parts: list[bytes | memoryview]) -> int:
    return sum(map(len, parts))


def encode(old: np.ndarray, new: np.ndarray, dtype: str, encoding: str) -> list[bytes | memoryview]:
    """Never more than the values themselves and a byte."""
    count, code = entropy.encode(old, new, dtype) if encoding == "entropy" else (0, None)
    if code is None:
        parts = _absolute(old, new)
    else:
        parts = [bytes((Form.CODED,)), varint(count), varint(len(code)), code.data] if count else []
        if len(code) > count * new.itemsize + _WORTH_TRYING_BYTES:  # values were replaced, not nudged
            parts = min(parts, _absolute(old, new), key=_length)
    if _length(parts) > new.nbytes:
        return [bytes((Form.WHOLE,)), new.data]
    return parts or [bytes((Form.UNCHANGED,))]


def _read_positions(reader: Reader, size: int) -> np.ndarray:
    gaps = reader.array(_BYTE, reader.number())
    positions = np.empty(min(len(gaps), size), np.int64)
    if (count := _read_gaps(gaps, size, positions)) < 0:
        raise PatchError("the patch names a position outside its tensor")
    return positions[:count]


def decode(form: int, reader: Reader, target: np.ndarray, dtype: str) -> Changes:
    if form == Form.UNCHANGED:
        return Changes(slice(0), target[:0])
    if form == Form.WHOLE:
        return Changes(slice(None), reader.array(target.dtype, len(target)))
    if form == Form.BITMAP:
        bitmap = reader.array(_BYTE, -(-len(target) // 8))
        positions = np.unpackbits(bitmap, count=len(target), bitorder="little").view(bool).nonzero()[0]
    elif form == Form.GAPS:
        positions = _read_positions(reader, len(target))
    elif form == Form.RUNS:
        edges = _read_positions(reader, len(target) + 1)
        starts, ends = edges[: len(edges) // 2 * 2 : 2], edges[1::2]
        values = reader.array(target.dtype, int((lengths := ends - starts).sum()))
        return Changes(np.repeat(ends - lengths.cumsum(), lengths) + np.arange(len(values)), values)
    elif form == Form.CODED:
        return Changes(*entropy.decode(target, dtype, reader.number(), reader.sized()))
    else:
        raise PatchError(f"the patch uses the unknown form {form}")
    return Changes(positions, reader.array(target.dtype, len(positions)))


def count(form: int, reader: Reader, size: int, word_bytes: int) -> int:
    """Reads past a tensor's changes, and gives their number. Unlike `decode`, it needs no old values."""
    if form == Form.CODED:
        changed, _ = reader.number(), reader.sized()
        return changed
    target = np.broadcast_to(np.zeros((), f"u{word_bytes}"), size)
    return len(decode(form, reader, target, "").values)
