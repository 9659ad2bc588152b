"""One tensor's changes, entropy-coded given the old values.

Whether a value changes, and by how many units in the last place, depends mostly on its exponent, which the receiver
already holds. So values are classed by their old exponent, and each class codes the gaps between its own changes and
the integer differences of the bit patterns. No float arithmetic is used.

Where few values change, both directions look at blocks of 64 values, as the bits of one word. They avoid branches that
depend on the values, which would be mispredicted at every change.
"""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from gst_cli.kernels import rice
from gst_cli.kernels.jit import Kernel, kernel
from gst_cli.kernels.rice import get, get_number, get_sequence, put, put_number, put_sequence
from gst_cli.sync.wire import PatchError

CHUNK = 1 << 20  # values coded at a time, which bounds the scratch memory
_CLASSES = 256
_BLOCK = 64
_SPAN = 4 * _BLOCK
_TILE = _BLOCK * _SPAN  # values whose classes stay in the nearest cache while each class takes its turn
_SIGNS_AT_ONCE = 48
_MANY = 12  # once more than one value in so many has changed, it is faster to visit every value
_ADD_UP = "llvm.vector.reduce.add.v32i32"
_BITS_OF_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_ONES_OF_BYTES = np.argsort(1 - _BITS_OF_BYTES, kind="stable").astype(np.uint8)  # [byte, n]: where its nth one is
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


def _block_at(context: Any, builder: ir.IRBuilder, array_type: Any, array: ir.Value, block: ir.Value) -> ir.Value:
    assert array_type.layout == "C"
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(ir.IntType(array_type.dtype.bitwidth), _BLOCK)
    return builder.bitcast(builder.gep(data, [builder.mul(block, block.type(_BLOCK))]), vector.as_pointer())


def _spread(builder: ir.IRBuilder, number: ir.Value, vector: ir.VectorType) -> ir.Value:
    lane = ir.IntType(32)
    first = builder.insert_element(vector(None), builder.trunc(number, vector.element), lane(0))
    return builder.shuffle_vector(first, first, ir.VectorType(lane, vector.count)(None))


@intrinsic
def _differing(_: Any, left: Any, right: Any, block: Any) -> Any:
    """A bit for each value of a block, set where two arrays differ."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        sides = (_block_at(context, builder, kind, args[side], args[2]) for side, kind in enumerate((left, right)))
        differs = builder.icmp_unsigned("!=", *(builder.load(side, align=1) for side in sides))
        return builder.bitcast(differs, ir.IntType(_BLOCK))

    return types.int64(left, right, types.int64), emit


@intrinsic
def _members(_: Any, classes: Any, block: Any, number: Any) -> Any:
    """A bit for each value of a block, set where its class has that number."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        found = builder.load(_block_at(context, builder, classes, args[0], args[1]), align=1)
        matches = builder.icmp_unsigned("==", found, _spread(builder, args[2], found.type))
        return builder.bitcast(matches, ir.IntType(_BLOCK))

    return types.int64(classes, types.int64, types.int64), emit


@intrinsic
def _count_in_span(_: Any, classes: Any, block: Any, number: Any) -> Any:
    """Of the values of a class, in the four blocks from this one on."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        first = _block_at(context, builder, classes, args[0], args[1])
        found = builder.load(builder.bitcast(first, ir.VectorType(ir.IntType(8), _SPAN).as_pointer()), align=1)
        counts = builder.sext(builder.icmp_unsigned("==", found, _spread(builder, args[2], found.type)), found.type)
        while (half := counts.type.count // 2) >= 32:  # as bytes, for as long as they cannot overflow
            halves = (ir.VectorType(ir.IntType(32), half)(list(range(start, start + half))) for start in (0, half))
            counts = builder.add(*(builder.shuffle_vector(counts, counts, lanes) for lanes in halves))
        wide = ir.VectorType(ir.IntType(32), 32)
        add_up = get_or_insert_function(builder.module, ir.FunctionType(wide.element, [wide]), _ADD_UP)
        others = builder.add(counts, counts.type([_SPAN // 32] * 32))  # a match counted as −1
        total = builder.call(add_up, [builder.zext(others, wide)])
        return builder.sub(args[1].type(_SPAN), builder.zext(total, args[1].type))

    return types.int64(classes, types.int64, types.int64), emit


@intrinsic
def _up_to(_: Any, values: Any, limit: Any) -> Any:
    """A bit for each of an array's first 64 values, set where it is at most the limit."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        found = builder.load(_block_at(context, builder, values, args[0], args[1].type(0)), align=1)
        within = builder.icmp_signed("<=", found, _spread(builder, args[1], found.type))
        return builder.bitcast(within, ir.IntType(_BLOCK))

    return types.int64(values, types.int64), emit


@intrinsic
def _count_ones(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def _classify_block(_: Any, values: Any, block: Any, shift: Any, mask: Any, classes: Any) -> Any:
    """Numba's own loop would widen each value to 64 bits first."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        words = builder.load(_block_at(context, builder, values, args[0], args[1]), align=1)
        target = _block_at(context, builder, classes, args[4], args[1])
        shifted = builder.trunc(builder.lshr(words, _spread(builder, args[2], words.type)), target.type.pointee)
        builder.store(builder.and_(shifted, _spread(builder, args[3], shifted.type)), target, align=1)

    return types.void(values, types.int64, types.int64, types.int64, classes), emit


@kernel(inline=True)
def _classify(values: np.ndarray, shift: int, mask: int, classes: np.ndarray) -> None:
    for block in range(len(values) // _BLOCK):
        _classify_block(values, block, shift, mask, classes)
    for i in range(len(values) // _BLOCK * _BLOCK, len(values)):
        classes[i] = values[i] >> shift & mask


@kernel(inline=True)
def _find_changes(old: np.ndarray, new: np.ndarray, places: np.ndarray) -> int:
    """Gives their number. `places` needs one entry to spare."""
    count = 0
    for block in range(len(old) // _BLOCK):
        found = _differing(old, new, block)
        for _ in range(2):  # few blocks have more; a place is noted in any case, and kept only if it is one
            places[np.uint64(count)] = block * _BLOCK + trailing_zeros(found)
            count, found = count + (found != 0), found & (found - 1)
        while found:
            places[np.uint64(count)] = block * _BLOCK + trailing_zeros(found)
            count, found = count + 1, found & (found - 1)
    for i in range(len(old) // _BLOCK * _BLOCK, len(old)):
        places[count] = i
        count += old[i] != new[i]
    return count


@kernel(inline=True)
def _tabulate(classes: np.ndarray, size: int, tile: int, number: int, totals: np.ndarray) -> None:
    """`totals[n]` becomes the class's number of values in the tile's first n spans."""
    spans, total = min((size - tile + _SPAN - 1) // _SPAN, _BLOCK), 0
    for span in range(spans):
        total += _count_in_span(classes, tile // _BLOCK + 4 * span, number)
        totals[np.uint64(span + 1)] = total
    for span in range(spans, _BLOCK):
        totals[np.uint64(span + 1)] = total


@kernel()
def _to_gaps(classes: np.ndarray, size: int, starts: np.ndarray, ends: np.ndarray, places: np.ndarray) -> None:
    """Replaces each class's rising places with the number of its unchanged values before each. Uses up `starts`."""
    totals = np.zeros(_BLOCK + 1, np.int16)
    firsts = np.zeros(_CLASSES, np.int64)  # the rank in the tile of the value after the class's last change
    numbers = np.flatnonzero(starts != ends)
    for tile in range(0, size, _TILE):
        for number in numbers:
            i, end, first = np.uint64(starts[number]), np.uint64(ends[number]), firsts[number]
            if i == end:
                continue
            _tabulate(classes, size, tile, number, totals)
            while i < end and places[i] < tile + _TILE:
                place = places[i]
                rank, block = np.int64(totals[np.uint64(place - tile >> 8)]), place >> 8 << 2
                for n in range(3):  # the span's blocks before the place's own; the shift masks out the others
                    rank += _count_ones(_members(classes, block + n, number)) & (block + n - (place >> 6)) >> 63
                rank += _count_ones(_members(classes, place >> 6, number) & ~(-1 << (place & 63)))
                places[i], first, i = rank - first, rank + 1, i + np.uint64(1)
            starts[number], firsts[number] = i, first - totals[_BLOCK]


@kernel(inline=True)
def _select(classes: np.ndarray, block: int, number: int, rank: int) -> int:
    """The place of a class's value that has `rank` others before it in the span that starts at a block."""
    start, passed, left = block, 0, rank
    for n in range(3):
        passed += _count_ones(_members(classes, start + n, number))
        is_beyond = passed - rank - 1 >> 63  # all ones or none
        block, left = block - is_beyond, rank - passed & is_beyond | left & ~is_beyond
    members, place = _members(classes, block, number), 0
    for halving in range(3):
        width = 32 >> halving
        lower = _count_ones(members >> place & (1 << width) - 1)
        is_beyond = lower - left - 1 >> 63
        place, left = place + (width & is_beyond), left - (lower & is_beyond)
    return block * _BLOCK + place + _ONES_OF_BYTES[np.uint64(members >> place & 0xFF), np.uint64(left)]


@kernel()
def _to_places(
    values: np.ndarray, shift: int, mask: int, starts: np.ndarray, ends: np.ndarray, gaps: np.ndarray
) -> bool:
    """The inverse of `_to_gaps`. False if a gap leads past the values."""
    totals, firsts, last = np.zeros(_BLOCK + 1, np.int16), np.zeros(_CLASSES, np.int64), 0
    later_totals, classes, numbers = totals[1:], np.empty(_TILE, np.uint8), np.flatnonzero(starts != ends)
    for tile in range(0, len(values) if len(numbers) else 0, _TILE):
        _classify(values[tile : tile + _TILE], shift, mask, classes)
        for number in numbers:
            i, end, first = np.uint64(starts[number]), np.uint64(ends[number]), firsts[number]
            if i == end:
                continue
            _tabulate(classes, len(values) - tile, 0, number, totals)
            while i < end and gaps[i] < totals[_BLOCK] - first:
                rank = first + gaps[i]
                span = _count_ones(_up_to(later_totals, rank))
                gaps[i] = tile + _select(classes, 4 * span, number, rank - totals[np.uint64(span)])
                last, first, i = max(last, gaps[i]), rank + 1, i + np.uint64(1)
            starts[number], firsts[number] = i, first - totals[_BLOCK]
    return last < len(values) and not len(np.flatnonzero(starts != ends))


@kernel()
def _ranks(classes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each value's number within its class, and each class's size."""
    ranks, sizes = np.empty(size, np.uint32), np.zeros(_CLASSES, np.uint32)
    for i in range(size):
        ranks[i] = rank = sizes[classes[i]]
        sizes[classes[i]] = rank + 1
    return ranks, sizes


@kernel()
def _many_to_gaps(classes: np.ndarray, size: int, starts: np.ndarray, ends: np.ndarray, places: np.ndarray) -> None:
    """As `_to_gaps`, at a cost for each value but hardly any for a change."""
    ranks, _ = _ranks(classes, size)
    for number in range(_CLASSES):
        first = np.int64(0)
        for i in range(np.uint64(starts[number]), np.uint64(ends[number])):
            rank = np.int64(ranks[np.uint64(places[i])])
            places[i], first = rank - first, rank + 1


@kernel()
def _many_to_places(
    values: np.ndarray, shift: int, mask: int, starts: np.ndarray, ends: np.ndarray, gaps: np.ndarray
) -> bool:
    """As `_to_places`, by sorting all places by their class."""
    classes, order = np.empty(len(values), np.uint8), np.empty(len(values), np.uint32)
    _classify(values, shift, mask, classes)
    ranks, sizes = _ranks(classes, len(values))
    firsts = np.zeros(_CLASSES, np.uint32)
    for number in range(1, _CLASSES):
        firsts[number] = firsts[number - 1] + sizes[number - 1]
    for i in range(len(values)):
        order[firsts[classes[i]] + ranks[i]] = i
    for number in range(_CLASSES):
        first, end = np.int64(firsts[number]), np.int64(firsts[number] + sizes[number])
        for i in range(np.uint64(starts[number]), np.uint64(ends[number])):
            if gaps[i] >= end - first:
                return False
            gaps[i], first = order[np.uint64(first + gaps[i])], first + gaps[i] + 1
    return True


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
        places, classes = np.empty(size, np.uint32), np.empty(size + _SPAN, np.uint8)
        numbers, differences = np.empty(size, np.uint8), np.empty(size, old.dtype)
        total, position = 0, _START
        for first in range(0, len(old), CHUNK):
            before, after = old[first : first + CHUNK], new[first : first + CHUNK]
            changes, counts = 0, np.zeros(_CLASSES, np.uint32)
            for tile in range(0, len(before), _TILE):
                here, there = before[tile : tile + _TILE], after[tile : tile + _TILE]
                _classify(here, shift, mask, classes[tile:])
                noted, changes = changes, changes + _find_changes(here, there, places[changes:])
                for change in range(np.uint64(noted), np.uint64(changes)):
                    places[change] = place = np.uint32(tile + places[change])
                    numbers[change], differences[change] = classes[place], after[place] - before[place]
                    counts[numbers[change]] += 1

            starts, ends, used = np.zeros(_CLASSES, np.uint32), np.zeros(_CLASSES, np.uint32), np.int64(0)
            for number in range(_CLASSES):
                starts[number] = ends[number] = ends[number - 1] + counts[number - 1] if number else 0
                used += counts[number] > 0
            gaps, steps = np.empty(changes, np.int64), np.empty(changes, np.int64)
            scratch = np.empty(changes + 1, np.int64)
            for change in range(changes):
                slot = ends[numbers[change]]
                gaps[slot], ends[numbers[change]] = places[change], slot + 1
                steps[slot] = np.int64(differences[change]) << spare_bits >> spare_bits
            if changes * _MANY > len(before):
                _many_to_gaps(classes, len(before), starts, ends, gaps)
            else:
                _to_gaps(classes, len(before), starts, ends, gaps)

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
            starts, ends = np.zeros(_CLASSES, np.uint32), np.zeros(_CLASSES, np.uint32)
            used, position = get_number(data, position)
            number, found = -1, 0
            for _ in range(used):
                skipped, position = get_number(data, position)
                count, position = get_number(data, position)
                number, end = number + skipped + 1, found + count + 1
                if position < 0 or number >= _CLASSES or end > min(len(before), len(places) - total):
                    return -1
                position = _get_class(data, position, gaps[found:end], steps[found:end], scratch)
                starts[number], ends[number], found = found, end, end
            coded = before, shift, mask, starts, ends, gaps
            if position < 0 or not (_many_to_places(*coded) if found * _MANY > len(before) else _to_places(*coded)):
                return -1
            for i in range(found):
                place = np.uint64(gaps[i])
                places[total + i], values[total + i] = first + gaps[i], np.int64(before[place]) + steps[i]
            total += found
        return position if total == len(places) else -1

    return decode_words


def encode(old: np.ndarray, new: np.ndarray, dtype: str) -> tuple[int, np.ndarray | None]:
    """The number of changes and their code, or None if that would be no smaller than the values themselves."""
    data = np.empty(new.nbytes + rice.SLACK, np.uint8)
    data[0] = 0
    count, bits = _encoder(old.itemsize)(old, new, *_EXPONENT_FIELDS.get(dtype, (0, 0)), data)
    return count, data[: -(-bits // 8)].copy() if 0 <= bits < 8 * new.nbytes else None


def decode(old: np.ndarray, dtype: str, count: int, code: memoryview) -> tuple[np.ndarray, np.ndarray]:
    """Positions, in no order, and new values."""
    if count > min(len(old), 8 * len(code)):  # each change has a sign bit
        raise PatchError(f"the patch declares {count} changes, more than it or its tensor can hold")
    data = np.frombuffer(bytearray(code) + bytes(rice.SLACK), np.uint8)
    places, values = np.empty(count, np.int64), np.empty(count, old.dtype)
    bits = _decoder(old.itemsize)(old, *_EXPONENT_FIELDS.get(dtype, (0, 0)), data, places, values)
    if bits < 0 or -(-bits // 8) != len(code):
        raise PatchError("the patch's coded changes do not fit their tensor")
    return places, values
