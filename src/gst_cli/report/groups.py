"""Runs that differ only in their seed, and the dense group that each such group is held against."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gst_cli.report import labels
from gst_cli.report.runs import FINISHED, Run
from gst_cli.report.statistics import Array
from gst_cli.runs import identity
from gst_cli.runs.identity import ALGORITHM, METHOD, Identity, Settings

_METHODS = ("dense", "iterative", "circulant", "gst")


@dataclass(frozen=True, eq=False)
class Group:
    task: str
    label: str  # unique within the task
    settings: Settings
    keys: tuple[str, ...]  # the settings that set it apart
    runs: tuple[Run, ...]  # finished, one for each seed
    left_out: tuple[Run, ...]

    @property
    def is_dense(self) -> bool:
        return self.settings[METHOD] == "dense"

    @property
    def seeds_started(self) -> int:
        return len({run.draw for run in (*self.runs, *self.left_out)})

    def figures(self, name: str) -> Array:
        """[seeds]"""
        return np.array([run.figure(name) for run in self.runs])


def mark_repeats(runs: Sequence[Run]) -> list[Run]:
    """A seed that ran twice is no more evidence than once."""
    firsts: dict[tuple[Identity, object], Run] = {}
    marked = []
    for run in runs:
        first = firsts.setdefault((identity.identity(run.settings), run.draw), run) if run.status == FINISHED else run
        note = f"it has the seed and, in effect, the settings of {first.name}, which counts once"
        marked.append(run if first is run else replace(run, status="repeat", note=note))
    return marked


def _sortable(value: Any) -> tuple[int, Any]:
    if isinstance(value, tuple):
        return 3, [_sortable(part) for part in value]
    return (0, 0) if value is None else (2, value) if isinstance(value, str) else (1, value)


def _place(group: Group) -> tuple[Any, ...]:
    own, method = group.settings, group.settings[METHOD]
    task = [(key, _sortable(own[key])) for key in sorted(own) if key.startswith("env.")]
    rest = [(key, _sortable(own.get(key))) for key in group.keys]
    return own[identity.TASK], task, own[ALGORITHM], (*_METHODS, method).index(method), rest


def collect(runs: Sequence[Run]) -> list[Group]:
    """The groups that have a finished run, by task, with dense first. Repeats must have been marked."""
    members: dict[Identity, list[Run]] = defaultdict(list)
    for run in runs:
        members[identity.identity(run.settings)].append(run)
    kept = [alike for alike in members.values() if any(run.status == FINISHED for run in alike)]
    groups = []
    for alike, shown in zip(kept, labels.differences([alike[0].settings for alike in kept]), strict=True):
        own = alike[0].settings
        finished = sorted((run for run in alike if run.status == FINISHED), key=lambda run: run.seed or 0)
        left_out = tuple(run for run in alike if run.status != FINISHED)
        task, label = labels.task(own, shown), labels.group(own, shown)
        groups.append(Group(task, label, own, tuple(shown), tuple(finished), left_out))
    return sorted(groups, key=_place)


def _trial(group: Group) -> tuple[Any, ...]:
    return group.task, group.settings[ALGORITHM], group.settings.get("steps")


def baselines(groups: Sequence[Group]) -> dict[Group, list[Group]]:
    """The dense group that agrees in all but gst.*, or else all those of the same task, algorithm and steps."""
    exact, near = {}, defaultdict(list)
    for dense in (group for group in groups if group.is_dense):
        exact[identity.identity(dense.settings, without="gst.")] = [dense]
        near[_trial(dense)].append(dense)
    return {
        group: exact.get(identity.identity(group.settings, without="gst."), near[_trial(group)]) for group in groups
    }
