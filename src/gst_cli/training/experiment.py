"""A run's parts, built from its config and wired together."""

from gst_cli import seeding
from gst_cli.algos.base import Stateful
from gst_cli.algos.td3 import TD3, TD3Explorer
from gst_cli.config.schema import Config
from gst_cli.envs.control import ControlTask
from gst_cli.seeding import Source
from gst_cli.training.compression import Compression, coverage
from gst_cli.training.evaluation import Evaluation
from gst_cli.training.loop import Callback
from gst_cli.training.metrics import Metrics
from gst_cli.training.progress import Progress
from gst_cli.training.syncing import Syncing
from gst_cli.training.worker import Worker


class Experiment:
    def __init__(self, config: Config) -> None:
        algo, seed = config.algo, config.seed
        self.config = config
        self._tasks = [ControlTask(config.env.id, config.env.options) for _ in ("training", "evaluation")]
        self.spaces = self._tasks[0].spaces
        self.learner = TD3(
            algo, self.spaces, coverage(config.gst), seed, device=config.device, fast_path=config.fast_path
        )
        self.compression = Compression(config, self.learner)
        explorer, episode_seeds = TD3Explorer(algo, self.spaces, seed), seeding.generator(seed, Source.ENVIRONMENT)
        self.worker = Worker(self._tasks[0], explorer, episode_seeds, fast_path=config.fast_path)
        self.syncing = Syncing(config.sync, self.learner, self.worker, self.compression)
        self.evaluation = Evaluation(config.eval, seed, self._tasks[1], self.worker)
        self.metrics = Metrics(
            config.log.every_steps, self.learner.loss_names, self.compression, self.syncing, self.evaluation
        )
        self.progress = Progress(config.steps, algo.warmup_steps, config.gst.prune.window_episodes)

    @property
    def callbacks(self) -> list[Callback]:
        """In order: the worker gets the pruned weights, evaluation sees the worker's, and the log sees all."""
        return [self.compression, self.syncing, self.evaluation, self.metrics]

    @property
    def pieces(self) -> dict[str, Stateful]:
        """Every part that has state, in the order of loading. A part is in it by being an attribute."""
        found = {name: part for name, part in vars(self).items() if hasattr(part, "state_dict")}
        return {"compression": self.compression} | found  # first, since it decides the networks' shapes

    @property
    def title(self) -> str:
        gst = self.config.gst
        method = f"{gst.method} with B = {gst.block}" if gst.ties else gst.method
        return f"{self.config.env.id}, {self.config.algo.name.upper()}, {method}, seed {self.config.seed}"

    def close(self) -> None:
        for task in self._tasks:
            task.close()
