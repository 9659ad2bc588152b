"""Fetching CIFAR-10 once into the user's cache."""

import hashlib
import http.client
import os
import urllib.request
from pathlib import Path

from filelock import FileLock

from gst_cli.base.errors import InputError, notify
from gst_cli.base.files import rename_durably, temporary_name
from gst_cli.tasks.images.cifar import ARCHIVE

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
SIZE_BYTES = 170_052_171
SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
TIMEOUT_SECONDS = 30.0  # of silence, so a slow link still finishes


def cached_archive() -> Path:
    try:
        path = _cache() / ARCHIVE
        if not _is_whole(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_name(f"{ARCHIVE}.lock")):
                if not _is_whole(path):  # a parallel job may have fetched it meanwhile
                    _fetch(path)
    except (OSError, http.client.HTTPException, ValueError, RuntimeError) as error:
        problem = " ".join(str(error).split())
        raise InputError(
            f"cannot download CIFAR-10 from {URL}: {problem}; get the file another way and give env.data_dir=ITS_FOLDER"
        ) from error
    return path


def _cache() -> Path:
    given = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (given if given.is_absolute() else Path.home() / ".cache") / "gst-run"


def _is_whole(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size != SIZE_BYTES:
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == SHA256


def _fetch(path: Path) -> None:
    notify(f"downloading CIFAR-10 ({SIZE_BYTES / 1e6:.0f} MB) from {URL} to {path}, once")
    for abandoned in path.parent.glob(f".{path.name}.*.tmp"):
        abandoned.unlink(missing_ok=True)
    temporary = temporary_name(path)
    try:
        with urllib.request.urlopen(URL, timeout=TIMEOUT_SECONDS) as response, temporary.open("wb") as file:
            while chunk := response.read(2**16):
                if file.tell() + len(chunk) > SIZE_BYTES:
                    raise ValueError(f"it has more than the expected {SIZE_BYTES:,} bytes")
                file.write(chunk)
            if file.tell() < SIZE_BYTES:
                raise ValueError(f"it ended after {file.tell():,} of {SIZE_BYTES:,} bytes")
            file.flush()
            os.fsync(file.fileno())
        if not _is_whole(temporary):
            raise ValueError("its SHA-256 checksum is wrong")
        rename_durably(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
