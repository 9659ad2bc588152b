"""The callback that saves the run, and its policy with it."""

import dataclasses
import time
from pathlib import Path

from gst_cli.algos.base import Losses
from gst_cli.base.errors import InputError, RunError, notify
from gst_cli.base.files import write_atomically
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

    def load(self, *, salvage: bool) -> None:
        self._store.load(notify, salvage=salvage)
        if self._store.step is None and self._policy_path.exists():
            raise InputError(
                f"the checkpoints in {self._directory} are gone, and starting again would overwrite its results; "
                "train into a new folder"
            )

    def after_update(self, progress: Progress, losses: Losses) -> None:
        if progress.due(self._experiment.config.checkpoint.every_steps):
            self.save()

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
        progress.checkpoint_seconds += time.perf_counter() - started
