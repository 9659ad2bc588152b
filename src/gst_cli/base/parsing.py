"""From JSON's values to dataclasses, checked against their annotations. A device that only acts has no pydantic."""

import dataclasses
import functools
import sys
import types
import typing
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

Parsed = TypeVar("Parsed")


class Above(NamedTuple):
    bound: int


class Length(NamedTuple):
    least: int
    most: int


PositiveInt = Annotated[int, Above(0)]
NonNegativeInt = Annotated[int, Above(-1)]
PositiveFloat = Annotated[float, Above(0)]


def parse(kind: type[Parsed], values: object) -> Parsed:
    """Raises ValueError, which names the field. The members of a union are told apart by their field `op`."""
    return _parsed(kind, values, "description")


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


def _bad(name: str, value: object, wanted: str) -> ValueError:
    return ValueError(f"its {name} must be {wanted}, not {ascii(value)[:60]}")


def _parsed(kind: Any, value: Any, name: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return _limited(_parsed(arguments[0], value, name), arguments[1], name)
    if origin is Literal:
        if value not in arguments:
            raise _bad(name, value, " or ".join(arguments))
        return value
    if origin in (types.UnionType, typing.Union):
        if type(None) in arguments:
            return None if value is None else _parsed(arguments[0], value, name)
        members = {member.op: member for member in arguments}
        chosen = _parsed(str, _parsed(dict, value, name).get("op"), "op")
        if chosen not in members:
            raise _bad("op", chosen, " or ".join(members))
        return _parsed(members[chosen], value, name)
    if origin is tuple:
        if not isinstance(value, list | tuple) or (... not in arguments and len(value) != len(arguments)):
            raise _bad(name, value, "a list" if ... in arguments else f"a list of {len(arguments)}")
        return tuple(_parsed(arguments[0], member, name) for member in value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _built(kind, _parsed(dict, value, name), name)
    if kind is float and type(value) in (int, float) and abs(value) <= sys.float_info.max:
        return float(value)
    if kind is float or type(value) is not (origin or kind):
        raise _bad(name, value, f"of type {(origin or kind).__name__}")
    return value


def _limited(value: Any, limit: Above | Length, name: str) -> Any:
    if isinstance(limit, Above) and value <= limit.bound:
        raise _bad(name, value, f"greater than {limit.bound}")
    if isinstance(limit, Length) and not limit.least <= len(value) <= limit.most:
        raise _bad(name, len(value), f"from {limit.least} to {limit.most} long")
    return value


def _built(kind: type, values: dict[str, Any], name: str) -> Any:
    given = {}
    for field in dataclasses.fields(kind):
        if field.name in values:
            given[field.name] = _parsed(_hints(kind)[field.name], values[field.name], field.name)
        elif field.default is dataclasses.MISSING:
            raise ValueError(f"its {name} has no {field.name}")
    return kind(**given)
