"""The callback that publishes the acting policy to `sync.store`."""

import time

from gst_cli.algos.base import Losses
from gst_cli.base.errors import InputError, RunError, notify
from gst_cli.config.schema import SyncConfig
from gst_cli.sync import NonFiniteWeightsError, Publisher
from gst_cli.training.progress import Progress
from gst_cli.training.setups.base import Setup

_RETRY_SECONDS = 10.0
_PAUSE_AFTER_FAILURE = 100.0  # so that a store that is down takes a tenth of the run's time


class Publishing:
    """It only watches the run, so it has no state to save: a resumed run finds its place in the store."""

    def __init__(self, config: SyncConfig, setup: Setup) -> None:
        assert config.store
        self._address, self._every_seconds = config.store, config.store_every_seconds
        self._setup = setup
        self._publisher: Publisher | None = None
        self._due = 0.0
        self._step = self._updates = -1  # at the last version

    def start(self, progress: Progress) -> None:
        with self._setup.files_for_store() as files:
            self._publisher = Publisher(self._address, None, files=files, retry_seconds=_RETRY_SECONDS)
        self.bring_up_to_date(progress)

    def after_update(self, progress: Progress, losses: Losses) -> None:
        if self._setup.learner.policy_updates != self._updates and time.monotonic() >= self._due:
            try:
                self.bring_up_to_date(progress)
            except (OSError, InputError) as error:
                notify(f"step {progress.step} was not published, and training goes on: {error}")
                self._due = time.monotonic() + _PAUSE_AFTER_FAILURE

    def bring_up_to_date(self, progress: Progress) -> None:
        assert self._publisher
        if progress.step != self._step:
            try:
                self._publisher.publish(*self._setup.policy_for_store(progress))
            except NonFiniteWeightsError as error:
                raise RunError(f"the actor was not published at step {progress.step}: {error}") from error
            self._step, self._updates = progress.step, self._setup.learner.policy_updates
            self._due = time.monotonic() + self._every_seconds

    def close(self) -> None:
        if self._publisher:
            self._publisher.close()
