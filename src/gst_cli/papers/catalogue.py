"""The experiments in conf/experiment/: each has arms, and for each budget the tasks that run some of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import BeforeValidator, TypeAdapter

from gst_cli.base.errors import InputError, suggest
from gst_cli.base.fields import section
from gst_cli.config.compose import CONF_DIR

_FOLDER = CONF_DIR / "experiment"
Words = Annotated[tuple[str, ...], BeforeValidator(str.split)]


@section
class Block:
    env: str
    settings: Words  # they win over an arm's
    seeds: int
    arms: Words = ()  # none stands for all


@section
class Experiment:
    name: str
    title: str
    about: str
    arms: dict[str, Words]  # the first is the baseline
    budgets: dict[str, list[Block]]
    goals: dict[str, float] | None = None  # by env: the return that is timed
    published: dict[str, dict[str, dict[int, float]]] | None = None  # others' returns, by env, method and step


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def is_chosen(words: Sequence[str], user_dir: str | None) -> bool:
    """A file of that name in the user's own config folder is an ordinary config, and stays Hydra's."""
    named = [value for key, _, value in (word.partition("=") for word in words) if key.lstrip("+") == "experiment"]
    return bool(named) and not (
        user_dir and all(Path(user_dir, "experiment", f"{name}.yaml").exists() for name in named[-1].split(","))
    )


def load(name: str) -> Experiment:
    if name.lower() not in names():
        raise InputError(f"experiment={name} is not known; {suggest(name, names())}")
    values = yaml.safe_load((_FOLDER / f"{name.lower()}.yaml").read_bytes())
    return TypeAdapter(Experiment).validate_python({"name": name.lower(), **values})
