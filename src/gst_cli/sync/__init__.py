"""Lossless weight sync. Knows nothing of Hydra or RL."""

from gst_cli.base.bucket import StoreUnavailableError
from gst_cli.sync.patch import apply_patch, encode_patch
from gst_cli.sync.protocol import NonFiniteWeightsError
from gst_cli.sync.store.errors import (
    DamagedStoreError,
    EmptyStoreError,
    MissedPatchError,
    StalePatchError,
    StoreBusyError,
)
from gst_cli.sync.store.publisher import Publisher
from gst_cli.sync.store.subscriber import Subscriber, Update
from gst_cli.sync.wire import PatchError

__all__ = [
    "DamagedStoreError",
    "EmptyStoreError",
    "MissedPatchError",
    "NonFiniteWeightsError",
    "PatchError",
    "Publisher",
    "StalePatchError",
    "StoreBusyError",
    "StoreUnavailableError",
    "Subscriber",
    "Update",
    "apply_patch",
    "encode_patch",
]
