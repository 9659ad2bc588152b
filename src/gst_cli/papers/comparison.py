"""An experiment's runs as arms, each held against the first."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from gst_cli.base.errors import InputError
from gst_cli.papers.catalogue import Experiment
from gst_cli.report import results, statistics, tables
from gst_cli.report.curves import CLOCK, EVALUATION
from gst_cli.report.formats import Figure
from gst_cli.report.groups import Group
from gst_cli.report.results import Result
from gst_cli.report.runs import FINISHED, Run
from gst_cli.report.statistics import Estimate
from gst_cli.runs.identity import TASK

Arms = Mapping[str, Result]
Tasks = Mapping[str, Arms]  # by env


def compare(experiment: Experiment, runs: Sequence[Run]) -> Tasks:
    """Only the arms that have a finished run."""
    members: dict[str, dict[str, list[Run]]] = defaultdict(lambda: {arm: [] for arm in experiment.arms})
    for run in runs:
        env, arm, _ = run.name.split("/")
        members[env][arm].append(run)
    tasks, first = {}, next(iter(experiment.arms))
    for env, arms in members.items():
        if len({run.figure("steps") for own in arms.values() for run in own if run.status == FINISHED}) > 1:
            raise InputError(f"the runs of {experiment.name} on {env} differ in length, and cannot be compared")
        groups = {}
        for arm, own in arms.items():
            if finished := tuple(run for run in own if run.status == FINISHED):
                settings, left_out = finished[0].settings, tuple(run for run in own if run.status != FINISHED)
                groups[arm] = Group(settings[TASK], arm, settings, (), finished, left_out)
        baseline = [groups[first]] if first in groups else []
        if groups:
            tasks[env] = {arm: results.result_of(group, baseline, statistics.MARGIN) for arm, group in groups.items()}
    return tasks


def mean(result: Result, name: str) -> float:
    return float(result.group.figures(name).mean())


def relative_difference(result: Result) -> Estimate:
    """From the baseline's mean return, as a share of its size."""
    size = abs(result.baseline.figures("final_return").mean()) if result.baseline else 0
    return Estimate(*(gap / size for gap in result.difference)) if size else Estimate()


def share_of_baseline(tasks: Tasks, arm: str) -> Estimate:
    """The IQM of all the arm's runs, each as a share of its task's mean baseline, which must be positive."""
    sides = [(arms[arm].group, arms[arm].baseline) for arms in tasks.values()]
    return statistics.pooled_share([(own.figures("score"), base.figures("score")) for own, base in sides if base])


def mean_at(result: Result, step: int) -> float:
    """Of the seeds' evaluations at that very step. NaN unless all have one."""
    evaluations = (dict(zip(*run.curves.get(EVALUATION, ((), ())), strict=True)) for run in result.group.runs)
    return float(np.mean([by_step.get(step, math.nan) for by_step in evaluations]))


def in_points(estimate: Estimate, sign: str = "", decimals: int = 1) -> Figure:
    return tables.with_interval(Estimate(*(100 * number for number in estimate)), decimals, sign)


def percent(estimate: Estimate, sign: str = "", decimals: int = 1) -> Figure:
    value, space, interval = in_points(estimate, sign, decimals).partition(" ")
    return tables.MISSING if math.isnan(estimate.value) else Figure(f"{value}%{space}{interval}")


def altered(result: Result) -> list[str]:
    """The keys in which the runs are not what their arm's name says."""
    return sorted({key for run in result.group.runs for key in run.summary["altered"].split()})


def budget(result: Result) -> str:
    seeds, changes = tables.seeds(result.group), ", ".join(altered(result))
    text = f"{mean(result, 'steps'):,.0f} steps, {seeds} seed{'s' * (seeds != '1')}"
    if result.baseline and (theirs := tables.seeds(result.baseline)) != seeds:
        text += f" against {theirs}"
    return f"{text}; altered {changes}" if changes else text


def time_to_reach(result: Result, goal: float) -> tuple[int, float, float]:
    """How many seeds had an evaluation at the goal, and the median steps and seconds to it; infinite if too few had."""
    firsts = np.full((len(result.group.runs), 2), math.inf)
    for first, run in zip(firsts, result.group.runs, strict=True):
        if EVALUATION in run.curves and (reached := run.curves[EVALUATION].values >= goal).any():
            step = run.curves[EVALUATION].steps[reached.argmax()]
            first[:] = step, np.interp(step, *run.curves[CLOCK])
    steps, seconds = np.median(firsts, axis=0)
    return int(np.isfinite(firsts[:, 0]).sum()), float(steps), float(seconds)
