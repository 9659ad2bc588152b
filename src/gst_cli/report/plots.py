"""Learning curves, CR over training, and return against what it costs, each with a panel for every task."""

import io
import logging
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from gst_cli.report import curves, looks, statistics
from gst_cli.report.formats import printable
from gst_cli.report.looks import OTHER, Look
from gst_cli.report.results import Result
from gst_cli.report.statistics import Estimate
from gst_cli.runs.identity import ALGORITHM

MAX_PANELS = 60
SUFFIXES = ("png", "pdf")
_ENOUGH_EVALUATIONS = 5
STYLE = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.92",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 5,
    "legend.frameon": False,
    "legend.handlelength": 2.4,
    "pdf.fonttype": 42,  # TrueType: publishers refuse the default Type 3
    "text.parse_math": False,
}
_LETTER_INCHES, _LINE_INCHES = 0.066, 0.17
Looks = Mapping[str, Look]
Panel = Callable[[Axes, Sequence[Result], Looks], None]


def _score(results: Sequence[Result]) -> str:
    return "accuracy" if results[0].group.settings[ALGORITHM] == "supervised" else "return"


def _minutes(result: Result, steps: statistics.Array) -> statistics.Array:
    """That the seeds took for them, on average."""
    clocks = [run.curves[curves.CLOCK] for run in result.group.runs if curves.CLOCK in run.curves]
    return np.mean([np.interp(steps, *clock) for clock in clocks], axis=0) / 60


def _over_training(axes: Axes, results: Sequence[Result], named: Looks, column: str, *, timed: bool = False) -> None:
    hold = column == curves.COMPRESSION
    for result in results:
        if not (seeds := [run.curves[column] for run in result.group.runs if column in run.curves]):
            continue
        steps, values = curves.align(seeds, hold=hold)
        steps = _minutes(result, steps) if timed else steps
        look = named.get(result.group.label, OTHER)
        (line,) = axes.plot(steps, values.mean(axis=0), color=look.colour, linestyle=look.line, zorder=3)
        line.set(drawstyle="steps-post" if hold else "default")
        if look is OTHER:
            line.set(linewidth=0.4, zorder=1)
            continue
        # Staggered markers show a line that lies under another, and survive printing in grey.
        apart, turn = max(len(steps) // 4, 1), list(named).index(result.group.label)
        line.set(marker=look.marker, markersize=3.5, markevery=(apart * turn // len(named), apart))
        if len(seeds) > 1 and len(steps) > 1:
            low, high = statistics.band(values)
            band = axes.fill_between(steps, low, high, step="post" if hold else None)
            band.set(color=look.colour, alpha=0.15, linewidth=0, zorder=2)
    axes.set_xlabel("steps")
    axes.set_xlim(left=0)
    axes.xaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=EngFormatter(sep=""))


def _learning(axes: Axes, results: Sequence[Result], named: Looks) -> None:
    logged = [run.curves for result in results for run in result.group.runs if run.curves]
    fewest = min((len(own[curves.EVALUATION].steps) if curves.EVALUATION in own else 0 for own in logged), default=0)
    evaluated = fewest >= _ENOUGH_EVALUATIONS or not any(curves.TRAINING in own for own in logged)
    _over_training(axes, results, named, curves.EVALUATION if evaluated else curves.TRAINING)
    axes.set_ylabel(f"{'evaluation' if evaluated else 'training'} {_score(results)}")


def _compression(axes: Axes, results: Sequence[Result], named: Looks) -> None:
    _over_training(axes, results, named, curves.COMPRESSION)
    axes.set(ylabel="compression ratio", ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _over_time(axes: Axes, results: Sequence[Result], named: Looks) -> None:
    _over_training(axes, results, named, curves.EVALUATION, timed=True)
    axes.set(xlabel="minutes", ylabel=f"evaluation {_score(results)}")


def _points(axes: Axes, results: Sequence[Result], named: Looks, place: Callable[[Result], Estimate]) -> None:
    def bar(estimate: Estimate) -> tuple[float, float]:
        return estimate.low, estimate.high

    for result in results:
        x, y, look = place(result), result.mean, named.get(result.group.label, OTHER)
        axes.plot(x.value, y.value, color=look.colour, marker=look.marker, zorder=1 if look is OTHER else 3)
        if look is OTHER:
            continue
        axes.plot(bar(x), (y.value, y.value), (x.value, x.value), bar(y), color=look.colour, linewidth=0.8)
        if result.group.is_dense:
            axes.axhline(y.value, color=look.colour, linestyle=":", linewidth=0.7)
    axes.set_ylabel(results[0].score.label(_score(results)))


def _trade_off(axes: Axes, results: Sequence[Result], named: Looks) -> None:
    _points(axes, results, named, lambda result: result.compression_avg)
    if len(front := sorted((own.compression_avg.value, own.mean.value) for own in results if own.is_on_front)) > 1:
        axes.plot(*zip(*front, strict=True), drawstyle="steps-pre", color="0.45", linewidth=0.9, zorder=2, gid="front")
    axes.set(xlabel="average compression ratio", xlim=(-0.04, 1.0))
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _by_size(axes: Axes, results: Sequence[Result], named: Looks) -> None:
    _points(axes, results, named, lambda result: Estimate(result.stored_values_avg))
    axes.set(xlabel="stored values, on average", xlim=(0, 1.08 * axes.get_xlim()[1]))
    axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=EngFormatter(sep=""))


# A file's name → its caption, and what draws one panel of it.
PLOTS: dict[str, tuple[str, Panel]] = {
    "learning_curves": ("Learning curves", _learning),
    "compression": ("Compression ratio over training", _compression),
    "return_vs_compression": ("Final return against average compression ratio", _trade_off),
}
COST_PLOTS: dict[str, tuple[str, Panel]] = {
    "return_vs_time": ("Return against time", _over_time),
    "return_vs_stored": ("Final return against stored values", _by_size),
}


def _wrapped(text: str, inches: float) -> str:
    return textwrap.fill(printable(text), int(inches / _LETTER_INCHES), break_on_hyphens=False, max_lines=5)


def _add_legend(figure: Figure, entries: Looks, *, points: bool) -> None:
    """Below the panels, in a strip that is added to the figure's height."""
    width, height = figure.get_size_inches()
    texts = [_wrapped(label, width - 0.8) for label in entries]
    longest = max(len(line) for text in texts for line in text.split("\n"))
    rows = math.ceil(len(texts) / max(int(width / (longest * _LETTER_INCHES + 0.55)), 1))
    handles = [
        Line2D([], [], color=look.colour, linestyle="" if points else look.line, marker=look.marker, markersize=4)
        for look in entries.values()
    ]
    # A legend drops labels that start with _, so they are put in afterwards.
    legend = figure.legend(handles, ["-"] * len(texts), loc="outside lower center", ncols=math.ceil(len(texts) / rows))
    for blank, text in zip(legend.get_texts(), texts, strict=True):
        blank.set_text(text)
    figure.set_size_inches(width, height + _LINE_INCHES * rows * max(text.count("\n") + 1 for text in texts))


def figure_of(panel: Panel, tasks: Mapping[str, Sequence[Result]]) -> Figure:
    columns = len(tasks) if len(tasks) < 4 else 2 if len(tasks) == 4 else 3 if len(tasks) <= 12 else 5
    rows = math.ceil(len(tasks) / columns)
    width, height = {1: (5.0, 3.1), 2: (3.5, 2.6)}.get(columns, (2.4, 2.1))
    figure = Figure(figsize=(columns * width, rows * height), layout="constrained")
    named, grid = looks.choose(tasks.values()), figure.add_gridspec(rows, columns)
    for index, (task, results) in enumerate(tasks.items()):
        axes = figure.add_subplot(grid[index])
        panel(axes, results, named)
        axes.set_title(_wrapped(task, 0.75 * width))
    others = sum(result.group.label not in named for results in tasks.values() for result in results)
    entries = named | ({f"{others} other groups": OTHER} if others else {})
    _add_legend(figure, entries, points=panel in (_trade_off, _by_size))
    return figure


def draw(tasks: Mapping[str, Sequence[Result]], plots: Mapping[str, tuple[str, Panel]] = PLOTS) -> dict[str, bytes]:
    """By file name. They hold no date and ignore the user's matplotlibrc, so equal runs give equal bytes."""
    logging.getLogger("fontTools").setLevel(logging.WARNING)  # Hydra would print each step of embedding a font
    images = {}
    shown = dict(list(tasks.items())[:MAX_PANELS])
    with matplotlib.style.context(["default", STYLE]):
        for name, (_, panel) in plots.items() if shown else ():
            figure = figure_of(panel, shown)
            for suffix in SUFFIXES:
                image = io.BytesIO()
                figure.savefig(
                    image, format=suffix, dpi=300 if len(shown) <= 12 else 150, metadata={"CreationDate": None}
                )
                figure.set_layout_engine("none")  # laying out is half of the time, and is done
                images[f"{name}.{suffix}"] = image.getvalue()
    return images
