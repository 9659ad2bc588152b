"""Which settings make a run the run that it is. Resume, sweeps, experiments and reports all go by this."""

import dataclasses
import json
from collections.abc import Hashable, Mapping
from typing import Any

from gst_cli.algos import registry
from gst_cli.base.fields import Effect
from gst_cli.config import checks, keys
from gst_cli.config.schema import Config, usual_timetable

TASK, ALGORITHM, METHOD, DATA = "env.id", "algo.name", "gst.method", "env.fingerprint"
INIT, FINGERPRINT, LINEAGE = "init", "finetune.fingerprint", "finetune.lineage"
Settings = Mapping[str, Any]  # by dotted key
Identity = frozenset[tuple[str, Hashable]]
_TIMETABLE = "gst.prune.start_step", "gst.prune.end_step"
_UNDECLARED = keys.Key()


def _hashable(value: Any) -> Hashable:
    """Hydra keeps `steps=1e6` as a float, where the resolved config has a whole number."""
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    return value if isinstance(value, str | int | None) else json.dumps(value, sort_keys=True)


def settings_of(config: Config | Mapping[str, Any]) -> dict[str, Any]:
    values = dataclasses.asdict(config) if isinstance(config, Config) else config
    return {name: _hashable(value) for name, value in keys.flatten(values).items() if name != "env.kwargs"}


def _key(name: str, settings: Settings) -> keys.Key:
    return keys.of(registry.known(settings.get(ALGORITHM, ""))).get(name, _UNDECLARED)


def may_change(config: Config) -> list[str]:
    """The keys that a run may change as it goes on."""
    return [name for name, key in keys.of(type(config.algo)).items() if key.effect in (Effect.NONE, Effect.EXTENT)]


def matters(name: str, settings: Settings, least: Effect = Effect.EXTENT) -> bool:
    """Whether a run with these settings could have come out otherwise with another value for the key."""
    if name.startswith("finetune.") and not settings.get(INIT):
        return False
    key = _key(name, settings)
    return key.effect >= least and all(settings.get(owner) in users for owner, users in key.conditions)


def _timetable(settings: Settings) -> dict[str, int]:
    is_timed = settings.get("gst.prune.schedule") == "cubic" and isinstance(settings.get("steps"), int)
    return dict(zip(_TIMETABLE, usual_timetable(settings["steps"]), strict=True)) if is_timed else {}


def lengthening(settings: Settings, steps: Any) -> dict[str, Any]:
    """The changes that give a run another length. Its timetable was laid out for the first, and must not stretch."""
    usual = _timetable(settings).items()
    return {"steps": steps} | {name: end for name, end in usual if settings[name] is None and matters(name, settings)}


def effective(settings: Settings, least: Effect = Effect.EXTENT) -> dict[str, Any]:
    """Without the keys that make no difference, and those that are null or say what null would."""
    usual, kept = _timetable(settings), {}
    for name, value in settings.items():
        if value is None and name.startswith("env.kwargs."):
            kept[name] = "None"  # it replaces the task's own default
        elif value not in (None, usual.get(name)) and matters(name, settings, least):
            kept[name] = value
    return kept


def identity(settings: Settings, *, only: str = "", without: str | None = None) -> Identity:
    """Equal for equal settings. `only` and `without` are prefixes of keys."""
    return frozenset(
        item for item in settings.items() if item[0].startswith(only) and not (without and item[0].startswith(without))
    )


def differences(first: Config, second: Config, least: Effect) -> list[str]:
    """The keys of at least that effect in which two runs differ. Data that one has not yet seen is taken on trust."""
    one, other = (effective(settings_of(config), least) for config in (first, second))
    if one[ALGORITHM] != other[ALGORITHM]:
        return [ALGORITHM]
    is_open = {DATA} if DATA not in other or other[DATA].startswith(one.get(DATA, "")) else set()
    return [name for name in one | other if one.get(name) != other.get(name) and name not in is_open]


def changed(config: Config, changes: Mapping[str, Any]) -> Config:
    """As it would go on."""
    kept = lengthening(settings_of(config), changes["steps"]) if "steps" in changes else {}
    return checks.parse(keys.updated(dataclasses.asdict(config), {**kept, **changes}))
