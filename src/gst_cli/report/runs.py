"""Find the runs below a folder and read each, whatever state it is in."""

import math
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gst_cli.base.errors import InputError
from gst_cli.base.files import DamagedFileError
from gst_cli.report import curves
from gst_cli.report.curves import Curve
from gst_cli.report.scores import LAST, Score
from gst_cli.runs import folder, identity, settings
from gst_cli.runs.checkpoint import documents
from gst_cli.runs.identity import Settings

FINISHED = "finished"
SIZE = "algo.parameters"  # no key: only a report gives it to a run
FIGURES = (
    *("final_return", "compression_avg", "compression_final", "sync_bytes", "wall_seconds", "stored_values_avg"),
    *("score", "final_success_rate"),
)


@dataclass(frozen=True, eq=False)
class Run:
    name: str  # its folder, relative to the report's
    status: str  # only a FINISHED run counts
    note: str = ""  # why it does not count, or why it has no curves
    seed: int | None = None
    settings: Settings = field(default_factory=dict)  # those that bear on the result
    summary: Mapping[str, Any] = field(default_factory=dict)
    curves: Mapping[str, Curve] = field(default_factory=dict)
    fingerprint: str | None = None  # of the weights that it started from
    lineage: str | None = None  # of their run, but for its seed

    @property
    def draw(self) -> tuple[int | None, str | None]:
        """What makes it a sample of its own within its group."""
        return self.seed, self.fingerprint

    def figure(self, name: str) -> float:
        """A number of the summary; NaN if it has none."""
        if name == "stored_values_avg" and name not in self.summary:  # CR is defined by it
            return self.figure("parameters_dense") * (1 - self.figure("compression_avg"))
        if name == "score" and name not in self.summary:
            return self.figure("final_return")
        value = self.summary.get(name, math.nan)
        return float(value) if type(value) in (int, float) and abs(value) < curves.LARGEST else math.nan


def _natural(name: str) -> tuple[list[str | int], str]:
    """Job 2 comes before job 10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)], name


def _is_run(directory: Path) -> bool:
    has_config = any((directory / name).exists() for name in (settings.RESOLVED, settings.COMPOSED))
    return has_config or all((directory / name).exists() for name in (folder.SUMMARY, folder.METRICS))


def _walk(root: Path) -> Iterator[tuple[Path, OSError | None]]:
    """Each run once, and each folder that cannot be looked into. Links go last, so a run keeps its own name."""
    seen = set(root.resolve().parents)
    waiting = deque([root])
    while waiting:
        directory = waiting.pop()
        try:
            if (real := directory.resolve()) in seen:
                continue
            seen.add(real)
            if _is_run(directory):
                yield directory, None
                continue
            for entry in sorted(directory.iterdir()):
                if entry.is_dir():
                    waiting.appendleft(entry) if entry.is_symlink() else waiting.append(entry)
        except OSError as error:
            yield directory, error


def _read_summary(path: Path) -> dict[str, Any]:
    summary, _ = documents.read_versioned(path, folder.SUMMARY_VERSION)
    if summary.get("status") not in (FINISHED, "failed", "interrupted"):
        raise DamagedFileError(path, "it has no known status")
    return summary


def _reason(error: object, directory: Path) -> str:
    """Without the folder's path, so that a report reads the same wherever its runs lie."""
    return str(error).replace(f"{directory}{os.sep}", "")


def _with_outcome(run: Run, directory: Path) -> Run:
    if not (directory / folder.SUMMARY).exists():
        return replace(run, note=f"it has no {folder.SUMMARY}: it is waiting or running, or was killed")
    summary = _read_summary(directory / folder.SUMMARY)
    run = replace(run, status=summary["status"], summary=summary)
    steps = run.figure("steps")
    if run.status != FINISHED:
        stop = "it stopped before its end" if math.isnan(steps) else f"it stopped at step {steps:,.0f}"
        return replace(run, note=str(summary.get("error") or stop))
    if math.isnan(run.figure("final_return")):
        return replace(run, status="not finite", note="its final_return is not a finite number")
    try:
        return replace(run, curves=curves.read(directory / folder.METRICS, steps))  # an extension logs on
    except (InputError, OSError) as error:
        return replace(run, note=_reason(error, directory))


def _with_settings(run: Run, values: Settings) -> Run:
    own = identity.effective(values)
    if values[identity.ALGORITHM] == "supervised":  # a run that has no fingerprint goes by its images' place
        own["env.data_dir"] = values["env.data_dir"] or "downloaded"
    # .hydra/ does not have what a run records.
    fingerprint = values.get(identity.FINGERPRINT) or run.summary.get("init_fingerprint")
    lineage = values.get(identity.LINEAGE) or run.summary.get("init_lineage")
    return replace(run, seed=own.pop("seed"), settings=own, fingerprint=fingerprint, lineage=lineage)


def _with_one_source(runs: list[Run]) -> Iterator[Run]:
    """Runs that start from the seeds of one experiment are one group, named after the folder that holds those."""
    places = defaultdict(list)
    names: dict[str, str] = {}
    for run in runs:
        if run.lineage and identity.INIT in run.settings:
            places[run.lineage].append(Path(run.settings[identity.INIT]).absolute())
    for lineage, paths in places.items():
        name = "/".join(Path(os.path.commonpath(paths)).parts[1:][-2:])
        names[lineage] = f"{name}#{lineage[:6]}" if not name or name in names.values() else name
    for run in runs:
        yield (
            replace(run, settings={**run.settings, identity.INIT: names[run.lineage]}) if run.lineage in names else run
        )


def _scored(run: Run, score: Score) -> Run:
    """The last evaluation is in the summary, so only the other scores need the curves."""
    if run.status != FINISHED or score == LAST:
        return run
    if (evaluations := run.curves.get(curves.EVALUATION)) is None or evaluations.steps[-1] != run.figure("steps"):
        return replace(run, status="no curve", note=run.note or f"its {folder.METRICS} lacks the last evaluation")
    return replace(run, summary={**run.summary, "score": score.of(evaluations)})


def _with_one_place(runs: list[Run]) -> Iterator[Run]:
    """A fingerprint says little to a reader, so each set of images is named after the first place where it lay."""
    places: dict[str, str] = {}
    for run in runs:
        own = dict(run.settings)
        if (mark := own.pop(identity.DATA, None)) and (place := own.get("env.data_dir")):
            own["env.data_dir"] = places.setdefault(mark, f"{place}#{mark[-6:]}" if place in places.values() else place)
        yield replace(run, settings=own)


def _with_sizes(runs: list[Run]) -> Iterator[Run]:
    """Equal settings can mean other networks: an earlier release had fewer encoders, or a task's module has changed."""

    def shaping(run: Run) -> identity.Identity:
        return identity.identity(run.settings, only="env.") | identity.identity(run.settings, only="algo.")

    own = {run: int(size) for run in runs if not math.isnan(size := run.figure("parameters_dense"))}
    sizes = defaultdict(set)
    for run, size in own.items():
        sizes[shaping(run)].add(size)
    for run in runs:
        is_ambiguous = run in own and len(sizes[shaping(run)]) > 1
        yield replace(run, settings={**run.settings, SIZE: own[run]}) if is_ambiguous else run


def read(directory: Path, name: str) -> Run:
    run = Run(name, "unfinished")
    try:
        values = settings.read(directory)
        run = _with_settings(run, values)
        run = _with_outcome(run, directory)
        if run.status == FINISHED and not math.isnan(steps := run.figure("steps")):
            return _with_settings(run, values | identity.lengthening(values, int(steps)))  # .hydra/ knows of no resume
        return run
    except (ValueError, OSError) as error:
        is_later = type(error) is InputError  # damage is a subclass
        return replace(run, status="later format" if is_later else "unreadable", note=_reason(error, directory))


def find(root: Path, score: Score = LAST) -> list[Run]:
    """In the order of their names. `root` may itself be a run."""
    found = []
    for directory, error in _walk(root):
        name = directory.relative_to(root).as_posix()
        found.append(Run(name, "unreadable", str(error.strerror)) if error else read(directory, name))
    named = _with_one_source(list(_with_one_place(sorted(found, key=lambda run: _natural(run.name)))))
    return [_scored(run, score) for run in _with_sizes(list(named))]
