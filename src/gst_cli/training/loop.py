"""The loop that every algorithm runs in."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from gst_cli.algos.base import Losses
from gst_cli.base.errors import RunError
from gst_cli.training.progress import Progress
from gst_cli.training.workers.local import Workers


class Updater(Protocol):
    def update(self, experience: Any) -> Losses: ...


class Callback(Protocol):
    def after_update(self, progress: Progress, losses: Losses) -> None: ...


def run(
    progress: Progress, workers: Workers, learner: Updater, callbacks: Sequence[Callback], stop: Callable[[], bool]
) -> None:
    while progress.step < progress.total_steps and not stop():
        experience = workers.collect()
        if flaw := experience.flaw:
            raise RunError(f"{flaw} at step {progress.step + 1}; the task must give finite numbers that fit a float32")
        progress.advance(experience)
        losses = learner.update(experience)
        _require_finite(losses, progress.step)
        for callback in callbacks:
            callback.after_update(progress, losses)


def _require_finite(losses: Losses, step: int) -> None:
    for name, loss in losses.items():
        if not math.isfinite(loss):
            raise RunError(f"{name} is {loss} at step {step}; lower algo.learning_rate, or scale the task's rewards")
