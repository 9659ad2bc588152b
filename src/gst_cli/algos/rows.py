"""What the replay buffers share: a log of rows, of which the newest `capacity` are kept in a ring."""

from collections.abc import Callable

import numpy as np

from gst_cli.base.state import Stateful

NO_ROW = -1


class RowLog(Stateful):
    """A row never changes once written, so the rows are saved piece by piece, and any number of streams can write."""

    saved = ("written", "_last_rows", "_generator")

    def __init__(self, columns: dict[str, np.ndarray], generator: np.random.Generator) -> None:
        """The column `previous` has the number of the row that each came from."""
        self.columns, self.capacity = columns, len(columns["previous"])
        self.written = 0  # rows ever written; row n lies at n mod capacity
        self._generator = generator
        self._last_rows: dict[int, int] = {}  # by stream

    @property
    def oldest(self) -> int:
        return max(self.written - self.capacity, 0)

    def _write(self, *row: object) -> None:
        for column, value in zip(self.columns.values(), row, strict=True):
            column[self.written % self.capacity] = value
        self.written += 1

    def _draw(self, size: int, usable: Callable[[np.ndarray], np.ndarray] = lambda places: places) -> np.ndarray:
        """Places, uniform over the rows that came from a row which is still held, and that `usable` keeps."""
        previous, places = self.columns["previous"], np.empty(0, np.int64)
        while len(places) < size:
            drawn = self._generator.integers(self.written - self.oldest, size=size + size // 4)
            places = np.concatenate((places, usable(drawn[previous[drawn] >= self.oldest])))
        return places[:size]
