"""GST in a run: the config's schedule, and the callback that prunes and keeps count."""

from gst_cli.algos.base import Learner, Losses
from gst_cli.base.state import Stateful
from gst_cli.compress import accounting
from gst_cli.compress.compressor import Compressor
from gst_cli.compress.schedules import CubicSchedule, RewardSchedule, Schedule, Score
from gst_cli.config.schema import Config
from gst_cli.training.progress import Progress


def _schedule(config: Config) -> Schedule | None:
    prune, (start, end) = config.gst.prune, config.pruning_steps
    if not config.gst.prunes:
        return None
    if prune.schedule == "cubic":
        return CubicSchedule(start, end, prune.every_steps, config.gst.ceiling)
    return RewardSchedule(start, prune.every_steps, prune.step, config.gst.ceiling)


class Compression(Stateful):
    saved = ("_compressor", "changes", "_steps", "_nonzero_sum", "_nonzero", "_now", "_last_check")

    def __init__(self, config: Config, learner: Learner, *, open_ended: bool) -> None:
        self._open_ended = open_ended
        self._last_check = 0, 0.0  # its step, and the reward until then
        self._learner = learner
        self._compressor = Compressor(learner.trainees.values(), _schedule(config), config.gst.s_shift)
        self.changes = 0  # how often the networks have been pruned
        self._steps = 0
        self._nonzero_sum = 0
        self._count()

    @property
    def shift_step(self) -> int | None:
        return self._compressor.shift_step

    @property
    def ratio(self) -> float:
        return self._now["compression_ratio"]

    @property
    def stored_on_average(self) -> float:
        """Values, over all trained networks and all steps."""
        return self._nonzero_sum / self._steps if self._steps else self._nonzero

    def after_update(self, progress: Progress, losses: Losses) -> None:
        self._nonzero_sum += self._nonzero * (progress.step - self._steps)
        self._steps = progress.step
        if self._compressor.step(progress.step, self._score(progress)):
            self.changes += 1
            self._count()

    def _score(self, progress: Progress) -> Score:
        """Until an episode of a task with no time limit has ended, it is the reward per step since the last check."""
        schedule = self._compressor.schedule
        if progress.episodes or not (self._open_ended and schedule and schedule.checks_at(progress.step)):
            return progress.score
        (step, reward), self._last_check = self._last_check, (progress.step, progress.open_reward)
        return Score((progress.open_reward - reward) / (progress.step - step), progress.step, provisional=True)

    def _count(self) -> None:
        """Only pruning makes or removes zeros, so the tensors are counted then and not at every step."""
        whole = accounting.census(trainee.network for trainee in self._learner.trainees.values())
        self._nonzero, self._dense = whole.nonzero, whole.dense
        self._now = {
            "compression_ratio": whole.ratio,
            "compression_actor": accounting.census([self._learner.actor]).ratio,
            "compression_with_masks": whole.ratio_with_masks if self._compressor.schedule else whole.ratio,
            "sparsity": self._compressor.sparsity,
            "block": self._compressor.sharing,
        }

    def metrics(self) -> dict[str, float]:
        average = 1 - self._nonzero_sum / (self._steps * self._dense) if self._steps else self.ratio
        return {**self._now, "compression_avg": average, "stored_values": self._nonzero}
