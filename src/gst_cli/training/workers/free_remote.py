"""Workers on Ray that run free. The clock is the wall's, so the results depend on timing."""

import math
import queue
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from gst_cli.algos.base import Experience
from gst_cli.algos.config import Chunking
from gst_cli.base.errors import require
from gst_cli.config.schema import Config
from gst_cli.sync.protocol import NO_VERSION
from gst_cli.training.workers.actors import Host, Proxy, launch
from gst_cli.training.workers.free import Chunk, FreeWorkers, make_chunk
from gst_cli.training.workers.local import Build

_INBOX = "inbox"  # a thread of the actor's, so that weights overtake the orders for chunks


class _FreeHost(Host):
    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[list[bytes]] = queue.SimpleQueue()

    def deliver(self, updates: list[bytes]) -> None:
        self._inbox.put(updates)

    def chunk(self, rounds: int) -> tuple[int, list[Experience]]:
        """On the newest weights that have arrived, whose version it gives too."""
        while self._adopted == NO_VERSION or not self._inbox.empty():
            self._catch_up(self._inbox.get())
        return self._adopted, make_chunk(self._worker, rounds)


class _FreeWorker(Proxy):
    """A new actor begins new episodes, since nothing says on which weights the dead one took its last steps."""

    def __init__(self, ray: Any, build: Build, config: Config, number: int, rounds: int, copy: Any) -> None:
        super().__init__(ray, ray.remote(concurrency_groups={_INBOX: 1})(_FreeHost), build, config, number, copy)
        self.orders: deque[Any] = deque()  # Ray's promises of chunks
        self._rounds = rounds

    def order(self, chunks: int) -> None:
        """Pass on what the link has delivered, and keep this many chunks on order."""
        if updates := self._news():
            self._host.deliver.options(concurrency_group=_INBOX).remote(updates)
        while len(self.orders) < chunks:
            self.orders.append(self._host.chunk.remote(self._rounds))

    def take(self) -> Chunk:
        version, steps = self._get(lambda: self.orders[0])
        self.orders.popleft()
        return Chunk(0.0, self._number, version, steps)

    def _take_up_work(self) -> None:
        self._host.abandon_episodes.remote()
        owed, self.orders = len(self.orders), deque()
        if owed:
            self.order(owed)

    def state_dict(self) -> dict[str, Any]:
        return {"worker": self._fetch_state(), "restarts": self.restarts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved, self.restarts = state["worker"], state["restarts"]
        self._get(lambda: self._host.load.remote(self._saved))
        self._fetch_state()


class FreeRayWorkers(FreeWorkers):
    members: Sequence[_FreeWorker]

    def __init__(
        self, config: Config, chunking: Chunking, build: Build, rebuild: Callable[..., Experience], copy: Any
    ) -> None:
        """`build` makes a worker in its actor. `copy` holds the first one's weights here."""
        members, self._connection = launch(
            config, lambda ray, n: _FreeWorker(ray, build, config, n, chunking.rounds, None if n else copy)
        )
        super().__init__(members, chunking, rebuild)
        self.receivers = [member.receiver for member in members]
        self._ray = require("ray", "Ray")
        self._counted_until: float | None = None  # the clock starts with the first step

    def step_seconds(self) -> float:
        before, self._counted_until = self._counted_until, time.perf_counter()
        return 0.0 if before is None else self._counted_until - before

    def keep_busy(self, since: float, now: float, held: Sequence[int]) -> None:
        for member, queued in zip(self.members, self._queued, strict=True):
            member.order(self._chunking.queue - queued)
        if not self.has_experience(now):
            for member in self._finished(len(self.members), 0):  # one from each, so that no worker is passed over
                self._enqueue(member.take())

    def _finished(self, enough: int, seconds: float | None) -> list[_FreeWorker]:
        oldest = {member.orders[0]: member for member in self.members}
        return [oldest[order] for order in self._ray.wait(list(oldest), num_returns=enough, timeout=seconds)[0]]

    def wait(self, now: float, until: float) -> float:
        started = time.perf_counter()
        if self.has_experience(now):
            time.sleep(until - now)
        else:
            self._finished(1, None if until == math.inf else until - now)
        waited = time.perf_counter() - started
        if self._counted_until is not None:
            self._counted_until += waited
        return now + waited

    def state_dict(self) -> dict[str, Any]:
        """The chunks on order are awaited, so that the workers' state is that of the queue's end."""
        for member in self.members:
            while member.orders:
                self._enqueue(member.take())
        return super().state_dict()

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"worker_restarts": sum(member.restarts for member in self.members)}

    def close(self) -> None:
        with self._connection:
            super().close()
