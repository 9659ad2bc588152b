"""The numbers in a metrics.csv, as a run wrote it or as a spreadsheet saved it again."""

import contextlib
import csv
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gst_cli.base import files
from gst_cli.base.errors import InputError
from gst_cli.base.files import DamagedFileError

_NEWEST_FORMAT = 1
_MAX_BYTES = 1 << 30
_HEADER = re.compile(r'^(?:.*[,;\t|])? *"?step"? *(?:[,;\t|].*)?$', re.MULTILINE | re.IGNORECASE)
_GROUPED = re.compile(r"\s*[-−]?[1-9]\d{0,2}([,.])\d{3}\s*")  # a fraction, or thousands
_NO_VALUE = {"", "#n/a", "#num!", "n/a", "na", "-"}
_Lines = list[tuple[int, list[str]]]  # the cells of each, with its number


def _text(path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(files.read_at_most(path, _MAX_BYTES)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None


def _table(path: Path) -> tuple[list[str], _Lines]:
    """The columns' names, and the rows below them."""
    text = _text(path)
    if not (header := _HEADER.search(text)):
        raise DamagedFileError(path, "it has no header with a step column")
    above = text.count("\n", 0, header.start())
    delimiter = max(",;\t|", key=header[0].count)
    reader = csv.reader(io.StringIO(text[header.start() :]), delimiter=delimiter, skipinitialspace=True)
    try:
        names = [name.strip().lower() for name in next(reader)]
        lines = [(above + reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
    except csv.Error as error:
        raise DamagedFileError(path, f"line {above + reader.line_num}: {error}") from None
    while not names[-1]:
        names.pop()
    if lines and not text.endswith("\n") and not "".join(lines[-1][1][len(names) - 1 :]):
        lines.pop()  # the run was killed as it wrote this row
    for number, cells in lines:
        if len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
            raise DamagedFileError(path, f"line {number} has {len(cells)} cells under {len(names)} names")
    if not lines:
        raise DamagedFileError(path, "it has no rows")
    return names, lines


def _decimal_sign(lines: _Lines) -> str | None:
    """Going by the cells in which it cannot be grouping thousands. None if they have both."""
    if not any("," in "".join(cells) for _, cells in lines):
        return "."
    plain = " ".join(cell for _, cells in lines for cell in cells if not _GROUPED.fullmatch(cell))
    signs = set(re.findall(r"\d([,.])\d", plain)) or {"."}
    return signs.pop() if len(signs) == 1 else None


def read(path: Path, needed: Sequence[str], optional: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """The named columns. An empty cell is NaN."""
    names, lines = _table(path)
    decimal = _decimal_sign(lines)

    def number(line: int, name: str, cell: str) -> float:
        if not (grouped := _GROUPED.fullmatch(cell)) or grouped[1] == decimal:
            with contextlib.suppress(ValueError):
                return float(cell.replace(",", ".").replace("−", "-"))
        if cell.strip().lower() in _NO_VALUE:
            return math.nan
        problem = f"line {line} has {name}={cell!r}, which is no plain number; save it without number formats"
        raise DamagedFileError(path, problem)

    def column(name: str) -> np.ndarray:
        if names.count(name) != 1:
            raise DamagedFileError(path, f"it has {names.count(name) or 'no'} columns named {name}")
        place = names.index(name)
        return np.array([number(line, name, cells[place]) for line, cells in lines])

    version = float(column("format_version")[0])
    if not version.is_integer():
        raise DamagedFileError(path, f"line {lines[0][0]} has no format_version")
    files.check_version(path, int(version), _NEWEST_FORMAT)
    return {name: column(name) for name in (*needed, *(name for name in optional if name in names))}
