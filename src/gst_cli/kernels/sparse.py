"""Products with a matrix of which only some entries are alive, on tiles of the full width.

A pattern lists the live entries row by row: row r has those from `starts[r]` to `starts[r + 1]`, in `columns`.
"""

from gst_cli.kernels.simd import LANES, WHOLE, at, dot, loader, scale_add, store, zeros_like
from gst_cli.kernels.tape import Floats, Indices, step

WIDTH = 8 * LANES  # as many sums as it takes to hide a multiply-add's latency
_load = loader(WIDTH // LANES)


@step()
def pack(matrix: Floats, places: Indices, count: int, entries: Floats) -> None:
    for entry in range(count):
        entries[entry] = matrix[places[entry]]


@step()
def unpack(entries: Floats, places: Indices, count: int, matrix: Floats) -> None:
    for entry in range(count):
        matrix[places[entry]] = entries[entry]


@step()
def product(entries: Floats, starts: Indices, columns: Indices, x: Floats, y: Floats, rows: int, adds: int) -> None:
    """y = W·x, or y += W·x."""
    for row in range(rows):
        total = _load(at(y, row * WIDTH), LANES, WHOLE)
        if not adds:
            total = zeros_like(total)
        for entry in range(starts[row], starts[row + 1]):
            total = scale_add(entries[entry], _load(at(x, columns[entry] * WIDTH), LANES, WHOLE), total)
        store(total, at(y, row * WIDTH), LANES, WHOLE)


@step()
def outer_product(dy: Floats, starts: Indices, columns: Indices, x: Floats, entries: Floats, rows: int) -> None:
    """Adds dy·xᵀ to the live entries."""
    for row in range(rows):
        slopes = _load(at(dy, row * WIDTH), LANES, WHOLE)
        for entry in range(starts[row], starts[row + 1]):
            entries[entry] += dot(slopes, _load(at(x, columns[entry] * WIDTH), LANES, WHOLE))
