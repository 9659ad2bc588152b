"""Scoring a policy on an environment and seeds of its own."""

import functools
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gst_cli.algos import distributions
from gst_cli.base import seeding
from gst_cli.base.errors import RunError
from gst_cli.base.seeding import Source
from gst_cli.base.spaces import flaw
from gst_cli.policy.architecture import Player
from gst_cli.policy.runtime import Origin
from gst_cli.tasks.control import ControlTask
from gst_cli.tasks.images.data import ImageData

STEP_CAP = 10_000  # at least, for a task with no time limit
_IMAGES_AT_A_TIME = 50
_SUCCESS = "is_success"  # in a step's info


@dataclass
class Scores:
    returns: list[float]
    cut: int = 0  # episodes that had not ended by `cut_at` steps
    cut_at: int | None = None
    success_rate: float | None = None  # if the task said of any episode whether it succeeded

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns) if self.returns else math.nan


def play(actor: Player, task: ControlTask, origin: Origin, after_step: Callable[[], None] | None = None) -> Scores:
    """The episodes that `origin` asks for. A seed always gives the same starts, so scores compare like with like."""
    seeds, choices = (
        seeding.generator(origin.seed, source) for source in (Source.EVALUATION, Source.EVALUATED_ACTIONS)
    )
    act = functools.partial(distributions.sample, actor, generator=choices) if origin.eval_sample else actor.act
    cap = task.time_limit or max(STEP_CAP, 2 * origin.longest_episode)
    returns, cut = [], 0
    successes: dict[int, bool] = {}  # each episode's last word
    for episode in range(origin.eval_episodes):
        observation, reward, total, has_ended = task.reset(seeding.draw_seed(seeds)), 0.0, 0.0, False
        for step in range(cap + 1):
            if problem := flaw(observation, reward):
                raise RunError(f"{problem} at step {step} of an evaluation episode; the task must give finite numbers")
            if has_ended or step == cap:
                break
            observation, reward, terminated, truncated, *_ = task.step(act(observation[None])[0])
            total, has_ended = total + reward, terminated or truncated
            if _SUCCESS in task.info:
                successes[episode] = bool(np.all(task.info[_SUCCESS]))
            if after_step:
                after_step()
        returns.append(total)
        cut += not has_ended
    return Scores(returns, cut, cap if cut else None, sum(successes.values()) / len(returns) if successes else None)


def observe(actor: Player, task: ControlTask, origin: Origin, count: int) -> np.ndarray:
    """What the policy sees in `count` steps. The episodes are not those on which it is scored."""
    seeds, choices = (seeding.generator(origin.seed, source) for source in (Source.ENVIRONMENT, Source.EXPLORATION))
    act = functools.partial(distributions.sample, actor, generator=choices) if origin.eval_sample else actor.act
    seen: list[np.ndarray] = []
    while len(seen) < count:
        observation, has_ended = task.reset(seeding.draw_seed(seeds)), False
        while not has_ended and len(seen) < count:
            if problem := flaw(observation):
                raise RunError(f"{problem} while calibrating; the task must give finite numbers")
            seen.append(observation)
            observation, _, terminated, truncated, *_ = task.step(act(observation[None])[0])
            has_ended = terminated or truncated
    return np.array(seen)


def accuracy(actor: Player, data: ImageData, limit: int) -> float:
    """The share of the test images, or of `limit` of them, that are given the right class."""
    right = []
    for images, labels in data.test_batches(limit, _IMAGES_AT_A_TIME):
        logits = actor.outputs(images.reshape(len(images), -1))
        if not np.isfinite(logits).all():
            raise RunError("the classifier's outputs are not finite; train it with a lower algo.learning_rate")
        right.append(logits.argmax(axis=1) == labels)
    return float(np.concatenate(right).mean())
