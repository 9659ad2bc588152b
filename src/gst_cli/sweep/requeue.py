"""Under submitit: save before a time limit or a pre-emption, and only then go back into the queue."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator

_ASKING_SECONDS = 20


def _slurm_is_ending_the_job() -> bool:
    """scancel sends the same signal as a pre-emption's warning, but only a warned job still counts as running."""
    with contextlib.suppress(KeyError, OSError, subprocess.SubprocessError):
        question = ["squeue", "--noheader", "--format=%T", f"--jobs={os.environ['SLURM_JOB_ID']}"]
        states = subprocess.check_output(question, text=True, timeout=_ASKING_SECONDS).split()
        return bool(states) and "RUNNING" not in states
    return False


class Eviction:
    """Whether the scheduler has asked for the job's place back."""

    def __init__(self, *, on_slurm: bool) -> None:
        self._on_slurm = on_slurm
        self._signals: set[int] = set()

    def __call__(self) -> bool:
        return bool(self._signals)

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        """In the place of submitit's handlers, which ignore SIGTERM and requeue without waiting for the trainer."""
        numbers = (signal.SIGTERM, _warning())
        previous = {number: signal.signal(number, lambda number, _: self._signals.add(number)) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def requeue(self) -> None:
        """Ends this process without a result, which submitit would take for the job's last word."""
        if self._on_slurm and signal.SIGTERM in self._signals and _slurm_is_ending_the_job():
            sys.exit(128 + signal.SIGTERM)  # Slurm requeues a pre-empted job itself, and a cancelled one must stay so
        handler = signal.getsignal(_warning())
        assert callable(handler)
        handler(_warning(), None)


def _warning() -> int:
    import submitit

    return signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
