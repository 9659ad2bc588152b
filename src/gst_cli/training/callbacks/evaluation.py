"""The callback that scores the acting policy."""

import math
import statistics
from collections.abc import Callable

from gst_cli.algos.base import Losses
from gst_cli.base.state import Stateful
from gst_cli.config.schema import EvalConfig
from gst_cli.training.progress import Progress
from gst_cli.training.scoring import Scores


class Evaluation(Stateful):
    saved = ("step", "scores", "_episodes")

    def __init__(self, config: EvalConfig, evaluate: Callable[[Progress], Scores]) -> None:
        self._config = config
        self._evaluate = evaluate
        self.step: int | None = None
        self.scores = Scores([])
        self._episodes = 0  # that were asked for; a classifier gives one figure for all of its images

    def after_update(self, progress: Progress, losses: Losses) -> None:
        if progress.due(self._config.every_steps):
            self.bring_up_to_date(progress)

    def bring_up_to_date(self, progress: Progress) -> None:
        if (self.step, self._episodes) != (progress.step, self._config.episodes):
            with progress.off_the_clock():
                self.scores = self._evaluate(progress)
            self.step, self._episodes = progress.step, self._config.episodes

    @property
    def mean_return(self) -> float:
        """Of the latest evaluation."""
        return statistics.fmean(self.scores.returns) if self.scores.returns else math.nan
