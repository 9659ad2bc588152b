"""A state dict as the holder of a store's weights: matching the names, and changing all values or none."""

import tempfile
from collections.abc import Iterable

import numpy as np
import torch
import xxhash
from torch import Tensor

from gst_cli.sync import bits
from gst_cli.sync.bits import DTYPES, State, words
from gst_cli.sync.changes import Changes
from gst_cli.sync.store.manifest import Manifest
from gst_cli.sync.store.parts import Buffer, Part, Slice
from gst_cli.sync.store.reader import Rebuilt
from gst_cli.sync.wire import PatchError

SPOOL_BYTES = 1 << 26  # kept in memory; more goes to a temporary file


def names_by_tensor(state: State) -> list[list[str]]:
    """In the state's order, so a tied embedding's first name is the one that `save_pretrained` keeps."""
    groups: dict[object, list[str]] = {}
    for name, tensor in state.items():
        if not bits.is_plain(tensor) or hasattr(tensor, "full_tensor"):
            raise PatchError(f"{name} is not a plain tensor; gather a sharded model's full state dict first")
        groups.setdefault(bits.place(tensor) if tensor.numel() else name, []).append(name)
    return list(groups.values())


def _holds_exactly(own: torch.dtype, published: torch.dtype) -> bool:
    are_floats = all(dtype.is_floating_point and dtype.itemsize > 1 for dtype in (own, published))
    return own == published or (are_floats and own.itemsize > published.itemsize)


class Holder:
    """Either side may tie tensors that the other lists apart, and floats here may be wider than those published."""

    def __init__(self, state: State, manifest: Manifest) -> None:
        self._plan = manifest.plan
        published = {name: (dtype, shape) for name, dtype, shape in manifest.tensors}
        self._flat: dict[str, list[Tensor]] = {name: [] for name in published}
        self._strided: list[tuple[Tensor, Tensor]] = []  # a tensor that is not contiguous, and its stand-in
        self._tied_here: list[list[str]] = []
        self._inexact: set[Slice] = set()  # where writing only the changes would not do
        for names in names_by_tensor(state):
            tensor = state[names[0]].detach()
            if not (sources := sorted({manifest.aliases.get(name, name) for name in names} & published.keys())):
                raise PatchError(f"tensor {names[0]} is in the weights but missing in the store")
            if bits.is_expanded(tensor) and tensor.numel():
                raise PatchError(f"tensor {names[0]} is an expanded view, which cannot be changed in place")
            flat = tensor.contiguous().view(-1)
            self._strided += [] if tensor.is_contiguous() else [(tensor, flat)]
            self._tied_here += [sources] if len(sources) > 1 else []
            for source in sources:
                dtype, shape = published[source]
                if shape != tensor.shape or not _holds_exactly(tensor.dtype, DTYPES[dtype]):
                    own = f"{bits.dtype_name(tensor.dtype)} {list(tensor.shape)}"
                    raise PatchError(f"tensor {source} is {dtype} {list(shape)} in the store but {own} in the weights")
                self._flat[source].append(flat)
        if missing := [name for name, holders in self._flat.items() if not holders]:
            raise PatchError(f"tensor {missing[0]} is in the store but missing in the weights")

    def fill(self, piece: Slice, out: Tensor) -> None:
        first, *others = (flat[piece.start : piece.stop] for flat in self._flat[piece.name])
        out.copy_(first)
        for own in others if first.dtype == out.dtype else (first, *others):
            if not torch.equal(words(own), words(out.to(own))):
                self._inexact.add(piece)

    def become(self, version: Iterable[Rebuilt]) -> None:
        """Nothing is written until `version` has ended, and so been verified."""
        tied = {name: xxhash.xxh3_128() for names in self._tied_here for name in names}
        pending: list[tuple[Part, list[list[Changes]] | None]] = []
        with tempfile.SpooledTemporaryFile(SPOOL_BYTES) as spool:
            for part, state, _, edits in version:
                pending.append((part, edits if self._inexact.isdisjoint(part) else None))
                for piece, array in zip(part, state.arrays, strict=True):
                    if pending[-1][1] is None:
                        spool.write(array.data)
                    if piece.name in tied:
                        tied[piece.name].update(array.data)
            for names in self._tied_here:
                if len({tied[name].digest() for name in names}) > 1:
                    raise PatchError(f"{' and '.join(names)} are one tensor in the weights, but differ in the store")
            try:
                self._write(pending, spool)
            except BaseException:  # such as Ctrl-C: the old values are gone, so go forwards
                self._write(pending, spool)
                raise

    def _write(
        self, pending: list[tuple[Part, list[list[Changes]] | None]], spool: "tempfile.SpooledTemporaryFile[bytes]"
    ) -> None:
        spool.seek(0)
        buffer = Buffer(self._plan)
        for part, edits in pending:
            if edits is None:
                whole = buffer.view(part)
                for piece, array, values in zip(part, whole.arrays, whole.tensors, strict=True):
                    spool.readinto(array.view(np.uint8).data)
                    for flat in self._flat[piece.name]:
                        flat[piece.start : piece.stop].copy_(values)
            for step in edits or ():
                for piece, changes in zip(part, step, strict=True):
                    if len(changes.values):
                        self._edit(piece, changes)
        for tensor, flat in self._strided:
            tensor.copy_(flat.view(tensor.shape))

    def _edit(self, piece: Slice, changes: Changes) -> None:
        positions, values = changes
        for flat in self._flat[piece.name]:
            own = flat[piece.start : piece.stop]
            if own.is_cpu and own.dtype == piece.dtype:  # several times faster
                words(own).numpy().ravel()[positions] = values
            else:
                where = positions if isinstance(positions, slice) else torch.from_numpy(positions)
                new = torch.from_numpy(values).to(own.device)
                if own.dtype == piece.dtype:
                    words(own).view(-1)[where] = new
                else:
                    own[where] = new.view(piece.dtype).to(own.dtype)
            torch.autograd.graph.increment_version(flat)
