"""One tensor's changes, entropy-coded given the old values.

Whether a value changes, and by how many units in the last place, depends mostly on its exponent, which the receiver
already holds. So values are classed by their old exponent, and each class codes the gaps between its own changes and
the integer differences of the bit patterns. No float arithmetic is used.
"""

import functools
from typing import Any

import numpy as np

from gst_cli.kernels import rice
from gst_cli.kernels.jit import Kernel, kernel
from gst_cli.kernels.rice import get, get_number, get_sequence, put, put_number, put_sequence
from gst_cli.sync.wire import PatchError

CHUNK = 1 << 20  # values coded at a time, which bounds the scratch memory
_CLASSES = 256
_SIGNS_AT_ONCE = 48
_START: Any = np.int64(0)  # a literal 0 would have Numba compile each kernel it is passed to once more
# A value's class is (bits >> shift) & mask. Other types have one class.
_EXPONENT_FIELDS = {
    "bfloat16": (7, 0xFF),
    "float16": (10, 0x1F),
    "float32": (23, 0xFF),
    "float64": (52, 0xFF),
    "float8_e4m3fn": (3, 0xF),
    "float8_e5m2": (2, 0x1F),
}


@kernel()
def _put_class(data: np.ndarray, position: int, gaps: np.ndarray, steps: np.ndarray, scratch: np.ndarray) -> int:
    position = put_sequence(data, position, gaps, scratch)
    for first in range(0, len(steps), _SIGNS_AT_ONCE):
        count, signs = min(_SIGNS_AT_ONCE, len(steps) - first), 0
        for i in range(count):
            step = steps[first + i]
            signs |= int(step < 0) << i
            steps[first + i] = ~step if step < 0 else step - 1  # |step| − 1
        position = put(data, position, signs, count)
    return put_sequence(data, position, steps, scratch)


@kernel()
def _get_class(data: np.ndarray, position: int, gaps: np.ndarray, steps: np.ndarray, scratch: np.ndarray) -> int:
    signs_at = get_sequence(data, position, gaps, scratch[0], scratch[1])
    if signs_at < 0:
        return -1
    position = get_sequence(data, signs_at + len(steps), steps, scratch[0], scratch[1])
    for first in range(0, len(steps), _SIGNS_AT_ONCE):
        count = min(_SIGNS_AT_ONCE, len(steps) - first)
        signs, _ = get(data, signs_at + first, count)
        for i in range(count):
            step = steps[first + i]
            steps[first + i] = ~step if signs >> i & 1 else step + 1
    return position


@functools.cache
def _encoder(word_bytes: int) -> Kernel:
    spare_bits = 64 - 8 * word_bytes

    @kernel(str(word_bytes))
    def encode_words(old: np.ndarray, new: np.ndarray, shift: int, mask: int, data: np.ndarray) -> tuple[int, int]:
        """Gives the number of changes and of bits, or −1 bits if they do not fit in `data`."""
        size = min(len(old), CHUNK) + 1
        places, ranks = np.empty(size, np.uint32), np.empty(size, np.uint32)
        gaps, steps, scratch = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
        total, position = 0, _START
        for first in range(0, len(old), CHUNK):
            before, after = old[first : first + CHUNK], new[first : first + CHUNK]
            seen, found = np.zeros(_CLASSES, np.uint32), np.uint64(0)
            for i in range(len(before)):  # without a branch: every value is noted, and kept only if it changed
                word = before[np.uint64(i)]
                group = np.uint64(word >> shift & mask)
                rank = seen[group]
                seen[group], places[found], ranks[found] = rank + 1, i, rank
                found += np.uint64(word != after[np.uint64(i)])

            changes, counts = int(np.int64(found)), np.zeros(_CLASSES, np.uint32)
            for change in range(changes):
                counts[np.uint64(before[places[change]] >> shift & mask)] += 1
            ends, next_ranks, used = np.zeros(_CLASSES, np.uint32), np.zeros(_CLASSES, np.uint32), np.int64(0)
            for number in range(_CLASSES):
                ends[number] = ends[number - 1] + counts[number - 1] if number else 0
                used += counts[number] > 0
            for change in range(changes):
                word = before[places[change]]
                group = np.uint64(word >> shift & mask)
                slot = ends[group]
                gaps[slot] = np.int64(ranks[change]) - np.int64(next_ranks[group])
                steps[slot] = (np.int64(after[places[change]]) - np.int64(word)) << spare_bits >> spare_bits
                ends[group], next_ranks[group] = slot + 1, ranks[change] + 1

            position, next_number = put_number(data, position, used), 0
            for number in range(_CLASSES):
                count = np.int64(counts[number])
                if count:
                    position = put_number(data, put_number(data, position, number - next_number), count - 1)
                    end, next_number = np.int64(ends[number]), number + 1
                    position = _put_class(data, position, gaps[end - count : end], steps[end - count : end], scratch)
            if position < 0:
                break
            total += changes
        return total, position

    return encode_words


@functools.cache
def _decoder(word_bytes: int) -> Kernel:
    @kernel(str(word_bytes))
    def decode_words(
        old: np.ndarray, shift: int, mask: int, data: np.ndarray, places: np.ndarray, values: np.ndarray
    ) -> int:
        """Fills `places` and `values` exactly and gives the bits read, or −1."""
        size = min(len(places), CHUNK) + 1
        gaps, steps, scratch = np.empty(size, np.int64), np.empty(size, np.int64), np.empty((2, size), np.int64)
        total, position = 0, _START
        for first in range(0, len(old), CHUNK):
            before = old[first : first + CHUNK]
            slots, ends = np.zeros(_CLASSES, np.uint32), np.zeros(_CLASSES, np.uint32)
            waits = np.full(_CLASSES, -1, np.int64)  # values of each class to pass before its next change
            used, position = get_number(data, position)
            number, found = -1, 0
            for _ in range(used):
                skipped, position = get_number(data, position)
                count, position = get_number(data, position)
                number, end = number + skipped + 1, found + count + 1
                if position < 0 or number >= _CLASSES or end > min(len(before), len(places) - total):
                    return -1
                position = _get_class(data, position, gaps[found:end], steps[found:end], scratch)
                slots[number], ends[number], waits[number], found = found, end, gaps[found], end
            if position < 0:
                return -1
            goal = total + found
            for i in range(len(before) if found else 0):
                word = before[np.uint64(i)]
                group = np.uint64(word >> shift & mask)
                wait = waits[group]
                waits[group] = wait - 1
                if wait == 0:
                    slot = slots[group]
                    places[np.uint64(total)], values[np.uint64(total)] = first + i, np.int64(word) + steps[slot]
                    total, slots[group] = total + 1, slot + 1
                    waits[group] = gaps[slot + np.uint32(1)] if slot + 1 < ends[group] else -1
            if total != goal:
                return -1
        return position if total == len(places) else -1

    return decode_words


def encode(old: np.ndarray, new: np.ndarray, dtype: str) -> tuple[int, np.ndarray | None]:
    """The number of changes and their code, or None if that would be no smaller than the values themselves."""
    data = np.empty(new.nbytes + rice.SLACK, np.uint8)
    data[0] = 0
    count, bits = _encoder(old.itemsize)(old, new, *_EXPONENT_FIELDS.get(dtype, (0, 0)), data)
    return count, data[: -(-bits // 8)].copy() if 0 <= bits < 8 * new.nbytes else None


def decode(old: np.ndarray, dtype: str, count: int, code: memoryview) -> tuple[np.ndarray, np.ndarray]:
    """Positions and new values."""
    if count > min(len(old), 8 * len(code)):  # each change has a sign bit
        raise PatchError(f"the patch declares {count} changes, more than it or its tensor can hold")
    data = np.frombuffer(bytearray(code) + bytes(rice.SLACK), np.uint8)
    places, values = np.empty(count, np.int64), np.empty(count, old.dtype)
    bits = _decoder(old.itemsize)(old, *_EXPONENT_FIELDS.get(dtype, (0, 0)), data, places, values)
    if bits < 0 or -(-bits // 8) != len(code):
        raise PatchError("the patch's coded changes do not fit their tensor")
    return places, values
