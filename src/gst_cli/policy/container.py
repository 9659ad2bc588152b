"""A safetensors file that carries a description and its own checksum. Reading one needs only NumPy."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gst_cli.base import files
from gst_cli.base.errors import InputError
from gst_cli.base.files import DamagedFileError

if TYPE_CHECKING:
    from torch import Tensor

MAX_HEADER_BYTES = 1 << 20
MAX_BYTES = 1 << 30
_KEY = "gst_policy"
_BLANK = b"0" * 64  # stands in for the checksum while the file is hashed
_TYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8", "I64": "<i8", "U8": "u1"}


class Stored(NamedTuple):
    array: np.ndarray  # bf16, which NumPy lacks, comes as float32
    dtype: str  # as safetensors names it


class _Header(NamedTuple):
    description: dict[str, Any]
    entries: dict[str, Any]
    start: int  # of the tensors
    end: int


def encode(tensors: dict[str, "Tensor"], description: dict[str, Any], version: int) -> bytes:
    import safetensors.torch

    text = json.dumps({"format_version": version, "sha256": _BLANK.decode(), **description}, separators=(",", ":"))
    data = safetensors.torch.save(tensors, {_KEY: text})
    return data.replace(_BLANK, hashlib.sha256(data).hexdigest().encode(), 1)


def _header_end(opening: bytes) -> int:
    length = int.from_bytes(opening[:8], "little")
    return 8 + (length if length <= MAX_HEADER_BYTES else 0)


def _header(opening: bytes, name: Path | str, newest_version: int) -> _Header:
    start = _header_end(opening)
    try:
        entries = json.loads(opening[8:start])
        description = json.loads(entries.pop("__metadata__")[_KEY])
        version, size = description["format_version"], max(int(entry["data_offsets"][1]) for entry in entries.values())
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise InputError(f"{name} is not a policy.gst file, or its header is damaged") from None
    files.check_version(name, version, newest_version)
    return _Header(description, entries, start, start + size)


def read(path: Path, newest_version: int) -> bytes:
    """The whole file, once its header and size have been checked."""
    header = _header(files.head(path, _header_end(files.head(path, 8))), path, newest_version)
    return files.read_at_most(path, min(header.end, MAX_BYTES))


def _tensor(body: memoryview, entry: dict[str, Any]) -> Stored:
    array = np.frombuffer(body[slice(*entry["data_offsets"])], _TYPES[entry["dtype"]]).reshape(entry["shape"])
    if entry["dtype"] == "BF16":
        return Stored(np.asarray(array.astype(np.uint32) << 16).view(np.float32), "BF16")
    return Stored(array.astype(array.dtype.newbyteorder("=")), entry["dtype"])


def decode(data: bytes, name: Path | str, newest_version: int) -> tuple[dict[str, Stored], dict[str, Any]]:
    description, entries, start, end = _header(data, name, newest_version)
    checksum = ascii(description.get("sha256")).strip("'").encode()
    if (
        len(checksum) != len(_BLANK)
        or hashlib.sha256(data.replace(checksum, _BLANK, 1)).hexdigest().encode() != checksum
    ):
        raise DamagedFileError(name, "it is cut short" if len(data) < end else "its checksum does not match")
    try:
        sizes = [last - first for first, last in (entry["data_offsets"] for entry in entries.values())]
        if min(sizes) < 0 or sum(sizes) != len(data) - start:
            raise ValueError("they do not fill the file")
        return {key: _tensor(memoryview(data)[start:], entry) for key, entry in entries.items()}, description
    except (KeyError, ValueError, TypeError, OverflowError) as error:
        raise DamagedFileError(name, f"its tensors are malformed ({error})") from error
