"""What a task shows and takes."""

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
        return int(np.prod(self.observation_shape))

    @property
    def action_size(self) -> int:
        return self.low.size

    def to_bounds(self, unit: np.ndarray) -> np.ndarray:
        """[…, action size] in [−1, 1] → […, *action shape] in the task's bounds and dtype."""
        unit = unit.reshape(*unit.shape[:-1], *self.low.shape)
        action = (self.high + self.low) / 2 + (self.high - self.low) / 2 * unit
        return np.minimum(np.maximum(action, self.low), self.high).astype(self.low.dtype, copy=False)
