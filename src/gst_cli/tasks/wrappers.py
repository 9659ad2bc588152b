"""`env.wrappers`: a list, innermost first, of `module.Class` or `{module.Class: {argument: value}}`."""

import copy
import importlib
from collections.abc import Iterator
from typing import Any, TypeGuard

import gymnasium

from gst_cli.base.errors import InputError, suggest
from gst_cli.tasks import imports

KEY = "env.wrappers"  # among a task's options, where no argument can have that name
Entry = str | dict[str, dict[str, Any]]

_FORM = "[module.Class,{module.Class:{argument:value}}]"
_UNSAVED = "no checkpoint or policy would hold its statistics; use"
_REFUSED = {
    gymnasium.wrappers.NormalizeObservation: f"{_UNSAVED} algo.normalize_observations=true",
    gymnasium.wrappers.NormalizeReward: f"{_UNSAVED} algo.normalize_rewards=true, where the algorithm has it",
    gymnasium.wrappers.Autoreset: "a run resets its tasks itself",
    gymnasium.wrappers.RecordVideo: "the task's copies would write the same files; use command=eval eval.video=true",
}


def _read(entries: object) -> Iterator[tuple[str, dict[str, Any]]]:
    if not isinstance(entries, list | tuple):
        raise InputError(f"{KEY}={entries} must be a list, as in '{KEY}={_FORM}'")
    for entry in entries:
        path, arguments = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (entry, None)
        parts = path.replace(":", ".").split(".") if isinstance(path, str) else []
        if len(parts) < 2 or not all(map(str.isidentifier, parts)) or not isinstance(arguments, dict | None):
            raise InputError(f"{KEY} has {entry!r}, which is no wrapper's import path; write '{KEY}={_FORM}'")
        yield ".".join(parts), arguments or {}


def spelt(entries: object) -> tuple[Entry, ...]:
    """In one way, so that runs with the same wrappers have the same identity."""
    return tuple({path: arguments} if arguments else path for path, arguments in _read(entries))


def modules(entries: object) -> list[str]:
    return [path.rpartition(".")[0] for path, _ in _read(entries)]


def _find(path: str) -> type[gymnasium.Wrapper]:
    """Only a wrapper's class is ever called, since the path and the arguments may come from a stranger's file."""
    module_name, _, name = path.rpartition(".")
    imports.make_findable(module_name)
    module = importlib.import_module(module_name)
    found = getattr(module, name, None)
    if not _is_wrapper(found):
        names = [own for own, value in vars(module).items() if _is_wrapper(value)]
        advice = suggest(name, names) if names else f"{module_name} has none"
        raise InputError(f"{KEY} has {path}, which is no subclass of gymnasium.Wrapper; {advice}")
    if reason := next((reason for kind, reason in _REFUSED.items() if issubclass(found, kind)), None):
        raise InputError(f"{KEY} cannot have {path}: {reason}")
    return found


def _is_wrapper(value: object) -> TypeGuard[type[gymnasium.Wrapper]]:
    return isinstance(value, type) and issubclass(value, gymnasium.Wrapper)


def apply(env: gymnasium.Env, entries: object) -> gymnasium.Env:
    for path, arguments in _read(entries):
        own = copy.deepcopy(arguments)
        if isinstance(own.get("shape"), list):  # YAML has no tuples, and Gymnasium's wrappers take nothing else for it
            own["shape"] = tuple(own["shape"])
        try:
            env = _find(path)(env, **own)
        except InputError:
            raise
        except Exception as error:  # whatever the module or the wrapper makes of it
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            raise InputError(f"{KEY} has {path}, which cannot be made: {reason}") from error
    return env
