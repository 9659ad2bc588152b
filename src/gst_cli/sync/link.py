"""One direction of a simulated link. It carries real bytes, on a virtual clock."""

from dataclasses import dataclass

import numpy as np

from gst_cli.base.state import Stateful

TICK = 1e-3  # seconds; the least that a timeout waits, and that a reordered message may be held


@dataclass(frozen=True)
class LinkSettings:
    """The last four are chances per message."""

    mbit_per_s: float | None = None  # None: unlimited
    latency_ms: float = 0
    loss: float = 0
    corruption: float = 0
    duplication: float = 0
    reordering: float = 0

    def sending_seconds(self, size: int) -> float:
        return 8e-6 * size / self.mbit_per_s if self.mbit_per_s else 0.0

    @property
    def has_faults(self) -> bool:
        return bool(self.loss or self.corruption or self.duplication or self.reordering)


class Link(Stateful):
    saved = ("free_at",)

    def __init__(self, settings: LinkSettings, generator: np.random.Generator) -> None:
        self._settings = settings
        self._generator = generator
        self.free_at = 0.0  # messages queue behind each other

    def send(self, message: bytes, now: float) -> list[tuple[float, bytes]]:
        """What arrives, and when."""
        settings, random = self._settings, self._generator
        sending, latency = settings.sending_seconds(len(message)), settings.latency_ms / 1e3
        self.free_at = max(self.free_at, now) + sending
        if not settings.has_faults:
            return [(self.free_at + latency, message)]
        if random.random() < settings.loss:
            return []
        if random.random() < settings.corruption:
            damaged = bytearray(message)
            damaged[random.integers(len(damaged))] ^= int(random.integers(1, 256))
            message = bytes(damaged)
        arrivals = []
        for _ in range(1 + (random.random() < settings.duplication)):
            held = random.uniform(0, 2 * (sending + latency) + TICK) if random.random() < settings.reordering else 0
            arrivals.append((self.free_at + latency + held, message))
        return arrivals
