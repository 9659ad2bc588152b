"""Workers that do not wait for the learner. Each makes chunk after chunk, until too many of its own lie waiting."""

import abc
import bisect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gst_cli.algos.base import Experience
from gst_cli.algos.config import Chunking
from gst_cli.config.schema import Config
from gst_cli.sync.protocol import NO_VERSION
from gst_cli.training.workers.local import Build, Worker, Workers


class Chunk(NamedTuple):
    ready_at: float
    worker: int
    version: int  # of the weights that acted
    steps: list[Any]


def make_chunk(worker: Worker, rounds: int) -> list[Experience]:
    steps: list[Experience] = []
    for _ in range(rounds):
        steps += (latest := worker.collect())
        if any(step.flaw for step in latest):  # the run ends there, and the task must not get actions that are NaN
            worker.abandon_episodes()
            break
    return steps


def _columns(steps: Sequence[Any]) -> list[list[Any]]:
    """Each field as one array, after whether it held arrays. Step by step, they would overfill a manifest."""
    return [[isinstance(values[0], np.ndarray), np.array(values)] for values in zip(*steps, strict=True)]


def _steps(columns: list[list[Any]], rebuild: Callable[..., Experience]) -> list[Experience]:
    return list(
        map(rebuild, *(map(np.array, field) if held_arrays else field.tolist() for held_arrays, field in columns))
    )


class FreeWorkers(Workers, abc.ABC):
    """The learner takes whole chunks, in the order in which they become ready. `Pacing` lets the time pass."""

    saved: tuple[str, ...] = (*Workers.saved, "queue", "acted_on", "_taken_from")

    def __init__(self, members: Sequence[Worker], chunking: Chunking, rebuild: Callable[..., Experience]) -> None:
        super().__init__(members, rebuild)
        self.acted_on = [NO_VERSION] * len(members)  # the version behind the last chunk that was taken from each
        self._taken_from = 0
        self._chunking = chunking
        self._chunks: list[Chunk] = []
        self._queued = [0] * len(members)

    @abc.abstractmethod
    def step_seconds(self) -> float:
        """What the learner's latest step took."""

    @abc.abstractmethod
    def keep_busy(self, since: float, now: float, held: Sequence[int]) -> None:
        """Time has passed, and the workers hold these versions."""

    @abc.abstractmethod
    def wait(self, now: float, until: float) -> float:
        """Gives the time at which a worker has finished a chunk, or `until` if that comes first."""

    def has_experience(self, now: float) -> bool:
        return bool(self._round) or (bool(self._chunks) and self._chunks[0].ready_at <= now)

    @property
    def version(self) -> int:
        """Behind the chunk that is being learnt from."""
        return self.acted_on[self._taken_from]

    def versions_acted_on(self, held: Sequence[int]) -> Sequence[int]:
        return [self.version] * len(held)

    def _enqueue(self, chunk: Chunk) -> None:
        bisect.insort(self._chunks, chunk, key=lambda queued: queued.ready_at)
        self._queued[chunk.worker] += 1

    def _act(self) -> list[Experience]:
        _, worker, version, steps = self._chunks.pop(0)
        self._taken_from, self.acted_on[worker] = worker, version
        self._queued[worker] -= 1
        return steps

    @property
    def waiting(self) -> list[Any]:
        return _columns(self._round)

    @waiting.setter
    def waiting(self, columns: list[Any]) -> None:
        self._round = _steps(columns, self._rebuild) if columns else []

    @property
    def queue(self) -> list[Any]:
        return [[*chunk[:-1], _columns(chunk.steps)] for chunk in self._chunks]

    @queue.setter
    def queue(self, chunks: list[Any]) -> None:
        self._chunks, self._queued = [], [0] * len(self.members)
        for ready_at, worker, version, columns in chunks:
            self._enqueue(Chunk(ready_at, worker, version, _steps(columns, self._rebuild)))


class ClockedWorkers(FreeWorkers):
    """In this process. A chunk is made as soon as it is begun, and is ready when the virtual clock says so."""

    saved = (*FreeWorkers.saved, "_free_at")

    def __init__(self, config: Config, chunking: Chunking, build: Build, rebuild: Callable[..., Experience]) -> None:
        super().__init__([build(config, number) for number in range(config.workers)], chunking, rebuild)
        self._step_seconds = config.sync.compute_ms / 1e3
        self._free_at = [0.0] * config.workers

    def step_seconds(self) -> float:
        return self._step_seconds

    def keep_busy(self, since: float, now: float, held: Sequence[int]) -> None:
        rounds, room, acting_time = self._chunking
        for number, worker in enumerate(self.members):
            while self._free_at[number] <= now and self._queued[number] < room:
                steps = make_chunk(worker, rounds)
                began = max(self._free_at[number], since)  # the second, if it had to wait for room
                self._free_at[number] = began + len(steps) * acting_time * self._step_seconds
                self._enqueue(Chunk(self._free_at[number], number, held[number], steps))

    def wait(self, now: float, until: float) -> float:
        return min([until, *(time for time in self._free_at if time > now)])
