"""The PULSE paper's measure: the share of published values that are the same after 1, 8 and 32 steps."""

import math

import torch
from torch import Tensor

from gst_cli.algos.base import Learner, Losses
from gst_cli.base.errors import notify
from gst_cli.base.state import Stateful
from gst_cli.sync.bits import words
from gst_cli.training.progress import Progress

SPANS = (1, 8, 32)


class Drift(Stateful):
    """Spans lie end to end, so each needs one earlier copy and has a new figure at its multiples."""

    saved = ("_earlier", "_shares")

    def __init__(self, learner: Learner, dtype: torch.dtype) -> None:
        self._learner = learner
        self._dtype = dtype
        self._earlier = [self._rounded()] * len(SPANS)
        self._shares = [math.nan] * len(SPANS)

    def _rounded(self) -> dict[str, Tensor]:
        weights, _ = self._learner.published()
        return {name: tensor.detach().to("cpu", self._dtype, copy=True) for name, tensor in weights.items()}

    def after_update(self, progress: Progress, losses: Losses) -> None:
        if losses["gradient_density"] == 0:
            notify(
                f"step {progress.step} has no gradient, since every sample in each group earned the same reward; "
                "the share of unchanged values then says nothing about training"
            )
        now = self._rounded()
        for number, span in enumerate(SPANS):
            if progress.step % span == 0:
                same = sum(
                    int((words(now[name]) == words(old)).count_nonzero()) for name, old in self._earlier[number].items()
                )
                self._shares[number], self._earlier[number] = same / sum(map(Tensor.numel, now.values())), now

    def metrics(self) -> dict[str, float]:
        return {f"unchanged_after_{span}": share for span, share in zip(SPANS, self._shares, strict=True)}
