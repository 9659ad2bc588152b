"""A run's parts, built from its config and wired together."""

from collections.abc import Callable

from gst_cli.base.state import Stateful
from gst_cli.config.schema import Config
from gst_cli.training.callbacks.compression import Compression
from gst_cli.training.callbacks.drift import Drift
from gst_cli.training.callbacks.evaluation import Evaluation
from gst_cli.training.callbacks.metrics import Metrics, Source
from gst_cli.training.callbacks.pacing import Pacing
from gst_cli.training.callbacks.publishing import Publishing
from gst_cli.training.callbacks.syncing import Direct, Syncing
from gst_cli.training.finetuning.adopting import Adoption, adopt
from gst_cli.training.finetuning.easing import Easing
from gst_cli.training.loop import Callback
from gst_cli.training.progress import Progress
from gst_cli.training.setups.base import Setup, acting_dtype
from gst_cli.training.setups.classifying import ClassifierSetup, TrainingAccuracy
from gst_cli.training.setups.control import ControlSetup
from gst_cli.training.setups.text import TextSetup

_SETUPS: dict[str, Callable[..., Setup]] = {"control": ControlSetup, "images": ClassifierSetup, "text": TextSetup}


class Experiment:
    def __init__(self, config: Config, *, will_load: bool = False) -> None:
        """A run that will load a checkpoint does not read its `init`."""
        algo = config.algo
        self.config = config
        self.setup = _SETUPS[algo.task_kind](config)
        self.learner, self.workers = self.setup.learner, self.setup.workers
        try:
            adoption = adopt(config, self.learner) if config.init and not will_load else Adoption(0, {})
        except BaseException:
            self.workers.close()
            raise
        self.compression = Compression(config, self.learner, open_ended=self.setup.is_open_ended)
        syncing = Pacing if algo.chunking(config.workers) else Syncing if config.sync.sends else Direct
        self.syncing = syncing(config, self.learner, self.workers, self.compression)
        self.publishing = Publishing(config.sync, self.setup) if config.sync.store else None
        self.drift = Drift(self.learner, acting_dtype(config.sync)) if algo.task_kind == "text" else None
        self.evaluation = Evaluation(config.eval, self.setup)
        sources: list[Source] = [self.syncing, self.workers, *([self.drift] if self.drift else []), self.learner]
        self.metrics = Metrics(
            config.log.every_steps, self.learner.loss_names, self.compression, self.evaluation, sources
        )
        self.progress = Progress(config.steps, config.warmup_steps, config.gst.prune.window_episodes)
        if adoption.compressor:
            self.compression.load_state_dict({"compressor": adoption.compressor})
        self.easing = (
            Easing(self.learner, self.compression, config.warmup_steps, adoption.ease_steps) if config.init else None
        )

    @property
    def callbacks(self) -> list[Callback]:
        """In order: the workers get the pruned weights, evaluation sees a worker's, and the log sees all."""
        scoring = [TrainingAccuracy()] if isinstance(self.setup, ClassifierSetup) else []
        drift = [self.drift] if self.drift else []
        publishing = [self.publishing] if self.publishing else []
        return [*scoring, self.compression, self.syncing, *publishing, *drift, self.evaluation, self.metrics]

    @property
    def pieces(self) -> dict[str, Stateful]:
        """Every part that has state, in the order of loading. A part is in it by being an attribute."""
        found = {name: part for name, part in vars(self).items() if hasattr(part, "state_dict")}
        return {"compression": self.compression} | found  # first, since it decides the networks' shapes

    @property
    def title(self) -> str:
        gst = self.config.gst
        method = f"{gst.method} with B = {gst.block}" if gst.ties else gst.method
        return f"{self.config.env.id}, {self.config.algo.title}, {method}, seed {self.config.seed}"

    def close(self) -> None:
        if self.publishing:
            self.publishing.close()
        self.workers.close()
        self.setup.close()
