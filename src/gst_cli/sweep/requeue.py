"""Under submitit: save before a time limit or a pre-emption, and only then go back into the queue."""

import contextlib
import enum
import os
import signal
import subprocess
import sys
from collections.abc import Iterator

_ASKING_SECONDS = 20


class _Fate(enum.Enum):
    WARNED = enum.auto()
    REQUEUED = enum.auto()
    ENDED = enum.auto()


def _ask_slurm() -> _Fate:
    """What its SIGTERM meant. A warned job still counts as running, and a requeued one has had a restart counted."""
    with contextlib.suppress(KeyError, ValueError, OSError, subprocess.SubprocessError):
        own = os.environ["SLURM_JOB_ID"]
        question = ["squeue", "--noheader", "--Format=JobID,State,RestartCnt", f"--jobs={own}"]
        for line in subprocess.check_output(question, text=True, timeout=_ASKING_SECONDS).splitlines():
            job, state, restarts = line.split()
            if job != own:  # an array's last job has the id of the whole array, so the others are listed with it
                continue
            if state == "RUNNING":
                return _Fate.WARNED
            return _Fate.REQUEUED if int(restarts) > int(os.environ.get("SLURM_RESTART_COUNT", 0)) else _Fate.ENDED
    return _Fate.WARNED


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
        """Ends this process without a result, which submitit would take for the job's last word.

        Returns only if Slurm has ended the job for good, as on scancel. Then the sweep needs that last word.
        """
        fate = _ask_slurm() if self._on_slurm and signal.SIGTERM in self._signals else _Fate.WARNED
        if fate is _Fate.ENDED:
            return
        if fate is _Fate.REQUEUED:
            sys.exit(128 + signal.SIGTERM)
        handler = signal.getsignal(_warning())
        assert callable(handler)
        handler(_warning(), None)


def _warning() -> int:
    import submitit

    return signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
