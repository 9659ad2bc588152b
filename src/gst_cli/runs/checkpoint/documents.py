"""JSON files with a format version and a checksum. They need no PyTorch, so a command can read them first."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gst_cli.base import files
from gst_cli.base.files import DamagedFileError

FORMAT_VERSION = 3
MAX_BYTES = 16 << 20
CONFIG = "config.json"
MANIFEST = "manifest.json"


def _encode(content: Any, version: int = FORMAT_VERSION) -> bytes:
    text = json.dumps(content, separators=(",", ":"))
    checksum = hashlib.sha256(text.encode()).hexdigest()
    return f'{{"format_version":{version},"sha256":"{checksum}","content":{text}}}\n'.encode()


def write(path: Path, content: Any) -> None:
    files.write_atomically(path, _encode(content))


def read_versioned(path: Path, newest_version: int) -> tuple[dict[str, Any], bytes]:
    """Any JSON object with a `format_version` that this release knows, and the bytes that it was read from."""
    data = files.read_at_most(path, MAX_BYTES)
    try:
        document = json.loads(data)
        version = document["format_version"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise DamagedFileError(path, "it is not the JSON that was written") from None
    files.check_version(path, version, newest_version)
    return document, data


def read(path: Path) -> Any:
    return read_with_version(path)[0]


def read_with_version(path: Path) -> tuple[Any, int]:
    document, data = read_versioned(path, FORMAT_VERSION)
    if _encode(document.get("content"), document["format_version"]) != data:
        raise DamagedFileError(path, "its checksum does not match")
    return document["content"], document["format_version"]


def step_folder(directory: Path, step: int) -> Path:
    return directory / f"step-{step:012d}"


def saved_steps(directory: Path) -> list[int]:
    """Newest first."""
    steps = (path.name.removeprefix("step-") for path in directory.glob("step-*"))
    return sorted((int(step) for step in steps if step.isdecimal()), reverse=True)


def manifests(directory: Path) -> Iterator[dict[str, Any]]:
    """Those that are whole, newest first."""
    for step in saved_steps(directory):
        with contextlib.suppress(DamagedFileError):
            yield read(step_folder(directory, step) / MANIFEST)
