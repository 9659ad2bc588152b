"""`gst-run resume=RUN_DIR`: go on in place, from the run's own saved config."""

from collections.abc import Sequence
from pathlib import Path

from gst_cli.base.errors import InputError
from gst_cli.base.signals import StopRequest
from gst_cli.config import checks, options
from gst_cli.runs import folder
from gst_cli.runs.resuming import apply_overrides, saved_config
from gst_cli.tasks import control


def _has_ended(directory: Path, steps: int) -> bool:
    summary = folder.read_summary(directory)
    return summary.get("status") == "finished" and summary.get("steps") == steps


def main(words: Sequence[str], *, is_trusted: bool = False) -> None:
    given = options.read(words, "resume")
    directory = options.existing_path(given, "resume", "resume")
    if not isinstance(salvage := given.pop("salvage", False), bool):
        raise InputError(f"salvage={salvage} must be true or false")
    if not (directory / folder.CHECKPOINT).is_dir():
        raise InputError(f"resume={directory} is not a run's folder: it has no {folder.CHECKPOINT}/ in it")
    with folder.lock(directory):
        config = apply_overrides(saved_config(directory), given)
        if not is_trusted:
            control.require_trusted(config.env.id, config.env.options, directory)
        config = checks.check_feasible(config)
        if given.get("env.fingerprint", "") is None and _has_ended(directory, config.steps):
            raise InputError("the run has ended; score it on other images with command=eval, or give a larger steps")
        with StopRequest() as stop:
            from gst_cli.training import run

            run.train(config, directory, stop, resume=True, salvage=salvage)
