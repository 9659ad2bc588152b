"""When to prune, and to what sparsity."""

import abc
from dataclasses import dataclass

from gst_cli.base.state import Stateful


@dataclass(frozen=True)
class Score:
    """How well training is going: the mean of recent results, and how many results there have been in all."""

    mean: float
    count: int
    provisional: bool = False  # of another kind than the results to come, and so not to be compared with them


class Schedule(Stateful, abc.ABC):
    @abc.abstractmethod
    def checks_at(self, step: int) -> bool: ...

    @abc.abstractmethod
    def decide(self, step: int, score: Score) -> float | None:
        """The sparsity to prune to at this step, or None to hold."""


@dataclass
class RewardSchedule(Schedule):
    """Prune one increment further at each check whose score beats all earlier checks'. The first only sets the bar."""

    start_step: int
    every_steps: int
    increment: float
    max_sparsity: float
    best: float | None = None
    results_seen: int = 0
    raises: int = 0
    provisional: bool = False  # the best
    saved = ("best", "results_seen", "raises", "provisional")

    def checks_at(self, step: int) -> bool:
        return step >= self.start_step and (step - self.start_step) % self.every_steps == 0

    def decide(self, step: int, score: Score) -> float | None:
        if not self.checks_at(step):
            return None
        if self.provisional != score.provisional:
            self.best, self.results_seen, self.provisional = None, 0, score.provisional
        if score.count == self.results_seen:
            return None
        self.results_seen = score.count
        if self.best is None:
            self.best = score.mean
        if score.mean <= self.best or self.raises * self.increment >= self.max_sparsity:
            return None
        self.best = score.mean
        self.raises += 1
        return min(self.raises * self.increment, self.max_sparsity)


@dataclass(frozen=True)
class CubicSchedule(Schedule):
    """Zhu and Gupta's timetable: S = max_sparsity · (1 − (1 − t)³), as t goes from 0 at the start to 1 at the end."""

    start_step: int
    end_step: int
    every_steps: int
    max_sparsity: float

    def checks_at(self, step: int) -> bool:
        is_between = self.start_step < step < self.end_step
        return step == self.end_step or (is_between and (step - self.start_step) % self.every_steps == 0)

    def decide(self, step: int, score: Score) -> float | None:
        if not self.checks_at(step):
            return None
        return self.max_sparsity * (1 - ((self.end_step - step) / (self.end_step - self.start_step)) ** 3)
