"""A run's folder: the names in it, and the guards that keep two runs out of one."""

import contextlib
import dataclasses
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from gst_cli.base import files
from gst_cli.base.errors import InputError
from gst_cli.config.schema import Config
from gst_cli.runs.checkpoint import documents

HYDRA = ".hydra"
METRICS = "metrics.csv"
TENSORBOARD = "tensorboard"
CURVES = "curves.png"
SUMMARY = "summary.json"
BEST = "best.gst"
CHECKPOINT = "checkpoint"
SUMMARY_VERSION = 1
_ALWAYS_IN_SUMMARY = [
    "steps",
    "final_return",
    "compression_avg",
    "compression_final",
    "steps_per_second",
    "weights_sha256",
    "sync_bytes",
    "sync_bytes_dense",
]
_SWEEP = "multirun.yaml"
_ATTEMPT = ".attempt.json"  # stands in for the summary while a finished run is being extended
_TRACES = (
    HYDRA,
    METRICS,
    TENSORBOARD,
    CURVES,
    SUMMARY,
    BEST,
    "policy.gst",
    "policy.safetensors",
    f"{CHECKPOINT}/{documents.CONFIG}",
)


@contextlib.contextmanager
def lock(directory: Path, patience_seconds: float = 0) -> Iterator[None]:
    """The system drops the lock when its process ends, however that happens."""
    try:
        held = filelock.FileLock(directory / ".lock").acquire(timeout=patience_seconds)
    except filelock.Timeout:
        raise InputError(f"another process is writing the run in {directory}; wait for it, or stop it") from None
    except OSError as error:
        raise InputError(f"{directory} cannot be written: {error.strerror}") from error
    with held:
        yield


def _make(directory: Path, key: str) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{key}={directory} cannot be made: {error.strerror}") from error


def _refuse_if_any(directory: Path, names: Iterable[str], key: str) -> None:
    if any((directory / name).exists() for name in names):
        advice = f", or continue it with resume={directory}" if (directory / CHECKPOINT).is_dir() else ""
        raise InputError(f"{directory} already holds a run; choose another {key}{advice}")


def claim(directory: Path, config: Config) -> None:
    """Make a folder ours, for the run with this config. From here on the run can be resumed."""
    _make(directory, "hydra.run.dir")
    with lock(directory):
        _refuse_if_any(directory, (*_TRACES, _SWEEP), "hydra.run.dir")
        save_config(directory, config)


@contextlib.contextmanager
def claim_sweep(directory: Path) -> Iterator[None]:
    """Hold a folder for a sweep. It may be that of an earlier one."""
    _make(directory, "hydra.sweep.dir")
    with lock(directory):
        _refuse_if_any(directory, _TRACES, "hydra.sweep.dir")
        yield


def holds_run(directory: Path) -> bool:
    return (directory / CHECKPOINT / documents.CONFIG).exists()


def _read(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        if isinstance(summary := json.loads(path.read_bytes()), dict):
            return summary
    return {}


def read_summary(directory: Path) -> dict[str, Any]:
    """How the latest attempt ended. Empty if it has not, or its summary cannot be read."""
    return _read(directory / (_ATTEMPT if (directory / _ATTEMPT).exists() else SUMMARY))


def holds_result(directory: Path) -> bool:
    """Whether the summary, the policy and the plot are those of a finished run, which no failure may touch."""
    return _read(directory / SUMMARY).get("status") == "finished"


def begin_attempt(directory: Path) -> None:
    """Take back how the latest attempt ended. A finished result stays. Hold the lock, here and below."""
    if holds_result(directory):
        (directory / _ATTEMPT).write_bytes(b"")
    else:
        (directory / SUMMARY).unlink(missing_ok=True)
        (directory / _ATTEMPT).unlink(missing_ok=True)


def record_failure(directory: Path, summary: bytes) -> None:
    files.write_atomically(directory / (_ATTEMPT if holds_result(directory) else SUMMARY), summary)


def record_end(directory: Path, contents: Mapping[str, bytes], *, is_finished: bool) -> None:
    """Write an attempt's files, by name. A finished result makes way for another, and moves aside for anything less."""
    if holds_result(directory) and not is_finished:
        kept = directory / f"finished-{_read(directory / SUMMARY).get('steps')}"
        kept.mkdir(exist_ok=True)
        files.write_together(
            {kept / name: (directory / name).read_bytes() for name in contents if (directory / name).exists()}
        )
    files.write_together({directory / name: data for name, data in contents.items()})
    (directory / _ATTEMPT).unlink(missing_ok=True)


def mark_failed(directory: Path, error: str) -> None:
    """Write the summary of a run that could not write its own."""
    summary = {"format_version": SUMMARY_VERSION, **dict.fromkeys(_ALWAYS_IN_SUMMARY), **read_summary(directory)}
    text = json.dumps(summary | {"status": "failed", "error": error}, indent=2)
    record_failure(directory, text.encode() + b"\n")


def save_config(directory: Path, config: Config) -> None:
    (directory / CHECKPOINT).mkdir(exist_ok=True)
    documents.write(directory / CHECKPOINT / documents.CONFIG, dataclasses.asdict(config))


def remove_drafts(directory: Path) -> None:
    """What a killed run was in the middle of writing. Hold the lock."""
    for folder in (directory / TENSORBOARD, directory / CHECKPOINT):
        for path in list(folder.rglob(files.TEMPORARY)):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    for name in (*_TRACES, _ATTEMPT):
        for path in directory.glob(f".{name}.*.tmp"):
            path.unlink()
