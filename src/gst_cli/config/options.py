"""The `key=value` words of a command that takes only a few."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from gst_cli.base.errors import InputError, suggest
from gst_cli.base.files import home_path
from gst_cli.config import overrides


def read(words: Sequence[str], command: str, known: Collection[str] | None = None) -> dict[str, Any]:
    options = {}
    for override in map(overrides.parse, words):
        key, value = override.key_or_group, override.value()
        if override.is_sweep_override() or override.is_delete():
            raise InputError(f"{command} takes one value for each key, got {override.input_line}")
        if known is not None and key not in known:
            raise InputError(f"{command} does not take {key}; {suggest(key, known)}")
        options[key] = getattr(value, "text", value)  # a quoted string's
    return options


def existing_path(options: dict[str, Any], key: str, command: str) -> Path:
    if key not in options:
        raise InputError(f"{command} needs {key}=RUN_DIR")
    path = home_path(options.pop(key))
    if not path.exists():
        raise InputError(f"{key}={path} does not exist")
    return path
