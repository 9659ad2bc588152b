"""The sweep's own process: check the jobs, fit the launcher to the cores, run, and list what came of each."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from gst_cli import cluster, machine
from gst_cli.checkpoint import documents
from gst_cli.config import checks, compose, overrides
from gst_cli.config.schema import Config
from gst_cli.errors import Interrupted, RunError
from gst_cli.sweep import job
from gst_cli.training import folder
from gst_cli.training.signals import StopRequest

_LAUNCHERS = {"BasicLauncher": "basic", "JoblibLauncher": "joblib", "RayLauncher": "ray", "LocalLauncher": "local"}
_OPTUNA = {"max_failure_rate": (0, 1.0), "direction": ("minimize", "maximize")}  # its defaults, and ours
Launch = Callable[[Callable[[DictConfig], float], list[str]], None]


def _cores_of(config: Config) -> int:
    return config.threads * (1 + config.workers * (config.runtime == "ray"))


class Sweep:
    def __init__(self, composer: compose.Composer, parsed: Sequence[Override], composed: DictConfig) -> None:
        self._hydra, self._composer = composed.hydra, composer
        self._words = [str(override.input_line) for override in parsed]
        self._directory = compose.output_dir(composed, sweep=True).absolute()
        self._launcher = _LAUNCHERS.get(self._hydra.launcher._target_.rpartition(".")[2], "remote")
        self._is_grid = self._hydra.sweeper._target_.endswith(".BasicSweeper")
        jobs = composer.jobs(parsed, composed) if self._is_grid else {Path(): composer.first_trial(parsed)}
        self._folders = [self._directory / name for name in jobs] if self._is_grid else None
        self._configs = list(jobs.values())
        self._ray_options: Any = {}
        if self._launcher == "ray":
            self._ray_options = OmegaConf.to_container(self._hydra.launcher.ray.init, resolve=True)
        if self._launcher != "remote" and not self._ray_options.get("address"):  # else this machine says nothing
            for config in self._configs:
                checks.check_feasible(config)

    def run(self, launch: Launch) -> None:
        stop_file = self._directory / job.STOP
        with folder.claim_sweep(self._directory), contextlib.ExitStack() as stack:
            for directory, config in zip(self._folders or (), self._configs, strict=False):
                if folder.holds_run(directory):
                    job.changes_to(directory, config)
            stop_file.unlink(missing_ok=True)
            stop = stack.enter_context(StopRequest(stop_file.touch))
            if self._launcher == "ray":
                stack.enter_context(cluster.connect(self._ray_options.pop("address", None), **self._ray_options))
            trouble = None
            try:
                launch(self._job(), self._overrides())
            except Exception as error:  # Hydra raises the first job's failure, once all have run
                trouble = error
        unfinished = self._list_jobs()
        if stop.signal is not None:
            print(f"go on with the same command and hydra.sweep.dir={self._directory}")
            raise Interrupted(stop.signal)
        if unfinished:
            raise RunError(f"{len(unfinished)} of the sweep's jobs did not finish: {', '.join(unfinished)}")
        if trouble:
            raise trouble

    def _at_once(self) -> int:
        return max(machine.cores() // max(map(_cores_of, self._configs)), 1)

    def _job(self) -> job.Job:
        slots = self._at_once() if self._launcher == "local" else None
        is_mixed = len({config.algo.name for config in self._configs}) > 1
        return job.Job(self._directory, self._launcher, os.getpid(), slots, self._composer.source if is_mixed else None)

    def _overrides(self) -> list[str]:
        """Ours come last, and only where the user has left Hydra's default."""
        ours = [f"hydra.sweep.dir={self._directory}", "hydra.output_subdir=null"]
        launcher, cores = self._hydra.launcher, max(map(_cores_of, self._configs))
        if self._launcher == "joblib" and launcher.n_jobs == -1:
            ours.append(f"hydra.launcher.n_jobs={self._at_once()}")
        if self._launcher == "ray" and "num_cpus" not in launcher.ray.remote:
            fitting = (
                cores
                if launcher.ray.init.get("address")
                else min(cores, launcher.ray.init.get("num_cpus") or machine.cores())
            )
            ours.append(f"+hydra.launcher.ray.remote.num_cpus={fitting}")
        if self._launcher == "remote" and launcher.get("cpus_per_task", 1) is None:
            ours.append(f"hydra.launcher.cpus_per_task={cores}")
        named = {overrides.parse(word).key_or_group for word in self._words}
        for key, (usual, better) in _OPTUNA.items():
            given = self._hydra.sweeper.get(key)
            if getattr(given, "name", given) == usual and f"hydra.sweeper.{key}" not in named:
                ours.append(f"hydra.sweeper.{key}={better}")
        return [*self._words, *(str(overrides.parse(word).input_line) for word in ours)]

    def _list_jobs(self) -> list[str]:
        """Gives the names of those that did not finish."""
        found = (path.parents[1] for path in self._directory.rglob(f"{folder.CHECKPOINT}/{documents.CONFIG}"))
        unfinished = []
        print(f"\njobs in {self._directory}")
        for directory in self._folders or sorted(found, key=lambda path: (len(str(path)), path)):
            name, summary = os.path.relpath(directory, self._directory), folder.read_summary(directory)
            status = summary.get("status", "unfinished")
            outcome = f"{summary['final_return']:.6g}" if status == "finished" else summary.get("error") or ""
            print(f"  {name:<4} {status:<12} {_varied(directory, self._words)}  {outcome.partition(os.linesep)[0]}")
            if status != "finished":
                unfinished.append(name)
        sys.stdout.flush()
        return unfinished


def _varied(directory: Path, fixed: Sequence[str]) -> str:
    path = directory / folder.HYDRA / "overrides.yaml"
    words = OmegaConf.to_container(OmegaConf.load(path)) if path.exists() else []
    given = {word.partition("=")[0].lstrip("+") for word in fixed if not overrides.parse(word).is_sweep_override()}
    return " ".join(str(word) for word in words or () if str(word).partition("=")[0].lstrip("+") not in given)
