"""Safetensors files whose size and checksum a manifest holds, and the split of a state into JSON and tensors."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from gst_cli.base import files
from gst_cli.base.files import DamagedFileError

_TENSOR, _ARRAY, _BYTES = "$tensor", "$array", "$bytes"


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


class Splitter:
    """Takes the tensors, arrays and bytes out of a state, leaving references. Each is kept once, and not copied."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[object, str] = {}

    def split(self, state: Any, path: str = "") -> Any:
        if isinstance(state, Tensor):
            return {_TENSOR: self._keep(state.detach().cpu().contiguous(), path)}
        if isinstance(state, np.ndarray):
            return {_ARRAY: self._keep(torch.tensor(state), path)}
        if isinstance(state, bytes):
            return {_BYTES: self._keep(torch.tensor(np.frombuffer(state, np.uint8)), path)}
        if isinstance(state, Mapping):
            return {key: self.split(value, f"{path}/{key}".lstrip("/")) for key, value in state.items()}
        if isinstance(state, list):
            return [self.split(value, f"{path}/{number}") for number, value in enumerate(state)]
        return state

    def _keep(self, tensor: Tensor, path: str) -> str:
        name = self._names.setdefault((tensor.data_ptr(), tensor.dtype, tensor.shape), path)
        if name == path:
            self.tensors[name] = tensor
        return name


def join(state: Any, tensors: Mapping[str, Tensor]) -> Any:
    if isinstance(state, list):
        return [join(value, tensors) for value in state]
    if not isinstance(state, dict):
        return state
    if _TENSOR in state:
        return tensors[state[_TENSOR]]
    if _ARRAY in state:
        return tensors[state[_ARRAY]].numpy()
    if _BYTES in state:
        return tensors[state[_BYTES]].numpy().tobytes()
    return {key: join(value, tensors) for key, value in state.items()}
