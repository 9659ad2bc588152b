"""A run's saved config, and what may change in it when the run goes on."""

import dataclasses
from pathlib import Path
from typing import Any

from gst_cli.base.errors import InputError, notify
from gst_cli.base.fields import Effect
from gst_cli.base.files import DamagedFileError
from gst_cli.config import checks, compose, keys
from gst_cli.config.schema import Config
from gst_cli.runs import folder, identity
from gst_cli.runs.checkpoint import documents

_GROUP_KEYS = {"env": "env.id", "algo": "algo.name", "gst": "gst.method", "sync": "sync.mode"}


def saved_config(directory: Path) -> Config:
    """Every manifest repeats the config, in case its own file is damaged."""
    checkpoints = directory / folder.CHECKPOINT
    try:
        return checks.parse(keys.completed(documents.read(checkpoints / documents.CONFIG)))
    except DamagedFileError as problem:
        for step in documents.saved_steps(checkpoints):
            try:
                manifest = documents.read(documents.step_folder(checkpoints, step) / documents.MANIFEST)
            except DamagedFileError:
                continue
            notify(f"{problem}; using the config in the checkpoint of step {step:,}")
            return checks.parse(keys.completed(manifest["config"]))
        raise


def _require_unchanged(saved: Config, word: str, value: Any) -> None:
    key, has = _GROUP_KEYS.get(word, word), keys.flatten(dataclasses.asdict(saved))
    if key.startswith("hydra"):
        raise InputError(f"resume continues a run in place, and does not take {key}")
    if key not in keys.known() and not (key in has and key.startswith("algo.")) and not key.startswith("env.kwargs."):
        raise keys.unknown(key)
    if word in _GROUP_KEYS:  # env=gym names no task by itself
        differs = (word, value) != ("env", "gym") and compose.value_set_by(f"{word}={value}", key) != has[key]
    else:
        differs = bool(identity.differences(saved, identity.changed(saved, {key: value}), Effect.MEANS))
    if differs:
        raise InputError(
            f"{word}={value} would change the experiment, which has {key}={has.get(key)}; "
            f"resume may change only {', '.join(identity.may_change(saved))}"
        )


def apply_overrides(saved: Config, given: dict[str, Any]) -> Config:
    """A key that would change the experiment may only repeat its saved value."""
    changes = {key: value for key, value in given.items() if key in identity.may_change(saved)}
    for word in given:
        if word not in changes:
            _require_unchanged(saved, word, given[word])
    return identity.changed(saved, changes)


def changes_to(directory: Path, wanted: Config) -> dict[str, Any]:
    """What the run in a folder must change to be the wanted one. Another run is refused."""
    saved = saved_config(directory)
    old, new = map(identity.settings_of, (saved, wanted))
    changes = {key: new[key] for key in identity.may_change(saved) if old[key] != new.get(key, old[key])}
    if other := identity.differences(going_on := identity.changed(saved, changes), wanted, Effect.MEANS):
        has = identity.settings_of(going_on)
        named = " ".join(f"{key}={'null' if has.get(key) is None else has[key]}" for key in other)
        what = "of other images" if identity.DATA in other else f"with {named}"
        raise InputError(
            f"{directory} holds another job, {what}; repeat the sweep as it was (a grid may have new values at the end "
            "of its first key), or choose another hydra.sweep.dir"
        )
    if (done := max(documents.saved_steps(directory / folder.CHECKPOINT), default=0)) > wanted.steps:
        raise InputError(f"{directory} is at step {done}, past steps={wanted.steps}; give a larger steps")
    return changes
