"""Safetensors files whose size and checksum a manifest holds, and the split of a state into JSON and tensors."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from gst_cli import files
from gst_cli.files import DamagedFileError

_REFERENCE = "$tensor"


def write(path: Path, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """Gives the file's entry for the manifest."""
    data = safetensors.torch.save(tensors)
    files.write_atomically(path, data)
    return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def read(path: Path, entry: Mapping[str, Any], limit: int) -> dict[str, Tensor]:
    data = files.read_at_most(path, min(entry["bytes"], limit))
    if hashlib.sha256(data).hexdigest() != entry["sha256"]:
        raise DamagedFileError(path, "it is cut short" if len(data) < entry["bytes"] else "its checksum does not match")
    return safetensors.torch.load(data)


def split(state: Any, tensors: dict[str, Tensor], path: str = "") -> Any:
    """Move copies of a state's tensors into `tensors`, leaving references in their place."""
    if isinstance(state, Tensor):
        tensors[path] = torch.empty(state.shape, dtype=state.dtype).copy_(state.detach())
        return {_REFERENCE: path}
    if isinstance(state, Mapping):
        return {key: split(value, tensors, f"{path}/{key}".lstrip("/")) for key, value in state.items()}
    return state


def join(state: Any, tensors: Mapping[str, Tensor]) -> Any:
    if not isinstance(state, dict):
        return state
    if _REFERENCE in state:
        return tensors[state[_REFERENCE]]
    return {key: join(value, tensors) for key, value in state.items()}
