"""What the report's tables hold: rounded for readers, and in full for programs."""

import math
from collections.abc import Mapping, Sequence

from gst_cli.report import labels, runs
from gst_cli.report.formats import Figure, Row
from gst_cli.report.groups import Group
from gst_cli.report.results import Report, Result
from gst_cli.report.scores import LAST
from gst_cli.report.statistics import Estimate
from gst_cli.runs.identity import ALGORITHM, METHOD, TASK

FORMAT_VERSION = 1
MISSING = Figure("n/a")
BYTES = {"TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1}
SECONDS = {"h": 3600, "min": 60, "s": 1}
_ESTIMATES = ("return_mean", "return_iqm", "difference")


def decimals_for(results: Sequence[Result]) -> int:
    """Three digits of a task's largest return."""
    largest = max(abs(result.mean.value) for result in results) or 1
    return min(max(2 - math.floor(math.log10(largest)), 0), 8)


def with_interval(estimate: Estimate, decimals: int, sign: str = "") -> Figure:
    value, low, high = (f"{number:{sign}z.{decimals}f}" for number in estimate)
    if math.isnan(estimate.low):
        return MISSING if math.isnan(estimate.value) else Figure(value)
    return Figure(f"{value} [{low}, {high}]")


def amount(value: float, units: Mapping[str, float]) -> Figure:
    if math.isnan(value):
        return MISSING
    unit = next((unit for unit, size in units.items() if value >= size), list(units)[-1])
    return Figure(f"{value / units[unit]:.{0 if unit == 'B' else 1}f} {unit}")


def stored(result: Result) -> Figure:
    """A wider network reaches a high CR more easily, so this stands beside it."""
    return MISSING if math.isnan(values := result.stored_values_avg) else Figure(f"{values:,.0f}")


def seeds(group: Group) -> Figure:
    counted = len(group.runs)
    return Figure(counted if counted == group.seeds_started else f"{counted} of {group.seeds_started}")


def _rounded(result: Result, decimals: int) -> list[str]:
    group, ratio = result.group, result.compression_avg.value
    return [
        group.task,
        group.label,
        seeds(group),
        with_interval(result.mean, decimals),
        with_interval(result.interquartile_mean, decimals),
        with_interval(result.difference, decimals, "+"),
        result.verdict,
        MISSING if math.isnan(ratio) else Figure(f"{ratio:z.1%}"),
        stored(result),
        amount(result.sync_bytes, BYTES),
        amount(result.wall_seconds, SECONDS),
    ]


def readable(report: Report) -> list[Row]:
    header = ["task", "group", "seeds", "mean return", "IQM", "minus dense", "verdict"]
    header += ["avg. CR", "stored", "traffic", "time"]
    if report.score != LAST:
        header[3] = f"mean {report.score.name}"
    rows, success, against = [header], ["success"], ["against"]
    for results in report.tasks.values():
        decimals = decimals_for(results)
        rows += [_rounded(result, decimals) for result in results]
        success += [MISSING if math.isnan(rate := result.success_rate) else Figure(f"{rate:.0%}") for result in results]
        against += [result.baseline.label if result.baseline else "" for result in results]
    telling = [column for column in (success, against) if set(column[1:]) - {MISSING, "", "dense"}]
    return [[*row, *more] for row, *more in zip(rows, *telling, strict=True)]


def _setting(value: object) -> object:
    return labels.text(value) if isinstance(value, bool | tuple) else value


def of_groups(report: Report) -> list[list[object]]:
    always = [TASK, ALGORITHM, METHOD, "steps"]
    keys = always + labels.ordered({key for result in report.results for key in result.group.keys} - set(always))
    estimates = [f"{name}{end}" for name in _ESTIMATES for end in ("", "_low", "_high")]
    rest = ["baseline", "verdict", "margin", "compression_avg", "sync_bytes", "wall_seconds", "stored_values_avg"]
    rest += ["score", "success_rate", "on_front"]
    rows: list[list[object]] = [["task", "group", "seeds", "seeds_started", *estimates, *rest, *keys, "format_version"]]
    for result in report.results:
        group = result.group
        rows.append(
            [
                *(group.task, group.label, len(group.runs), group.seeds_started),
                *(*result.mean, *result.interquartile_mean, *result.difference),
                *(result.baseline and result.baseline.label, result.verdict, report.margin),
                *(result.compression_avg.value, result.sync_bytes, result.wall_seconds, result.stored_values_avg),
                *(report.score.name, result.success_rate, _setting(result.is_on_front)),
                *(_setting(group.settings.get(key)) for key in keys),
                FORMAT_VERSION,
            ]
        )
    return rows


def of_runs(report: Report) -> list[list[object]]:
    groups = (result.group for result in report.results)
    names = {run: (group.task, group.label) for group in groups for run in (*group.runs, *group.left_out)}
    rows: list[list[object]] = [["run", "status", "note", "task", "group", "seed", *runs.FIGURES, "format_version"]]
    for run in report.runs:
        task, label = names.get(run, (run.settings.get(TASK), None))
        figures = map(run.figure, runs.FIGURES)
        rows.append([run.name, run.status, run.note, task, label, run.seed, *figures, FORMAT_VERSION])
    return rows
