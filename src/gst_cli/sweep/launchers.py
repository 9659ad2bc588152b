"""What a sweep must know of each of Hydra's launchers, and the defaults that it changes."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from omegaconf import DictConfig

from gst_cli.base import machine


@dataclass(frozen=True)
class Launcher:
    name: str
    is_here: bool  # its jobs run on this machine, and end with the sweep
    needs_slots: bool = False  # it starts every job at once

    @property
    def is_serial(self) -> bool:
        return self.name == "basic"

    @property
    def requeues(self) -> bool:
        return self.name in ("slurm", "submitit_local")


_KNOWN = {
    "BasicLauncher": Launcher("basic", is_here=True),
    "JoblibLauncher": Launcher("joblib", is_here=True),
    "LocalLauncher": Launcher("submitit_local", is_here=True, needs_slots=True),
    "RayLauncher": Launcher("ray", is_here=True),
    "SlurmLauncher": Launcher("slurm", is_here=False),
}
_OPTUNA = {"max_failure_rate": (0, 1.0), "direction": ("minimize", "maximize")}  # its defaults, and ours
_SUBMITIT_MINUTES, _NO_LIMIT = 60, 10_000_000
_REQUEUES = 100  # at the time limit; the launcher allows none


def identify(settings: DictConfig) -> Launcher:
    launcher = _KNOWN.get(settings._target_.rpartition(".")[2], Launcher("other", is_here=False))
    joins_cluster = launcher.name == "ray" and settings.ray.init.get("address") not in (None, "local")
    return Launcher("ray", is_here=False) if joins_cluster else launcher


def at_once(cores_per_job: int) -> int:
    return max(machine.cores() // cores_per_job, 1)


def gpu_requests(launcher: Launcher, hydra: DictConfig, devices: Iterable[str]) -> Iterator[str]:
    """Overrides that let each job see its device, unless the user has asked for GPUs. cuda:N needs N + 1 in sight."""
    settings = hydra.launcher
    if not (gpus := max((int(name.partition(":")[2] or 0) + 1 for name in devices if name != "cpu"), default=0)):
        return
    if launcher.name == "ray" and "num_gpus" not in settings.ray.remote:
        yield f"+hydra.launcher.ray.remote.num_gpus={gpus}"
    if launcher.requeues:
        asked = {**settings, **(settings.get("additional_parameters") or {})}
        names_gpus = any(str(key).startswith("gpus") for key, value in asked.items() if value is not None)
        if not names_gpus and "gpu" not in str(asked.get("gres")):
            yield f"hydra.launcher.gpus_per_node={gpus}"
    own = os.environ.get("CUDA_VISIBLE_DEVICES")
    if launcher.name == "submitit_local" and own and "CUDA_VISIBLE_DEVICES" not in hydra.job.env_set:
        yield f"+hydra.job.env_set.CUDA_VISIBLE_DEVICES='{own}'"  # it would count from the machine's first GPU


def better_defaults(launcher: Launcher, hydra: DictConfig, cores: int, named: Collection[str]) -> Iterator[str]:
    """Overrides for jobs of so many cores, wherever the user has left a plugin's default."""
    settings = hydra.launcher
    if launcher.name == "joblib" and settings.n_jobs == -1:
        yield f"hydra.launcher.n_jobs={at_once(cores)}"
    if launcher.name == "ray" and "num_cpus" not in settings.ray.remote:
        room = settings.ray.init.get("num_cpus") or machine.cores()
        yield f"+hydra.launcher.ray.remote.num_cpus={min(cores, room) if launcher.is_here else cores}"
    if launcher.name == "slurm" and settings.cpus_per_task is None:
        yield f"hydra.launcher.cpus_per_task={cores}"
    if launcher.name == "slurm" and not settings.max_num_timeout and "hydra.launcher.max_num_timeout" not in named:
        yield f"hydra.launcher.max_num_timeout={_REQUEUES}"
    if launcher.needs_slots and settings.timeout_min == _SUBMITIT_MINUTES and "hydra.launcher.timeout_min" not in named:
        yield f"hydra.launcher.timeout_min={_NO_LIMIT}"  # its clock runs while a job waits for a slot
    for key, (usual, better) in _OPTUNA.items():
        given = hydra.sweeper.get(key)
        if getattr(given, "name", given) == usual and f"hydra.sweeper.{key}" not in named:
            yield f"hydra.sweeper.{key}={better}"
