"""The message of the sign and 8-bit baselines: for each tensor, new = old + scale · code."""

import struct
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from gst_cli.sync import bits, changes, wire
from gst_cli.sync.bits import Bits
from gst_cli.sync.wire import Kind, PatchError, Reader

_SCALE = struct.Struct("<f")
_EXACT, _SCALED = b"\0", b"\1"


def _moved(old: Tensor, codes: Tensor, scale: bytes | memoryview) -> Tensor:
    """One fp32 product and one fp32 sum, which every machine rounds alike."""
    return (old.float() + codes.float().view_as(old) * _SCALE.unpack(scale)[0]).to(old.dtype)


def encode(last: Bits, new: Bits, coded: Mapping[str, tuple[Tensor, float]]) -> bytes:
    """The tensors of `new` that have codes are set to what the receiver will get. The others are sent exactly."""
    parts: list[bytes | memoryview] = []
    for number, (name, dtype, _) in enumerate(new.layout):
        if name in coded:
            codes, scale = coded[name][0].flatten(), _SCALE.pack(coded[name][1])
            new.tensors[number].copy_(_moved(last.tensors[number], codes, scale))
            array = bits.words(codes).numpy()
            parts += _SCALED, scale, *changes.encode(np.zeros_like(array), array, "int8", "entropy")
        else:
            parts += _EXACT, *changes.encode(last.arrays[number], new.arrays[number], dtype, "entropy")
    return wire.seal(Kind.QUANTIZED, (last.hash(), new.hash(), *parts))


def apply(state: Bits, reader: Reader) -> None:
    """All or nothing, on contiguous CPU tensors."""
    base, result = reader.take(bits.HASH_BYTES), reader.take(bits.HASH_BYTES)
    if state.hash() != base:
        raise PatchError("the message is for other weights")
    new = Bits({name: tensor.clone() for name, tensor in zip(state.names, state.tensors, strict=True)})
    for (_, dtype, _), tensor, array in zip(new.layout, new.tensors, new.arrays, strict=True):
        scale = reader.take(_SCALE.size) if reader.take(1) == _SCALED else None
        target = array if scale is None else np.zeros(tensor.numel(), np.uint8)
        positions, values = changes.decode(reader.take(1)[0], reader, target, dtype if scale is None else "int8")
        target[positions] = values
        if scale is not None:
            tensor.copy_(_moved(tensor, torch.from_numpy(target.view(np.int8)), scale))
    reader.finish()
    if new.hash() != result:
        raise PatchError("the changed weights do not have the hash that the message names")
    for old_array, new_array in zip(state.arrays, new.arrays, strict=True):
        old_array[:] = new_array
