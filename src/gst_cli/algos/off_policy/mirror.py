"""A copy of the replay buffer on the device, so that a batch never crosses the bus."""

import numpy as np
import torch

from gst_cli.algos.off_policy.engines import Tensors
from gst_cli.algos.off_policy.replay import Batch, ReplayBuffer
from gst_cli.base.errors import InputError

_ROWS_AT_ONCE = 1 << 14


class Mirror:
    """Each row is an observation, an action, a reward and a flag. The original draws the rows, and is what is saved."""

    def __init__(self, replay: ReplayBuffer, engine: Tensors) -> None:
        self._replay, self._engine = replay, engine
        self._columns = [
            replay.columns[name].reshape(replay.capacity, -1)
            for name in ("observation", "action", "reward", "terminated")
        ]
        self._observations, self._copied = self._columns[0].shape[1], 0
        try:
            self._rows = torch.empty(
                replay.capacity, sum(column.shape[1] for column in self._columns), device=engine.device
            )
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"algo.buffer_size={replay.capacity} does not fit on device={engine.device}; choose less"
            ) from error

    def catch_up(self) -> None:
        while (first := max(self._copied, self._replay.oldest)) < self._replay.written:
            start = first % self._replay.capacity
            count = min(self._replay.written - first, self._replay.capacity - start, _ROWS_AT_ONCE)
            rows = np.hstack([column[start : start + count] for column in self._columns], dtype=np.float32)
            self._rows[start : start + count].copy_(torch.from_numpy(rows))
            self._copied = first + count

    def _places(self, size: int) -> np.ndarray:
        ends = self._replay.draw(size)
        return np.concatenate((self._replay.columns["previous"][ends] % self._replay.capacity, ends))

    def sample(self, size: int) -> Batch:
        rows = self._rows[self._engine.feed(lambda: self._places(size))]
        rows[:size, self._observations :] = rows[size:, self._observations :]  # a row has the action that led to it
        return Batch(rows[:, :-2], rows[size:, -2:-1], rows[size:, -1:] > 0)
