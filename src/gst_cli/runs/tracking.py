"""Rows of metrics, copied to Weights & Biases. Its own variables, such as WANDB_MODE, say where to."""

import dataclasses
import math
import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gst_cli.base.errors import InputError, notify, require
from gst_cli.base.files import write_atomically
from gst_cli.config import keys
from gst_cli.config.schema import Config
from gst_cli.runs.logs import Row

FOLDER = "wandb"
# It gets what the run logs, and nothing else. Its monitor of the machine would also ask a cloud's metadata address.
_SETTINGS = {"console": "off", "x_disable_stats": True, "x_disable_meta": True, "x_disable_machine_info": True}


def _run_id(directory: Path) -> str:
    """The same after a resume."""
    if not (path := directory / FOLDER / "id").exists():
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, secrets.token_hex(8).encode())
    return path.read_text().strip()


class Tracker:
    def __init__(self, config: Config, directory: Path, title: str, rows: Sequence[Row]) -> None:
        """Begins with those of `rows` that it does not have yet."""
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        wandb = require("wandb", "log.wandb=true")
        try:
            self._run = wandb.init(
                project=os.environ.get("WANDB_PROJECT", "gst-run"),
                name=os.environ.get("WANDB_NAME", title),
                id=_run_id(directory),
                resume="allow",
                dir=directory,
                config=keys.flatten(dataclasses.asdict(config)),
                settings=_SETTINGS,
            )
            self._next_step: float = self._run.step
        except (wandb.Error, ValueError) as error:
            raise InputError(
                f"log.wandb=true cannot start ({' '.join(str(error).split())}); run wandb login or set "
                f"WANDB_MODE=offline, then gst-run resume={directory}"
            ) from error
        for row in rows:
            self.append(row)

    def append(self, row: Row) -> None:
        """A resumed run repeats its steps since the checkpoint, which have been sent already."""
        if row["step"] >= self._next_step:
            known = {name: value for name, value in row.items() if not math.isnan(value)}
            try:
                self._run.log(known, step=int(row["step"]), commit=True)
            except Exception as error:  # its process has died, in any of many ways
                notify(f"wandb gets no more rows, and training goes on: {error}")
                self._next_step = math.inf

    def finish(self, summary: Mapping[str, Any]) -> None:
        try:
            self._run.summary.update({name: value for name, value in summary.items() if not isinstance(value, dict)})
            self._run.finish(exit_code=int(summary.get("status") != "finished"))
        except Exception as error:
            notify(f"wandb did not get the run's summary: {error}")
