"""A run's saved config, and what may change in it when the run goes on."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from gst_cli.base.errors import InputError, notify
from gst_cli.base.files import DamagedFileError
from gst_cli.config import checks, compose
from gst_cli.config.schema import Config
from gst_cli.runs import folder
from gst_cli.runs.checkpoint import documents

MAY_CHANGE = (
    "steps",
    "eval.episodes",
    "eval.every_steps",
    "log.every_steps",
    "checkpoint.every_steps",
    "sync.max_attempts",
    "env.data_dir",
    "ray.address",
)
_GROUP_KEYS = {"env": "env.id", "algo": "algo.name", "gst": "gst.method", "sync": "sync.mode"}


def saved_config(directory: Path) -> Config:
    """Every manifest repeats the config, in case its own file is damaged."""
    checkpoints = directory / folder.CHECKPOINT
    try:
        return checks.parse(documents.read(checkpoints / documents.CONFIG))
    except DamagedFileError as problem:
        for step in documents.saved_steps(checkpoints):
            try:
                manifest = documents.read(documents.step_folder(checkpoints, step) / documents.MANIFEST)
            except DamagedFileError:
                continue
            notify(f"{problem}; using the config in the checkpoint of step {step:,}")
            return checks.parse(manifest["config"])
        raise


def _value(config: Config, key: str) -> Any:
    value: Any = dataclasses.asdict(config)
    for name in key.split("."):
        value = value.get(name)
    return value


def differences(saved: Config, wanted: Config) -> dict[str, Any]:
    """The wanted value of each key that differs."""
    if saved.algo.name != wanted.algo.name:
        return {"algo.name": wanted.algo.name}
    old, new = (checks.flatten(dataclasses.asdict(config)) for config in (saved, wanted))
    if wanted.gst.prune.schedule == "cubic":  # lengthening a run fixes the ends of its timetable
        new |= {key: old[key] for key in ("gst.prune.start_step", "gst.prune.end_step") if new[key] is None}
    return {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}


def _updated(config: Config, changes: dict[str, Any]) -> Config:
    values = dataclasses.asdict(config)
    for key, value in changes.items():
        *sections, name = key.split(".")
        functools.reduce(dict.__getitem__, sections, values)[name] = value
    return checks.parse(values)


def _require_unchanged(saved: Config, word: str, value: Any) -> None:
    key = _GROUP_KEYS.get(word, word)
    if key.startswith("hydra"):
        raise InputError(f"resume continues a run in place, and does not take {key}")
    if key not in set(checks.keys()) and key.rpartition(".")[0] != "env.kwargs":
        raise checks.unknown_key(key)
    if (word, value) == ("env", "gym"):  # names no task by itself
        return
    is_group = word in _GROUP_KEYS
    asked = compose.value_set_by(f"{word}={value}", key) if is_group else _value(_updated(saved, {key: value}), key)
    if asked != _value(saved, key):
        raise InputError(
            f"{word}={value} would change the experiment, which has {key}={_value(saved, key)}; "
            f"resume may change only {', '.join(MAY_CHANGE)}"
        )


def apply_overrides(saved: Config, given: dict[str, Any]) -> Config:
    """A key that would change the experiment may only repeat its saved value."""
    changes = {key: value for key, value in given.items() if key in MAY_CHANGE}
    for word in given:
        if word not in changes:
            _require_unchanged(saved, word, given[word])
    if "steps" in changes and saved.gst.prunes and saved.gst.prune.schedule == "cubic":
        # The timetable was laid out for the run's first length, and must not stretch.
        changes["gst.prune.start_step"], changes["gst.prune.end_step"] = saved.pruning_steps
    return _updated(saved, changes)
