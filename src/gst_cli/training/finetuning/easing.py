"""Let a trained actor start slowly, while its critics and its optimiser's moments catch up."""

from typing import Any

import torch
from torch import Tensor

from gst_cli.algos.base import Learner, Losses
from gst_cli.base.state import Stateful
from gst_cli.training.callbacks.compression import Compression


class Easing(Stateful):
    """Stands for the learner in the loop, and takes back most of what an update did to the actor, in any algorithm.

    The share that stays is t³, as t goes from 0 to 1 in the `steps` after the warm-up.
    """

    saved = ("_done", "_steps")

    def __init__(self, learner: Learner, compression: Compression, warmup_steps: int, steps: int) -> None:
        self._learner, self._compression = learner, compression
        self._done, self._steps = -warmup_steps, steps
        self._before: list[Tensor] = []  # the actor's weights as they are between updates
        self._changes = -1  # of the compression, when those were copied

    def _weights(self) -> list[Tensor]:
        actors = dict.fromkeys((self._learner.actor, self._learner.acting))  # often the same
        weights = [pair for actor in actors for pair in actor.weights().items()]
        return [tensor.detach() for name, tensor in weights if not name.startswith("normalizer.")]

    def update(self, experience: Any) -> Losses:
        self._done += 1
        if not 0 < self._done < self._steps:
            return self._learner.update(experience)
        if self._changes != self._compression.changes:
            self._before, self._changes = [tensor.clone() for tensor in self._weights()], self._compression.changes
        if losses := self._learner.update(experience):
            weights = self._weights()
            torch._foreach_lerp_(self._before, weights, (self._done / self._steps) ** 3)
            torch._foreach_copy_(weights, self._before)
        return losses
