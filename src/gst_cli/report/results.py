"""From a folder to the figures of each group. Tables and plots are made of these."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gst_cli.base.errors import InputError
from gst_cli.report import groups, runs, statistics
from gst_cli.report.groups import Group
from gst_cli.report.runs import Run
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


@dataclass(frozen=True)
class Report:
    runs: Sequence[Run]  # those left out too
    results: Sequence[Result]
    margin: float

    @property
    def tasks(self) -> dict[str, list[Result]]:
        tasks = defaultdict(list)
        for result in self.results:
            tasks[result.group.task].append(result)
        return dict(tasks)


def _compare(group: Group, candidates: Sequence[Group], margin: float) -> tuple[Group | None, Estimate, str]:
    if group in candidates:
        return None, Estimate(), "baseline"
    if len(candidates) != 1:
        return None, Estimate(), "no single dense group" if candidates else "no dense group"
    sides = group.figures("final_return"), candidates[0].figures("final_return")
    return candidates[0], statistics.difference(*sides), statistics.verdict(*sides, margin)


def result_of(group: Group, candidates: Sequence[Group], margin: float) -> Result:
    """`candidates` are the groups that could be its baseline."""
    returns = group.figures("final_return")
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


def analyse(root: Path, margin: float = statistics.MARGIN) -> Report:
    if not (found := groups.mark_repeats(runs.find(root))):
        raise InputError(f"path={root} holds no runs; give a run's folder, or a folder above some")
    baselines = groups.baselines(groups.collect(found))
    return Report(found, [result_of(group, candidates, margin) for group, candidates in baselines.items()], margin)
