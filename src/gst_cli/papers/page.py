"""An experiment's tables and plots, for its own report and for the docs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gst_cli.papers import claims, comparison, records
from gst_cli.papers.catalogue import Experiment
from gst_cli.papers.comparison import Tasks, mean, percent
from gst_cli.report import formats, plots, results, statistics, tables
from gst_cli.report.formats import Figure, Row
from gst_cli.report.results import Result
from gst_cli.report.runs import Run
from gst_cli.report.statistics import Estimate
from gst_cli.runs.identity import ALGORITHM, METHOD

RULES = (
    f"Brackets hold {statistics.CONFIDENCE:.0%} intervals over seeds: Welch's for a difference, and otherwise "
    'bootstraps, which are too narrow with few seeds. "No drop" means that the interval rules out a loss of more than '
    f"{statistics.MARGIN:.0%}, with at least {statistics.MIN_SEEDS} seeds a side. A claim is reproduced if our mean "
    'reaches its figure and, where it speaks of no reward drop, that rule says so; "too few seeds to tell" does not '
    "reproduce it, and nor does an arm with a failed seed. Fewer steps or seeds than a claim needs, a model other than "
    "the one it names or altered settings give a figure, but test nothing."
)


def _scores(result: Result, decimals: int) -> dict[str, str]:
    classifies = result.group.settings[ALGORITHM] == "supervised"
    return {
        **(
            {"accuracy": percent(result.mean)}
            if classifies
            else {"final return": tables.with_interval(result.mean, decimals)}
        ),
        "against the first arm": percent(comparison.relative_difference(result), "+"),
        "verdict": result.verdict.replace("no dense group", "no baseline"),
        "average CR": percent(Estimate(result.compression_avg.value)),
        "stored values": tables.stored(result),
        **({} if classifies else {"traffic": tables.amount(result.sync_bytes, tables.BYTES)}),
        "time": tables.amount(result.wall_seconds, tables.SECONDS),
    }


def _syncs(result: Result) -> dict[str, str]:
    first, *others = (percent(Estimate(mean(result, name)), "", 2) for name in records.UNCHANGED)
    return {
        "accuracy": percent(result.mean),
        **dict(zip(("unchanged after 1 step", "8", "32"), (first, *others), strict=True)),
        "one sync": tables.amount(mean(result, "bytes_per_sync"), tables.BYTES),
        "utilisation": percent(Estimate(mean(result, "utilisation"))),
    }


def table(tasks: Tasks) -> list[Row]:
    rows = []
    for arms in tasks.values():
        decimals = tables.decimals_for(list(arms.values()))
        for arm, result in arms.items():
            names = {"task": result.group.task, "arm": arm, "steps": Figure(f"{mean(result, 'steps'):,.0f}")}
            figures = _syncs(result) if result.group.settings[ALGORITHM] == "grpo" else _scores(result, decimals)
            rows.append(names | {"seeds": tables.seeds(result.group)} | figures)
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def target_table(tasks: Tasks) -> list[Row]:
    """GST at its defaults against this project's target. Without a header if no task has both it and dense."""
    rows: list[Row] = []
    for arms in tasks.values():
        if "gst" in arms and (gst := arms["gst"]).baseline:
            share = Estimate(*(1 + gap for gap in comparison.relative_difference(gst)))
            lead = Figure(f"{100 * claims.lead_over_iterative(arms).value:.1f} points")
            figures = percent(Estimate(gst.compression_avg.value)), tables.stored(gst), lead, percent(share)
            rows.append([gst.group.task, comparison.budget(gst), *figures, claims.target_verdict(arms)])
    return rows and [
        ["task", "budget", "average CR", "stored values", "above iterative", "return, of dense", "target"],
        *rows,
    ]


def _trails(result: Result, rival: Result) -> bool:
    sides = result.group.figures("score"), rival.group.figures("score")
    return statistics.verdict(*sides, margin=0) == statistics.Verdict.DROP


def _lead_table(tasks: Tasks, first: str) -> list[Row]:
    """GST against each arm but the first, which the main table covers. Without a header if there is none."""
    rows: list[Row] = []
    for arms in tasks.values():
        for arm, other in arms.items():
            if "gst" in arms and arm not in (first, "gst"):
                gst = results.result_of(arms["gst"].group, [other.group], statistics.MARGIN)
                ahead = "gst" if _trails(other, gst) else arm if _trails(gst, other) else statistics.Verdict.UNDECIDED
                rows.append([gst.group.task, arm, percent(comparison.relative_difference(gst), "+"), ahead])
    return rows and [["task", "arm", "return of gst, against it", "ahead"], *rows]


def _time_table(tasks: Tasks, goals: Mapping[str, float]) -> list[Row]:
    rows: list[Row] = [["task", "arm", "return", "seeds that reach it", "median steps", "median time"]]
    for env, arms in tasks.items():
        for arm, result in arms.items():
            seeds, steps, seconds = comparison.time_to_reach(result, goals[env])
            medians = [tables.MISSING] * 2
            if math.isfinite(steps):
                medians = [Figure(f"{steps:,.0f}"), tables.amount(seconds, tables.SECONDS)]
            reach = Figure(f"{seeds} of {len(result.group.runs)}")
            rows.append([result.group.task, arm, Figure(f"{goals[env]:,.0f}"), reach, *medians])
    return rows


def _pooled_table(tasks: Tasks) -> list[Row]:
    """Of the arms that have equally many runs on every task, and a baseline that scores above 0. Else no header."""
    rows: list[Row] = []
    for arm in next(iter(tasks.values())) if len(tasks) > 1 else ():
        own = [arms[arm] for arms in tasks.values() if arm in arms]
        is_even = len(own) == len(tasks) and len({len(each.group.runs) for each in own}) == 1
        if is_even and all(each.baseline and each.baseline.figures("score").min() > 0 for each in own):
            ratio = sum(each.compression_avg.value for each in own) / len(own)
            rows.append([arm, percent(comparison.share_of_baseline(tasks, arm)), percent(Estimate(ratio))])
    return rows and [["arm", "IQM, of the first arm's mean", "average CR"], *rows]


def _published_table(tasks: Tasks, published: Mapping[str, Mapping[str, Mapping[int, float]]]) -> list[Row]:
    lengths = {env: max(mean(result, "steps") for result in arms.values()) for env, arms in tasks.items()}
    steps = sorted({step for env in tasks for own in published[env].values() for step in own if step <= lengths[env]})
    rows: list[Row] = []
    for env, arms in tasks.items() if steps else ():
        ours = {arm: {step: comparison.mean_at(result, step) for step in steps} for arm, result in arms.items()}
        for name, curve in (ours | {f"{name}, published": own for name, own in published[env].items()}).items():
            figures = (tables.with_interval(Estimate(curve.get(step, math.nan)), 0) for step in steps)
            rows.append([next(iter(arms.values())).group.task, name, *figures])
    return rows and [["task", "return after", *(f"{step:,} steps" for step in steps)], *rows]


def paragraphs(experiment: Experiment, tasks: Tasks) -> Iterator[str]:
    """Of Markdown: what the arms are, and how they did."""
    yield experiment.about
    yield formats.markdown(table(tasks))
    if (first := next(iter(experiment.arms))) != "gst" and (leads := _lead_table(tasks, first)):
        yield "`gst` against the other arms. One of two is ahead if the whole interval lies on its side of 0:"
        yield formats.markdown(leads)
    if pooled := _pooled_table(tasks):
        yield f"Over all runs on these {len(tasks)} tasks, with each task's seeds drawn apart for the interval:"
        yield formats.markdown(pooled)
    if experiment.published and (published := _published_table(tasks, experiment.published)):
        yield formats.markdown(published)
    if experiment.goals:
        if target := target_table(tasks):
            yield (
                f"The target for `gst` is an average CR of {claims.TARGET_RATIO:.0%}, {100 * claims.TARGET_LEAD:.0f} "
                f"points above iterative pruning on the standard timetable, at {claims.TARGET_RETURN:.0%} of the dense "
                "mean return."
            )
            yield formats.markdown(target)
        yield "Until the first evaluation at a fixed return:"
        yield formats.markdown(_time_table(tasks, experiment.goals))


def plots_of(experiment: Experiment) -> dict[str, tuple[str, plots.Panel]]:
    return plots.PLOTS | (plots.COST_PLOTS if experiment.goals else {})


def draw(tasks: Tasks, chosen: Mapping[str, tuple[str, plots.Panel]]) -> dict[str, bytes]:
    """By file name."""

    def drawn(result: Result) -> Result:
        """Only the baseline is drawn as dense."""
        method = "dense" if result.verdict == "baseline" else "other"
        group = replace(result.group, settings={**result.group.settings, METHOD: method})
        return replace(result, group=group)

    panels = [list(map(drawn, arms.values())) for arms in tasks.values()]
    return plots.draw({results[0].group.task: results for results in panels}, chosen)


def report(experiment: Experiment, runs: Sequence[Run], tasks: Tasks) -> dict[str, bytes]:
    """The files of an experiment's report, by name."""
    verdicts = [claims.HEADER, *claims.rows(experiment.name, tasks)]
    text = [f"# {experiment.title}", *paragraphs(experiment, tasks)]
    if verdicts[1:]:
        text += ["## Beside the paper", formats.markdown(verdicts)]
    text += [RULES, "Times are on each run's own clock, which a busy machine slows.", "## Plots"]
    text += [f"![{caption}]({name}.png)" for name, (caption, _) in plots_of(experiment).items()]
    if noted := [(run.name, run.status, run.note) for run in runs if run.note]:
        text += ["## Left out, or without curves", formats.markdown([("run", "status", "reason"), *noted])]
    texts = {
        "report.md": "\n\n".join(text) + "\n",
        "table.tex": "% Needs \\usepackage{booktabs}.\n" + formats.latex(table(tasks)),
        "claims.csv": formats.comma_separated(verdicts),
    }
    encoded = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    return encoded | records.encode(runs) | draw(tasks, plots_of(experiment))
