"""Where a run stands: its steps, its episodes and its clock."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from gst_cli.algos.base import Experience
from gst_cli.base.state import Stateful
from gst_cli.compress.schedules import Score


class Mark(NamedTuple):
    """Both count from the end of the warm-up, and the seconds are of all work but evaluation."""

    steps: int
    seconds: float

    def speed_since(self, earlier: "Mark") -> float:
        steps, seconds = self.steps - earlier.steps, self.seconds - earlier.seconds
        return steps / seconds if steps and seconds else math.nan


class Progress(Stateful):
    saved = (
        "step",
        "episodes",
        "longest_episode",
        "checkpoint_seconds",
        "_recent_returns",
        "_open_returns",
        "_open_steps",
        "_training_seconds",
        "wall_seconds",
    )

    def __init__(self, total_steps: int, warmup_steps: int, window_episodes: int) -> None:
        self.total_steps = total_steps
        self.step = 0
        self.episodes = 0
        self.longest_episode = 0  # of those that have ended, in steps
        self.checkpoint_seconds = 0.0
        self._warmup_steps = warmup_steps
        self._recent_returns: deque[float] = deque(maxlen=window_episodes)
        self.score = self._score()
        self._open_returns: dict[int, float] = {}
        self._open_steps: dict[int, int] = {}
        self._started = time.perf_counter()
        self._training_seconds = 0.0
        self._last_tick = self._started

    def advance(self, experience: Experience) -> None:
        self._tick()
        self.step += 1
        so_far = 0 if experience.starts_episode else self._open_returns[experience.stream]
        self._open_returns[experience.stream] = so_far + experience.reward
        steps = 1 if experience.starts_episode else self._open_steps.get(experience.stream, 0) + 1
        self._open_steps[experience.stream] = steps
        if experience.terminated or experience.truncated:
            self.longest_episode = max(self.longest_episode, steps)
            self.record(so_far + experience.reward)

    def record(self, result: float) -> None:
        """An episode's return, or a batch's accuracy."""
        self.episodes += 1
        self._recent_returns.append(result)
        self.score = self._score()

    def due(self, every_steps: int) -> bool:
        """True at multiples of a non-zero interval, and at the last step."""
        return self.step == self.total_steps or (every_steps > 0 and self.step % every_steps == 0)

    def _score(self) -> Score:
        """The mean return of the recent training episodes."""
        returns = self._recent_returns
        return Score(math.fsum(returns) / len(returns) if returns else math.nan, self.episodes)

    @property
    def open_reward(self) -> float:
        """Of the latest episodes so far."""
        return math.fsum(self._open_returns.values())

    @property
    def wall_seconds(self) -> float:
        return time.perf_counter() - self._started

    @wall_seconds.setter
    def wall_seconds(self, seconds: float) -> None:
        self._started = time.perf_counter() - seconds

    def mark(self) -> Mark:
        self._tick()
        return Mark(max(self.step - self._warmup_steps, 0), self._training_seconds)

    @property
    def steps_per_second(self) -> float:
        return self.mark().speed_since(Mark(0, 0))

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        self._tick()
        try:
            yield
        finally:
            self._last_tick = time.perf_counter()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For compilation, which only the first run on a machine pays, and so is not even in `wall_seconds`."""
        seconds = self.wall_seconds
        with self.off_the_clock():
            yield
        self.wall_seconds = seconds

    def _tick(self) -> None:
        now = time.perf_counter()
        if self.step > self._warmup_steps:
            self._training_seconds += now - self._last_tick
        self._last_tick = now

    def _loaded(self) -> None:
        self.score, self._last_tick = self._score(), time.perf_counter()
