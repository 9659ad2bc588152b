"""For each structure, a way to multiply by a block with fewer products than it has entries."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from gst_cli.kernels import structures
from gst_cli.kernels.structures import Structure


@dataclass(frozen=True)
class Basis:
    """y = outputs · ŷ, where ŷ[target] sums (weights · w)[p] × (inputs · x)[source] over the products p."""

    inputs: np.ndarray  # [components, B]
    weights: np.ndarray  # [products, values per block]
    outputs: np.ndarray  # [B, components]
    products: tuple[tuple[int, int], ...]  # (source, target)


def _diagonal(inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray) -> Basis:
    return Basis(inputs, weights, outputs, tuple((component, component) for component in range(len(inputs))))


def _hadamard(block: int) -> Basis:
    """The Walsh–Hadamard transform diagonalises a block whose entry (i, j) depends on i XOR j."""
    matrix = np.array([[(-1) ** (i & j).bit_count() for j in range(block)] for i in range(block)])
    return _diagonal(matrix, matrix / len(matrix), matrix)


def _circulant4() -> Basis:
    """A real 4-point DFT: two real frequencies, and a complex one multiplied with three products instead of four."""
    inputs = [[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [0, 1, 0, -1], [1, 0, -1, 0]]
    weights = [[1, 1, 1, 1], [1, -1, 1, -1], [2, 0, -2, 0], [-2, 2, 2, -2], [-2, -2, 2, 2]]
    outputs = [[1, 1, 1, 1, 0], [1, -1, 1, 0, 1], [1, 1, -1, -1, 0], [1, -1, -1, 0, -1]]
    return _diagonal(np.array(inputs), np.array(weights) / 4, np.array(outputs))


def _circulant(block: int) -> Basis:
    """The same for any even size. Each complex frequency takes (cos + sin, sin, cos) of the inputs."""
    places = np.arange(block)
    inputs = [np.ones(block), (-1.0) ** places]
    weights, outputs = [row / block for row in inputs], list(inputs)
    for frequency in range(1, block // 2):
        cos, sin = (wave(2 * np.pi * frequency * places / block) for wave in (np.cos, np.sin))
        inputs += [cos + sin, sin, cos]
        weights += [2 / block * row for row in (cos, sin - cos, -sin - cos)]
        outputs += [cos + sin, cos, sin]
    return _diagonal(*(np.array(matrix).round(12) for matrix in (inputs, weights, np.transpose(outputs))))


def _paired(structure: Structure, pairs: tuple[tuple[int, int], ...]) -> Basis:
    """A block that is a 2×2 circulant between any two pairs of slices: sums meet sums, differences differences."""
    slices, values = np.eye(structure.block), np.eye(structure.values_per_block)
    signs = (1, -1)
    inputs = np.array([slices[first] + sign * slices[second] for first, second in pairs for sign in signs])
    weights, products = [], []
    for half, source, target in product(range(2), range(len(pairs)), range(len(pairs))):
        straight, crossed = (values[structure.index[pairs[target][0]][j]] for j in pairs[source])
        weights.append((straight + signs[half] * crossed) / 2)
        products.append((2 * source + half, 2 * target + half))
    return Basis(inputs, np.array(weights), inputs.T, tuple(products))


BASES = {
    **{structure: _hadamard(block) for block, structure in structures.XOR.items()},
    structures.CIRCULANT[4]: _circulant4(),
    **{structures.CIRCULANT[block]: _circulant(block) for block in (8, 16)},
    structures.BLOCK4_FRIENDLY_BLOCK2: _paired(structures.BLOCK4_FRIENDLY_BLOCK2, ((0, 2), (1, 3))),
    structures.CIRCULANT2_QUADRANTS: _paired(structures.CIRCULANT2_QUADRANTS, ((0, 1), (2, 3))),
}
