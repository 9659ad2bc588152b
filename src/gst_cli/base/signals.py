"""Turn Ctrl-C, SIGTERM and a scheduler's warning into a request to stop between two steps."""

import signal
import threading
from collections.abc import Callable
from typing import Any

# Batch systems warn of a time limit with either of the last two, which Windows lacks.
_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class StopRequest:
    """A second Ctrl-C stops at once."""

    def __init__(self, on_signal: Callable[[], object] = lambda: None) -> None:
        self._on_signal = on_signal
        self._was_interrupted = False
        self.signal: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in _STOPPING}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def __call__(self) -> bool:
        return self.signal is not None

    def _note(self, number: int, _: object) -> None:
        if number == signal.SIGINT:
            if self._was_interrupted:
                raise KeyboardInterrupt
            self._was_interrupted = True
        self.signal = number
        self._on_signal()
