"""One job of a sweep, wherever the launcher has put it. It trains in a child, so even a crash spares the others."""

import contextlib
import copy
import itertools
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import psutil
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from gst_cli.base.errors import RunError
from gst_cli.base.files import write_atomically
from gst_cli.config import checks, compose
from gst_cli.config.schema import Config
from gst_cli.runs import folder, resuming, start
from gst_cli.sweep import trial
from gst_cli.sweep.launchers import Launcher
from gst_cli.sweep.requeue import Eviction

LOG = "job.log"
STOPPED = "it was stopped"
NAME_KEY = "job"  # through which Hydra sweeps over jobs that form no grid
# In the sweep's folder, through which it and its jobs reach one another on any machine.
STOP = ".stop"
OUTCOMES = ".outcomes"
_POLL_SECONDS = 0.1
_SAVING_SECONDS = 60  # for a job of a sweep that was killed to save and let go of its folder
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


@dataclass(frozen=True)
class Job:
    sweep: Path
    launcher: Launcher
    owner: int  # the id of the sweep's own process
    slots: int | None  # how many jobs may run at once, if the launcher does not see to that
    composer: tuple[str, str | None] | None  # given if the jobs are listed, or their tasks need different algorithms
    listed: Mapping[str, Sequence[str]]  # the words of each, by its name
    repeats: Collection[Path]  # the folders of jobs that are the same run as an earlier one

    def __call__(self, composed: DictConfig) -> float | list[float]:
        hydra = HydraConfig.get()
        directory = Path(hydra.runtime.output_dir)
        outcome = {"folder": str(directory), "words": list(hydra.overrides.task), "error": None}
        if os.getpid() != self.owner and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # a pool that loses a process kills the rest unsaved
        if self._is_stopped():  # before a sweeper's choice, made from half a history, can claim the folder
            raise RunError(STOPPED)
        try:
            return math.nan if directory in self.repeats else self._run(directory, composed, hydra)
        except Exception as error:
            outcome["error"] = str(error)
            raise
        finally:
            write_atomically(self.sweep / OUTCOMES / f"{hydra.job.num:09d}.json", json.dumps(outcome).encode())

    def _run(self, directory: Path, composed: DictConfig, hydra: Any) -> float | list[float]:
        words, cwd = list(hydra.overrides.task), hydra.runtime.cwd
        with contextlib.chdir(cwd):
            if self.composer:
                composer = compose.Composer(*self.composer)
                words = composer.spelt(self.listed[composed[NAME_KEY]] if self.listed else words)
                composed = composer.compose(words)
            runs = trial.planned(directory, compose.to_config(composed))
        for place, seed in runs.items():
            own = copy.deepcopy(composed)
            own.seed = seed
            self._finish(place, own, hydra, words if place == directory else [*words, f"seed={seed}"])
        means = trial.summary(directory)
        figures = [means[name] for name in trial.objectives(hydra.sweeper)]
        return figures if len(figures) > 1 else figures[0]

    def _finish(self, directory: Path, composed: DictConfig, hydra: Any, words: list[str]) -> None:
        """One run, from wherever it stands."""
        with contextlib.chdir(cwd := hydra.runtime.cwd):
            config = checks.with_data(compose.to_config(composed))
        if not folder.holds_run(directory):
            folder.claim(directory, start.recorded(config))
        changes = resuming.changes_to(directory, config, is_arm=bool(self.listed))
        _save_composed(directory / folder.HYDRA, composed, hydra, words)
        if changes or folder.read_summary(directory).get("status") != "finished":
            with self._slot():
                self._train(directory, cwd, config, changes)
        summary = folder.read_summary(directory)
        if summary.get("status") != "finished":
            raise RunError(summary.get("error") or STOPPED)

    def _is_stopped(self) -> bool:
        return (self.sweep / STOP).exists() or self._is_orphan()

    def _is_orphan(self) -> bool:
        try:
            return self.launcher.is_here and psutil.Process(self.owner).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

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
        if self._is_stopped():
            raise RunError(STOPPED)
        words = [f"resume={directory}", *(f"{key}={'null' if new is None else new}" for key, new in changes.items())]
        command = [sys.executable, "-P", "-m", "gst_cli.cli.child", *words]
        environment = os.environ | dict.fromkeys(_THREAD_LIMITS, str(config.threads))
        with folder.lock(directory, _SAVING_SECONDS):
            before = folder.read_summary(directory)
        eviction = Eviction(on_slurm=self.launcher.name == "slurm")
        with contextlib.ExitStack() as stack:
            if self.launcher.requeues:
                stack.enter_context(eviction.noted())
            log = None if self.launcher.is_serial else stack.enter_context((directory / LOG).open("ab"))
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, cwd=cwd, env=environment)
            stack.enter_context(child)  # leaving, in any way, closes the child's input and waits for it
            while child.poll() is None and not self._is_stopped() and not eviction():
                time.sleep(_POLL_SECONDS)
        if self._is_orphan():
            os._exit(1)  # a pool would wait for more work
        if child.returncode and not self._is_stopped():
            if eviction():
                eviction.requeue()
                raise RunError(STOPPED)
            with folder.lock(directory):
                if folder.read_summary(directory) in ({}, before):
                    _record_failure(directory, child.returncode)
        if log:
            print(f"{directory}: {folder.read_summary(directory).get('status', 'interrupted')}", flush=True)


def _save_composed(directory: Path, composed: DictConfig, hydra: Any, words: list[str]) -> None:
    """As Hydra would, but it would also write over a job that is being taken up again."""
    directory.mkdir(exist_ok=True)
    task = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    for name, content in {"config": task, "hydra": {"hydra": hydra}, "overrides": words}.items():
        if not (path := directory / f"{name}.yaml").exists():
            write_atomically(path, OmegaConf.to_yaml(content).encode())


def _record_failure(directory: Path, status: int) -> None:
    """For a child that could not write a summary itself."""
    error = f"its exit status was {status}"
    if status < 0:
        error = f"its process was killed by {signal.Signals(-status).name}"
    elif (directory / LOG).exists():
        error = ((directory / LOG).read_text(errors="replace").splitlines() or [error])[-1].removeprefix("gst-run: ")
    if folder.read_summary(directory).get("status") == "finished":  # it was refused a change, and is whole as it was
        raise RunError(error)
    folder.mark_failed(directory, error)
