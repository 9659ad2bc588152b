"""The two ends of a sync. Only bytes pass between them."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gst_cli.sync import patch, snapshot
from gst_cli.sync.bits import Bits, State
from gst_cli.sync.wire import Kind, PatchError, Reader

_EXPONENTS = {"bfloat16": 0x7F80, "float16": 0x7C00, "float32": 0x7F80_0000, "float64": 0x7FF << 52}


class NonFiniteWeightsError(ValueError):
    """The weights hold NaN or infinity, and were not published."""


def _require_finite(state: Bits) -> None:
    for (name, dtype, _), array in zip(state.layout, state.arrays, strict=True):
        exponent = _EXPONENTS.get(dtype)
        if exponent and np.maximum.reduce(array & exponent, initial=0) == exponent:
            raise NonFiniteWeightsError(f"{name} is not finite in {dtype}")


class Publisher:
    """Sends a snapshot first and whenever the description changes. In between it sends patches, if `patches`.

    Floating-point weights go out as `dtype`, except those named in `exact`.
    """

    def __init__(self, dtype: torch.dtype, *, patches: bool, exact: Collection[str] = ()) -> None:
        self._dtype = dtype
        self._patches = patches
        self._exact = exact
        self._last: Bits | None = None
        self._spare: Bits | None = None  # the version before the last, whose memory the next one reuses
        self._description = b""

    @torch.no_grad()
    def publish(self, weights: State, description: bytes) -> bytes:
        """Weights with one description must have the same names and shapes."""
        last = self._last if description == self._description else None
        if last and self._spare:
            new = self._spare
            torch._foreach_copy_(new.tensors, [weights[name] for name in new.names])
        else:
            new = Bits({name: self._cast(name, tensor) for name, tensor in weights.items()})
        _require_finite(new)
        message = patch.encode(last, new, "entropy") if last and self._patches else snapshot.encode(new, description)
        self._last, self._spare, self._description = new, last, description
        return message

    def _cast(self, name: str, tensor: Tensor) -> Tensor:
        dtype = self._dtype if tensor.is_floating_point() and name not in self._exact else tensor.dtype
        return torch.empty(tensor.shape, dtype=dtype).copy_(tensor)

    def state_dict(self) -> dict[str, Any]:
        weights = dict(zip(self._last.names, self._last.tensors, strict=True)) if self._last else {}
        return {"weights": weights, "description": self._description.decode()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._last, self._spare = Bits(state["weights"]) if state["weights"] else None, None
        self._description = state["description"].encode()


class Receiver:
    """Holds the weights of the last good message."""

    def __init__(self) -> None:
        self.weights: dict[str, Tensor] = {}
        self.description = b""
        self._bits: Bits | None = None

    def receive(self, message: bytes) -> None:
        reader = Reader(message)
        if reader.kind is Kind.SNAPSHOT:
            self._hold(*snapshot.decode(reader))
        elif self._bits is None:
            raise PatchError("a patch arrived before any snapshot")
        else:
            patch.apply(self._bits, reader)

    def _hold(self, weights: dict[str, Tensor], description: bytes) -> None:
        self.weights, self.description, self._bits = weights, description, Bits(weights)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "description": self.description.decode()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._hold(state["weights"], state["description"].encode())
