"""Restore any deterministic task by playing its latest episode again.

A seed and the actions since are a task's whole state, wrappers and solver included, and need no pickle.
"""

import struct
from typing import Any

import numpy as np
import torch
import xxhash

from gst_cli.tasks.control import ControlTask, Outcome

MAX_STEPS = 100_000  # a longer episode is not recorded, so that memory stays bounded


class RecordedTask:
    def __init__(self, task: ControlTask) -> None:
        self.task = task
        self._seed: int | None = None
        self._actions: list[np.ndarray] = []
        self._digest = xxhash.xxh3_128()  # of all that the task has answered in this episode
        self.observation: np.ndarray | None = None  # None between episodes
        self.is_lost = False  # in a replay it answered otherwise than before, and was left between episodes

    def reset(self, seed: int) -> np.ndarray:
        self.observation = self.task.reset(seed)
        self._seed, self._actions, self._digest = seed, [], xxhash.xxh3_128(self.observation.data)
        return self.observation

    def step(self, action: np.ndarray) -> Outcome:
        outcome = self.task.step(action)
        if len(self._actions) < MAX_STEPS:
            self._actions.append(action)
        self._digest.update(outcome.observation.data)
        self._digest.update(struct.pack("<d??", *outcome[1:4]))
        self.observation = None if outcome.terminated or outcome.truncated else outcome.observation
        return outcome

    def state_dict(self) -> dict[str, Any]:
        actions = np.array(self._actions, np.int64 if self.task.spaces.discrete else np.float32)
        return {"seed": self._seed, "actions": torch.from_numpy(actions), "digest": self._digest.hexdigest()}

    def load_state_dict(self, record: dict[str, Any]) -> None:
        if record["seed"] is None:
            return
        self.reset(record["seed"])
        for action in record["actions"].numpy():
            if self.observation is None:
                break
            self.step(action)
        if self._digest.hexdigest() != record["digest"]:
            self.is_lost = True
            self.abandon()

    def abandon(self) -> None:
        self._seed, self._actions, self.observation = None, [], None
