"""A replay buffer that stores each observation once.

A row holds an observation, the action, reward and termination that led to it, and the number of the row it came from.
An episode's first row came from none.
"""

from typing import Any, NamedTuple

import numpy as np

from gst_cli.algos.base import Transition
from gst_cli.algos.rows import NO_ROW, RowLog
from gst_cli.base.spaces import Spaces
from gst_cli.kernels.gather import gather

_RECENT_ROWS, _RECENT_STRIDE, _UNSEEN_SHARE = 2048, 8, 0.02


class Batch(NamedTuple):
    both: np.ndarray  # the present states, then the following ones, as a critic takes them: with the action last
    reward: np.ndarray
    terminated: np.ndarray

    @property
    def now(self) -> np.ndarray:
        return self.both[: len(self.reward)]

    @property
    def following(self) -> np.ndarray:
        """Its action columns are left for the learner to fill."""
        return self.both[len(self.reward) :]


def _empty_columns(rows: int, spaces: Spaces) -> dict[str, np.ndarray]:
    return {
        "observation": np.empty((rows, spaces.observation_size), np.float32),
        "action": np.empty((rows, spaces.action_size), np.float32),
        "reward": np.empty(rows, np.float32),
        "terminated": np.empty(rows, bool),
        "previous": np.empty(rows, np.int64),
    }


def row_bytes(spaces: Spaces) -> int:
    return sum(column.nbytes for column in _empty_columns(1, spaces).values())


class ReplayBuffer(RowLog):
    def __init__(self, capacity: int, spaces: Spaces, generator: np.random.Generator) -> None:
        super().__init__(_empty_columns(capacity, spaces), generator)

    def add(self, step: Transition) -> None:
        if step.starts_episode or step.stream not in self._last_rows:
            self._append(step.stream, (step.observation, 0, 0, False, NO_ROW))
        previous = self._last_rows[step.stream]
        self._append(step.stream, (step.next_observation, step.action, step.reward, step.terminated, previous))

    def _append(self, stream: int, row: tuple[Any, ...]) -> None:
        self._last_rows[stream] = self.written
        self._write(*row)

    def forget(self, first: int, end: int) -> None:
        """Take lost rows out of use, with the transitions that start from them."""
        rows = np.arange(max(first, self.oldest), end) % self.capacity
        for column in self.columns.values():
            column[rows] = 0
        previous = self.columns["previous"]
        previous[(first <= previous) & (previous < end)] = NO_ROW
        previous[rows] = NO_ROW
        self._last_rows = {stream: row for stream, row in self._last_rows.items() if not first <= row < end}

    def sample(self, size: int) -> Batch:
        """Uniform over the transitions whose two observations are both still held."""
        return self.batch(self._draw(size))

    def batch(self, rows: np.ndarray) -> Batch:
        """The transitions that end at these places of the ring."""
        observation, action, reward, terminated, previous = self.columns.values()
        both = np.empty((2 * len(rows), observation.shape[1] + action.shape[1]), np.float32)
        batch = Batch(both, reward[rows, None], terminated[rows, None])
        gather(observation, previous[rows] % self.capacity, batch.now, 0)
        gather(action, rows, batch.now, observation.shape[1])
        gather(observation, rows, batch.following, 0)
        return batch

    def recent_returns(self, gamma: float) -> tuple[np.ndarray, np.ndarray]:
        """The places of some recent transitions, and the discounted return that really followed each.

        That is NaN where the episode has not terminated and more than a fiftieth of the discount's weight lies ahead.
        """
        numbers = np.arange(max(self.written - _RECENT_ROWS, self.oldest), self.written)[::-1]
        columns = (
            self.columns[name][numbers % self.capacity].tolist() for name in ("reward", "terminated", "previous")
        )
        ahead: dict[int, tuple[float, float]] = {}  # by row: the return from it so far, and the weight not yet seen
        found = []
        for number, reward, terminated, previous in zip(numbers.tolist(), *columns, strict=True):
            total, unseen = ahead.get(number, (0.0, float(not terminated)))
            if previous >= self.oldest:
                total, unseen = ahead[previous] = reward + gamma * total, gamma * unseen
                found.append((number % self.capacity, total if unseen <= _UNSEEN_SHARE else np.nan))
        rows, returns = np.array(found[::_RECENT_STRIDE]).reshape(-1, 2).T
        return rows.astype(np.int64), returns
