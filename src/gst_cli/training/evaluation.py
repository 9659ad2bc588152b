"""Scoring a policy on an environment and seeds of its own."""

import functools
import math
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gst_cli import seeding
from gst_cli.algos import distributions
from gst_cli.algos.base import Losses
from gst_cli.config.schema import EvalConfig
from gst_cli.envs.control import ControlTask
from gst_cli.errors import RunError
from gst_cli.images.data import ImageData
from gst_cli.policy.actor import Actor
from gst_cli.policy.file import Origin
from gst_cli.seeding import Source
from gst_cli.spaces import flaw
from gst_cli.training.progress import Progress

STEP_CAP = 10_000  # at least, for a task with no time limit
_IMAGES_AT_A_TIME = 50


class Scores(NamedTuple):
    returns: list[float]
    cut: int = 0  # episodes that had not ended by `cut_at` steps
    cut_at: int | None = None


def play(actor: Actor, task: ControlTask, origin: Origin, after_step: Callable[[], None] | None = None) -> Scores:
    """The episodes that `origin` asks for. A seed always gives the same starts, so scores compare like with like."""
    seeds, choices = (
        seeding.generator(origin.seed, source) for source in (Source.EVALUATION, Source.EVALUATED_ACTIONS)
    )
    act = functools.partial(distributions.sample, actor, generator=choices) if origin.eval_sample else actor.act
    cap = task.time_limit or max(STEP_CAP, 2 * origin.longest_episode)
    returns, cut = [], 0
    for _ in range(origin.eval_episodes):
        observation, reward, total, has_ended = task.reset(seeding.draw_seed(seeds)), 0.0, 0.0, False
        for step in range(cap + 1):
            if problem := flaw(observation, reward):
                raise RunError(f"{problem} at step {step} of an evaluation episode; the task must give finite numbers")
            if has_ended or step == cap:
                break
            observation, reward, terminated, truncated, *_ = task.step(act(observation[None])[0])
            total, has_ended = total + reward, terminated or truncated
            if after_step:
                after_step()
        returns.append(total)
        cut += not has_ended
    return Scores(returns, cut, cap if cut else None)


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

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, **self.scores._asdict(), "episodes": self._episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.scores = state["step"], Scores(state["returns"], state.get("cut", 0), state.get("cut_at"))
        self._episodes = state.get("episodes", len(self.scores.returns))
