"""The two ends of a sync. Only bytes pass between them: numbered updates one way, acknowledgements the other.

A store's two ends follow the rules here and send the same messages, for a few megabytes of the weights at a time.
"""

import functools
from collections.abc import Collection, Iterable

import numpy as np
import torch
from torch import Tensor

from gst_cli.base.state import Stateful
from gst_cli.kernels.jit import Kernel, kernel
from gst_cli.sync import patch, quantized, snapshot, wire
from gst_cli.sync.bits import Bits, Layout, State, require_same_layout
from gst_cli.sync.lossy import Lossy
from gst_cli.sync.wire import Kind, PatchError, Reader

NO_VERSION = 0  # of a receiver that needs an anchor
_MAX_EARLY = 4096  # how far ahead of its turn a patch is kept
_EXPONENTS = {"bfloat16": 0x7F80, "float16": 0x7C00, "float32": 0x7F80_0000, "float64": 0x7FF << 52}


class NonFiniteWeightsError(ValueError):
    """The weights hold NaN or infinity, and were not published."""


@functools.cache
def _surveyor(word_bytes: int) -> Kernel:
    @kernel(str(word_bytes))
    def survey(old: np.ndarray, new: np.ndarray, exponent: int) -> tuple[int, bool]:
        changed, overflowed = 0, False
        for i in range(len(new)):
            changed += old[i] != new[i]
            overflowed |= new[i] & exponent == exponent
        return changed, overflowed

    return survey


def _count_changes(old: Bits, new: Bits) -> dict[str, int]:
    """By tensor. The same pass refuses weights that are not finite."""
    counts = {}
    for (name, dtype, _), before, after in zip(new.layout, old.arrays, new.arrays, strict=True):
        counts[name], overflowed = _surveyor(after.itemsize)(before, after, _EXPONENTS.get(dtype, 0))
        if overflowed and dtype in _EXPONENTS:
            raise NonFiniteWeightsError(f"{name} is not finite in {dtype}")
    return counts


@functools.cache
def _largest_exponent(word_bytes: int) -> Kernel:
    narrow = getattr(np, f"int{8 * word_bytes}")  # left to itself, Numba would widen each value to 64 bits

    @kernel(str(word_bytes))
    def largest_exponent(words: np.ndarray, exponent: int) -> int:
        largest = narrow(0)
        for i in range(len(words)):
            largest = max(largest, narrow(words[i] & narrow(exponent)))
        return largest

    return largest_exponent


def is_finite(words: np.ndarray, dtype: str) -> bool:
    """Of bit patterns. It is many times faster than counting the changes too."""
    exponent = _EXPONENTS.get(dtype)
    return not exponent or _largest_exponent(words.itemsize)(words, exponent) != exponent


def published_dtype(own: torch.dtype, wanted: torch.dtype | None) -> torch.dtype:
    """Only floats are cast, and not those of one byte, which would grow."""
    return wanted if wanted and own.is_floating_point and own.itemsize > 1 else own


def anchor_is_shorter(patch_bytes: Iterable[int], anchor_bytes: int) -> bool:
    """Whether a receiver that needs all these patches is better off with whole weights."""
    return sum(patch_bytes) > anchor_bytes


def _has_shapes(weights: State, layout: Layout) -> bool:
    return {name: tensor.shape for name, tensor in weights.items()} == {name: shape for name, _, shape in layout}


def _update(version: int, message: bytes) -> bytes:
    return wire.seal(Kind.UPDATE, (wire.varint(version), wire.varint(len(message)), message))


def read_acknowledgement(message: bytes) -> int:
    reader = Reader(message)
    if reader.kind is not Kind.ACKNOWLEDGEMENT:
        raise PatchError("the message is not an acknowledgement")
    return reader.number()


class Publisher(Stateful):
    """Numbers the published weights, and keeps the recent patches for receivers that lag.

    Floating-point weights go out as `dtype`, except those named in `exact`. With no `encoding` there are no patches,
    and every version is an anchor.
    """

    saved = ("version", "_weights", "description", "_patches", "lossy")

    def __init__(
        self, dtype: torch.dtype, encoding: str | None, *, exact: Collection[str] = (), lossy: Lossy | None = None
    ) -> None:
        self.version = NO_VERSION
        self.published: Bits | None = None
        self.lossy = lossy
        self._dtype = dtype
        self._encoding = encoding
        self._exact = exact
        self._spare: Bits | None = None  # the version before the last, whose memory the next one reuses
        self.description = b""
        self._patches: list[bytes] = []  # up to the current version
        self._anchor: bytes | None = None

    @torch.no_grad()
    def publish(self, weights: State, description: bytes) -> dict[str, int] | None:
        """Gives the values changed in each tensor, or None if the description is new and so all are.

        Weights with one description must have the same names and shapes, or PatchError is raised.
        """
        last = self.published if description == self.description else None
        if last and self._spare and _has_shapes(weights, last.layout):
            new = self._spare
            torch._foreach_copy_(new.tensors, [weights[name] for name in new.names])
        else:
            new = Bits({name: self._cast(name, tensor) for name, tensor in weights.items()})
            if last:
                require_same_layout(last.layout, "the published weights", new.layout, "the new")
        changed = _count_changes(last or new, new)
        if last is None or self._encoding is None:
            self._patches = []
            if self.lossy:
                self.lossy.restart(new)
        elif self.lossy:
            message = self.lossy.encode(last, new, self._encoding)
            changed = _count_changes(last, new)
            self._remember(message, new)
        else:
            self._remember(patch.encode(last, new, self._encoding), new)
        self.version += 1
        self.published, self._spare, self.description, self._anchor = new, last, description, None
        return changed if last else None

    def compile_kernels(self) -> None:
        """Compile or load what a patch between versions like the current one needs, before it is timed."""
        assert self.published
        for dtype in {tensor.dtype for tensor in self.published.tensors} if self._encoding else ():
            old, new = ({"w": torch.arange(64).clamp(min=floor).to(dtype)} for floor in (0, 2))
            patch.apply_patch(old, patch.encode_patch(old, new, str(self._encoding)))

    def _cast(self, name: str, tensor: Tensor) -> Tensor:
        dtype = published_dtype(tensor.dtype, None if name in self._exact else self._dtype)
        return torch.empty(tensor.shape, dtype=dtype).copy_(tensor)

    def _remember(self, message: bytes, result: Bits) -> None:
        """Patches are dropped once an anchor is the shorter way to catch up."""
        self._patches.append(_update(self.version + 1, message))
        while len(self._patches) > 1 and anchor_is_shorter(map(len, self._patches), result.nbytes):
            del self._patches[0]

    def updates_since(self, version: int) -> list[bytes]:
        """The messages that bring a receiver from a version to the current one."""
        assert self.published
        behind = self.version - version
        if version != NO_VERSION and behind <= len(self._patches):
            return self._patches[len(self._patches) - behind :]
        self._anchor = self._anchor or _update(self.version, snapshot.encode(self.published, self.description))
        return [self._anchor]

    def forget_through(self, version: int) -> None:
        """Every receiver has this version."""
        del self._patches[: max(len(self._patches) - (self.version - version), 0)]
        if version == self.version:
            self._anchor = None

    @property
    def _weights(self) -> dict[str, Tensor]:
        return dict(zip(self.published.names, self.published.tensors, strict=True)) if self.published else {}

    @_weights.setter
    def _weights(self, weights: dict[str, Tensor]) -> None:
        self.published, self._spare, self._anchor = Bits(weights) if weights else None, None, None


class Receiver(Stateful):
    """Holds a version that was published, whatever arrives and in whatever order."""

    saved = ("version", "weights", "description", "_early")

    def __init__(self) -> None:
        self.version = NO_VERSION
        self.weights: dict[str, Tensor] = {}
        self.description = b""
        self._bits = Bits({})
        self._early: dict[int, bytes] = {}

    def receive(self, update: bytes) -> bytes:
        """Gives the acknowledgement. A damaged message raises PatchError and changes nothing."""
        envelope = Reader(update)
        if envelope.kind is not Kind.UPDATE:
            raise PatchError("the message is not an update")
        version, message = envelope.number(), envelope.sized()
        envelope.finish()
        reader = Reader(message)
        if version > self.version and reader.kind is Kind.SNAPSHOT:
            self._hold(version, *snapshot.decode(reader))
        elif self.version != NO_VERSION and version == self.version + 1:
            self._apply(reader)
        elif self.version < version <= self.version + _MAX_EARLY:
            self._early[version] = bytes(message)
        while self.version != NO_VERSION and self.version + 1 in self._early:
            self._apply(Reader(self._early.pop(self.version + 1)))
        self._early = {number: early for number, early in self._early.items() if number > self.version}
        return wire.seal(Kind.ACKNOWLEDGEMENT, [wire.varint(self.version)])

    def catch_up(self) -> list[bytes]:
        """The updates that bring a new receiver to where this one is: an anchor, and the patches that came early."""
        anchor = {self.version: snapshot.encode(self._bits, self.description)} if self.version != NO_VERSION else {}
        return [_update(version, message) for version, message in (anchor | self._early).items()]

    def _apply(self, reader: Reader) -> None:
        try:
            (quantized if reader.kind is Kind.QUANTIZED else patch).apply(self._bits, reader)
        except PatchError:  # it arrived whole and in turn, so the weights here are not what the publisher thinks
            self.version, self._early = NO_VERSION, {}
        else:
            self.version += 1

    def _hold(self, version: int, weights: dict[str, Tensor], description: bytes) -> None:
        self.version, self.weights, self.description, self._bits = version, weights, description, Bits(weights)

    def _loaded(self) -> None:
        self._bits = Bits(self.weights)
