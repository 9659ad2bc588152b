"""One job of a sweep, wherever the launcher has put it. It trains in a child, so even a crash spares the others."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from gst_cli.commands import resume
from gst_cli.config import compose
from gst_cli.config.schema import Config
from gst_cli.errors import InputError, RunError
from gst_cli.files import write_atomically
from gst_cli.training import folder

LOG = "job.log"
STOP = ".stop"  # in the sweep's folder, which reaches the jobs on other machines too
_POLL_SECONDS = 0.1
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
_FIGURES = "steps final_return compression_avg compression_final steps_per_second weights_sha256 sync_bytes"


def changes_to(directory: Path, config: Config) -> dict[str, Any]:
    """What the run in a folder must change to be this job. One with other settings is refused."""
    changes = resume.differences(resume.saved_config(directory), config)
    if other := next((key for key in changes if key not in resume.MAY_CHANGE), None):
        raise InputError(
            f"{directory} holds another job, whose {other} is not {changes[other]}; repeat the sweep as it was, with "
            "any new values at the end of its first key, or choose another hydra.sweep.dir"
        )
    return changes


@dataclass(frozen=True)
class Job:
    sweep: Path
    launcher: str
    owner: int  # the id of the sweep's own process
    slots: int | None  # how many jobs may run at once, if the launcher does not see to that
    composer: tuple[str, str | None] | None  # given if the jobs' tasks need different algorithms

    def __call__(self, composed: DictConfig) -> float:
        hydra = OmegaConf.create({"hydra": HydraConfig.get()})
        directory, cwd = Path(HydraConfig.get().runtime.output_dir), HydraConfig.get().runtime.cwd
        words = list(HydraConfig.get().overrides.task)
        if os.getpid() != self.owner and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # a pool that loses a process kills the rest unsaved
        with contextlib.chdir(cwd):
            if self.composer:
                composer = compose.Composer(*self.composer)
                words = [str(override.input_line) for override in composer.with_algorithm(composer.tidy(words))]
                composed = composer.compose(words)
            config = compose.to_config(composed)
        if not folder.holds_run(directory):
            folder.claim(directory, config)
            _save_composed(directory, composed, hydra, words)
        changes = changes_to(directory, config)
        if changes or folder.read_summary(directory).get("status") != "finished":
            self._train(directory, cwd, config, changes)
        summary = folder.read_summary(directory)
        if summary.get("status") != "finished":
            raise RunError(f"{directory} did not finish: {summary.get('error') or 'it was stopped'}")
        return summary["final_return"]

    def _is_stopped(self) -> bool:
        return (self.sweep / STOP).exists() or self._is_orphan()

    def _is_orphan(self) -> bool:
        return self.launcher == "joblib" and self.owner not in (os.getpid(), os.getppid())

    @contextlib.contextmanager
    def _slot(self) -> Iterator[None]:
        for number in itertools.cycle(range(self.slots)) if self.slots else ():
            try:
                held = filelock.FileLock(self.sweep / f".slot{number}").acquire(timeout=_POLL_SECONDS)
            except filelock.Timeout:
                continue
            with held:
                yield
            return
        yield

    def _train(self, directory: Path, cwd: str, config: Config, changes: dict[str, Any]) -> None:
        words = [f"resume={directory}", *(f"{key}={'null' if new is None else new}" for key, new in changes.items())]
        environment = os.environ | dict.fromkeys(_THREAD_LIMITS, str(config.threads))
        with self._slot(), contextlib.ExitStack() as stack:
            if self._is_stopped():
                return
            before = folder.read_summary(directory)
            log = None if self.launcher == "basic" else stack.enter_context((directory / LOG).open("ab"))
            command = [sys.executable, "-P", "-m", "gst_cli.sweep.child", *words]
            # Leaving this block, in any way, closes the child's input and waits for it.
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, cwd=cwd, env=environment
            ) as child:
                while child.poll() is None and not self._is_stopped():
                    time.sleep(_POLL_SECONDS)
        if self._is_orphan():
            os._exit(1)  # the pool would go on to the next job
        if child.returncode and not self._is_stopped() and folder.read_summary(directory) in ({}, before):
            _record_failure(directory, child.returncode, before)
        if log:
            print(f"{directory}: {folder.read_summary(directory).get('status', 'interrupted')}", flush=True)


def _save_composed(directory: Path, composed: DictConfig, hydra: DictConfig, words: list[str]) -> None:
    """As Hydra would, but it would also write over a job that is being taken up again."""
    (directory / folder.HYDRA).mkdir(exist_ok=True)
    task = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    for name, content in {"config": task, "hydra": hydra, "overrides": OmegaConf.create(words)}.items():
        OmegaConf.save(content, directory / folder.HYDRA / f"{name}.yaml")


def _record_failure(directory: Path, status: int, earlier: dict[str, Any]) -> None:
    """For a child that could not write a summary itself."""
    error = (
        f"its process was killed by {signal.Signals(-status).name}" if status < 0 else f"its exit status was {status}"
    )
    if status > 0 and (directory / LOG).exists():
        error = ((directory / LOG).read_text(errors="replace").splitlines() or [error])[-1].removeprefix("gst-run: ")
    summary = {"format_version": 1, **dict.fromkeys(_FIGURES.split()), **earlier, "status": "failed", "error": error}
    if earlier.get("status") == "finished":  # it was refused a change, and is whole as it was
        raise RunError(f"{directory}: {error}")
    write_atomically(directory / folder.SUMMARY, json.dumps(summary, indent=2).encode() + b"\n")
