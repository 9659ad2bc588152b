"""An experiment's figures, seed by seed: taken from its runs, and kept in scores.csv and curves.csv."""

import csv
import math
import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gst_cli.base import files
from gst_cli.papers.jobs import Plan
from gst_cli.report import formats, runs
from gst_cli.report.curves import CLOCK, COMPRESSION, EVALUATION, Curve
from gst_cli.report.runs import FINISHED, Run
from gst_cli.runs import folder, metrics
from gst_cli.runs.identity import ALGORITHM, METHOD, TASK

FORMAT_VERSION = 1
SCORES, CURVES = "scores.csv", "curves.csv"
UNCHANGED = ("unchanged_after_1", "unchanged_after_8", "unchanged_after_32")
_NAMES = ("env", "arm", "seed")
_SETTINGS = (TASK, ALGORITHM, METHOD)
_TEXTS = ("experiment", "budget", "altered", "command", "commit", "processor", "weights_sha256")
_FIGURES = (
    *("steps", "final_return", "compression_avg", "compression_final", "covered_share", "parameters_dense"),
    *("sync_bytes", "sync_bytes_dense", "bytes_per_sync", "utilisation", *UNCHANGED, CLOCK),
)
_CURVES = (EVALUATION, COMPRESSION, CLOCK)


def command(words: Iterable[str]) -> str:
    return shlex.join(["gst-run", *words])


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _number(text: str | None) -> float:
    return float(text or "nan")


def _curves(columns: Mapping[str, Sequence[float] | np.ndarray]) -> dict[str, Curve]:
    """At the start and at each evaluation."""
    table = np.array([columns[name] for name in ("step", *_CURVES)])
    steps, *figures = table[:, (table[0] == 0) | np.isfinite(table[1])]
    known = {name: (column, np.isfinite(column)) for name, column in zip(_CURVES, figures, strict=True)}
    return {name: Curve(steps[kept], column[kept]) for name, (column, kept) in known.items() if kept.any()}


def _from_metrics(columns: Mapping[str, np.ndarray]) -> dict[str, float]:
    figures, steps = {}, columns["step"]
    for name in columns.keys() & UNCHANGED:  # a span's figure is new at its multiples
        if (is_new := (steps > 0) & (steps % int(name.rpartition("_")[2]) == 0)).any():
            figures[name] = statistics.fmean(columns[name][is_new])
    sent, syncs = (float(columns[name][-1] - columns[name][0]) for name in ("sync_bytes", "syncs"))
    return figures | {"bytes_per_sync": sent / syncs if syncs else math.nan}  # after the first anchor


def _public(word: str) -> str:
    """The figures are meant for sharing, and the places of a user's folders are not."""
    key, _, value = word.partition("=")
    is_place = key.lstrip("+") in ("env.data_dir", "--config-dir")
    return (
        f"{key}=DIR"
        if is_place or (key.endswith("algo.model") and files.home_path(value.strip("'\"")).is_dir())
        else word
    )


def take(plan: Plan, sweep: Path, name: str) -> Run:
    """The job ENV/ARM/SEED, in whatever state it is."""
    run, (words, config) = runs.read(sweep / name, name), plan.jobs[name]
    if run.status == FINISHED and run.figure("steps") != config.steps:
        run = replace(run, status="unfinished", note=f"it has not been lengthened to {config.steps:,} steps")
    about = {
        "experiment": plan.experiment.name,
        "budget": plan.budget,
        "altered": " ".join(plan.altered[name]),
        "command": command(map(_public, (*plan.flags, *words))),
    }
    if run.status != FINISHED:
        return replace(run, seed=config.seed, summary=about, curves={})
    if run.note:  # its metrics cannot be read
        return replace(run, summary={**run.summary, **about})
    columns = metrics.read(sweep / name / folder.METRICS, ("step", "sync_bytes", "syncs", *_CURVES), UNCHANGED)
    return replace(run, summary={**run.summary, **about, **_from_metrics(columns)}, curves=_curves(columns))


def _whole(number: float) -> float:
    return int(number) if number.is_integer() else number


def encode(taken: Sequence[Run]) -> dict[str, bytes]:
    """By file name. A run that did not finish keeps its row, without figures."""
    scores: list[list[Any]] = [[*_NAMES, "status", *_SETTINGS, *_FIGURES, *_TEXTS, "format_version"]]
    points: list[list[Any]] = [[*_NAMES, "step", *_CURVES]]
    for run in taken:
        names, figures = run.name.split("/"), (_whole(run.figure(name)) for name in _FIGURES)
        scores.append(
            [
                *names,
                run.status,
                *map(run.settings.get, _SETTINGS),
                *figures,
                *map(run.summary.get, _TEXTS),
                FORMAT_VERSION,
            ]
        )
        by_step = [dict(zip(*map(np.ndarray.tolist, run.curves.get(name, ())), strict=True)) for name in _CURVES]
        points += [[*names, int(step), *(values.get(step) for values in by_step)] for step in by_step[-1]]
    return {name: formats.comma_separated(rows).encode() for name, rows in ((SCORES, scores), (CURVES, points))}


def read(directory: Path) -> list[Run]:
    """What `encode` wrote."""
    points: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in _rows(directory / CURVES):
        for column in ("step", *_CURVES):
            points["/".join(row[key] for key in _NAMES)][column].append(_number(row[column]))
    found = []
    for row in _rows(directory / SCORES):
        files.check_version(directory / SCORES, int(row["format_version"]), FORMAT_VERSION)
        name, settings = "/".join(row[key] for key in _NAMES), {key: row[key] for key in _SETTINGS}
        summary = {key: row[key] for key in _TEXTS} | {key: _number(row[key]) for key in _FIGURES}
        found.append(Run(name, row["status"], "", int(row["seed"]), settings, summary, _curves(points[name])))
    return found
