"""CIFAR-10's binary version. A record is a label byte, then red, green and blue planes of 32×32 bytes."""

import gzip
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import xxhash

from gst_cli.base.errors import InputError
from gst_cli.tasks.images.decoding import printable
from gst_cli.tasks.images.splits import Fit, Splits

ARCHIVE, FOLDER = "cifar-10-binary.tar.gz", "cifar-10-batches-bin"
TRAINING = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
TEST, META = "test_batch.bin", "batches.meta.txt"
BATCHES = (*TRAINING, TEST)
PICKLED = ("cifar-10-python.tar.gz", "cifar-10-batches-py", "data_batch_1")
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
RECORD_BYTES = 1 + 3 * 32 * 32
MAX_FILE_BYTES = 2**30


@dataclass
class Records:
    images: np.ndarray  # uint8 [records, 32, 32, 3]
    labels: np.ndarray

    def load(self, indices: np.ndarray, fit: Fit) -> np.ndarray:
        return np.ascontiguousarray(self.images[indices])


def find(path: Path) -> Path | None:
    """The archive or the folder of batches that `path` is or holds."""
    if path.is_file():
        return path
    for folder in (path, path / FOLDER):
        if any((folder / name).exists() for name in BATCHES):
            return folder
    return path / ARCHIVE if (path / ARCHIVE).is_file() else None


def refuse_pickled(folder: Path) -> None:
    if any((folder / name).exists() for name in PICKLED):
        raise _pickled(folder)


def read(path: Path) -> Splits:
    files = _read_archive(path) if path.is_file() else _read_folder(path)
    if missing := [name for name in BATCHES if name not in files]:
        raise _refusal(path, f"lacks {', '.join(missing)}")
    digest = xxhash.xxh3_64()
    for name in BATCHES:
        digest.update(xxhash.xxh3_64_digest(files[name]))
    classes = _classes(path / META, files[META]) if META in files else CLASSES
    return Splits(classes, _records(path, files, TRAINING), _records(path, files, (TEST,)), digest.hexdigest())


def _read_folder(folder: Path) -> dict[str, bytes]:
    files = {}
    for name in (*BATCHES, META):
        if (path := folder / name).is_file():
            _check_size(path, path.stat().st_size)
            files[name] = path.read_bytes()
    return files


def _read_archive(path: Path) -> dict[str, bytes]:
    """Read into memory, so nothing is written beside the archive."""
    files = {}
    try:
        with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in PICKLED:
                    raise _pickled(path)
                if name in (*BATCHES, META) and member.isfile() and (file := archive.extractfile(member)):
                    _check_size(path / name, member.size)
                    files[name] = file.read()
            while stream.read(2**20):  # gzip checks its CRC only at the end
                pass
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise _refusal(path, "is cut short, damaged or no .tar.gz archive") from error
    return files


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise _refusal(path, f"has {size:,} bytes, where at most {MAX_FILE_BYTES:,} are expected")


def _records(path: Path, files: dict[str, bytes], names: tuple[str, ...]) -> Records:
    rows = np.concatenate([_rows(path / name, files[name]) for name in names])
    return Records(rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, 0].astype(np.int64))


def _rows(path: Path, data: bytes) -> np.ndarray:
    if not data or len(data) % RECORD_BYTES:
        raise _refusal(path, f"has {len(data):,} bytes, which is not one or more whole {RECORD_BYTES}-byte records")
    rows = np.frombuffer(data, np.uint8).reshape(-1, RECORD_BYTES)
    if (label := rows[:, 0].max()) >= len(CLASSES):
        raise _refusal(path, f"has the label {label}, where 0 to 9 are expected")
    return rows


def _classes(path: Path, data: bytes) -> tuple[str, ...]:
    names = tuple(printable(line.strip()) for line in data.splitlines() if line.strip())
    if len(names) != len(CLASSES):
        raise InputError(f"{printable(path)} names {len(names)} classes; give 10, one on each line, or remove the file")
    return names


def _refusal(path: Path, problem: str) -> InputError:
    return InputError(f"{printable(path)} {problem}; give a whole copy of {ARCHIVE}, packed or unpacked")


def _pickled(path: Path) -> InputError:
    return InputError(
        f"{printable(path)} holds the Python version of CIFAR-10, whose pickles could run code; "
        f"get the binary version, {ARCHIVE}, or leave env.data_dir unset to download it"
    )
