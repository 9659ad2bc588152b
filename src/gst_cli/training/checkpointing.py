"""The callback that saves the run, and its policy with it."""

import dataclasses
import time
from pathlib import Path

import torch

from gst_cli.algos.base import Losses
from gst_cli.checkpoint.store import Store
from gst_cli.errors import InputError, notify
from gst_cli.files import write_atomically
from gst_cli.policy import file as policy_file
from gst_cli.training import folder
from gst_cli.training.experiment import Experiment
from gst_cli.training.progress import Progress
from gst_cli.training.syncing import DTYPES


class Checkpointing:
    def __init__(self, experiment: Experiment, directory: Path) -> None:
        self._experiment = experiment
        self._directory = directory
        self._store = Store(directory / folder.CHECKPOINT, experiment.pieces, experiment.learner.replay)

    def load(self, *, salvage: bool) -> None:
        self._store.load(notify, salvage=salvage)
        if self._store.step is None and (self._directory / policy_file.FILE_NAME).exists():
            raise InputError(
                f"the checkpoints in {self._directory} are gone, and starting again would overwrite its results; "
                "train into a new folder"
            )

    def after_update(self, progress: Progress, losses: Losses) -> None:
        if progress.due(self._experiment.config.checkpoint.every_steps):
            self.save()

    def save(self) -> None:
        started, progress = time.perf_counter(), self._experiment.progress
        if self._store.step != progress.step:
            self._store.save(progress.step, dataclasses.asdict(self._experiment.config))
        write_atomically(self._directory / policy_file.FILE_NAME, self._encode_policy())
        progress.checkpoint_seconds += time.perf_counter() - started

    def _encode_policy(self) -> bytes:
        experiment, config = self._experiment, self._experiment.config
        origin = policy_file.Origin(
            env_id=config.env.id,
            env_options=config.env.options,
            step=experiment.progress.step,
            seed=config.seed,
            eval_episodes=config.eval.episodes,
        )
        dtype = torch.float32 if config.sync.mode == "none" else DTYPES[config.sync.dtype]
        return policy_file.encode(policy_file.Policy(experiment.worker.actor, experiment.spaces, origin), dtype)
