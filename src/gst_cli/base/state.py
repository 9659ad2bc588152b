"""What a checkpoint asks of the parts of a run."""

from typing import Any, Protocol

import numpy as np


class Stateful(Protocol):
    """State is a tree of dicts with string keys, and lists, whose leaves are tensors, arrays, bytes or JSON values."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Ring(Protocol):
    """Row n of all that were ever written lies at n mod capacity."""

    columns: dict[str, np.ndarray]
    capacity: int
    written: int

    def forget(self, first: int, end: int) -> None: ...
