"""A run's folder: the names in it, and the guards that keep two runs out of one."""

import contextlib
import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from gst_cli import files
from gst_cli.checkpoint import documents
from gst_cli.config.schema import Config
from gst_cli.errors import InputError

HYDRA = ".hydra"
METRICS = "metrics.csv"
TENSORBOARD = "tensorboard"
CURVES = "curves.png"
SUMMARY = "summary.json"
CHECKPOINT = "checkpoint"
_SWEEP = "multirun.yaml"
_TRACES = (
    HYDRA,
    METRICS,
    TENSORBOARD,
    CURVES,
    SUMMARY,
    "policy.gst",
    "policy.safetensors",
    f"{CHECKPOINT}/{documents.CONFIG}",
    _SWEEP,
)


@contextlib.contextmanager
def lock(directory: Path) -> Iterator[None]:
    """The system drops the lock when its process ends, however that happens."""
    try:
        held = filelock.FileLock(directory / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another process is writing the run in {directory}; wait for it, or stop it") from None
    except OSError as error:
        raise InputError(f"{directory} cannot be written: {error.strerror}") from error
    with held:
        yield


def claim(directory: Path, config: Config | None) -> None:
    """Make a folder ours, for the run with this config or for a sweep. From here on a run can be resumed."""
    key = f"hydra.{'run' if config else 'sweep'}.dir"
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{key}={directory} cannot be made: {error.strerror}") from error
    with lock(directory):
        holds_jobs = not config and any(directory.glob(f"*/{HYDRA}"))
        if holds_jobs or any((directory / name).exists() for name in _TRACES):
            advice = f", or continue it with resume={directory}" if (directory / CHECKPOINT).is_dir() else ""
            raise InputError(f"{directory} already holds a run; choose another {key}{advice}")
        if config:
            save_config(directory, config)
        else:
            (directory / _SWEEP).touch()


def save_config(directory: Path, config: Config) -> None:
    (directory / CHECKPOINT).mkdir(exist_ok=True)
    documents.write(directory / CHECKPOINT / documents.CONFIG, dataclasses.asdict(config))


def remove_drafts(directory: Path) -> None:
    """What a killed run was in the middle of writing. Hold the lock."""
    for folder in (directory / TENSORBOARD, directory / CHECKPOINT):
        for path in list(folder.rglob(files.TEMPORARY)):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    for name in _TRACES:
        for path in directory.glob(f".{name}.*.tmp"):
            path.unlink()
