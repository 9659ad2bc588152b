"""What the field of a config key can declare: the values that it takes, and what it means for a run's identity."""

import enum
from typing import Annotated, Any, NamedTuple, TypeVar, dataclass_transform

from pydantic import BeforeValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass

from gst_cli.base.errors import suggest
from gst_cli.base.files import home_path

Section = TypeVar("Section")


@dataclass_transform(frozen_default=True, kw_only_default=True)
def section(keys: type[Section]) -> type[Section]:
    """Makes a class a part of the config. Each field is a key, with its type, range and default."""
    return dataclass(frozen=True, kw_only=True, config=ConfigDict(extra="forbid", allow_inf_nan=False))(keys)  # type: ignore[return-value]


class Effect(enum.IntEnum):
    """Of a key, or of all the keys of a section. Each level also has the consequences of those below it."""

    RECORDED = -1  # not a key: the run finds it out at its start, and keeps it
    NONE = 0  # where the run's things are and how it is watched
    EXTENT = 1  # a report tells runs apart by it
    MEANS = 2  # a resume may not change it
    METHOD = 3  # an experiment's job that changes it is no longer what its name says


class UsedIf(NamedTuple):
    """The key is ignored unless `owner` has one of these values."""

    owner: str
    values: tuple[str, ...]


class Before(NamedTuple):
    """What runs did before the key was there, where that is not its default."""

    value: Any


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def one_of(*names: str) -> BeforeValidator:
    def check(value: object) -> object:
        if lower(value) not in names:
            raise ValueError(suggest(str(value), names))
        return lower(value)

    return BeforeValidator(check)


def _as_list(value: object) -> object:
    if not isinstance(value, list | tuple):
        raise ValueError("it must be a list, such as [256,256]")
    return value


def absolute(name: str) -> str:
    """So that the run can be resumed from anywhere."""
    return str(home_path(name).resolve())


NUMBER = BeforeValidator(_not_boolean)
Whole = Annotated[int, Field(ge=0, le=2**62), NUMBER]
Count = Annotated[int, Field(ge=1, le=2**62), NUMBER]
Amount = Annotated[float, Field(ge=0), NUMBER]
Share = Annotated[float, Field(ge=0, le=1), NUMBER]
Positive = Annotated[float, Field(gt=0), NUMBER]
Counts = Annotated[tuple[Count, ...], Field(max_length=256), BeforeValidator(_as_list)]
Widths = Annotated[tuple[Count, ...], Field(min_length=1, max_length=256), BeforeValidator(_as_list)]
Rate = Annotated[float, Field(gt=0, le=1), NUMBER]
Fraction = Annotated[float, Field(ge=0, lt=1), NUMBER]
