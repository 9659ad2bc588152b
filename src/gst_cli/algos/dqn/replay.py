"""A replay buffer that stores each frame once, as bytes, and gives n-step transitions.

A row holds an observation's newest frame and its other numbers, and names the rows of all its frames. It also holds
the action, reward and termination that led to it, and the number of the row it came from.
"""

import itertools
from typing import NamedTuple

import numpy as np

from gst_cli.algos.base import Transition
from gst_cli.algos.dqn.frames import Layout
from gst_cli.algos.rows import NO_ROW, RowLog


class Batch(NamedTuple):
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray  # discounted, and summed over the k steps to `following`
    following: np.ndarray
    discounts: np.ndarray  # γᵏ, or 0 after a termination


def _empty_columns(rows: int, layout: Layout) -> dict[str, np.ndarray]:
    return {
        "frame": np.empty((rows, layout.frame_bytes), np.uint8),
        "numbers": np.empty((rows, layout.numbers), np.float32),
        "stack": np.empty((rows, layout.depth), np.int64),
        "action": np.empty(rows, np.int64),
        "reward": np.empty(rows, np.float32),
        "terminated": np.empty(rows, bool),
        "previous": np.empty(rows, np.int64),
    }


def row_bytes(layout: Layout) -> int:
    return sum(column.nbytes for column in _empty_columns(1, layout).values()) + 8  # with the link forwards


class FrameReplay(RowLog):
    def __init__(self, capacity: int, layout: Layout, generator: np.random.Generator) -> None:
        super().__init__(_empty_columns(capacity, layout), generator)
        self._layout = layout
        self._next = np.empty(capacity, np.int64)  # the place of the row that came from each, once there is one

    def add(self, step: Transition) -> None:
        if step.starts_episode or step.stream not in self._last_rows:
            self._last_rows[step.stream] = self._append(step.observation, NO_ROW)
        previous = self._last_rows[step.stream]
        outcome = step.action, step.learning_reward, step.terminated or step.life_lost
        self._last_rows[step.stream] = row = self._append(step.next_observation, previous, outcome)
        self._next[previous % self.capacity] = row % self.capacity

    def _append(self, observation: np.ndarray, previous: int, outcome: tuple[object, ...] = (0, 0, False)) -> int:
        """An older frame gets a row of its own only if it is neither the last observation's nor like its successor."""
        frames, numbers = self._layout.split(observation)
        stack = [] if previous == NO_ROW else self.columns["stack"][previous % self.capacity, 1:].tolist()
        held = (self.columns["frame"][row % self.capacity] for row in stack)
        if not stack or not all(map(np.array_equal, held, frames)):
            stack = []
            for frame, successor in itertools.pairwise(frames):
                stack.append(self.written)
                if not np.array_equal(frame, successor):
                    self._write(frame, numbers, self.written, 0, 0, False, NO_ROW)
        self._write(frames[-1], numbers, [*stack, self.written], *outcome, previous)
        return self.written - 1

    def _write(self, *row: object) -> None:
        self._next[self.written % self.capacity] = NO_ROW
        super()._write(*row)

    def forget(self, first: int, end: int) -> None:
        """Take lost rows out of use, with the transitions that show a frame of theirs."""
        places, held = np.arange(max(first, self.oldest), end) % self.capacity, self.written - self.oldest
        for column in self.columns.values():
            column[places] = 0
        stacks, previous = self.columns["stack"][:held], self.columns["previous"][:held]
        lost = np.union1d(places, np.nonzero((first <= stacks) & (stacks < end))[0])
        previous[lost] = previous[np.isin(previous % self.capacity, lost)] = NO_ROW
        self._last_rows = {}
        self._loaded()

    def _loaded(self) -> None:
        previous = self.columns["previous"][: self.written - self.oldest]
        places = np.flatnonzero(previous >= self.oldest)
        self._next[: len(previous)] = NO_ROW
        self._next[previous[places] % self.capacity] = places

    def sample(self, size: int, steps: int, gamma: float) -> Batch:
        """Uniform over the transitions whose frames are all still held."""
        previous, stacks = self.columns["previous"], self.columns["stack"]
        places = self._draw(size, lambda drawn: drawn[stacks[previous[drawn] % self.capacity, 0] >= self.oldest])
        return self.batch(places, steps, gamma)

    def batch(self, places: np.ndarray, steps: int, gamma: float) -> Batch:
        """The transitions that end at these places, each carried on to `steps` steps or as far as its episode goes."""
        *_, action, reward, terminated, previous = self.columns.values()
        last, rewards, discounts = places, reward[places], np.full(len(places), gamma, np.float32)
        for _ in range(steps - 1):
            after = self._next[last]
            goes_on = (after != NO_ROW) & ~terminated[last]
            last = np.where(goes_on, after, last)
            rewards += goes_on * discounts * reward[last]
            discounts[goes_on] *= gamma
        now, following = self._observations(previous[places] % self.capacity), self._observations(last)
        return Batch(now, action[places], rewards, following, discounts * ~terminated[last])

    def _observations(self, places: np.ndarray) -> np.ndarray:
        frames = self.columns["frame"][self.columns["stack"][places] % self.capacity]
        return self._layout.join(frames, self.columns["numbers"][places])
