"""What a task shows and takes."""

import functools
import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Spaces:
    """Networks and noise work on flat actions in [−1, 1]; `to_bounds` is the one place where those are scaled."""

    observation_shape: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray

    @property
    def observation_size(self) -> int:
        return math.prod(self.observation_shape)

    @property
    def action_size(self) -> int:
        return self.low.size

    def describe(self) -> str:
        bounds = f"from {self.low.ravel().tolist()} to {self.high.ravel().tolist()}"
        return f"observations of shape {self.observation_shape} and actions {bounds}"

    @functools.cached_property
    def _centre_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        return (self.high + self.low) / 2, (self.high - self.low) / 2

    def to_bounds(self, unit: np.ndarray) -> np.ndarray:
        """[…, action size] in [−1, 1] → […, *action shape] in the task's bounds and dtype."""
        centre, radius = self._centre_and_radius
        action = centre + radius * unit.reshape(unit.shape[:-1] + self.low.shape)
        return np.minimum(np.maximum(action, self.low), self.high).astype(self.low.dtype, copy=False)
