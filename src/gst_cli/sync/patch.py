"""Patches: the difference between two state dicts, by bit pattern."""

import torch

from gst_cli.sync import bits, changes, wire
from gst_cli.sync.bits import Bits, State
from gst_cli.sync.changes import Changes, Form
from gst_cli.sync.wire import Kind, PatchError, Reader


def encode_patch(old: State, new: State, encoding: str = "entropy") -> bytes:
    """The bytes that turn `old` into `new`. Both must have the same names, dtypes and shapes; neither is changed.

    `encoding` is "entropy", the smallest, or "paper": positions and absolute values, which take less time.
    """
    if encoding not in changes.ENCODINGS:
        raise ValueError(f"encoding must be one of {', '.join(changes.ENCODINGS)}, got {encoding!r}")
    return encode(Bits(old), Bits(new), encoding)


def apply_patch(state: State, patch: bytes) -> None:
    """Turn `state` into the patch's result, in place, or raise PatchError and leave it untouched.

    A state that already is the result stays as it is, so a patch may arrive twice.
    """
    apply(Bits(state), Reader(patch))


def encode(old: Bits, new: Bits, encoding: str) -> bytes:
    bits.require_same_layout(old.layout, "the old weights", new.layout, "the new")
    parts: list[bytes | memoryview] = [wire.sized(bits.encode_layout(new.layout)), old.hash(), new.hash()]
    first_names: dict[tuple[int, int], int] = {}
    for number, (before, after) in enumerate(zip(old.arrays, new.arrays, strict=True)):
        first = first_names.setdefault((id(before), id(after)), number)
        if first == number:
            parts += changes.encode(before, after, new.layout[number][1], encoding)
        else:
            parts += bytes((Form.REPEAT,)), wire.varint(first)
    return wire.seal(Kind.PATCH, parts)


def _decode(state: Bits, reader: Reader) -> list[Changes]:
    decoded: list[Changes] = []
    for number, array in enumerate(state.arrays):
        form = reader.take(1)[0]
        if form != Form.REPEAT:
            decoded.append(changes.decode(form, reader, array, state.layout[number][1]))
        elif (first := reader.number()) < number and state.layout[first][1:] == state.layout[number][1:]:
            decoded.append(decoded[first])
        else:
            raise PatchError(f"the patch ties tensor {state.layout[number][0]} to one that is not like it")
    reader.finish()
    return decoded


def apply(state: Bits, reader: Reader) -> None:
    if reader.kind is not Kind.PATCH:
        raise PatchError("the message is not a patch")
    if (layout := reader.sized()) != bits.encode_layout(state.layout):
        bits.require_same_layout(bits.decode_layout(layout), "the patch", state.layout, "the weights")
    base, result, current = reader.take(bits.HASH_BYTES), reader.take(bits.HASH_BYTES), state.hash()
    if current == result:
        return
    if current != base:
        raise PatchError(f"the patch is for the base {base.hex()}, but the weights are {current.hex()}")

    edits = {}  # by array and changes, so that a tensor with two names is edited once
    for (name, *_), tensor, array, edit in zip(
        state.layout, state.tensors, state.arrays, _decode(state, reader), strict=True
    ):
        if len(edit.values):
            if 0 in tensor.stride() and not tensor.is_contiguous():
                raise PatchError(f"tensor {name} is an expanded view, which cannot be changed in place")
            edits[id(array), id(edit)] = tensor, array, edit
    undo = [(array, positions, array[positions].copy()) for _, array, (positions, _) in edits.values()]
    try:
        for _, array, (positions, values) in edits.values():
            array[positions] = values
        if state.hash() != result:
            raise PatchError("the patched weights do not have the hash that the patch names")
    except BaseException:
        for array, positions, values in undo:
            array[positions] = values
        raise
    for tensor, array, _ in edits.values():
        if not (tensor.is_cpu and tensor.is_contiguous()):
            target = bits.words(tensor)
            target.copy_(torch.from_numpy(array).view(target.shape))
