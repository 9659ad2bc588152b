"""Writing files so that they are whole or absent, and reading files that may be neither."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from gst_cli.base.errors import InputError

TEMPORARY = ".*.tmp"


class DamagedFileError(InputError):
    """A file is truncated, altered or oversized."""

    def __init__(self, path: Path | str, problem: str) -> None:
        super().__init__(f"{path} is damaged: {problem}")


def check_version(path: Path | str, found: object, newest: int) -> None:
    if type(found) is not int or found < 1:
        raise DamagedFileError(path, "it has no format version")
    if found > newest:
        raise InputError(f"{path} has format version {found}, but this gst-run reads up to {newest}; upgrade gst-run")


def temporary_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.tmp")


def rename_durably(source: Path, target: Path) -> None:
    source.replace(target)
    if os.name == "posix":
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """None is replaced until all are on the disk, so a full one leaves the old set whole."""
    try:
        for path, data in contents.items():
            with temporary_name(path).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        for path in contents:
            rename_durably(temporary_name(path), path)
    finally:
        for path in contents:
            temporary_name(path).unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    write_together({path: data})


def may_replace(path: Path, is_ours: Callable[[Path], bool]) -> bool:
    return not os.path.lexists(path) or (path.is_file() and is_ours(path))


def require_ours(path: Path, is_ours: Callable[[Path], bool], advice: str = "move it away") -> None:
    """Before anything is written to a name that the user may have given to a file of their own."""
    if not may_replace(path, is_ours):
        raise InputError(f"{path} would be overwritten, and it is not as gst-run wrote it; {advice}")


def head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def read_at_most(path: Path, limit: int) -> bytes:
    """The whole file, whose size is checked before any of it is read."""
    if not path.is_file():
        raise DamagedFileError(path, "it is missing")
    if (size := path.stat().st_size) > limit:
        raise DamagedFileError(path, f"it has {size:,} bytes, where at most {limit:,} are expected")
    return path.read_bytes()


def import_from_current_folder() -> None:
    """A console script does not look for modules there."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def home_path(name: object) -> Path:
    """With ~ expanded. That of an unknown user stays, and so is reported as a path that is not there."""
    return Path(os.path.expanduser(str(name)))  # noqa: PTH111
