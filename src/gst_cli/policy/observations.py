"""A user's file of observations: NumPy's .npy or .npz, or a table in text with one observation to a line."""

import csv
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from gst_cli.base.errors import InputError
from gst_cli.base.spaces import Spaces, flaw

_KEYS = ("observations", "observation", "obs")
_ADVICE = "save an array of numbers with numpy.save, or a CSV with one observation to a line"
_NOTHING = re.compile(r'[\s,;"]*|\s*#+(\s.*)?')  # a comment has a space, which a spreadsheet's #N/A has not
_NUMBER = re.compile(r"[-+−]?\.?\d|[-+]?(nan|inf)$", re.IGNORECASE)  # how one starts


def _array(path: Path) -> np.ndarray:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            names = loaded.files if len(loaded.files) == 1 else [key for key in _KEYS if key in loaded]
            if names:
                return np.asarray(loaded[names[0]])
            held = ", ".join(loaded.files) or "nothing"
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged or holds pickled objects, which are never loaded; {_ADVICE}") from error
    raise InputError(f"{path} holds {held}; name the array of observations `observations`")


def _cells(path: Path) -> list[tuple[int, list[str]]]:
    """With their line numbers, and without blank lines and comments."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as that") from None
    numbered = [(n, line) for n, line in enumerate(lines, 1) if not _NOTHING.fullmatch(line)]
    last = numbered[-1][1] if numbered else ""
    mark = next((mark for mark in "\t;,|" if mark in last), None)
    try:
        return [
            (n, next(csv.reader([line], delimiter=mark, skipinitialspace=True)) if mark else line.split())
            for n, line in numbered
        ]
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}); {_ADVICE}") from error


def _table(path: Path, size: int) -> np.ndarray:
    rows: list[list[float]] = []
    has_index, numbering = False, [str(column) for column in range(size)]
    for number, given in _cells(path):
        cells = [cell.strip() for cell in given]
        while not cells[-1] and len(cells) > size:
            cells.pop()
        # Before the first observation come titles and the columns' names, which pandas makes 0, 1, 2…
        is_words = not any(map(_NUMBER.match, cells))
        if not rows and (is_words or cells == ["", *numbering] or (cells == numbering and size > 2)):
            has_index = len(cells) == size + 1 and not cells[0]
            continue
        if len(cells) - has_index != size:
            raise InputError(f"line {number} of {path} has {len(cells)} values, but an observation has {size}")
        try:
            rows.append([float(cell) for cell in cells[has_index:]])
        except ValueError as error:
            raise InputError(f"line {number} of {path}: {error}; write numbers like -1234.5") from None
    return np.array(rows).reshape(-1, size)


def read(path: Path, spaces: Spaces) -> np.ndarray:
    """As the flat, centred rows that a network takes. Any leading axes, such as episodes and steps, are joined."""
    suffix, shape, size = path.suffix.lower(), spaces.observation_shape, spaces.observation_size
    if not path.exists():
        raise InputError(f"observations={path} does not exist")
    if suffix not in (".npy", ".npz", ".csv", ".tsv", ".txt") or not path.is_file():
        raise InputError(f"observations={path} must be a .npy, .npz, .csv, .tsv or .txt file; {_ADVICE}")
    array = _array(path) if suffix in (".npy", ".npz") else _table(path, size)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path} holds values of type {array.dtype}; {_ADVICE}")
    if not array.size:
        raise InputError(f"{path} holds no observations")
    if size > 1 and array.shape[-len(shape) :] != shape and array.shape[-1:] != (size,):
        raise InputError(f"{path} has shape {array.shape}, but the policy takes observations of shape {shape}")
    rows = array.reshape(-1, size)
    if spaces.images:
        if not ((rows >= 0) & (rows <= 255) & (rows == np.rint(rows))).all():
            raise InputError(f"{path} must hold pixels as the task gives them, in whole numbers from 0 to 255")
        return rows.astype(np.uint8)
    with np.errstate(over="ignore"):
        rows = spaces.centred(rows)
    if problem := flaw(rows):
        raise InputError(f"{path} must hold finite numbers, but {problem}")
    return rows
