"""The config's keys in dotted form, with what their fields declare."""

import dataclasses
import typing
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gst_cli.algos import registry
from gst_cli.algos.registry import ALGORITHMS
from gst_cli.base.errors import InputError, suggest
from gst_cli.base.fields import Before, Effect, UsedIf
from gst_cli.config.schema import Config


class Key(NamedTuple):
    default: Any = None
    before: Any = None  # what holds for a saved config that is older than the key
    effect: Effect = Effect.METHOD
    conditions: tuple[UsedIf, ...] = ()


_TABLES: dict[type | None, dict[str, Key]] = {}


def _walk(section: Any, prefix: str, outer: Key) -> Iterator[tuple[str, Key]]:
    for field in dataclasses.fields(section):
        default = field.default_factory() if callable(field.default_factory) else field.default
        default = None if default is dataclasses.MISSING else default
        notes = typing.get_args(field.type)
        key = Key(
            default,
            next((note.value for note in notes if isinstance(note, Before)), default),
            next((note for note in notes if isinstance(note, Effect)), outer.effect),
            (*outer.conditions, *(note for note in notes if isinstance(note, UsedIf))),
        )
        kind = notes[0] if notes else field.type
        if dataclasses.is_dataclass(kind):
            yield from _walk(kind, f"{prefix}{field.name}.", key)
        else:
            yield prefix + field.name, key


def of(algorithm: type | None = None) -> dict[str, Key]:
    """All but the keys within `env.kwargs`, and those of other algorithms."""
    if algorithm not in _TABLES:
        _TABLES[algorithm] = dict([*_walk(Config, "", Key()), *(_walk(algorithm, "algo.", Key()) if algorithm else ())])
    return _TABLES[algorithm]


def defaults(algorithm: type | None) -> dict[str, Any]:
    """Nested, of the keys that users may set."""
    return updated({}, {name: key.default for name, key in of(algorithm).items() if key.effect != Effect.RECORDED})


def known() -> set[str]:
    return {key for algorithm in ALGORITHMS.values() for key in flatten(defaults(algorithm))}


def unknown(key: str) -> InputError:
    if owners := [name for name, algorithm in ALGORITHMS.items() if key in of(algorithm)]:
        return InputError(f"{key} is a key of algo={', '.join(owners)} only")
    valid = known()
    same_ending = sorted(name for name in valid if name.endswith(f".{key.rpartition('.')[2].lower()}"))
    advice = f"did you mean {' or '.join(same_ending)}?" if same_ending else suggest(key, valid)
    return InputError(f"{key} is not a config key; {advice}")


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted key. An empty mapping is a value."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {prefix + key: value}
    return flat


def updated(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Nested values, with those of some dotted keys replaced."""
    result = dict(values)
    for key, value in changes.items():
        name, _, rest = key.partition(".")
        if rest and not isinstance(result.get(name, {}), Mapping):
            raise InputError(f"{name} is {result[name]}, which has no key {rest}; give all of {name} anew")
        result[name] = updated(result.get(name, {}), {rest: value}) if rest else value
    return result


def completed(values: Mapping[str, Any]) -> dict[str, Any]:
    """A saved config, with the keys that have been added since."""
    flat: dict[str, Any] = flatten(values) | {"env.kwargs": {}}
    declared = of(registry.known(flat.get("algo.name", "")))
    return updated(values, {name: declared[name].before for name in declared if name not in flat})
