"""Columns of metrics.csv against steps, and those of several seeds on common steps."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gst_cli.base.files import DamagedFileError
from gst_cli.report.statistics import Array
from gst_cli.runs import metrics

TRAINING, EVALUATION, COMPRESSION = "episode_return", "eval_return", "compression_ratio"
CLOCK = "wall_seconds"  # which only an experiment's runs have as a curve
LARGEST = 1e100  # beyond it a variance overflows
_COLUMNS = (TRAINING, EVALUATION, COMPRESSION)
_KEPT_POINTS, _DRAWN_POINTS = 1001, 251


class Curve(NamedTuple):
    steps: Array  # [points]
    values: Array  # [points], or [seeds, points] once aligned


def _thinned(values: Array, points: int) -> Array:
    """Evenly, with both ends kept."""
    return values[np.linspace(0, len(values) - 1, min(points, len(values))).round().astype(int)]


def read(path: Path, last_step: float = math.nan) -> dict[str, Curve]:
    """By column, without missing values, and without the rows past `last_step`."""
    columns = metrics.read(path, ("step", *_COLUMNS))
    steps = columns.pop("step")
    if not (np.all(abs(steps) < LARGEST) and np.all(np.diff(steps) >= 0)):
        raise DamagedFileError(path, "its steps are missing or out of order; sort it by step")
    kept = dict.fromkeys(columns, _KEPT_POINTS) | {EVALUATION: len(steps)}  # a score may be made of those
    return {
        name: Curve(_thinned(steps[known], kept[name]), _thinned(column[known], kept[name]))
        for name, column in columns.items()
        if (known := (abs(column) < LARGEST) & ~(steps > last_step)).any()
    }


def align(curves: Sequence[Curve], *, hold: bool = False) -> Curve:
    """Over the steps that all cover, so that a mean is always of the same seeds. `hold` is for values that jump."""
    steps = functools.reduce(np.union1d, (curve.steps for curve in curves))
    start, end = max(curve.steps[0] for curve in curves), min(curve.steps[-1] for curve in curves)
    steps = _thinned(steps[(start <= steps) & (steps <= end)], _DRAWN_POINTS)
    if hold:
        return Curve(steps, np.array([values[np.searchsorted(own, steps, "right") - 1] for own, values in curves]))
    return Curve(steps, np.array([np.interp(steps, *curve) for curve in curves]))
