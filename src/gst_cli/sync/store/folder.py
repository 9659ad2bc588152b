"""Reading a Hugging Face model's folder, a slice at a time."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import safetensors
import torch
from torch import Tensor

from gst_cli.base import files
from gst_cli.base.errors import InputError
from gst_cli.base.files import DamagedFileError
from gst_cli.sync.bits import DTYPES, Layout
from gst_cli.sync.store import manifest
from gst_cli.sync.store.manifest import DTYPE_CODES, SHARD_INDEX
from gst_cli.sync.store.parts import Slice

SINGLE_SHARD = "model.safetensors"
_TRAINING_LOG = "trainer_state.json"  # it differs in every checkpoint, and one change sends all the files again
_DTYPE_NAMES = {code: name for name, code in DTYPE_CODES.items() if name in DTYPES}


class _Stored(NamedTuple):
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]


def side_files(folder: Path) -> dict[str, bytes]:
    """The config, the tokenizer and their like."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give the one that save_pretrained wrote")
    paths = sorted(path for path in folder.iterdir() if manifest.is_side_name(path.name) and path.is_file())
    paths = [path for path in paths if path.name != _TRAINING_LOG]
    if (size := sum(path.stat().st_size for path in paths)) > manifest.MAX_FILES_BYTES:
        largest = max(paths, key=lambda path: path.stat().st_size)
        raise InputError(
            f"the files beside the weights in {folder} have {size:,} bytes, and the limit is "
            f"{manifest.MAX_FILES_BYTES:,}; the largest is {largest.name}"
        )
    return {path.name: path.read_bytes() for path in paths}


def shard_names(folder: Path) -> list[str]:
    """Those that `from_pretrained` would open; failing that, all that are there."""
    if (folder / SINGLE_SHARD).is_file():
        return [SINGLE_SHARD]
    if (index := folder / SHARD_INDEX).exists():
        data = files.read_at_most(index, manifest.MAX_BYTES)
        try:
            names = sorted(set(json.loads(data)["weight_map"].values()))
            if names and all(map(manifest.is_shard_name, names)):
                return names
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            pass
        raise DamagedFileError(index, "it has no weight_map that names safetensors files in its own folder")
    if not (names := sorted(path.name for path in folder.iterdir() if manifest.is_shard_name(path.name))):
        raise InputError(f"{folder} has no .safetensors file; give the folder that save_pretrained wrote")
    return names


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _read_header(path: Path) -> dict[str, _Stored]:
    """The library checks the file, but it reads by mapping it, and then all that was read counts as memory in use."""
    try:
        with safetensors.safe_open(path, "numpy"), path.open("rb") as file:
            header = json.loads(file.read(length := int.from_bytes(file.read(8), "little")))
    except safetensors.SafetensorError as error:
        raise DamagedFileError(path, f"it is not a whole safetensors file ({error})") from None
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] not in _DTYPE_NAMES:
            raise InputError(f"tensor {name} in {path} is {entry['dtype']}, which a store cannot hold")
    return {
        name: _Stored(path, 8 + length + entry["data_offsets"][0], _DTYPE_NAMES[entry["dtype"]], tuple(entry["shape"]))
        for name, entry in header.items()
    }


class Shards:
    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        self.contents: dict[str, tuple[str, ...]] = {}
        self._tensors: dict[str, _Stored] = {}
        self._stamps: dict[Path, tuple[int, int]] = {}
        for name in names:
            if not (path := folder / name).is_file():
                raise DamagedFileError(path, "it is missing")
            self._stamps[path], found = _stamp(path.stat()), _read_header(path)
            if twice := sorted(found.keys() & self._tensors.keys()):
                raise InputError(f"tensor {twice[0]} is in both {self._tensors[twice[0]].path} and {name}")
            self._tensors |= found
            self.contents[name] = tuple(sorted(found))
        self.layout: Layout = tuple((name, held.dtype, held.shape) for name, held in sorted(self._tensors.items()))

    def fill(self, piece: Slice, out: Tensor) -> None:
        path, offset, dtype, _ = self._tensors[piece.name]
        raw = out if DTYPES[dtype] == out.dtype else torch.empty(len(out), dtype=DTYPES[dtype])
        with path.open("rb") as file:
            file.seek(offset + piece.start * raw.itemsize)
            file.readinto(raw.view(torch.uint8).numpy().data)
            if _stamp(os.fstat(file.fileno())) != self._stamps[path]:
                raise InputError(f"{path} changed while it was being read; wait until it is saved")
        if raw is not out:
            out.copy_(raw)
