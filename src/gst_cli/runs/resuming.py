"""A run's saved config, and what may change in it when the run goes on."""

import dataclasses
from pathlib import Path
from typing import Any

from gst_cli.algos import registry
from gst_cli.base.errors import InputError, notify
from gst_cli.base.fields import Effect
from gst_cli.base.files import DamagedFileError
from gst_cli.config import checks, compose, keys
from gst_cli.config.schema import Config, usual_timetable
from gst_cli.runs import folder, identity, start
from gst_cli.runs.checkpoint import documents

_GROUP_KEYS = {"env": "env.id", "algo": "algo.name", "gst": "gst.method", "sync": "sync.mode"}


def saved_config(directory: Path) -> Config:
    """Every manifest repeats the config, in case its own file is damaged."""
    checkpoints = directory / folder.CHECKPOINT
    try:
        values = documents.read(checkpoints / documents.CONFIG)
    except DamagedFileError as problem:
        if (manifest := next(documents.manifests(checkpoints), None)) is None:
            raise
        notify(f"{problem}; using the config in the checkpoint of step {manifest['step']:,}")
        values = manifest["config"]
    registry.find(values["algo"]["name"])
    config = checks.parse(keys.completed(values))
    is_older = config.algo.task_kind == "images" and "fingerprint" not in values["env"]
    if is_older and (manifest := next(documents.manifests(checkpoints), None)):  # its first worker knew the images
        member = manifest["state"]["workers"]["members"][0]
        return identity.changed(config, {identity.DATA: member.get("worker", member)["fingerprint"]})
    return config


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
    changes = {key: given[key] for key in identity.may_change(saved) if key in given}
    if given.get(identity.DATA, "") is None:
        changes[identity.DATA] = None
    for word in given:
        if word not in changes:
            _require_unchanged(saved, word, given[word])
    return identity.changed(saved, changes)


def _as_lengthened(wanted: Config, run: Config) -> Config:
    """With the run's timetable, if it names none and that is the usual one of a shorter run."""
    own, (first, end) = wanted.gst.prune, run.pruning_steps
    is_usual = any(usual_timetable(steps) == (first, end) for steps in range(5 * first, min(5 * first + 5, run.steps)))
    if own.schedule == "cubic" and (own.start_step, own.end_step) == (None, None) and is_usual:
        return identity.changed(wanted, {"gst.prune.start_step": first, "gst.prune.end_step": end})
    return wanted


def changes_to(directory: Path, wanted: Config, *, is_arm: bool = False) -> dict[str, Any]:
    """What the run in a folder must change to be the wanted one. Another run is refused.

    A lengthened run keeps its timetable, which an experiment's arm may not.
    """
    saved = saved_config(directory)
    old, new = map(identity.settings_of, (saved, wanted))
    changes = {key: new[key] for key in identity.may_change(saved) if old[key] != new.get(key, old[key])}
    going_on = identity.changed(saved, changes)
    if other := identity.differences(going_on, wanted if is_arm else _as_lengthened(wanted, going_on), Effect.MEANS):
        has = identity.settings_of(going_on)
        named = " ".join(f"{key}={'null' if has.get(key) is None else has[key]}" for key in other)
        what = "of other images" if identity.DATA in other else f"with {named}"
        raise InputError(
            f"{directory} holds another job, {what}; repeat the sweep as it was (a grid may have new values at the end "
            "of its first key), or choose another hydra.sweep.dir"
        )
    if start.has_changed(saved):
        raise InputError(
            f"{directory} began from other weights than init={saved.init} now holds; choose another hydra.sweep.dir"
        )
    if (done := max(documents.saved_steps(directory / folder.CHECKPOINT), default=0)) > wanted.steps:
        raise InputError(f"{directory} is at step {done}, past steps={wanted.steps}; give a larger steps")
    return changes
