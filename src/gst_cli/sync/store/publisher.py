"""The trainer's end of a store."""

import os
from collections.abc import Collection, Mapping
from typing import Any, Self

import torch
from torch import Tensor

from gst_cli.base.bucket import Address, Bucket
from gst_cli.base.errors import InputError
from gst_cli.base.files import home_path
from gst_cli.sync import bits, protocol
from gst_cli.sync.bits import State
from gst_cli.sync.store import folder, lease, tensors
from gst_cli.sync.store.parts import Slice
from gst_cli.sync.store.writer import Model, Writer

MAX_ANCHORS = 256


class Publisher:
    """Adds versions to the store at a folder or an fsspec URL. One thread may use it at a time.

    It becomes the store's only publisher at its first `publish`, or on entering a `with` block, and stays so until it
    is closed or its process ends. docs/stores.md describes the arguments.
    """

    def __init__(
        self,
        store: Address,
        dtype: torch.dtype | None = torch.bfloat16,
        *,
        exact: Collection[str] = (),
        files: str | os.PathLike[str] | None = None,
        keep_anchors: int = 2,
        lease_seconds: float = 30.0,
        retry_seconds: float = 30.0,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if dtype not in (None, torch.bfloat16, torch.float16, torch.float32, torch.float64):
            raise InputError(f"dtype={dtype!r} must be a float type such as torch.bfloat16, or None to cast nothing")
        if not 2 <= keep_anchors <= MAX_ANCHORS:
            raise InputError(f"keep_anchors={keep_anchors} must be from 2 to {MAX_ANCHORS}")
        if not 0 < lease_seconds <= lease.MAX_SECONDS:
            raise InputError(f"lease_seconds={lease_seconds} must be above 0 and at most {lease.MAX_SECONDS}")
        self._dtype, self._exact = dtype, exact
        self._files = None if files is None else folder.side_files(home_path(os.fspath(files)))
        bucket = Bucket(store, storage_options, retry_seconds)
        self._writer = Writer(bucket, keeps_copy=True, keep_anchors=keep_anchors, lease_seconds=lease_seconds)

    def publish(self, state: State, description: bytes = b"", *, anchor: bool = False) -> int:
        """Gives the new version's number. `state` is neither changed nor kept.

        `description` reaches subscribers as it is. After any error the store is whole, and calling again is safe.
        """
        layout, flat = [], {}
        aliases: dict[str, str] = {}
        for name, *others in tensors.names_by_tensor(state):
            wanted = None if any(known in self._exact for known in (name, *others)) else self._dtype
            dtype = protocol.published_dtype(state[name].dtype, wanted)
            layout.append((name, bits.dtype_name(dtype), tuple(state[name].shape)))
            aliases |= dict.fromkeys(others, name)

        def fill(piece: Slice, out: Tensor) -> None:
            if piece.start == 0:  # one at a time, since a tensor that is not contiguous is copied
                flat["values"] = state[piece.name].detach().reshape(-1)
            out.copy_(flat["values"][piece.start : piece.stop])

        ordered = tuple(sorted(layout))
        if self._files is None:
            self._files = self._writer.files_beside(ordered)
        model = Model(ordered, fill, aliases, {}, self._files)
        return self._writer.add(model, bytes(description), anchor=anchor).number

    def close(self) -> None:
        """Let another publisher have the store, and free the copy."""
        self._writer.close()

    def __enter__(self) -> Self:
        self._writer.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
