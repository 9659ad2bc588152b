"""Syncing for workers that run free: it lets time pass for them and the links together, and measures their lag."""

from gst_cli.algos.base import Learner
from gst_cli.config.schema import Config
from gst_cli.sync.simulation import LinkDownError
from gst_cli.training.callbacks.compression import Compression
from gst_cli.training.callbacks.syncing import Syncing, explained
from gst_cli.training.workers.free import FreeWorkers
from gst_cli.training.workers.local import Workers


class Pacing(Syncing):
    """A step's lag is the number of policy updates between the weights that took it and those that learn from it."""

    saved = (*Syncing.saved, "_updates_at", "_lag_sum", "_longest_lag")

    def __init__(self, config: Config, learner: Learner, workers: Workers, compression: Compression) -> None:
        super().__init__(config, learner, workers, compression)
        assert isinstance(workers, FreeWorkers)
        self._free = workers
        self._updates_at: dict[int, int] = {}  # by version, for those that a chunk may still be made with
        self._lag_sum = self._longest_lag = self._updates = 0

    def start(self) -> None:
        if self._config.sends:
            super().start()
        else:
            for worker in self._workers:
                worker.actor = self._learner.acting
        self._updates = self._learner.policy_updates
        self._wait(self.simulation.totals.now, for_link=False)
        if not self._steps:
            self.simulation.measure_from_now()

    def _sync_after(self, step: int) -> None:
        sends, version = self._config.sends, self._free.version
        lag = self._updates - (self._updates_at[version] if sends else version)
        self._lag_sum, self._longest_lag = self._lag_sum + lag, max(self._longest_lag, lag)
        self._updates = self._learner.policy_updates
        since, publish = self.simulation.totals.now, sends and self._is_due
        self._exchange(step, self._free.step_seconds(), publish=publish, blocking=False)
        try:
            self._wait(since, for_link=publish and self._config.blocking)
        except LinkDownError as error:
            raise explained(error, step) from error

    def _wait(self, since: float, *, for_link: bool) -> None:
        """Until there is a step to learn from and, with `for_link`, every worker has the newest weights."""
        simulation, workers = self.simulation, self._free
        while True:
            now = simulation.totals.now
            # Without a sync nothing is published, and the count of updates stands for the version.
            workers.keep_busy(since, now, self._adopted if self._config.sends else [self._updates] * len(self._workers))
            if workers.has_experience(now) and (simulation.is_delivered or not for_link):
                return
            simulation.idle_until(workers.wait(now, simulation.next_event))
            self._hand_over()
            since = now

    def _publish(self) -> None:
        super()._publish()
        oldest = min(self._free.acted_on)
        self._updates_at = {version: updates for version, updates in self._updates_at.items() if version >= oldest}
        self._updates_at[self.simulation.publisher.version] = self._learner.policy_updates

    def _versions_stale(self) -> int:
        return super()._versions_stale() if self._config.sends else 0

    def metrics(self) -> dict[str, float]:
        lags = {"policy_lag": self._lag_sum / max(self._steps, 1), "policy_lag_max": self._longest_lag}
        return super().metrics() | lags
