"""Columns of metrics.csv against steps, and those of several seeds on common steps."""

import csv
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gst_cli import files
from gst_cli.files import DamagedFileError
from gst_cli.report.statistics import Array

TRAINING, EVALUATION, COMPRESSION = "episode_return", "eval_return", "compression_ratio"
LARGEST = 1e100  # beyond it a variance overflows
_COLUMNS = ("step", "format_version", TRAINING, EVALUATION, COMPRESSION)
_NEWEST_FORMAT = 1
_MAX_BYTES = 1 << 30
_KEPT_POINTS, _DRAWN_POINTS = 1001, 251


class Curve(NamedTuple):
    steps: Array  # [points]
    values: Array  # [points], or [seeds, points] once aligned


def _thinned(values: Array, points: int) -> Array:
    """Evenly, with both ends kept."""
    return values[np.linspace(0, len(values) - 1, min(points, len(values))).round().astype(int)]


def read(path: Path) -> dict[str, Curve]:
    """By column, without missing values. A last row that was cut short is dropped."""
    lines = files.read_at_most(path, _MAX_BYTES).decode(errors="replace").split("\n")[:-1]
    if not any(map(str.strip, lines[1:])):
        raise DamagedFileError(path, "it has no rows")
    try:
        header = next(csv.reader(lines))
        table = np.loadtxt(lines[1:], delimiter=",", usecols=list(map(header.index, _COLUMNS)), ndmin=2)
        steps, versions, *columns = table.T
        version = int(versions[0])
    except (ValueError, OverflowError, csv.Error):
        raise DamagedFileError(path, "it is not the table that was written") from None
    files.check_version(path, version, _NEWEST_FORMAT)
    if not (np.all(abs(steps) < LARGEST) and np.all(np.diff(steps) >= 0)):
        raise DamagedFileError(path, "its steps are out of order")
    return {
        name: Curve(_thinned(steps[known], _KEPT_POINTS), _thinned(column[known], _KEPT_POINTS))
        for name, column in zip(_COLUMNS[2:], columns, strict=True)
        if (known := abs(column) < LARGEST).any()
    }


def align(curves: Sequence[Curve], *, hold: bool = False) -> Curve:
    """Over the steps that all cover, so that a mean is always of the same seeds. `hold` is for values that jump."""
    steps = functools.reduce(np.union1d, (curve.steps for curve in curves))
    start, end = max(curve.steps[0] for curve in curves), min(curve.steps[-1] for curve in curves)
    steps = _thinned(steps[(start <= steps) & (steps <= end)], _DRAWN_POINTS)
    if hold:
        return Curve(steps, np.array([values[np.searchsorted(own, steps, "right") - 1] for own, values in curves]))
    return Curve(steps, np.array([np.interp(steps, *curve) for curve in curves]))
