"""Lossless weight sync. Knows nothing of Hydra or RL."""

from gst_cli.sync.patch import apply_patch, encode_patch
from gst_cli.sync.wire import PatchError

__all__ = ["PatchError", "apply_patch", "encode_patch"]
