"""A safetensors file that carries a description and its own checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from gst_cli.base import files
from gst_cli.base.errors import InputError
from gst_cli.base.files import DamagedFileError

MAX_HEADER_BYTES = 1 << 20
MAX_BYTES = 1 << 30
_KEY = "gst_policy"
_BLANK = b"0" * 64  # stands in for the checksum while the file is hashed


def encode(tensors: dict[str, Tensor], description: dict[str, Any], version: int) -> bytes:
    text = json.dumps({"format_version": version, "sha256": _BLANK.decode(), **description}, separators=(",", ":"))
    data = safetensors.torch.save(tensors, {_KEY: text})
    return data.replace(_BLANK, hashlib.sha256(data).hexdigest().encode(), 1)


def _read_header(path: Path, newest_version: int) -> tuple[dict[str, Any], int]:
    """The description, and the size that the file should have."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        text = file.read(length) if length <= MAX_HEADER_BYTES else b""
    try:
        header = json.loads(text)
        description = json.loads(header.pop("__metadata__")[_KEY])
        version, size = description["format_version"], max(int(entry["data_offsets"][1]) for entry in header.values())
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise InputError(f"{path} is not a policy.gst file, or its header is damaged") from None
    files.check_version(path, version, newest_version)
    return description, 8 + length + size


def read(path: Path, newest_version: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
    description, size = _read_header(path, newest_version)
    data = files.read_at_most(path, min(size, MAX_BYTES))
    checksum = ascii(description.get("sha256")).strip("'").encode()
    if (
        len(checksum) != len(_BLANK)
        or hashlib.sha256(data.replace(checksum, _BLANK, 1)).hexdigest().encode() != checksum
    ):
        raise DamagedFileError(path, "it is cut short" if len(data) < size else "its checksum does not match")
    try:
        return safetensors.torch.load(data), description
    except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise DamagedFileError(path, f"its tensors are malformed ({error})") from error
