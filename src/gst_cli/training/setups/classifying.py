"""A classifier on an image data set, as a run's setup."""

import functools

from gst_cli.algos.base import Losses
from gst_cli.algos.supervised.config import SupervisedConfig
from gst_cli.algos.supervised.learner import Examples
from gst_cli.base.errors import notify
from gst_cli.config.schema import Config
from gst_cli.policy.actor import Actor
from gst_cli.tasks.images.data import ImageData
from gst_cli.training.progress import Progress
from gst_cli.training.scoring import Scores, accuracy
from gst_cli.training.setups.base import Setup, hire, origin, policy_bytes
from gst_cli.training.workers.local import ActingCopy


class Loader(ActingCopy):
    """Reads every `workers`-th batch. Its copy of the network is the one that is evaluated and saved."""

    saved = ("_batch", "_classes", "_fingerprint")

    def __init__(self, config: Config, number: int, data: ImageData | None = None) -> None:
        super().__init__(config.fast_path)
        assert isinstance(config.algo, SupervisedConfig)
        self._number = self._batch = number
        self._data = data or ImageData(config.env.id, config.env.data_dir)
        self._classes, self._fingerprint = self._data.classes, self._data.fingerprint
        self._batch_size = config.algo.batch_size
        self._config = config

    def collect(self) -> list[Examples]:
        images, labels = self._data.training_batch(self._batch, self._batch_size, self._config.seed)
        self._batch += self._config.workers
        return [Examples(images.reshape(len(images), -1), labels, self._number)]

    def _loaded(self) -> None:
        if changed := sorted(set(self._classes) ^ set(self._data.classes)):
            raise ValueError(f"the class {changed[0]!r} has been added or removed")
        if not (self._number or self._data.fingerprint.startswith(self._fingerprint)):
            notify("the images are not those that the run began with, so it will differ from an unbroken one")
        self._fingerprint = self._data.fingerprint


class TrainingAccuracy:
    """The callback that makes each batch's accuracy a result, for pruning to follow."""

    def after_update(self, progress: Progress, losses: Losses) -> None:
        progress.record(losses["accuracy"])


class ClassifierSetup(Setup):
    def __init__(self, config: Config) -> None:
        assert isinstance(config.algo, SupervisedConfig)
        self._config = config
        self._data = data = ImageData(config.env.id, config.env.data_dir)
        self.learner = config.algo.learner(self._data.spaces, config.context)
        build = functools.partial(Loader, data=data if config.runtime == "local" else None)
        self.workers = hire(config, build, Examples, ActingCopy(config.fast_path))

    def evaluate(self, progress: Progress, actor: Actor | None = None) -> Scores:
        return Scores([accuracy(actor or self.workers.members[0].actor, self._data, self._config.eval.episodes)])

    def encode_policy(self, progress: Progress) -> bytes:
        config, options = self._config, {"data_dir": self._config.env.data_dir}
        source = origin(config, progress.step, env_options=options, classes=self._data.classes)
        return policy_bytes(config, self.workers.members[0].actor, self._data.spaces, source)
