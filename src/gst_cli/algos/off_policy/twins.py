"""The twin critics' work, in turn or on a core each. The kernels let go of the GIL, and the results are the same."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Twin = TypeVar("Twin")
Result = TypeVar("Result")


class Twins:
    def __init__(self, *, side_by_side: bool) -> None:
        self._second = ThreadPoolExecutor(1) if side_by_side else None

    def each(self, work: Callable[[Twin], Result], twins: Sequence[Twin]) -> list[Result]:
        """The work on one twin must change nothing that the other's reads."""
        if self._second is None:
            return [work(twin) for twin in twins]
        others = [self._second.submit(work, twin) for twin in twins[1:]]
        return [work(twins[0]), *(other.result() for other in others)]
