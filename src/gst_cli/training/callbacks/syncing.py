"""The callback that sends the learner's actor to the workers, over the simulated link."""

import dataclasses
from typing import Any

from gst_cli.algos.base import Learner, Losses
from gst_cli.base import seeding
from gst_cli.base.errors import RunError, notify
from gst_cli.base.state import Stateful
from gst_cli.compress import accounting
from gst_cli.config.schema import Config
from gst_cli.policy.actor import is_statistic
from gst_cli.sync import lossy
from gst_cli.sync.link import LinkSettings
from gst_cli.sync.protocol import NO_VERSION, NonFiniteWeightsError, Publisher
from gst_cli.sync.simulation import LinkDownError, Simulation
from gst_cli.training.callbacks.compression import Compression
from gst_cli.training.callbacks.traffic import Traffic
from gst_cli.training.progress import Progress
from gst_cli.training.setups.base import acting_dtype
from gst_cli.training.workers.local import Workers


def _simulation(config: Config, statistics: list[str], workers: Workers) -> Simulation:
    sync, approximation = config.sync, None
    if sync.mode in lossy.METHODS:
        settings = lossy.LossySettings(sync.mode, sync.error_feedback, sync.keep, sync.threshold, config.budget_bytes)
        approximation = lossy.Lossy(settings, statistics)
    encoding = None if sync.mode == "dense" else sync.encoding
    publisher = Publisher(acting_dtype(sync), encoding, exact=statistics, lossy=approximation)
    link, generator = LinkSettings(**dataclasses.asdict(sync.link)), seeding.generator(config.seed, seeding.Source.LINK)
    return Simulation(publisher, workers.receivers, link, sync.max_attempts, generator)


def explained(error: NonFiniteWeightsError | LinkDownError, step: int) -> RunError:
    if isinstance(error, NonFiniteWeightsError):
        return RunError(f"the actor was not published at step {step}: {error}")
    advice = "start with a lower sync.link.loss or sync.link.corruption, or resume with more sync.max_attempts"
    return RunError(f"the link is down at step {step}: {error}; {advice}")


class Syncing(Stateful):
    """Syncs every `every_updates` policy updates, and at once after pruning or a phase shift."""

    saved: tuple[str, ...] = (
        "simulation",
        "_traffic",
        "_synced_updates",
        "_synced_changes",
        "_steps",
        "_versions_behind",
    )

    def __init__(self, config: Config, learner: Learner, workers: Workers, compression: Compression) -> None:
        weights, _ = learner.published()
        statistics = list(filter(is_statistic, weights))
        self.simulation = _simulation(config, statistics, workers)
        self._config = config.sync
        self._warmup_steps = config.warmup_steps
        self._learner = learner
        self._workers = workers.members
        self._acted_on = workers.versions_acted_on
        self._compression = compression
        dense_values = accounting.census([learner.actor]).dense + sum(weights[name].numel() for name in statistics)
        self._traffic = Traffic(list(weights), dense_values)
        self._adopted = [NO_VERSION] * config.workers
        self._synced_updates = self._synced_changes = self._steps = self._versions_behind = 0
        self._has_warned = False

    def start(self) -> None:
        """A worker cannot act before its first weights, so this sync blocks in either mode."""
        if self.simulation.publisher.version == NO_VERSION:
            self._exchange(0, 0, publish=True, blocking=True)
            self.simulation.measure_from_now()
        self.simulation.publisher.compile_kernels()

    def after_update(self, progress: Progress, losses: Losses) -> None:
        self._sync_after(progress.step)
        if progress.step <= self._warmup_steps:  # with no updates to send, any link would look good
            self.simulation.measure_from_now()
            return
        self._steps += 1
        self._versions_behind += self._versions_stale()

    def _versions_stale(self) -> int:
        """Summed over the workers."""
        return sum(self.simulation.publisher.version - version for version in self._acted_on(self._adopted))

    @property
    def _is_due(self) -> bool:
        stale = self._learner.policy_updates - self._synced_updates >= self._config.every_updates
        return stale or self._compression.changes > self._synced_changes

    def _sync_after(self, step: int) -> None:
        self._exchange(step, self._config.compute_ms / 1e3, publish=self._is_due, blocking=self._config.blocking)

    def _exchange(self, step: int, compute_seconds: float, *, publish: bool, blocking: bool) -> None:
        try:
            self.simulation.compute(compute_seconds)
            if publish:
                self._publish()
                self.simulation.wait() if blocking else self.simulation.compute(0)
        except (NonFiniteWeightsError, LinkDownError) as error:
            raise explained(error, step) from error
        self._hand_over()

    def _publish(self) -> None:
        publisher = self.simulation.publisher
        changed = publisher.publish(*self._learner.published())
        assert publisher.published
        self._traffic.record(publisher.published, changed)
        self._synced_updates, self._synced_changes = self._learner.policy_updates, self._compression.changes
        if publisher.lossy and publisher.lossy.is_starved and not self._has_warned:
            self._has_warned = True
            notify(
                "sync=adaptive cannot meet its budget: a message's headers and statistics alone exceed it, so almost "
                "no weights are sent; raise sync.link.mbit_per_s or sync.every_updates"
            )

    def _hand_over(self) -> None:
        for number, (worker, receiver) in enumerate(zip(self._workers, self.simulation.receivers, strict=True)):
            if receiver.version not in (NO_VERSION, self._adopted[number]):
                worker.adopt(receiver.weights, receiver.description)
                self._adopted[number] = receiver.version

    def metrics(self) -> dict[str, float]:
        totals = self.simulation.totals
        return {
            "sync_bytes": totals.bytes_sent,
            **self._traffic.metrics(totals),
            "staleness": self._versions_behind / max(self._steps * len(self._workers), 1),
            "utilisation": self.simulation.utilisation,
            "virtual_seconds": totals.now,
            "sync_timeouts": totals.timeouts,
            "sync_rejected": totals.rejected,
        }

    def summary(self) -> dict[str, Any]:
        whole_run = {name: value for name, value in self.metrics().items() if not name.startswith("update_sparsity")}
        return whole_run | self._traffic.summary(self.simulation.totals)

    def _loaded(self) -> None:
        if self.simulation.publisher.description:  # version 1 worded it otherwise, which would pass for a new network
            self.simulation.publisher.description = self._learner.published()[1]
        self._adopted = [NO_VERSION] * len(self._workers)
        self._hand_over()


class Direct(Syncing):
    """Under sync=none the workers hold the learner's own policy, and the link stays idle."""

    def start(self) -> None:
        for worker in self._workers:
            worker.actor = self._learner.acting

    def after_update(self, progress: Progress, losses: Losses) -> None:
        """They have the update already."""
