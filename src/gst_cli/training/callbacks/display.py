"""What a user sees: the layers at the start, progress on the way and a summary at the end."""

import datetime
import math
import os
import shlex
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

from rich import box, filesize
from rich import progress as bars
from rich.console import Console
from rich.table import Table

from gst_cli.algos.base import Learner, Losses
from gst_cli.compress import accounting
from gst_cli.compress.layers import tied_layers
from gst_cli.runs import folder
from gst_cli.training.callbacks.compression import Compression
from gst_cli.training.progress import Mark, Progress

_BAR_SECONDS, _LINE_SECONDS = 0.25, 10.0
_RECENT_SECONDS = 300  # for the speed, which changes with pruning, the load and a resume on another machine


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 120)


def say(*lines: str) -> None:
    """A reader that has gone, as `tee` has after Ctrl-C, must not end a run."""
    try:
        print(*lines, sep="\n", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def show_layers(title: str, learner: Learner, directory: Path) -> None:
    table = Table("layer", "in", "out", "structure", "stored", "of dense", "share", box=box.SIMPLE_HEAD)
    for column in (*table.columns[1:3], *table.columns[4:]):
        column.justify = "right"
    census = accounting.census(trainee.network for trainee in learner.trainees.values())
    for network, trainee in learner.trainees.items():
        for name, layer in tied_layers(trainee.network).items():
            structure = "spared" if layer.mask is None else layer.structure.name
            sizes = f"{layer.values.numel():,}", f"{layer.entries:,}", f"{layer.entries / census.dense:.1%}"
            inputs = "×".join(map(str, (*layer.positions, layer.in_features)))
            table.add_row(f"{network}.{name}", inputs, str(layer.out_features), structure, *sizes)
    if not table.rows:
        say(title, f"folder: {directory}", f"{census.dense:,} parameters, none of them covered")
        return
    networks = [trainee.network for trainee in learner.trainees.values()]
    fast = any(getattr(part, "runs_fast", getattr(part, "transforms", False)) for n in networks for part in n.modules())
    path = "the fast path" if fast else "the reference layers"
    console = _console()
    with console.capture() as drawn:
        console.print(table)
    say(f"{title}, on {path}", f"folder: {directory}", drawn.get().rstrip(), "")
    say(f"covered: {census.covered_share:.1%} of {census.dense:,} parameters; CR {census.ratio:.1%}")


def _number(value: float | None) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:,.{1 if abs(value) >= 10 else 2}f}"


def show_summary(summary: dict[str, Any], directory: Path, *, classifies: bool) -> None:
    sent, dense = summary["sync_bytes"], summary["sync_bytes_dense"]
    lines = {
        summary["status"]: f"{summary['steps']:,} steps in {datetime.timedelta(seconds=int(summary['wall_seconds']))}",
        "accuracy" if classifies else "return": _number(summary["final_return"]),
        "CR": f"{summary['compression_avg']:.1%} on average, {summary['compression_final']:.1%} at the end",
        "stored": f"{summary['stored_values_avg']:,.0f} values on average, {summary['parameters_stored']:,} at the end",
        "speed": f"{_number(summary['steps_per_second'])} steps/s",
        "sync": f"{filesize.decimal(sent)}, {dense / sent:.1f}x below dense fp32" if sent else "none",
        "folder": directory,
    }
    if summary["final_success_rate"] is not None:
        lines["success"] = f"{summary['final_success_rate']:.0%} of the last evaluation's episodes"
    if summary["best_step"] not in (None, summary["steps"]):
        lines["best"] = f"{_number(summary['best_return'])} at step {summary['best_step']:,}, in {folder.BEST}"
    if summary["utilisation"] < 1 or summary["staleness"]:
        lines["link"] = f"utilisation {summary['utilisation']:.1%}, {summary['staleness']:.1f} versions stale"
    if cut := summary["final_episodes_cut"]:
        lines["cut"] = f"{cut} evaluation episodes had not ended by {summary['final_cut_at_steps']:,} steps"
    if summary["status"] == "interrupted":
        lines["go on with"] = shlex.join(["gst-run", f"resume={directory}"])
    say("", *(f"{name:<12}{text}" for name, text in lines.items()))


class ProgressDisplay:
    """A bar on a terminal; elsewhere a plain line every few seconds."""

    def __init__(self, progress: Progress, compression: Compression) -> None:
        self._compression = compression
        columns = bars.BarColumn(bar_width=None), bars.TextColumn("{task.description}", markup=False)
        self._on_terminal = sys.stdout.isatty()
        self._bar = bars.Progress(*columns, console=_console(), auto_refresh=False, expand=True)
        self._task = self._bar.add_task("", total=progress.total_steps, completed=progress.step)
        self._marks = deque([progress.mark()])
        self._shown_at, self._shown_step = time.monotonic(), progress.step

    def __enter__(self) -> "ProgressDisplay":
        if self._on_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._on_terminal:
            self._bar.stop()

    def _recent_speed(self, now: Mark) -> float:
        self._marks.append(now)
        while now.seconds - self._marks[1].seconds >= _RECENT_SECONDS:
            self._marks.popleft()
        return now.speed_since(self._marks[0])

    def after_update(self, progress: Progress, losses: Losses) -> None:
        elapsed = time.monotonic() - self._shown_at
        if elapsed < (_BAR_SECONDS if self._on_terminal else _LINE_SECONDS) and progress.step < progress.total_steps:
            return
        speed = self._recent_speed(progress.mark())
        if warming_up := math.isnan(speed):
            speed = (progress.step - self._shown_step) / max(elapsed, 1e-9)
        seconds_left = min((progress.total_steps - progress.step) / speed, 1e9)
        left = "warming up" if warming_up else f"{datetime.timedelta(seconds=int(seconds_left))} left"
        text = (
            f"{progress.step:,}/{progress.total_steps:,}  return {_number(progress.score.mean)}  "
            f"CR {self._compression.ratio:.1%}  {_number(speed)} steps/s  {left}"
        )
        if self._on_terminal:
            self._bar.update(self._task, completed=progress.step, description=text, refresh=True)
        else:
            say(f"step {text}")
        self._shown_at, self._shown_step = time.monotonic(), progress.step
