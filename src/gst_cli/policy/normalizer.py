"""Observation normalisation: the statistics that act, and the running sums that the learner derives them from."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gst_cli.compress.fast.views import view

CLIP = 10.0
_EPSILON = 1e-8


class Normalizer(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, observations: np.ndarray) -> np.ndarray:
        return ((observations - view(self.mean)) * view(self.scale)).clip(-CLIP, CLIP)


class RunningMoments:
    """Welford's mean and variance, in double precision."""

    def __init__(self, size: int) -> None:
        self._count = 0
        self._mean = np.zeros(size)
        self._squares = np.zeros(size)

    def add(self, observation: np.ndarray) -> None:
        self._count += 1
        deviation = observation - self._mean
        self._mean += deviation / self._count
        self._squares += deviation * (observation - self._mean)

    def write_to(self, normalizer: Normalizer) -> None:
        view(normalizer.mean)[:] = self._mean
        view(normalizer.scale)[:] = (self._squares / self._count + _EPSILON) ** -0.5

    def state_dict(self) -> dict[str, Any]:
        return {"count": self._count, "mean": torch.from_numpy(self._mean), "squares": torch.from_numpy(self._squares)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count, self._mean[:], self._squares[:] = state["count"], state["mean"].numpy(), state["squares"].numpy()
