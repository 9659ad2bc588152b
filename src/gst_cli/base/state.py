"""What a checkpoint holds of a run: each part names the attributes that change as the run goes."""

import dataclasses
from collections import Counter, deque
from typing import Any, Protocol

import numpy as np


class Stateful:
    """State is a tree of dicts with text keys, and lists, whose leaves are tensors, arrays, bytes or JSON values.

    An attribute that an older checkpoint lacks keeps its first value, so adding one needs no migration.
    """

    saved: tuple[str, ...] = ()  # in the order of loading

    def state_dict(self) -> dict[str, Any]:
        return {name.lstrip("_"): _capture(getattr(self, name)) for name in self.saved}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        names = {name.lstrip("_"): name for name in self.saved}
        if lost := [key for key, value in state.items() if key not in names and value != {}]:
            raise KeyError(f"{type(self).__name__} has no place for {lost[0]}")
        for key, name in names.items():
            if key in state:
                setattr(self, name, _restore(getattr(self, name), state[key]))
        self._loaded()

    def _loaded(self) -> None:
        """Bring up to date whatever follows from the saved attributes."""


class Ring(Protocol):
    """Rows that never change, and so are saved piece by piece. Row n of all ever written lies at n mod capacity."""

    columns: dict[str, np.ndarray]
    capacity: int
    written: int

    def forget(self, first: int, end: int) -> None: ...


def _capture(value: Any) -> Any:
    if hasattr(value, "state_dict"):  # PyTorch's modules too
        return value.state_dict()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if dataclasses.is_dataclass(value):
        return _capture(vars(value))
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _capture(member) for key, member in value.items()}
    if isinstance(value, dict | list | tuple | deque):
        return list(map(_capture, value.items() if isinstance(value, dict) else value))
    return value


def _is_part(value: Any) -> bool:
    """Whether it is loaded in place, since others may hold it."""
    if isinstance(value, dict | list | tuple):
        return any(map(_is_part, value.values() if isinstance(value, dict) else value))
    return (
        hasattr(value, "load_state_dict") or isinstance(value, np.random.Generator) or dataclasses.is_dataclass(value)
    )


def _restore(value: Any, saved: Any) -> Any:
    """What an attribute becomes. Its present value says what kind of thing was saved."""
    if hasattr(value, "load_state_dict"):
        value.load_state_dict(saved)
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = saved
    elif dataclasses.is_dataclass(value):
        vars(value).update(saved)
    elif _is_part(value):
        members = [saved[key] for key in value] if isinstance(value, dict) else saved
        for part, own in zip(value.values() if isinstance(value, dict) else value, members, strict=True):
            _restore(part, own)
    elif isinstance(value, np.ndarray):
        return np.asarray(saved).copy()
    elif isinstance(value, deque):
        return deque(saved, value.maxlen)
    elif isinstance(value, dict):
        return Counter(saved) if isinstance(value, Counter) else dict(saved)
    else:
        return saved
    return value
