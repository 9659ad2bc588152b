"""The callback that scores the acting policy, and keeps the best so far."""

import math
from dataclasses import dataclass

from gst_cli.algos.base import Losses
from gst_cli.base.state import Stateful
from gst_cli.config.schema import EvalConfig
from gst_cli.policy import file as policy_file
from gst_cli.training.progress import Progress
from gst_cli.training.scoring import Scores
from gst_cli.training.setups.base import Setup


@dataclass
class Best:
    step: int | None = None
    mean_return: float | None = None
    policy: bytes = b""  # its file, which a checkpoint holds so that a resume can go back to it


class Evaluation(Stateful):
    saved = ("step", "scores", "_episodes", "best")

    def __init__(self, config: EvalConfig, setup: Setup) -> None:
        self._config = config
        self._setup = setup
        self.step: int | None = None
        self.scores = Scores([])
        self._episodes = 0  # that were asked for; a classifier gives one figure for all of its images
        self.best = Best()

    def after_update(self, progress: Progress, losses: Losses) -> None:
        if progress.due(self._config.every_steps):
            self.bring_up_to_date(progress)

    def bring_up_to_date(self, progress: Progress) -> None:
        if (self.step, self._episodes) != (progress.step, self._config.episodes):
            with progress.off_the_clock():
                self.scores = self._setup.evaluate(progress)
                if self._setup.policy_name == policy_file.FILE_NAME:  # a language model is too large to hold twice
                    self._keep_if_best(progress)
            self.step, self._episodes = progress.step, self._config.episodes

    def _keep_if_best(self, progress: Progress) -> None:
        """Of equals it keeps the latest, which is the most compressed."""
        best = self.best
        if best.policy and self._episodes != self._config.episodes:  # its score is of other episodes
            best.mean_return = self._setup.evaluate(progress, policy_file.decode(best.policy).actor).mean
        if best.mean_return is None or self.mean_return >= best.mean_return:
            self.best = Best(progress.step, self.mean_return, self._setup.encode_policy(progress))

    @property
    def mean_return(self) -> float:
        """Of the latest evaluation."""
        return self.scores.mean

    @property
    def success_rate(self) -> float:
        return math.nan if self.scores.success_rate is None else self.scores.success_rate
