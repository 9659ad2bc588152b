"""A publisher and its receivers, each over a link of its own, as a discrete-event simulation.

A receiver has at most one delivery under way: all that it needs to reach the version that was current when the delivery
began. The next begins when that one is acknowledged or times out, so a slow link lags but never builds a queue.
"""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gst_cli.base.state import Stateful
from gst_cli.sync.link import TICK, Link, LinkSettings
from gst_cli.sync.protocol import NO_VERSION, Publisher, Receiver, read_acknowledgement
from gst_cli.sync.wire import PatchError

_ACKNOWLEDGEMENT_BYTES = 24  # at most


class LinkDownError(ConnectionError):
    """Delivery after delivery went unanswered."""


@dataclass
class _Peer:
    """What the publisher knows of a receiver."""

    acknowledged: int = NO_VERSION
    awaited: int = NO_VERSION
    deadline: float = math.inf  # of the delivery under way, if there is one
    attempts: int = 0  # since the last sign of progress

    @property
    def is_awaited(self) -> bool:
        return self.deadline < math.inf


@dataclass
class Totals:
    now: float = 0.0
    measured_from: float = 0.0
    waited: float = 0.0
    bytes_sent: int = 0  # both ways, whether or not they arrived
    messages: int = 0
    deliveries: int = 0  # to any receiver, but for repeats of one version
    timeouts: int = 0
    rejected: int = 0


class Simulation(Stateful):
    saved = ("publisher", "receivers", "_peers", "_links", "_in_flight", "totals", "_generator")

    def __init__(
        self,
        publisher: Publisher,
        receivers: Sequence[Receiver],
        link: LinkSettings,
        max_attempts: int,
        generator: np.random.Generator,
    ) -> None:
        self.publisher = publisher
        self.receivers = receivers
        self.totals = Totals()
        self._settings = link
        self._max_attempts = max_attempts
        self._generator = generator
        self._peers = [_Peer() for _ in receivers]
        self._links = [(Link(link, generator), Link(link, generator)) for _ in receivers]  # down, up
        self._in_flight: list[list[Any]] = []  # arrival, serial, worker, upwards, message
        self._loaded()

    def _loaded(self) -> None:
        """Index the peers, so that an event costs no search through all of them."""
        self._holders = Counter(peer.acknowledged for peer in self._peers)  # of each version that any holds
        self._deadlines = sorted((peer.deadline, worker) for worker, peer in enumerate(self._peers) if peer.is_awaited)

    @property
    def utilisation(self) -> float:
        """The share of the time in which the learner computed."""
        elapsed = self.totals.now - self.totals.measured_from
        return 1 - self.totals.waited / elapsed if elapsed else 1.0

    @property
    def is_delivered(self) -> bool:
        """Whether every receiver has acknowledged the current version."""
        return self._holders[self.publisher.version] == len(self._peers)

    @property
    def next_event(self) -> float:
        """When a message next arrives or a delivery times out."""
        return min(self._in_flight[0][0] if self._in_flight else math.inf, self._next_deadline())

    def measure_from_now(self) -> None:
        self.totals.measured_from, self.totals.waited = self.totals.now, 0.0

    def compute(self, seconds: float) -> None:
        """Time passes while the learner works, and the links go on delivering."""
        self._pass_time(self.totals.now + seconds)

    def idle_until(self, end: float) -> None:
        """The same, while the learner has nothing to do."""
        self.totals.waited += end - self.totals.now
        self._pass_time(end)

    def _pass_time(self, end: float) -> None:
        self._start_deliveries()
        while self._handle_next_event(end):
            pass
        self.totals.now = end

    def wait(self) -> None:
        """Time passes until every receiver has acknowledged the current version."""
        began = self.totals.now
        self._start_deliveries()
        while not self.is_delivered:
            self._handle_next_event(math.inf)
        self.totals.waited += self.totals.now - began

    def _start_deliveries(self) -> None:
        if not self.is_delivered:
            for worker in range(len(self._peers)):
                self._start_delivery(worker)

    def _start_delivery(self, worker: int) -> None:
        peer = self._peers[worker]
        if peer.is_awaited or peer.acknowledged == self.publisher.version:
            return
        if peer.attempts >= self._max_attempts:
            raise LinkDownError(f"worker {worker} answered none of {peer.attempts} deliveries")
        updates = self.publisher.updates_since(peer.acknowledged)
        for update in updates:
            self._send(worker, update, upwards=False)
        answers = self._settings.sending_seconds(2 * len(updates) * _ACKNOWLEDGEMENT_BYTES)
        peer.deadline = self._links[worker][0].free_at + 3e-3 * self._settings.latency_ms + answers + TICK
        heapq.heappush(self._deadlines, (peer.deadline, worker))
        self.totals.deliveries += peer.awaited != self.publisher.version
        peer.awaited, peer.attempts = self.publisher.version, peer.attempts + 1

    def _send(self, worker: int, message: bytes, *, upwards: bool) -> None:
        self.totals.bytes_sent += len(message)
        self.totals.messages += 1
        for arrival, data in self._links[worker][upwards].send(message, self.totals.now):
            heapq.heappush(self._in_flight, [arrival, self.totals.messages, worker, upwards, data])

    def _next_deadline(self) -> float:
        """That of an answered delivery stays in the heap until it comes first."""
        while self._deadlines and self._peers[self._deadlines[0][1]].deadline != self._deadlines[0][0]:
            heapq.heappop(self._deadlines)
        return self._deadlines[0][0] if self._deadlines else math.inf

    def _handle_next_event(self, until: float) -> bool:
        arrival, deadline = self._in_flight[0][0] if self._in_flight else math.inf, self._next_deadline()
        if min(arrival, deadline) > until:
            return False
        if arrival <= deadline:
            self.totals.now, _, worker, upwards, message = heapq.heappop(self._in_flight)
            try:
                if upwards:
                    self._note(self._peers[worker], read_acknowledgement(message))
                else:
                    self._send(worker, self.receivers[worker].receive(message), upwards=True)
            except PatchError:
                self.totals.rejected += 1
        else:
            self.totals.now, worker = heapq.heappop(self._deadlines)
            self._peers[worker].deadline = math.inf
            self.totals.timeouts += 1
        self._start_delivery(worker)
        return True

    def _note(self, peer: _Peer, version: int) -> None:
        before = peer.acknowledged
        if version > peer.acknowledged:
            peer.acknowledged, peer.attempts = version, 0
        elif version == NO_VERSION:
            peer.acknowledged = NO_VERSION
        if peer.acknowledged >= peer.awaited:
            peer.deadline = math.inf
        self._holders[peer.acknowledged] += 1
        self._holders[before] -= 1
        if not self._holders[before]:
            del self._holders[before]
        self.publisher.forget_through(min(self._holders))
