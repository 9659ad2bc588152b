"""Snapshots: whole weights, with a description of the network that they belong to."""

import math

import numpy as np
import torch
from torch import Tensor

from gst_cli.sync import bits, wire
from gst_cli.sync.bits import Bits
from gst_cli.sync.wire import Kind, PatchError, Reader


def encode(state: Bits, description: bytes) -> bytes:
    head = wire.sized(bits.encode_layout(state.layout)), wire.sized(description)
    return wire.seal(Kind.SNAPSHOT, (*head, *(array.data for array in state.arrays)))


def decode(reader: Reader) -> tuple[dict[str, Tensor], bytes]:
    layout, description = bits.decode_layout(reader.sized()), bytes(reader.sized())
    state = {}
    for name, dtype, shape in layout:
        if dtype not in bits.DTYPES:
            raise PatchError(f"tensor {name} has the unknown dtype {dtype}")
        data = reader.take(math.prod(shape) * bits.DTYPES[dtype].itemsize)
        state[name] = torch.empty(shape, dtype=bits.DTYPES[dtype])
        bits.words(state[name]).numpy().ravel().view(np.uint8)[:] = data
    reader.finish()
    return state, description


def decode_into(state: Bits, reader: Reader) -> None:
    """For tensors whose arrays are their own memory."""
    if reader.kind is not Kind.SNAPSHOT:
        raise PatchError("the message is not a snapshot")
    bits.require_same_layout(bits.decode_layout(reader.sized()), "the snapshot", state.layout, "the weights")
    reader.sized()
    for array in state.arrays:
        array.view(np.uint8)[:] = reader.take(array.nbytes)
    reader.finish()
