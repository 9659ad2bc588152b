"""The callback that saves the run, and its last and best policies with it."""

import dataclasses
import time
from pathlib import Path

from gst_cli.algos.base import Losses
from gst_cli.base.errors import InputError, RunError, notify
from gst_cli.base.files import require_ours, write_atomically
from gst_cli.runs import folder
from gst_cli.runs.checkpoint.store import Store
from gst_cli.training.experiment import Experiment
from gst_cli.training.progress import Progress


class Checkpointing:
    def __init__(self, experiment: Experiment, directory: Path) -> None:
        self._experiment = experiment
        self._directory = directory
        self._store = Store(directory / folder.CHECKPOINT, experiment.pieces, experiment.learner.ring)
        self._policy_path = directory / experiment.setup.policy_name
        self._best: bytes | None = None  # as last written

    def load(self, *, salvage: bool) -> None:
        self._store.load(notify, salvage=salvage)
        if self._store.step is None and self._policy_path.exists():
            raise InputError(
                f"the checkpoints in {self._directory} are gone, and starting again would overwrite its results; "
                "train into a new folder"
            )
        if self._store.step is not None and "best" not in self._store.loaded["evaluation"]:  # of an earlier release
            require_ours(self._directory / folder.BEST, lambda _: False)

    def after_update(self, progress: Progress, losses: Losses) -> None:
        if progress.due(self._experiment.config.checkpoint.every_steps):
            self.save()
        elif self._experiment.evaluation.best.step == progress.step:  # at once, since the run may yet diverge
            self._write_best()

    def _write_best(self) -> None:
        """After a resume it is the checkpoint's again, as the metrics are."""
        path, best = self._directory / folder.BEST, self._experiment.evaluation.best.policy
        if best is not self._best and not folder.holds_result(self._directory):
            write_atomically(path, best) if best else path.unlink(missing_ok=True)
            self._best = best

    def _require_finite(self, step: int) -> None:
        """A loss is computed before its update, so the latest update has not been checked yet."""
        for network, trainee in self._experiment.learner.trainees.items():
            for name, tensor in trainee.network.state_dict().items():
                if not tensor.isfinite().all():
                    raise RunError(f"{network}.{name} is not finite at step {step}; lower algo.learning_rate")

    def save(self) -> None:
        started, progress = time.perf_counter(), self._experiment.progress
        if self._store.step != progress.step:
            self._require_finite(progress.step)
            self._store.save(progress.step, dataclasses.asdict(self._experiment.config))
        if not folder.holds_result(self._directory):  # whose policy stays until there is another result
            write_atomically(self._policy_path, self._experiment.setup.encode_policy(progress))
        self._write_best()
        progress.checkpoint_seconds += time.perf_counter() - started
