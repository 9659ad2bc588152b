"""The steps of a linear layer's passes: into a structure's basis, products there, and back.

They work on a *tile* of [features, width], where the width is a few vectors of the batch's rows. With the batch along
the vectors, a product broadcasts one weight at a time, and so can skip those that are pruned.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xxhash

from gst_cli.kernels.bases import BASES
from gst_cli.kernels.matmul import matmul
from gst_cli.kernels.simd import LANES, WHOLE, at, gate, lane_sum, loader, mixer, spreader, store, transposed
from gst_cli.kernels.structures import Structure
from gst_cli.kernels.tape import Floats, Step, step

_ALL = 1 << 30  # as a bound on a load or store: none
_MOST_DEPTH, _PANEL_ROWS = 96, 24  # of a product's operands at a time, so that they stay in the nearest cache
_Maker = Callable[[str, np.ndarray], Step]
_load_one, _load_square = loader(1), loader(LANES)


@step()
def zero(target: Floats, size: int) -> None:
    for i in range(size):
        target[i] = 0


@step()
def add(left: Floats, right: Floats, target: Floats, size: int) -> None:
    for i in range(0, size, LANES):
        store(_load_one(at(left, i), 0, WHOLE) + _load_one(at(right, i), 0, WHOLE), at(target, i), 0, WHOLE)


@step()
def sum_lanes(vectors: Floats, sums: Floats, count: int) -> None:
    for i in range(count):
        sums[i] = lane_sum(_load_one(at(vectors, i * LANES), 0, WHOLE))


@step()
def transpose(
    source: Floats, source_row: int, rows: int, columns: int, target: Floats, target_row: int, span: int
) -> None:
    """Writes `span` floats of each of the target's rows: a column of the source, and then zeros."""
    for column in range(0, columns, LANES):
        for row in range(0, span, LANES):
            readable = columns - column, (rows - row - 1) * source_row + columns - column
            square = _load_square(at(source, row * source_row + column), source_row, readable)
            writable = span - row, (columns - column - 1) * target_row + span - row
            store(transposed(square), at(target, column * target_row + row), target_row, writable)


@step()
def product(
    weights: Floats, by_row: int, by_depth: int, x: Floats, y: Floats, rows: int, depth: int, width: int, adds: int
) -> None:
    """y = W·x, or y += W·x, for tiles."""
    parts = (depth + _MOST_DEPTH - 1) // _MOST_DEPTH
    for part in range(parts):
        first, end = part * depth // parts, (part + 1) * depth // parts
        for row in range(0, rows, _PANEL_ROWS):
            left, shape = (
                at(weights, row * by_row + first * by_depth),
                (min(_PANEL_ROWS, rows - row), end - first, width),
            )
            matmul(
                left, by_row, by_depth, at(x, first * width), width, at(y, row * width), width, shape, adds + part > 0
            )


@step()
def outer_product(
    x: Floats, turned: Floats, sums: Floats, row: int, rows: int, columns: int, width: int, adds: int
) -> None:
    """sums = x·dyᵀ, or sums += that. `turned` is dyᵀ. Its rows and those of `sums` are `row` apart."""
    matmul(x, width, np.int64(1), turned, row, sums, row, (rows, width, columns), adds > 0)


def _matrix_mixer(name: str, matrix: np.ndarray) -> Step:
    load, mix = loader(matrix.shape[1]), mixer(matrix)

    @step(name)
    def mix_matrices(source: Floats, source_row: int, target: Floats, target_row: int, rows: int, columns: int) -> None:
        """From one stack of [rows, columns] matrices to another. Each side has its own row length."""
        for row in range(rows):
            for column in range(0, columns, LANES):
                pack = load(at(source, row * source_row + column), rows * source_row, (columns - column, _ALL))
                store(mix(pack), at(target, row * target_row + column), rows * target_row, (target_row - column, _ALL))

    return mix_matrices


def _tile_mixer(name: str, matrix: np.ndarray) -> Step:
    load, mix = loader(matrix.shape[1]), mixer(matrix)

    @step(name)
    def mix_slices(
        source: Floats, source_slice: int, readable: int, target: Floats, target_slice: int, writable: int, size: int
    ) -> None:
        """`size` floats of each slice. What lies past the readable or writable floats is padding."""
        for i in range(0, size, LANES):
            pack = load(at(source, i), source_slice, (_ALL, readable - i))
            store(mix(pack), at(target, i), target_slice, (_ALL, writable - i))

    return mix_slices


def _finisher(name: str, matrix: np.ndarray) -> Step:
    block, load, mix, spread = len(matrix), loader(matrix.shape[1]), mixer(matrix), spreader(len(matrix))

    @step(name)
    def finish(
        hat: Floats, hat_slice: int, y: Floats, features: int, width: int, bias: Floats, biased: int, relu: int
    ) -> None:
        """Out of the basis, with the bias and the ReLU."""
        rows = (features + block - 1) // block
        for row in range(rows):
            biases = spread(at(bias, row * biased), rows * biased, (features - 1 - row) * biased)
            for i in range(row * width, (row + 1) * width, LANES):
                pack = mix(load(at(hat, i), hat_slice, WHOLE))
                if biased:
                    pack = pack + biases
                if relu:
                    pack = gate(pack, pack)
                store(pack, at(y, i), rows * width, (_ALL, features * width - i))

    return finish


def _beginner(name: str, matrix: np.ndarray) -> Step:
    block, load, mix = matrix.shape[1], loader(matrix.shape[1]), mixer(matrix)

    @step(name)
    def begin_back(
        dy: Floats, y: Floats, features: int, width: int, relu: int, sums: Floats, hat: Floats, hat_slice: int
    ) -> None:
        """Back through the ReLU and into the basis. Each feature, padding too, adds to its vector of `sums`."""
        rows = (features + block - 1) // block
        for row in range(rows):
            total = load(at(sums, row * LANES), rows * LANES, WHOLE)
            for i in range(row * width, (row + 1) * width, LANES):
                pack = load(at(dy, i), rows * width, (_ALL, features * width - i))
                if relu:
                    pack = gate(pack, load(at(y, i), rows * width, (_ALL, features * width - i)))
                total = total + pack
                store(mix(pack), at(hat, i), hat_slice, WHOLE)
            store(total, at(sums, row * LANES), rows * LANES, WHOLE)

    return begin_back


@dataclass(frozen=True)
class Transforms:
    weights: Step
    inputs: Step
    outputs: Step
    weights_back: Step
    inputs_back: Step
    outputs_back: Step


@functools.cache
def _shared(make: _Maker, matrix: tuple[tuple[float, ...], ...]) -> Step:
    """A Walsh–Hadamard transform is its own transpose, and so is compiled once."""
    return make(xxhash.xxh3_64_hexdigest(repr(matrix).encode()), np.array(matrix))


@functools.cache
def transforms(structure: Structure) -> Transforms:
    def shared(make: _Maker, matrix: np.ndarray) -> Step:
        return _shared(make, tuple(map(tuple, matrix.astype(float).tolist())))

    basis = BASES[structure]
    return Transforms(
        shared(_matrix_mixer, basis.weights),
        shared(_tile_mixer, basis.inputs),
        shared(_finisher, basis.outputs),
        shared(_matrix_mixer, basis.weights.T),
        shared(_tile_mixer, basis.inputs.T),
        shared(_beginner, basis.outputs.T),
    )
