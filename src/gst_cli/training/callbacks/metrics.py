"""The callback that gathers a run's figures into rows."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from gst_cli.algos.base import Losses
from gst_cli.base.state import Stateful
from gst_cli.runs.logs import Logs, Row
from gst_cli.runs.tracking import Tracker
from gst_cli.training.callbacks.compression import Compression
from gst_cli.training.callbacks.evaluation import Evaluation
from gst_cli.training.progress import Progress


class Source(Protocol):
    def metrics(self) -> dict[str, float]: ...


class Metrics(Stateful):
    """A row at step 0, at every interval, evaluation and phase shift, and at the end."""

    saved = ("_table", "_loss_sums", "_loss_counts")

    def __init__(
        self,
        every_steps: int,
        loss_names: Sequence[str],
        compression: Compression,
        evaluation: Evaluation,
        others: Sequence[Source],
    ) -> None:
        self.rows: list[Row] = []
        self.tracker: Tracker | None = None
        self._every_steps = every_steps
        self._compression = compression
        self._sources = [compression, *others]
        self._evaluation = evaluation
        self._loss_sums = dict.fromkeys(loss_names, 0.0)
        self._loss_counts = dict.fromkeys(loss_names, 0)

    def open(self, directory: Path, progress: Progress) -> None:
        now = self.row(progress)  # the rows of an earlier release may lack some of its columns
        self.rows = [dict.fromkeys(now, math.nan) | row for row in self.rows or [now]]
        self._logs = Logs(directory, self.rows)

    def after_update(self, progress: Progress, losses: Losses) -> None:
        for name, loss in losses.items():
            self._loss_sums[name] += loss
            self._loss_counts[name] += 1
        if progress.due(self._every_steps) or progress.step in (self._evaluation.step, self._compression.shift_step):
            self.rows.append(self.row(progress))
            self._logs.append(self.rows[-1])
            if self.tracker:
                self.tracker.append(self.rows[-1])
            for name in self._loss_sums:
                self._loss_sums[name], self._loss_counts[name] = 0.0, 0

    def row(self, progress: Progress) -> Row:
        evaluated = self._evaluation.step == progress.step
        return {
            "step": progress.step,
            "wall_seconds": round(progress.wall_seconds, 3),
            "steps_per_second": round(progress.steps_per_second, 4),
            "episodes": progress.episodes,
            "episode_return": progress.score.mean,
            "eval_return": self._evaluation.mean_return if evaluated else math.nan,
            "eval_success": self._evaluation.success_rate if evaluated else math.nan,
            **{name: value for source in self._sources for name, value in source.metrics().items()},
            **{name: self._loss_sums[name] / count if count else math.nan for name, count in self._loss_counts.items()},
        }

    @property
    def _table(self) -> tuple[dict[str, bool], Tensor]:
        """The rows in less room: whether each column holds whole numbers, and one tensor."""
        is_whole = {name: isinstance(value, int) for name, value in self.rows[0].items()} if self.rows else {}
        return is_whole, torch.tensor([list(row.values()) for row in self.rows], dtype=torch.float64)

    @_table.setter
    def _table(self, table: tuple[dict[str, bool], Tensor]) -> None:
        columns = table[0].items()
        self.rows = [
            {name: int(value) if is_whole else value for (name, is_whole), value in zip(columns, row, strict=True)}
            for row in table[1].tolist()
        ]
