"""What a sweep must know of each of Hydra's launchers, and the defaults that it changes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from omegaconf import DictConfig

from gst_cli import machine


@dataclass(frozen=True)
class Launcher:
    name: str
    is_here: bool  # its jobs run on this machine, and end with the sweep
    needs_slots: bool = False  # it starts every job at once

    @property
    def is_serial(self) -> bool:
        return self.name == "basic"


_KNOWN = {
    "BasicLauncher": Launcher("basic", is_here=True),
    "JoblibLauncher": Launcher("joblib", is_here=True),
    "LocalLauncher": Launcher("submitit_local", is_here=True, needs_slots=True),
    "RayLauncher": Launcher("ray", is_here=True),
    "SlurmLauncher": Launcher("slurm", is_here=False),
}
_OPTUNA = {"max_failure_rate": (0, 1.0), "direction": ("minimize", "maximize")}  # its defaults, and ours
_SUBMITIT_MINUTES, _NO_LIMIT = 60, 10_000_000


def identify(settings: DictConfig) -> Launcher:
    launcher = _KNOWN.get(settings._target_.rpartition(".")[2], Launcher("other", is_here=False))
    joins_cluster = launcher.name == "ray" and settings.ray.init.get("address") not in (None, "local")
    return Launcher("ray", is_here=False) if joins_cluster else launcher


def at_once(cores_per_job: int) -> int:
    return max(machine.cores() // cores_per_job, 1)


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
    if launcher.needs_slots and settings.timeout_min == _SUBMITIT_MINUTES and "hydra.launcher.timeout_min" not in named:
        yield f"hydra.launcher.timeout_min={_NO_LIMIT}"  # its clock runs while a job waits for a slot
    for key, (usual, better) in _OPTUNA.items():
        given = hydra.sweeper.get(key)
        if getattr(given, "name", given) == usual and f"hydra.sweeper.{key}" not in named:
            yield f"hydra.sweeper.{key}={better}"
