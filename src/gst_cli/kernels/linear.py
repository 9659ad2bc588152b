"""A tied layer's forward and backward kernels, specialised to its structure.

Both take the batch a few rows at a time: transform the rows, multiply, transform back. The transformed rows never
leave the cache, and nothing is kept between calls, so there is no copy of the weights that could go stale.
"""

import functools

import numpy as np

from gst_cli.kernels.bases import BASES
from gst_cli.kernels.jit import Kernel, kernel
from gst_cli.kernels.matmul import matmul
from gst_cli.kernels.simd import (
    LANES,
    WHOLE,
    Pointer,
    add,
    at,
    gate,
    keep_alive,
    lane_sum,
    loader,
    mixer,
    multiply,
    store,
)
from gst_cli.kernels.structures import Structure

_FORWARD_ROWS = 24
_BACKWARD_ROWS = 66
_LINE = 16  # floats in a cache line
_ALL = 1 << 30  # as a bound on a load or store: none
_ONE = np.int64(1)  # a literal 1 would have Numba compile the kernel it is passed to once more
_load_one = loader(1)


@kernel()
def _padded(floats: int) -> int:
    """A row's length in scratch: whole vectors, and a line more where a column would fall in only a few cache sets."""
    whole = (floats + LANES - 1) // LANES * LANES
    return whole + _LINE if whole and whole % (8 * _LINE) == 0 else whole


@kernel()
def empty(rows: int, columns: int) -> np.ndarray:
    """Like np.empty, but starting on a cache line, so that no vector of a row of whole vectors straddles two."""
    owner = np.empty(rows * columns + _LINE, np.float32)
    start = -(np.int64(owner.ctypes.data) // 4) % _LINE
    return owner[start : start + rows * columns].reshape(rows, columns)


def _weight_transform(name: str, matrix: np.ndarray) -> Kernel:
    """A kernel that mixes a stack of [rows, columns] matrices into another. Each side has its own row length."""
    load, mix = loader(matrix.shape[1]), mixer(matrix)

    @kernel(name)
    def transform(source: Pointer, source_row: int, target: Pointer, target_row: int, rows: int, columns: int) -> None:
        for row in range(rows):
            for column in range(0, columns, LANES):
                pack = load(at(source, row * source_row + column), rows * source_row, (columns - column, _ALL))
                store(mix(pack), at(target, row * target_row + column), rows * target_row, (target_row - column, _ALL))

    return transform


@functools.cache
def _into_basis(structure: Structure) -> tuple[Kernel, Kernel]:
    """The kernels that take the stored values and some input rows into the structure's basis."""
    basis = BASES[structure]
    load, mix = loader(structure.block), mixer(basis.inputs)
    is_dense = structure.block == 1

    @kernel(structure.name)
    def transform_inputs(
        x: Pointer, x_row: int, rows: int, features: int, width: int, out: Pointer
    ) -> tuple[Pointer, int]:
        """Gives [components, rows, padded width] and its row length."""
        padded = _padded(width)
        if is_dense and features == padded:
            return x, x_row
        for row in range(rows):
            for column in range(0, width, LANES):
                pack = load(at(x, row * x_row + column), width, (width - column, features - column))
                store(mix(pack), at(out, row * padded + column), rows * padded, WHOLE)
        return out, padded

    return _weight_transform(structure.name, basis.weights), transform_inputs


@kernel()
def forward_to_scalar(
    x: np.ndarray, features: int, values: np.ndarray, bias: np.ndarray, y: np.ndarray, relu: bool
) -> None:
    """A dense layer with one output, such as a critic's last, has no columns to vectorise over: use dot products."""
    rows, x_row = x.shape
    for row in range(rows):
        total = _load_one(at(x, 0), 0, (0, 0))
        for column in range(0, features, LANES):
            inputs = _load_one(at(x, row * x_row + column), 0, (features - column, _ALL))
            total = add(total, multiply(inputs, _load_one(at(values, column), 0, (features - column, _ALL))))
        result = lane_sum(total) + bias[0]
        y[row, 0] = 0 if relu and result <= 0 else result


@functools.cache
def forward_kernel(structure: Structure) -> Kernel:
    basis = BASES[structure]
    products, components = basis.products, len(basis.inputs)
    accumulates = _repeats([target for _, target in products])
    transform_weights, transform_inputs = _into_basis(structure)
    load_slices, load_components, mix = loader(structure.block), loader(components), mixer(basis.outputs)

    @kernel(structure.name)
    def forward(
        x: np.ndarray, in_features: int, values: np.ndarray, bias: np.ndarray, y: np.ndarray, relu: bool
    ) -> None:
        """y = x·Wᵀ + bias, then ReLU if asked. `x` may have columns to spare."""
        (batch, x_row), out_features = x.shape, len(bias)
        _, in_width, out_width = values.shape
        out_row, chunk = _padded(out_width), min(batch, _FORWARD_ROWS)
        weight_size, x_size = len(products) * in_width * out_row, components * chunk * _padded(in_width)
        scratch = empty(_ONE, weight_size + x_size + components * chunk * out_row)
        w_hat = at(scratch, 0)
        x_space, y_hat = at(w_hat, weight_size), at(w_hat, weight_size + x_size)

        transform_weights(at(values, 0), out_width, w_hat, out_row, in_width, out_width)
        for first in range(0, batch, chunk):
            rows = min(chunk, batch - first)
            x_hat, in_row = transform_inputs(at(x, first * x_row), x_row, rows, in_features, in_width, x_space)
            for number, (source, target) in enumerate(products):
                left, right = at(x_hat, source * rows * in_row), at(w_hat, number * in_width * out_row)
                out = at(y_hat, target * rows * out_row)
                matmul(
                    left, in_row, _ONE, right, out_row, out, out_row, (rows, in_width, out_width), accumulates[number]
                )
            for row in range(rows):
                for column in range(0, out_width, LANES):
                    inside = out_width - column, out_features - column
                    pack = mix(load_components(at(y_hat, row * out_row + column), rows * out_row, WHOLE))
                    pack = add(pack, load_slices(at(bias, column), out_width, inside))
                    if relu:
                        pack = gate(pack, pack)
                    store(pack, at(y, (first + row) * out_features + column), out_width, inside)
        keep_alive(scratch)

    return forward


@functools.cache
def _gradient_transform(structure: Structure) -> Kernel:
    load, mix = loader(structure.block), mixer(BASES[structure].outputs.T)

    @kernel(structure.name)
    def transform_gradient(
        dy: Pointer, dy_row: int, y: Pointer, relu: bool, rows: int, width: int, dbias: np.ndarray, out: Pointer
    ) -> None:
        """Take rows of dy back through the ReLU and into the basis, and add them to the bias's gradient."""
        features, padded = len(dbias), _padded(width)
        for row in range(rows):
            for column in range(0, width, LANES):
                inside = width - column, features - column
                pack = load(at(dy, row * dy_row + column), width, inside)
                if relu:
                    pack = gate(pack, load(at(y, row * features + column), width, inside))
                total = add(pack, load(at(dbias, column), width, inside))
                store(total, at(dbias, column), width, inside)
                store(mix(pack), at(out, row * padded + column), rows * padded, WHOLE)

    return transform_gradient


@kernel()
def _transpose(source: Pointer, source_row: int, target: Pointer, target_row: int, rows: int, columns: int) -> None:
    for column in range(columns):
        for row in range(rows):
            target[column * target_row + row] = source[row * source_row + column]
        for row in range(rows, target_row):
            target[column * target_row + row] = 0


@functools.cache
def backward_kernel(structure: Structure) -> Kernel:
    basis = BASES[structure]
    products, components = basis.products, len(basis.inputs)
    accumulates = _repeats([source for source, _ in products])
    transform_weights, transform_inputs = _into_basis(structure)
    transform_gradient = _gradient_transform(structure)
    restore_weights = _weight_transform(f"{structure.name}_back", basis.weights.T)
    load_components, mix = loader(components), mixer(basis.inputs.T)
    block, is_dense = structure.block, structure.block == 1

    @kernel(structure.name)
    def backward(
        x: np.ndarray,
        in_features: int,
        values: np.ndarray,
        y: np.ndarray,
        dy: np.ndarray,
        relu: bool,
        dvalues: np.ndarray,
        dbias: np.ndarray,
        dx: np.ndarray,
        first_column: int,
    ) -> None:
        """Fill the gradients. An empty `dvalues` or `dx` is not computed; `x` and `dy` may have columns to spare.

        `dx` gets the same columns of each input slice, from `first_column` on: it is [batch, B × columns].
        """
        (batch, x_row), out_features = x.shape, len(dbias)
        _, in_width, out_width = values.shape
        columns = dx.shape[1] // block
        out_row, dx_row, chunk = _padded(out_width), _padded(columns), min(batch, _BACKWARD_ROWS)
        weight_size, turned_size = len(products) * in_width * out_row, len(products) * out_width * dx_row
        x_size = components * chunk * _padded(in_width)
        scratch = empty(_ONE, weight_size + turned_size + x_size + components * chunk * out_row)
        w_hat = at(scratch, 0)
        turned = at(w_hat, weight_size)
        x_space, dy_hat = at(turned, turned_size), at(turned, turned_size + x_size)

        if columns:
            transform_weights(at(values, 0), out_width, w_hat, out_row, in_width, out_width)
            for number in range(len(products)):
                weights = at(w_hat, (number * in_width + first_column) * out_row)
                _transpose(weights, out_row, at(turned, number * out_width * dx_row), dx_row, columns, out_width)
        dw_hat = w_hat  # free from here on
        to_scalar = is_dense and out_features == 1  # then dW is computed as a row, along which there are vectors
        dbias[:] = 0
        for first in range(0, batch, chunk):
            rows = min(chunk, batch - first)
            dy_now, y_now = at(dy, first * dy.shape[1]), at(y, first * out_features)
            transform_gradient(dy_now, dy.shape[1], y_now, relu, rows, out_width, dbias, dy_hat)
            if dvalues.size:
                x_hat, in_row = transform_inputs(at(x, first * x_row), x_row, rows, in_features, in_width, x_space)
                for number, (source, target) in enumerate(products):
                    left, right = at(x_hat, source * rows * in_row), at(dy_hat, target * rows * out_row)
                    out = at(dw_hat, number * in_width * out_row)
                    if to_scalar:
                        matmul(right, _ONE, out_row, left, in_row, out, in_row, (_ONE, rows, in_width), first > 0)
                    else:
                        matmul(left, _ONE, in_row, right, out_row, out, out_row, (in_width, rows, out_width), first > 0)
            if columns:
                for number, (source, target) in enumerate(products):
                    left, right = at(dy_hat, target * rows * out_row), at(turned, number * out_width * dx_row)
                    out = at(x_space, source * rows * dx_row)
                    matmul(
                        left, out_row, _ONE, right, dx_row, out, dx_row, (rows, out_width, columns), accumulates[number]
                    )
                for row in range(rows):
                    for column in range(0, columns, LANES):
                        pack = mix(load_components(at(x_space, row * dx_row + column), rows * dx_row, WHOLE))
                        store(pack, at(dx, (first + row) * block * columns + column), columns, (columns - column, _ALL))
        if dvalues.size and to_scalar:
            restore_weights(dw_hat, in_width, at(dvalues, 0), in_width, _ONE, in_width)
        elif dvalues.size:
            restore_weights(dw_hat, out_row, at(dvalues, 0), out_width, in_width, out_width)
        keep_alive(scratch)

    return backward


def _repeats(components: list[int]) -> tuple[bool, ...]:
    """For each product, whether an earlier one has already written its component."""
    return tuple(component in components[:number] for number, component in enumerate(components))
