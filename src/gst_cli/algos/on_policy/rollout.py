"""The latest steps of every stream, which an on-policy learner uses once."""

from typing import Any

import numpy as np

from gst_cli.algos.base import Transition
from gst_cli.base.spaces import Spaces


def row_bytes(spaces: Spaces) -> int:
    return spaces.observation_size * (1 if spaces.images else 4) + 4 * spaces.low.size + 14


class Rollout:
    """Transitions arrive stream by stream, so row t · streams + s is step t of stream s.

    A row's next observation is that of the row one step on, except where a time limit or the rollout's end cuts the
    stream off. Only there is it kept, as a tail. Several `chunks` lie one after another in time, and are cut off from
    each other in the same way, since each may be another worker's.
    """

    def __init__(self, steps: int, streams: int, spaces: Spaces, chunks: int = 1) -> None:
        rows = chunks * steps * streams
        self.shape, self._chunk_rows = (chunks * steps, streams), steps * streams
        self.observations = np.empty((rows, spaces.observation_size), np.uint8 if spaces.images else np.float32)
        self.actions = spaces.blank_actions(rows)
        self.log_probs = np.empty(rows, np.float32)  # under the weights that acted
        self.rewards = np.empty(rows, np.float32)
        self.terminated = np.empty(rows, bool)
        self.ends = np.empty(rows, bool)
        self.tails: dict[int, np.ndarray] = {}
        self.filled = 0

    @property
    def is_full(self) -> bool:
        return self.filled == len(self.ends)

    def add(self, transition: Transition) -> None:
        row, streams = self.filled, self.shape[1]
        assert transition.stream % streams == row % streams
        within = row % self._chunk_rows
        if transition.starts_episode and within >= streams and not self.ends[row - streams]:
            # A resume could not restore this stream's episode. What followed its last step is unknown.
            self.ends[row - streams], self.tails[row - streams] = True, self.observations[row - streams].copy()
        terminated = transition.terminated or transition.life_lost
        self.observations[row], self.actions[row] = transition.observation, transition.action
        self.log_probs[row], self.rewards[row] = transition.log_prob, transition.learning_reward
        self.terminated[row], self.ends[row] = terminated, terminated or transition.truncated
        if not terminated and (transition.truncated or within + streams >= self._chunk_rows):
            self.tails[row] = transition.next_observation
        self.filled += 1

    def next_values(self, values: np.ndarray, tail_values: np.ndarray) -> np.ndarray:
        """V(s′) for each row, given V of the observations and of the tails. After a termination it means nothing."""
        following = np.roll(values, -self.shape[1])
        following[list(self.tails)] = tail_values
        return following

    def clear(self) -> None:
        self.filled, self.tails = 0, {}

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: column for name, column in vars(self).items() if isinstance(column, np.ndarray)}

    def state_dict(self) -> dict[str, Any]:
        columns = {name: column[: self.filled] for name, column in self._columns().items()}
        return {"columns": columns, "tails": [list(pair) for pair in self.tails.items()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.filled, self.tails = len(state["columns"]["ends"]), dict(state["tails"])
        for name, column in self._columns().items():
            column[: self.filled] = state["columns"][name]
