"""Golomb–Rice coding of integer sequences, as kernels. docs/sync-format.md has the bit layout.

The code needs no tables, so a sequence costs a byte or two of header, and a whole patch can be coded in one call per
tensor. A general entropy coder's models and call overhead would cost more than a control task's patch itself.

Bits go lowest first. Functions take and give a position in bits; −1 means that the buffer is full or malformed, and
passes through every later call.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic

from gst_cli.kernels.jit import kernel

SLACK = 24  # bytes past the end of a buffer's data that must exist, since whole words are read and written
_ESCAPE = 10  # a quotient this large is replaced by the value's length and its bits
_MAX_LEVELS = 3
_MIN_FOR_RUNS = 24
_WORD = ir.IntType(64)


def _word_at(context: Any, builder: ir.IRBuilder, array_type: Any, array: ir.Value, byte: ir.Value) -> ir.Value:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [byte]), _WORD.as_pointer())


@intrinsic
def _peek(_: Any, data: Any, position: Any) -> Any:
    """At least 56 bits from a position on."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        word = builder.load(_word_at(context, builder, data, args[0], builder.lshr(args[1], _WORD(3))), align=1)
        return builder.lshr(word, builder.and_(args[1], _WORD(7)))

    return types.int64(data, types.int64), emit


@intrinsic
def _poke(_: Any, data: Any, position: Any, bits: Any) -> Any:
    """Write up to 56 bits at a position, keeping those before it and clearing those after."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        address = _word_at(context, builder, data, args[0], builder.lshr(args[1], _WORD(3)))
        offset = builder.and_(args[1], _WORD(7))
        first_byte = builder.zext(builder.load(builder.bitcast(address, ir.IntType(8).as_pointer())), _WORD)
        before = builder.and_(first_byte, builder.sub(builder.shl(_WORD(1), offset), _WORD(1)))
        builder.store(builder.or_(before, builder.shl(args[2], offset)), address, align=1)

    return types.void(data, types.int64, types.int64), emit


@kernel(inline=True)
def _has_room(data: np.ndarray, position: int) -> bool:
    return 0 <= position <= 8 * (len(data) - SLACK)


@kernel(inline=True)
def _length(value: int) -> int:
    return 64 - leading_zeros(value)


@kernel(inline=True)
def _low(value: int, count: int) -> int:
    return value & ((1 << count) - 1)


@kernel()
def put(data: np.ndarray, position: int, value: int, count: int) -> int:
    """The low `count` bits of a value, up to 63."""
    if not _has_room(data, position):
        return -1
    value = _low(value, count)
    _poke(data, position, _low(value, 32))
    if count > 32:
        _poke(data, position + 32, value >> 32)
    return position + count


@kernel()
def get(data: np.ndarray, position: int, count: int) -> tuple[int, int]:
    if not _has_room(data, position):
        return 0, -1
    return _low(_low(_peek(data, position), 32) | _peek(data, position + 32) << 32, count), position + count


@kernel()
def put_number(data: np.ndarray, position: int, value: int) -> int:
    """Elias gamma of value + 1, for values below 2²⁷."""
    zeros = _length(value + 1) - 1
    return put(data, position, (_low(value + 1, zeros) << 1 | 1) << zeros, 2 * zeros + 1)


@kernel()
def get_number(data: np.ndarray, position: int) -> tuple[int, int]:
    if not _has_room(data, position):
        return 0, -1
    bits = _peek(data, position)
    zeros = trailing_zeros(bits)
    if zeros > 27:
        return 0, -1
    return (1 << zeros | _low(bits >> (zeros + 1), zeros)) - 1, position + 2 * zeros + 1


@kernel()
def _best_shift(values: np.ndarray) -> int:
    """The values' mean length says roughly where it lies, whatever outliers there are."""
    lengths = 0
    for i in range(len(values)):
        lengths += _length(values[i])
    shift = min(max((2 * lengths - len(values)) // (2 * len(values)), 0), 61)
    saved = 0
    for i in range(len(values)):
        saved += min(values[i] >> shift, _ESCAPE) - min(values[i] >> (shift + 1), _ESCAPE)
    return shift + (saved > len(values))


@kernel()
def _put_rice(data: np.ndarray, position: int, values: np.ndarray) -> int:
    if not len(values):
        return position
    shift = _best_shift(values)
    position = put_number(data, position, shift)
    for i in range(len(values)):
        if not _has_room(data, position):
            return -1
        quotient = values[i] >> shift
        if quotient >= _ESCAPE:
            length = _length(values[i])
            _poke(data, position, length << _ESCAPE)
            position = put(data, position + _ESCAPE + 6, values[i], length - 1)
        elif shift <= 40:
            _poke(data, position, (_low(values[i], shift) << 1 | 1) << quotient)
            position += quotient + 1 + shift
        else:
            _poke(data, position, 1 << quotient)
            position = put(data, position + quotient + 1, values[i], shift)
    return position


@kernel()
def _get_rice(data: np.ndarray, position: int, values: np.ndarray) -> int:
    if not len(values):
        return position
    shift, position = get_number(data, position)
    if shift > 62:
        return -1
    for i in range(len(values)):
        if not _has_room(data, position):
            return -1
        bits = _peek(data, position)
        quotient = trailing_zeros(bits)
        if quotient >= _ESCAPE:
            length = max(_low(bits >> _ESCAPE, 6), 1)
            rest, position = get(data, position + _ESCAPE + 6, length - 1)
            values[i] = 1 << (length - 1) | rest
        elif shift <= 40:
            values[i] = quotient << shift | _low(bits >> (quotient + 1), shift)
            position += quotient + 1 + shift
        else:
            rest, position = get(data, position + quotient + 1, shift)
            values[i] = _low(quotient << shift | rest, 63)
    return position


@kernel()
def put_sequence(data: np.ndarray, position: int, values: np.ndarray, runs: np.ndarray) -> int:
    """Non-negative int64 `values`, which are overwritten, as is the scratch array `runs`.

    A Rice code spends a bit on every value. So while most are zero, code the runs of zeros instead, and go on with
    the other values less one.
    """
    count = len(values)
    for _ in range(_MAX_LEVELS):
        if count < _MIN_FOR_RUNS:
            break
        nonzero = 0
        for i in range(count):
            nonzero += values[i] != 0
        if 8 * nonzero >= 3 * count:
            position = put(data, position, np.int64(0), np.int64(1))
            break
        kept, after_last = 0, 0
        for i in range(count):  # without a branch, which would be mispredicted
            value = values[i]
            runs[kept], values[kept] = i - after_last, value - 1
            after_last = i + 1 if value else after_last
            kept += value != 0
        position = put_number(data, put(data, position, np.int64(1), np.int64(1)), kept)
        position, count = _put_rice(data, position, runs[:kept]), kept
    return _put_rice(data, position, values[:count])


@kernel()
def get_sequence(data: np.ndarray, position: int, values: np.ndarray, places: np.ndarray, spare: np.ndarray) -> int:
    """Fills `values`. The two scratch arrays are at least as long."""
    count, level = len(values), 0
    while level < _MAX_LEVELS and count >= _MIN_FOR_RUNS:
        has_runs, position = get(data, position, np.int64(1))
        if not has_runs:
            break
        kept, position = get_number(data, position)
        position = _get_rice(data, position, spare[:kept]) if kept <= count else -1
        if position < 0:
            return -1
        if level == 0:
            values[:] = 0
        index = -1
        for i in range(kept):
            if spare[i] >= count - index - 1:
                return -1
            index += spare[i] + 1
            places[i] = places[index] if level else index
            values[places[i]] += 1
        count, level = kept, level + 1
    if level == 0:
        return _get_rice(data, position, values)
    position = _get_rice(data, position, spare[:count])
    if position >= 0:
        for i in range(count):
            values[places[i]] = _low(values[places[i]] + spare[i], 63)
    return position
