"""A tied convolution's passes over channels-last images, for any structure.

LANES images at a time are transposed and mixed into planes of vectors, one for each channel of each component of the
basis. The inputs' planes hold the whole padded images, and the outputs' a band of places, which stays in cache.
A structure is only data here, so the kernels are compiled once for all.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gst_cli.kernels.bases import BASES
from gst_cli.kernels.jit import kernel
from gst_cli.kernels.lanes import HEIGHT, correlate, weigh
from gst_cli.kernels.simd import LANES, WHOLE, Pointer, at, gate, keep_alive, loader, store, transposed
from gst_cli.kernels.structures import Structure

Pair = tuple[int, int]

_BAND = 66  # places, at most
_PIECE = 384  # vectors that are transposed, then mixed, while they are in the nearest cache
_LINE = 16  # floats in a cache line
_ONE, _ZERO = np.int64(1), np.int64(0)  # a literal would have Numba compile the kernel it is passed to once more
_NO, _YES = np.bool_(False), np.bool_(True)
_load, _load_one = loader(LANES), loader(1)


class Side(NamedTuple):
    """Where the inputs or the outputs lie, in floats."""

    width: int  # channels in a slice
    plane: int
    cells: np.ndarray  # each pixel's channels, in a component's planes
    piece: np.ndarray  # the same, in the first slice of a transposed piece
    slices: np.ndarray  # of a transposed pixel
    components: np.ndarray
    mixing: np.ndarray  # [components, slices]


class Layout(NamedTuple):
    x: Side
    y: Side
    products: np.ndarray  # source, target, and whether an earlier product has that target
    places: np.ndarray  # each window's corner, in a plane of inputs
    window: np.ndarray  # from there, each tap's channels
    band: np.ndarray  # each place, in a plane of outputs
    y_planes: np.ndarray  # of a component


def grid(*axes: Pair) -> np.ndarray:
    """The offsets of an array with these lengths and strides."""
    return functools.reduce(np.add.outer, (np.arange(length) * stride for length, stride in axes)).ravel()


def _side(mixing: np.ndarray, width: int, pixels: np.ndarray, vectors: int) -> Side:
    plane = (-(-vectors * LANES // _LINE) | 1) * _LINE  # an odd number of lines spreads the planes over the cache
    components, slices = mixing.shape
    piece = grid((max(_PIECE // (slices * width * HEIGHT), 1) * HEIGHT, slices * width * LANES), (width, LANES))
    cells = np.add.outer(pixels, grid((width, plane))).ravel()
    starts = grid((slices, width * LANES)), grid((components, width * plane))
    return Side(width, plane, cells, piece, *starts, np.ascontiguousarray(mixing, np.float32))


@functools.lru_cache(16)
def layout(structure: Structure, stored: tuple[int, ...], image: Pair, stride: Pair, padding: Pair) -> Layout:
    """`stored` is the shape of the values: [values per block, kernel height, kernel width, in/B, out/B]."""
    basis, (_, *taps, in_width, out_width) = BASES[structure], stored
    height, width = (side + 2 * extra for side, extra in zip(image, padding, strict=True))
    row = width * LANES
    pixels = grid((image[0], row), (image[1], LANES)) + padding[0] * row + padding[1] * LANES
    rows, columns = output_sides(taps, image, stride, padding)
    places = grid((rows, stride[0] * row), (columns, stride[1] * LANES))
    bands = -(-len(places) // _BAND)
    band = grid((-(-len(places) // (bands * HEIGHT)) * HEIGHT, LANES))
    x, y = _side(basis.inputs, in_width, pixels, height * width), _side(basis.outputs.T, out_width, band, len(band))
    targets = [target for _, target in basis.products]
    products = np.array([(*pair, pair[1] in targets[:number]) for number, pair in enumerate(basis.products)])
    window = grid((taps[0], row), (taps[1], LANES), (in_width, x.plane))
    return Layout(x, y, products, places, window, band, grid((out_width, y.plane)))


def output_sides(taps: Sequence[int], image: Sequence[int], stride: Pair, padding: Pair) -> list[int]:
    return [
        (side + 2 * extra - tap) // step + 1
        for tap, side, step, extra in zip(taps, image, stride, padding, strict=True)
    ]


@kernel()
def _room(side: Side) -> tuple[np.ndarray, Pointer, Pointer]:
    """Zeros for a side's planes and for a piece, each starting on a cache line, and their owner."""
    planes = len(side.components) * side.width * side.plane
    owner = np.zeros(planes + (len(side.piece) * len(side.slices) + LANES) * LANES + _LINE, np.float32)
    start = -(np.int64(owner.ctypes.data) // 4) % _LINE
    return owner, at(owner, start), at(owner, start + planes)


@kernel()
def _enter(
    images: np.ndarray, gates: np.ndarray, totals: np.ndarray, first: int, side: Side, piece: Pointer, planes: Pointer
) -> None:
    """Fill the planes from the pixel `first` on. Unless they are empty, `gates` gate, and `totals` sum each channel."""
    size, width, slices = images.shape[1], side.width, len(side.slices)
    cells = min(len(side.cells), size // slices - first * width)
    for cell in range(0, cells, len(side.piece)):
        count, start = min(len(side.piece), cells - cell), (first * width + cell) * slices
        for done in range(0, count * slices, LANES):
            inside = count * slices - done, images.size - start - done
            pack = _load(at(images, start + done), size, inside)
            if len(gates):
                pack = gate(pack, _load(at(gates, start + done), size, inside))
            store(transposed(pack), at(piece, done * LANES), LANES, WHOLE)
        for pixel in range(count // width if len(totals) else 0):
            for place in range(0, totals.size, LANES):
                total = _load_one(at(piece, pixel * totals.size + place), 0, WHOLE)
                store(total + _load_one(at(totals, place), 0, WHOLE), at(totals, place), 0, WHOLE)
        mixed = planes, side.cells[cell : cell + count], width * side.plane, len(side.components)
        weigh((piece, side.piece[:count], side.slices), (at(side.mixing, 0), _ONE, slices), mixed, _NO)


@kernel()
def _leave(
    planes: Pointer, piece: Pointer, side: Side, first: int, bias: np.ndarray, relu: bool, images: np.ndarray
) -> None:
    """The reverse. `bias` is empty, or is repeated for each pixel of a piece."""
    size, width, slices = images.shape[1], side.width, len(side.slices)
    cells = min(len(side.cells), size // slices - first * width)
    for cell in range(0, cells, len(side.piece)):
        count, start = min(len(side.piece), cells - cell), (first * width + cell) * slices
        mixed = planes, side.cells[cell : cell + count], side.components
        weigh(mixed, (at(side.mixing, 0), slices, _ONE), (piece, side.piece[:count], width * LANES, slices), _NO)
        for done in range(0, count * slices, LANES):
            pack = transposed(_load(at(piece, done * LANES), LANES, WHOLE))
            if len(bias):
                pack = pack + _load(at(bias, done), 0, (len(bias) - done, LANES))
            if relu:
                pack = gate(pack, pack)
            store(pack, at(images, start + done), size, (count * slices - done, images.size - start - done))


@kernel()
def forward(x: np.ndarray, y: np.ndarray, weights: np.ndarray, bias: np.ndarray, relu: bool, where: Layout) -> None:
    """Each row of `x` and `y` is an image. `weights` are in the basis: [products, taps × in/B, out/B]."""
    (x_owner, x_planes, x_piece), (y_owner, y_planes, y_piece) = _room(where.x), _room(where.y)
    width, band = where.y.width, len(where.band)
    for image in range(0, len(x), LANES):
        _enter(x[image : image + LANES], x[:0], x[:0], _ZERO, where.x, x_piece, x_planes)
        for first in range(0, len(where.places), band):
            places, rows = where.places[first : first + band], where.band[: len(where.places) - first]
            for number in range(len(weights)):
                source = at(x_planes, where.x.components[where.products[number, 0]])
                target = at(y_planes, where.y.components[where.products[number, 1]])
                w, out = (at(weights[number], 0), width, _ONE), (target, rows, where.y.plane, width)
                weigh((source, places, where.window), w, out, where.products[number, 2] > 0)
            _leave(y_planes, y_piece, where.y, first, bias, relu, y[image : image + LANES])
    keep_alive(x_owner)
    keep_alive(y_owner)


@kernel()
def backward(
    x: np.ndarray,
    y: np.ndarray,
    dy: np.ndarray,
    dx: np.ndarray,
    dweights: np.ndarray,
    dbias: np.ndarray,
    weights: np.ndarray,
    where: Layout,
) -> None:
    """Fill `dx`, and add to `dweights`, which has whole tiles, and to `dbias`, which has a column for each lane.

    Any of the three may be empty, and is then not computed. `y` is empty if there was no ReLU.
    """
    (x_owner, x_planes, x_piece), (y_owner, dy_planes, y_piece) = _room(where.x), _room(where.y)
    dx_owner, dx_planes, _ = _room(where.x)
    in_width, width, band = where.x.width, where.y.width, len(where.band)
    for image in range(0, len(x), LANES):
        if len(dweights):
            _enter(x[image : image + LANES], x[:0], x[:0], _ZERO, where.x, x_piece, x_planes)
        for first in range(0, len(where.places), band):
            places = where.places[first : first + band]
            _enter(dy[image : image + LANES], y[image : image + LANES], dbias, first, where.y, y_piece, dy_planes)
            for number in range(len(weights)):
                source = where.x.components[where.products[number, 0]]
                slopes = at(dy_planes, where.y.components[where.products[number, 1]])
                if len(dweights):
                    windows = at(x_planes, source), where.window, places
                    correlate(windows, slopes, where.y.plane, width, dweights[number])
                inputs = slopes, where.band[: len(places)], where.y_planes
                for tap in range(0, len(where.window) if len(dx) else 0, in_width):
                    out = at(dx_planes, source + where.window[tap]), places, where.x.plane, in_width
                    weigh(inputs, (at(weights[number], tap * width), _ONE, width), out, _YES)
        if len(dx):
            _leave(dx_planes, x_piece, where.x, _ZERO, weights[0, 0, :0], _NO, dx[image : image + LANES])
            for place in range(len(dx_owner)):
                dx_owner[place] = 0
    keep_alive(x_owner)
    keep_alive(y_owner)
