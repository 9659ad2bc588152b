"""From a folder to the figures of each group. Tables and plots are made of these."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gst_cli.base.errors import InputError
from gst_cli.report import curves, groups, runs, statistics
from gst_cli.report.groups import Group
from gst_cli.report.runs import Run
from gst_cli.report.scores import LAST, Score
from gst_cli.report.statistics import Estimate


@dataclass(frozen=True, eq=False)
class Result:
    group: Group
    mean: Estimate
    interquartile_mean: Estimate
    compression_avg: Estimate
    stored_values_avg: float
    sync_bytes: float
    wall_seconds: float
    baseline: Group | None
    difference: Estimate
    verdict: str  # a statistics.Verdict, or why there is none
    score: Score = LAST  # of which `mean` and the other returns are
    is_on_front: bool = False

    @property
    def success_rate(self) -> float:
        """A task may speak of success only when it comes, so a seed with no rate counts as 0 beside the others."""
        rates = self.group.figures("final_success_rate")
        return math.nan if np.isnan(rates).all() else float(np.nan_to_num(rates).mean())


@dataclass(frozen=True)
class Report:
    runs: Sequence[Run]  # those left out too
    results: Sequence[Result]
    margin: float
    score: Score = LAST

    @property
    def tasks(self) -> dict[str, list[Result]]:
        tasks = defaultdict(list)
        for result in self.results:
            tasks[result.group.task].append(result)
        return dict(tasks)

    @property
    def unevenly_scored(self) -> list[str]:
        """The tasks whose scores rest on evaluations at different steps."""

        def timetables(results: list[Result]) -> set[bytes]:
            own = (run.curves[curves.EVALUATION].steps for result in results for run in result.group.runs)
            return {steps[steps > 0].tobytes() for steps in own}

        return [] if self.score == LAST else [task for task, own in self.tasks.items() if len(timetables(own)) > 1]


def _is_on_front(result: Result, results: Sequence[Result]) -> bool:
    """Whether no other group of its task is as good in both score and average CR, and better in one."""
    own = result.mean.value, result.compression_avg.value
    others = ((other.mean.value, other.compression_avg.value) for other in results)
    return not math.isnan(own[1]) and not any(x >= own[0] and y >= own[1] and (x, y) != own for x, y in others)


def _compare(group: Group, candidates: Sequence[Group], margin: float) -> tuple[Group | None, Estimate, str]:
    if group in candidates:
        return None, Estimate(), "baseline"
    if len(candidates) != 1:
        return None, Estimate(), "no single dense group" if candidates else "no dense group"
    sides = group.figures("score"), candidates[0].figures("score")
    return candidates[0], statistics.difference(*sides), statistics.verdict(*sides, margin)


def result_of(group: Group, candidates: Sequence[Group], margin: float) -> Result:
    """`candidates` are the groups that could be its baseline."""
    returns = group.figures("score")
    return Result(
        group,
        statistics.bootstrap(returns),
        statistics.bootstrap(returns, statistics.interquartile_mean),
        statistics.bootstrap(group.figures("compression_avg")),
        float(group.figures("stored_values_avg").mean()),
        float(group.figures("sync_bytes").mean()),
        float(group.figures("wall_seconds").mean()),
        *_compare(group, candidates, margin),
    )


def analyse(root: Path, margin: float = statistics.MARGIN, score: Score = LAST) -> Report:
    if not (found := groups.mark_repeats(runs.find(root, score))):
        raise InputError(f"path={root} holds no runs; give a run's folder, or a folder above some")
    baselines = groups.baselines(groups.collect(found))
    plain = Report(found, [result_of(group, candidates, margin) for group, candidates in baselines.items()], margin)
    tasks = plain.tasks
    placed = [replace(own, score=score, is_on_front=_is_on_front(own, tasks[own.group.task])) for own in plain.results]
    return Report(found, placed, margin, score)
