"""Patches: the difference between two state dicts, by bit pattern."""

import json
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from gst_cli.sync import bits, changes, wire
from gst_cli.sync.bits import Bits, State
from gst_cli.sync.changes import Changes, Form
from gst_cli.sync.wire import Kind, PatchError, Reader

_SPARE_LAYOUT_BYTES = 1 << 18  # enough of another model's layout to name a tensor that differs


def encode_patch(old: State, new: State, encoding: str = "entropy") -> bytes:
    """The bytes that turn `old` into `new`. Both must have the same names, dtypes and shapes; neither is changed.

    `encoding` is "entropy", made for small steps, or "paper": positions and absolute values, which take less time.
    """
    if encoding not in changes.ENCODINGS:
        raise ValueError(f"encoding must be one of {', '.join(changes.ENCODINGS)}, got {encoding!r}")
    return encode(Bits(old), Bits(new), encoding)


def apply_patch(state: State, patch: bytes) -> None:
    """Turn `state` into the patch's result, in place, or raise PatchError and leave it untouched.

    A state that already is the result stays as it is, so a patch may arrive twice.
    """
    apply(Bits(state), Reader(patch))


def encode(old: Bits, new: Bits, encoding: str, hashes: tuple[bytes, bytes] | None = None) -> bytes:
    """`hashes` are those of `old` and `new`, if the caller has them."""
    bits.require_same_layout(old.layout, "the old weights", new.layout, "the new")
    parts: list[bytes | memoryview] = [
        wire.sized(bits.encode_layout(new.layout)),
        *(hashes or (old.hash(), new.hash())),
    ]
    old_names: dict[int, int] = {}  # the first for each array
    new_names: dict[int, int] = {}
    for number, (before, after) in enumerate(zip(old.arrays, new.arrays, strict=True)):
        first = min(old_names.setdefault(id(before), number), new_names.setdefault(id(after), number))
        if first < number and len(after) and _same(old.arrays[first], before) and _same(new.arrays[first], after):
            parts += bytes((Form.REPEAT,)), wire.varint(first)
        else:
            parts += changes.encode(before, after, new.layout[number][1], encoding)
    return wire.seal(Kind.PATCH, parts)


def _same(left: np.ndarray, right: np.ndarray) -> bool:
    return left is right or np.array_equal(left, right)


def read_hashes(state: Bits, reader: Reader) -> tuple[bytes, bytes]:
    """Of the base and the result. The patch must be for tensors like these."""
    if reader.kind is not Kind.PATCH:
        raise PatchError("the message is not a patch")
    if (layout := reader.sized()) != bits.encode_layout(state.layout):
        theirs = bits.decode_layout(layout, len(json.dumps(state.layout)) + _SPARE_LAYOUT_BYTES)
        bits.require_same_layout(theirs, "the patch", state.layout, "the weights")
    return bytes(reader.take(bits.HASH_BYTES)), bytes(reader.take(bits.HASH_BYTES))


def read_changes(state: Bits, reader: Reader) -> list[Changes]:
    """Each tensor's, which follow the hashes. They are right only if `state` is the base."""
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
    (base, result), current = read_hashes(state, reader), state.hash()
    if current == result:
        return
    if current != base:
        raise PatchError(f"the patch is for the base {base.hex()}, but the weights are {current.hex()}")

    edits = {}  # by array and changes, so that a tensor with two names is edited once
    for (name, *_), tensor, array, edit in zip(
        state.layout, state.tensors, state.arrays, read_changes(state, reader), strict=True
    ):
        if len(edit.values):
            if bits.is_expanded(tensor):
                raise PatchError(f"tensor {name} is an expanded view, which cannot be changed in place")
            edits[id(array), id(edit)] = tensor, array, edit
    undo = [
        (tensor, array, Changes(edit.positions, array[edit.positions].copy())) for tensor, array, edit in edits.values()
    ]
    try:
        _write(edits.values())
        # A copied tensor may share memory with another, so then the tensors themselves are hashed afresh.
        is_direct = all(map(_is_direct, state.tensors))
        if (state if is_direct else Bits(dict(zip(state.names, state.tensors, strict=True)))).hash() != result:
            raise PatchError("the patched weights do not have the hash that the patch names")
    except BaseException:
        _write(undo)
        raise
    torch.autograd.graph.increment_version([tensor for tensor, *_ in undo])  # autograd cannot see NumPy's writes


def _is_direct(tensor: Tensor) -> bool:
    """Whether its array in `Bits` is its own memory, and not a copy."""
    return tensor.is_cpu and tensor.is_contiguous()


def _write(edits: Iterable[tuple[Tensor, np.ndarray, Changes]]) -> None:
    for tensor, array, (positions, values) in edits:
        array[positions] = values
        if not _is_direct(tensor):
            target = bits.words(tensor)
            target.copy_(torch.from_numpy(array).view(target.shape))
