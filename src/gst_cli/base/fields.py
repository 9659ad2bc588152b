"""The kinds of value that config keys take."""

from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field

from gst_cli.base.errors import suggest
from gst_cli.base.files import home_path

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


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
