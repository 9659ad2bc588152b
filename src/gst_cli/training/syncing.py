"""The callback that sends the learner's actor to the worker."""

from typing import Any

import torch

from gst_cli.algos.base import Learner, Losses
from gst_cli.compress import accounting
from gst_cli.config.schema import SyncConfig
from gst_cli.errors import RunError
from gst_cli.policy.actor import STATISTICS
from gst_cli.sync.protocol import NonFiniteWeightsError, Publisher
from gst_cli.training.compression import Compression
from gst_cli.training.progress import Progress
from gst_cli.training.worker import Worker

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


class Syncing:
    """Syncs every `every_updates` policy updates, and at once after pruning or a phase shift."""

    def __init__(self, config: SyncConfig, learner: Learner, worker: Worker, compression: Compression) -> None:
        self._config = config
        self._learner = learner
        self._worker = worker
        self._compression = compression
        self._publisher = Publisher(DTYPES[config.dtype], patches=config.mode == "pulse", exact=STATISTICS)
        actor = learner.actor
        statistics = sum(tensor.numel() for tensor in actor.normalizer.buffers()) if actor.normalizer else 0
        self._dense_bytes = 4 * (accounting.census([actor]).dense + statistics)
        self._syncs = self._bytes = self._synced_updates = self._synced_changes = 0
        if config.mode == "none":
            worker.actor = actor
        else:
            self._sync(0)

    def after_update(self, progress: Progress, losses: Losses) -> None:
        stale = self._learner.policy_updates - self._synced_updates >= self._config.every_updates
        if self._config.mode != "none" and (stale or self._compression.changes > self._synced_changes):
            self._sync(progress.step)

    def _sync(self, step: int) -> None:
        actor = self._learner.actor
        try:
            message = self._publisher.publish(actor.weights(), actor.architecture.encode())
        except NonFiniteWeightsError as error:
            raise RunError(f"the actor was not published at step {step}: {error}") from error
        self._worker.receive(message)
        self._syncs += 1
        self._bytes += len(message)
        self._synced_updates, self._synced_changes = self._learner.policy_updates, self._compression.changes

    def metrics(self) -> dict[str, float]:
        return {"syncs": self._syncs, "sync_bytes": self._bytes, "sync_bytes_dense": self._syncs * self._dense_bytes}

    def state_dict(self) -> dict[str, Any]:
        counters = [self._syncs, self._bytes, self._synced_updates, self._synced_changes]
        return {"publisher": self._publisher.state_dict(), "counters": counters}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._publisher.load_state_dict(state["publisher"])
        self._syncs, self._bytes, self._synced_updates, self._synced_changes = state["counters"]
