"""Between tensors and the tapes that hold their addresses."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from gst_cli.kernels.tape import Place

Written = TypeVar("Written")
Table = Mapping[str, Tensor | None]
_MOST_TAPES = 32


def place(tensor: Tensor) -> Place:
    if not (tensor.is_cpu and tensor.is_contiguous() and tensor.dtype in (torch.float32, torch.bool)):
        raise ValueError("the fast path needs contiguous float32 weights on the CPU")
    return Place(tensor.data_ptr())


def tables_of(network: nn.Module) -> list[Table]:
    """The modules' own, which stay the same objects when a parameter or a buffer is replaced."""
    return [table for module in network.modules() for table in (module._parameters, module._buffers) if table]


class Tapes:
    """Keeps what was written for some tensors until one of them is replaced or moves, or a mask changes."""

    def __init__(self, tables: Iterable[Table]) -> None:
        self._tables = list(tables)
        self._seen: list[int] = []
        self._held: list[Tensor] = []  # so that no other tensor can come to lie at a seen address
        self._masks: list[Tensor] = []
        self._written: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[type, tuple[list[Table]]]:
        return Tapes, (self._tables,)

    def get(self, key: Hashable, write: Callable[[], Written]) -> Written:
        if self._state() != self._seen:
            tensors = [tensor for table in self._tables for tensor in table.values() if tensor is not None]
            self._held = [tensor.detach() for tensor in tensors]
            self._masks = [tensor for tensor in tensors if tensor.dtype == torch.bool]
            self._seen, self._written = self._state(), {}
        if key not in self._written:
            if len(self._written) == _MOST_TAPES:
                self._written.clear()
            self._written[key] = write()
        return self._written[key]

    def _state(self) -> list[int]:
        addresses = [tensor.data_ptr() for table in self._tables for tensor in table.values() if tensor is not None]
        return addresses + [mask._version for mask in self._masks]


class Layout:
    """Of float32 arrays that lie one after another."""

    def __init__(self, shapes: Iterable[Sequence[int]]) -> None:
        self.shapes = [tuple(shape) for shape in shapes]
        *self.starts, self.size = accumulate(map(math.prod, self.shapes), initial=0)


class Packed(Sequence[np.ndarray]):
    """Such arrays, each made only when it is asked for."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.flat = layout, np.empty(layout.size, np.float32)

    def __len__(self) -> int:
        return len(self.layout.shapes)

    def __getitem__(self, number: Any) -> Any:
        shape = self.layout.shapes[number]
        return self.flat[self.layout.starts[number] :][: math.prod(shape)].reshape(shape)
