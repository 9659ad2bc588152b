"""Observation normalisation: the statistics that act, and the running sums that the learner derives them from."""

import numpy as np
import torch
from torch import Tensor, nn

from gst_cli.base.state import Stateful
from gst_cli.compress.views import view
from gst_cli.policy.architecture import CLIP

EPSILON = 1e-8


class Normalizer(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, observations: np.ndarray) -> np.ndarray:
        return ((observations - view(self.mean)) * view(self.scale)).clip(-CLIP, CLIP)


class RunningMoments(Stateful):
    """Welford's mean and variance, in double precision."""

    saved = ("_count", "_mean", "_squares")

    def __init__(self, size: int) -> None:
        self._count = 0
        self._mean = np.zeros(size)
        self._squares = np.zeros(size)

    def add(self, observation: np.ndarray) -> None:
        self._count += 1
        deviation = observation - self._mean
        self._mean += deviation / self._count
        self._squares += deviation * (observation - self._mean)

    def add_batch(self, rows: np.ndarray) -> None:
        """Chan's rule for joining two sets."""
        mean, earlier = rows.mean(axis=0, dtype=np.float64), self._count
        self._count += len(rows)
        shift = mean - self._mean
        self._mean += shift * len(rows) / self._count
        self._squares += np.square(rows - mean).sum(axis=0) + shift**2 * earlier * len(rows) / self._count

    @property
    def scale(self) -> np.ndarray:
        """One over the deviation."""
        return (self._squares / self._count + EPSILON) ** -0.5

    def write_to(self, normalizer: Normalizer) -> None:
        if self._count:
            view(normalizer.mean)[:], view(normalizer.scale)[:] = self._mean, self.scale
