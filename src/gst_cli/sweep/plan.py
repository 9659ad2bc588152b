"""The sweep's own process: check the jobs, fit the launcher to the cores, run, and list what came of each."""

import contextlib
import dataclasses
import importlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from gst_cli.base import cluster
from gst_cli.base.errors import InputError, Interrupted, RunError
from gst_cli.base.fields import Effect
from gst_cli.base.signals import StopRequest
from gst_cli.config import checks, compose, overrides
from gst_cli.config.schema import Config
from gst_cli.runs import folder, identity, resuming
from gst_cli.sweep import job, launchers, search, trial

Launch = Callable[[Callable[[DictConfig], Any], list[str]], None]
_BEST = "optimization_results.yaml"


class Listed(NamedTuple):
    words: Sequence[str]
    config: Config


def with_source(config: Config) -> Config:
    """Refuses an `init` that cannot work. Only then is PyTorch imported."""
    return importlib.import_module("gst_cli.training.finetuning.source").check(config) if config.init else config


class Sweep:
    def __init__(
        self,
        composer: compose.Composer,
        parsed: Sequence[Override],
        composed: DictConfig,
        listed: Mapping[str, Listed] | None = None,
    ) -> None:
        """`listed` has the jobs by their folders' names, if they are no grid. `parsed` then holds only Hydra's keys."""
        self._composed, self._hydra, self._composer = composed, composed.hydra, composer
        self._words = [str(override.input_line) for override in parsed]
        self._fixed = {override.key_or_group for override in parsed if not override.is_sweep_override()}
        self._constant = [str(override.input_line) for override in parsed if not override.is_sweep_override()]
        self.directory = Path(os.path.abspath(compose.output_dir(composed, sweep=True)))  # noqa: PTH100 (as Hydra does)
        self._launcher = launchers.identify(self._hydra.launcher)
        is_grid = self._hydra.sweeper._target_.endswith(".BasicSweeper")
        self._listed = {name: own.words for name, own in (listed or {}).items()}
        if listed:
            jobs = {Path(name): own.config for name, own in listed.items()}
            self._words += [f"+{job.NAME_KEY}={','.join(listed)}", f"hydra.sweep.subdir=${{{job.NAME_KEY}}}"]
            self._fixed.add(job.NAME_KEY)
        else:
            jobs = composer.jobs(parsed, composed) if is_grid else {}
        self._grid = {Path(os.path.normpath(self.directory / name)): config for name, config in jobs.items()}
        self._repeats: dict[Path, Path] = {}
        self._configs = list(jobs.values()) or composer.extreme_trials(parsed, composed)
        self._cores = max(config.threads * (1 + config.workers * (config.runtime == "ray")) for config in self._configs)
        self._objectives = trial.objectives(self._hydra.sweeper)
        self.has_front = False
        for config in jobs.values():
            trial.require_one_seed(config)
        but_for_seeds = {repr(dataclasses.replace(config, seed=0)): config for config in self._configs}
        for config in but_for_seeds.values() if self._launcher.is_here else ():
            checks.check_feasible(config)
        if self._launcher.is_here:
            self._check_sources()

    def _check_sources(self) -> None:
        """A job that has begun needs its own no more."""
        waiting = [config for directory, config in self._grid.items() if not folder.holds_run(directory)]
        if not self._grid and not any(map(trial.begun, self.directory.glob("*/"))):
            waiting = self._configs
        for config in {repr((config.init, config.env, config.algo)): config for config in waiting}.values():
            with_source(config)

    def run(self, launch: Launch) -> None:
        stop_file, trouble = self.directory / job.STOP, None
        with folder.claim_sweep(self.directory), StopRequest(stop_file.touch) as stop:
            remainder = self._check_earlier_jobs()
            self._link_repeats()
            stop_file.unlink(missing_ok=True)
            shutil.rmtree(self.directory / job.OUTCOMES, ignore_errors=True)
            (self.directory / job.OUTCOMES).mkdir()
            with self._ray():
                try:
                    launch(self._job(), [*self._overrides(), *remainder.overrides])
                except Exception as error:  # Hydra raises the first job's failure, once all have run
                    trouble = error
        outcomes = [json.loads(path.read_bytes()) for path in sorted((self.directory / job.OUTCOMES).glob("*.json"))]
        if trouble and not outcomes and stop.signal is None:
            raise InputError(f"the sweep could not start: {_one_line(trouble)}") from trouble
        earlier = {directory: {"words": words} for directory, words in remainder.done.items()}
        jobs = earlier | {Path(outcome["folder"]): outcome for outcome in outcomes}
        unfinished = self._list_jobs(jobs)
        if stop.signal is not None:
            (self.directory / _BEST).unlink(missing_ok=True)  # it is of half a search
            print(f"go on with the same command and hydra.sweep.dir={self.directory}")
            raise Interrupted(stop.signal)
        self.has_front = len(self._objectives) > 1 and len(unfinished) < len(jobs)
        problems = [f"{len(unfinished)} of the sweep's jobs did not finish: {', '.join(unfinished)}"] * bool(unfinished)
        if trouble and str(trouble) not in {outcome["error"] for outcome in outcomes}:
            problems.append(f"the sweep ended on {_one_line(trouble)}")
        if problems:
            raise RunError("; ".join(problems))

    def _is_link(self, directory: Path) -> bool:
        return directory.is_symlink() and directory.resolve().is_relative_to(self.directory.resolve())

    def _link_repeats(self) -> None:
        """A job that differs from an earlier one only in keys that it ignores gets a link to that one's folder."""
        firsts: dict[identity.Identity, Path] = {}
        for directory, config in self._grid.items():
            if self._is_link(directory):  # an earlier sweep's, in which it was a repeat
                directory.unlink()
            settings = identity.effective(identity.settings_of(config), Effect.NONE)
            first = firsts.setdefault(identity.identity(settings), directory)
            if first != directory and not directory.exists():
                self._repeats[directory] = first
                for place in (first, directory.parent):
                    place.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(OSError):  # the file system has no links
                    directory.symlink_to(os.path.relpath(first, directory.parent), target_is_directory=True)

    def _trial(self, chosen: list[str], seed: int | None = None) -> Config:
        """With the search's constants, from its config file and then from the command line."""
        listed = self._composer.listed(self._composed)
        constant = [str(override.input_line) for override in listed if not override.is_sweep_override()]
        return self._composer.load([*constant, *chosen, *self._constant, *[f"seed={seed}"] * (seed is not None)])

    def _check_earlier_jobs(self) -> search.Remainder:
        sweeper = self._hydra.sweeper
        if search.is_stored(self._hydra) and (remainder := search.take_up(self.directory, sweeper, self._trial)):
            return remainder
        for directory, config in self._grid.items():
            if folder.holds_run(directory) and not self._is_link(directory):
                wanted = checks.with_data(config) if self._launcher.is_here else config
                resuming.changes_to(directory, wanted, is_arm=bool(self._listed))
        is_random = (sweeper.get("sampler") or {}).get("seed", 0) is None
        if is_random and any(map(trial.begun, self.directory.iterdir())):
            raise InputError(f"{self.directory} holds a search, which cannot be repeated without a sampler's seed")
        return search.Remainder([], {})

    @contextlib.contextmanager
    def _ray(self) -> Iterator[None]:
        """Hydra's launcher would start a Ray with a dashboard, so it is given ours."""
        if self._launcher.name != "ray":
            yield
            return
        options: Any = OmegaConf.to_container(self._hydra.launcher.ray.init, resolve=True)
        with cluster.connect(options.pop("address", None), **options) as ray:
            wanted, room = self._hydra.launcher.ray.remote.get("num_cpus", 0), ray.cluster_resources().get("CPU", 0)
            if self._launcher.is_here and wanted > room:
                raise InputError(f"hydra.launcher.ray.remote.num_cpus={wanted} is more than this Ray's {room:.0f}")
            yield

    def _job(self) -> job.Job:
        slots = launchers.at_once(self._cores) if self._launcher.needs_slots else None
        is_mixed = len({config.algo.name for config in self._configs}) > 1
        source = self._composer.source if is_mixed or self._listed else None
        return job.Job(self.directory, self._launcher, os.getpid(), slots, source, self._listed, set(self._repeats))

    def _overrides(self) -> list[str]:
        ours = [f"hydra.sweep.dir={self.directory}", "hydra.output_subdir=null"]
        ours += launchers.better_defaults(self._launcher, self._hydra, self._cores, self._fixed)
        ours += launchers.gpu_requests(self._launcher, self._hydra, (config.device for config in self._configs))
        return [*self._words, *(str(overrides.parse(word).input_line) for word in ours)]

    def _list_jobs(self, outcomes: dict[Path, dict[str, Any]]) -> list[str]:
        """Gives the names of those that did not finish."""
        unfinished = []
        print(f"\njobs in {self.directory}")
        directories = outcomes if len(outcomes) >= len(self._grid) else self._grid
        names = {directory: os.path.relpath(directory, self.directory) for directory in directories}
        width = max([4, *map(len, names.values())])
        for directory, name in names.items():
            first = self._repeats.get(directory, directory)
            summary, outcome = trial.summary(first), outcomes.get(directory, {})
            status = summary.get("status", "unfinished")
            if (error := outcome.get("error")) and status != "interrupted" and error != job.STOPPED:
                status = "failed"
            varied = [
                word for word in outcome.get("words", ()) if word.partition("=")[0].lstrip("+") not in self._fixed
            ]
            result = (error or "").partition("\n")[0]
            if status == "finished":
                result = " at CR ".join(f"{summary[name]:.6g}" for name in self._objectives)
            result += f" (the same run as {os.path.relpath(first, self.directory)})" * (first != directory)
            print(f"  {name:<{width}} {status:<12} {' '.join(varied)}  {result}", flush=True)
            if status != "finished":
                unfinished.append(name)
        return unfinished


def _one_line(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())
