"""Scoring a policy without noise, on an environment and seeds of its own."""

import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from gst_cli import seeding
from gst_cli.algos.base import Losses
from gst_cli.config.schema import EvalConfig
from gst_cli.envs.control import ControlTask
from gst_cli.errors import RunError
from gst_cli.images.data import ImageData
from gst_cli.policy.actor import Actor
from gst_cli.seeding import Source
from gst_cli.training.progress import Progress

STEP_CAP = 10_000  # for a task with no time limit
_IMAGES_AT_A_TIME = 50


def play(
    actor: Actor, task: ControlTask, episodes: int, seed: int, after_step: Callable[[], None] | None = None
) -> list[float]:
    """The return of each episode. A seed always gives the same starts, so scores compare like with like."""
    seeds = seeding.generator(seed, Source.EVALUATION)
    returns = []
    for _ in range(episodes):
        observation, total = task.reset(seeding.draw_seed(seeds)), 0.0
        for _ in range(task.time_limit or STEP_CAP):
            observation, reward, terminated, truncated, *_ = task.step(actor.act(observation[None])[0])
            total += reward
            if after_step:
                after_step()
            if terminated or truncated:
                break
        if not math.isfinite(total):
            raise RunError(f"an evaluation episode's return is {total}; check the task's observations and rewards")
        returns.append(total)
    return returns


def accuracy(actor: Actor, data: ImageData, limit: int) -> float:
    """The share of the test images, or of `limit` of them, that are given the right class."""
    right = []
    for images, labels in data.test_batches(limit, _IMAGES_AT_A_TIME):
        logits = actor.outputs(images.reshape(len(images), -1))
        if not np.isfinite(logits).all():
            raise RunError("the classifier's outputs are not finite; train it with a lower algo.learning_rate")
        right.append(logits.argmax(axis=1) == labels)
    return float(np.concatenate(right).mean())


class Evaluation:
    def __init__(self, config: EvalConfig, evaluate: Callable[[], list[float]]) -> None:
        self._config = config
        self._evaluate = evaluate
        self.step: int | None = None
        self.returns: list[float] = []
        self._episodes = 0  # that were asked for; a classifier gives one figure for all of its images

    def after_update(self, progress: Progress, losses: Losses) -> None:
        if progress.due(self._config.every_steps):
            self.bring_up_to_date(progress)

    def bring_up_to_date(self, progress: Progress) -> None:
        if (self.step, self._episodes) != (progress.step, self._config.episodes):
            with progress.off_the_clock():
                self.returns = self._evaluate()
            self.step, self._episodes = progress.step, self._config.episodes

    @property
    def mean_return(self) -> float:
        """Of the latest evaluation."""
        return statistics.fmean(self.returns) if self.returns else math.nan

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "returns": self.returns, "episodes": self._episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.returns = state["step"], state["returns"]
        self._episodes = state.get("episodes", len(self.returns))
