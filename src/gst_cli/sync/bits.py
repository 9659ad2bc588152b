"""A state dict as flat arrays of bit patterns, with the layout and the hash that name it."""

import functools
import json
import math
import zlib
from collections.abc import Mapping

import numpy as np
import torch
import xxhash
from torch import Tensor

from gst_cli.sync.wire import PatchError

State = Mapping[str, Tensor]
Layout = tuple[tuple[str, str, tuple[int, ...]], ...]  # name, dtype and shape, sorted by name

HASH_BYTES = 16
MAX_LAYOUT_BYTES = 1 << 24
_MAX_DIMENSIONS = 32
_MAX_ELEMENTS = 1 << 48
DTYPES = {name: dtype for name, dtype in vars(torch).items() if isinstance(dtype, torch.dtype)}
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def words(tensor: Tensor) -> Tensor:
    """A view of a tensor as integers."""
    tensor = tensor.detach()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    return tensor.view(_WORDS[tensor.element_size()])


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def place(tensor: Tensor) -> object:
    """Equal for two names of one tensor."""
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def is_expanded(tensor: Tensor) -> bool:
    return any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def is_plain(tensor: object) -> bool:
    """Whether its values are the bits in its memory."""
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
        return False
    return not (tensor.is_quantized or tensor.is_meta or tensor.is_nested or tensor.is_conj() or tensor.is_neg())


class Bits:
    """`arrays` are views of contiguous CPU tensors and copies of the others. Names for one tensor share one array."""

    def __init__(self, state: State, arrays: list[np.ndarray] | None = None) -> None:
        """A caller that has the `arrays` of plain tensors already may give them, in the order of the names."""
        self.names = sorted(state)
        self.tensors = [state[name] for name in self.names]
        self.arrays = self._arrays() if arrays is None else arrays
        pairs = zip(self.names, self.tensors, strict=True)
        self.layout: Layout = tuple((name, dtype_name(tensor.dtype), tuple(tensor.shape)) for name, tensor in pairs)
        self.nbytes = sum(array.nbytes for array in self.arrays)

    def _arrays(self) -> list[np.ndarray]:
        arrays: list[np.ndarray] = []
        seen: dict[object, np.ndarray] = {}
        for name, tensor in zip(self.names, self.tensors, strict=True):
            if not is_plain(tensor):
                raise PatchError(f"{name} is not a plain tensor")
            if (where := place(tensor)) not in seen:
                seen[where] = words(tensor).cpu().numpy().ravel()
            arrays.append(seen[where])
        return arrays

    def hash(self) -> bytes:
        digest = xxhash.xxh3_128()
        for array in self.arrays:
            digest.update(array.data)
        return digest.digest()


@functools.lru_cache(maxsize=64)
def encode_layout(layout: Layout) -> bytes:
    text = json.dumps(layout, separators=(",", ":")).encode()
    if len(text) > MAX_LAYOUT_BYTES:
        raise PatchError(f"the tensors' names and shapes take more than {MAX_LAYOUT_BYTES} bytes")
    return zlib.compress(text, 9)


def decode_layout(data: memoryview, max_bytes: int = MAX_LAYOUT_BYTES) -> Layout:
    try:
        entries = json.loads(zlib.decompressobj().decompress(data, min(max_bytes, MAX_LAYOUT_BYTES)))
        layout = tuple((name, dtype, tuple(shape)) for name, dtype, shape in entries)
    except (zlib.error, ValueError, TypeError, RecursionError) as error:
        raise PatchError("the message's list of tensors is malformed or too long") from error
    for name, dtype, shape in layout:
        well_typed = type(name) is type(dtype) is str and all(type(size) is int and size >= 0 for size in shape)
        if not well_typed or len(shape) > _MAX_DIMENSIONS or math.prod(filter(None, shape)) > _MAX_ELEMENTS:
            raise PatchError("the message's list of tensors is malformed")
    return layout


def require_same_layout(left: Layout, left_name: str, right: Layout, right_name: str) -> None:
    if left == right:
        return
    sides = [{name: f"{dtype} {list(shape)}" for name, dtype, shape in layout} for layout in (left, right)]
    for name in sorted(sides[0].keys() | sides[1].keys()):
        here, there = (side.get(name, "missing") for side in sides)
        if here != there:
            raise PatchError(f"tensor {name} is {here} in {left_name} but {there} in {right_name}")
    raise PatchError(f"{left_name} and {right_name} list their tensors differently")
