"""A linear layer's passes as steps on a tape: tile by tile, so that what is in the structure's basis stays in cache."""

from typing import NamedTuple

import numpy as np

from gst_cli.compress.layers import TiedLayer
from gst_cli.compress.taping import place
from gst_cli.kernels import linear, sparse
from gst_cli.kernels.bases import BASES
from gst_cli.kernels.simd import LANES
from gst_cli.kernels.tape import Place
from gst_cli.nets.recorder import LINE, Recorder, Sheet, rounded_up

# With a greater share of its blocks alive, a layer is faster if it multiplies by the zeros too. Skipping reads a tile's
# features in no order, and so pays later if they do not fit the nearest cache. scripts/benchmark_sparsity.py shows it.
_MOST_ALIVE, _MOST_ALIVE_IF_WIDE, _WIDE = 0.61, 0.36, 128


def live_blocks(layer: TiedLayer, width: int) -> np.ndarray | None:
    """[in/B, out/B], if the layer skips its other blocks on tiles of this width. One live value keeps a block alive."""
    if layer.mask is None or width != sparse.WIDTH:
        return None
    alive = layer.mask.any(0).numpy()
    return alive if alive.mean() <= (_MOST_ALIVE_IF_WIDE if max(alive.shape) > _WIDE else _MOST_ALIVE) else None


class _Pattern(NamedTuple):
    starts: Place
    columns: Place
    places: Place  # of the entries, in a matrix of weights


def _padded(floats: int) -> int:
    """A row's length in scratch: whole vectors, and a line more where a column would fall in only a few cache sets."""
    whole = rounded_up(floats, LANES)
    return whole + LINE * (whole % (4 * LINE) == 0)


class Products:
    """Matrices of weights are [in/B, out/B], with rows `_row` apart. `hat` marks what is in the basis."""

    def __init__(self, layer: TiedLayer, recorder: Recorder, *, relu: bool, regrows: bool) -> None:
        """A layer that `regrows` needs the gradients of its pruned values too."""
        basis, width = BASES[layer.structure], recorder.width
        self._layer, self._width, self._relu, self._products = layer, width, relu, basis.products
        self._steps, self._is_tied = linear.transforms(layer.structure), layer.structure.block > 1
        self._alive = live_blocks(layer, width)
        self._count = 0 if self._alive is None else int(self._alive.sum())
        self._all_gradients = regrows or self._alive is None
        _, self._inputs, self._outputs = layer.values.shape
        only_acts = width == LANES and not recorder.is_traced  # and so reads each weight once
        self._is_copied = self._is_tied or (self._all_gradients and not only_acts)  # or else read where it is stored
        self._row = _padded(self._outputs) if self._is_copied else self._outputs
        self._matrix = self._inputs * self._row
        self._x_slice, self._y_slice = (features * width + LINE for features in (self._inputs, self._outputs))
        self._hats = [len(basis.inputs) * size for size in (self._x_slice, self._y_slice)]

    def _pattern(self, recorder: Recorder, *, by_output: bool) -> _Pattern:
        assert self._alive is not None
        alive = self._alive.T if by_output else self._alive
        rows, columns = alive.nonzero()
        places = columns * self._row + rows if by_output else rows * self._row + columns
        return _Pattern(*map(recorder.constant, (np.r_[0, alive.sum(axis=1).cumsum()], columns, places)))

    def _weights(self, recorder: Recorder, w_hat: Place, entries: Place, *, by_output: bool) -> _Pattern | None:
        """Fills `w_hat` or, if there is a pattern, `entries`."""
        values = place(self._layer.values)
        if self._is_copied:
            recorder.add(self._steps.weights, values, self._outputs, w_hat, self._row, self._inputs, self._outputs)
        if self._alive is None:
            return None
        pattern = self._pattern(recorder, by_output=by_output)
        for number in range(len(self._products)):
            matrix = w_hat + number * self._matrix if self._is_copied else values
            recorder.add(sparse.pack, matrix, pattern.places, self._count, entries + number * self._count)
        return pattern

    def _into_basis(self, recorder: Recorder, x: Sheet, tile: int, x_hat: Place) -> Place:
        if not self._is_tied:
            return x.at(tile)
        size = self._inputs * self._width
        recorder.add(self._steps.inputs, x.at(tile), size, x.apart, x_hat, self._x_slice, self._hats[0], size)
        return x_hat

    def forward(self, recorder: Recorder, x: Sheet) -> Sheet:
        layer, count, y = self._layer, len(self._products), recorder.sheet(self._layer.out_features)
        w_hat, entries, x_space, y_space = recorder.scratch(count * self._matrix, count * self._count, *self._hats)
        pattern = self._weights(recorder, w_hat, entries, by_output=True)
        w_hat = w_hat if self._is_copied else place(layer.values)
        biased = layer.bias is not None
        for tile in recorder.tiles:
            x_hat, y_hat = self._into_basis(recorder, x, tile, x_space), y_space if self._is_tied else y.at(tile)
            for number, (source, target) in enumerate(self._products):
                tiles = x_hat + source * self._x_slice, y_hat + target * self._y_slice
                adds = any(target == earlier for _, earlier in self._products[:number])
                if pattern:
                    weights = entries + number * self._count, pattern.starts, pattern.columns
                    recorder.add(sparse.product, *weights, *tiles, self._outputs, adds)
                else:
                    shape = self._outputs, self._inputs, self._width
                    recorder.add(linear.product, w_hat + number * self._matrix, 1, self._row, *tiles, *shape, adds)
            if self._is_tied or biased or self._relu:
                ending = place(layer.bias if biased else layer.values), biased, self._relu
                recorder.add(self._steps.outputs, y_hat, self._y_slice, y.at(tile), y.features, self._width, *ending)
        return y

    def backward(self, recorder: Recorder, x: Sheet, y: Sheet, dy: Sheet, features: range) -> Sheet:
        """Gives a sheet in which the gradients of `features` are right."""
        layer, count, dx = self._layer, len(self._products), recorder.sheet(x.features if features else 0)
        sums_size = layer.structure.block * self._outputs * LANES
        sizes = [count * self._matrix, count * self._count] * 2 + [sums_size, self._width * self._row]
        w_hat, entries, dw_hat, sums, bias_sums, turned, x_space, dy_hat = recorder.scratch(*sizes, *self._hats)
        by_input = self._weights(recorder, w_hat, entries, by_output=False) if features else None
        by_output = None if self._all_gradients or not recorder.gradients else self._pattern(recorder, by_output=True)
        recorder.add(linear.zero, sums, count * self._count)
        recorder.add(linear.zero, bias_sums, sums_size)
        for tile in recorder.tiles:
            given = dy.at(tile), y.at(tile), y.features, self._width, self._relu
            recorder.add(self._steps.outputs_back, *given, bias_sums, dy_hat, self._y_slice)
            if recorder.gradients:
                hats = self._into_basis(recorder, x, tile, x_space), dy_hat
                self._add_to_weights(recorder, *hats, by_output, sums if by_output else dw_hat, turned, tile)
            if features:
                self._to_inputs(recorder, dy_hat, by_input, entries if by_input else w_hat, x_space, dx, tile, features)
        if recorder.gradients:
            self._finish_weights(recorder, by_output, sums, dw_hat)
            if layer.bias is not None:
                recorder.add(linear.sum_lanes, bias_sums, recorder.gradients[layer.bias], y.features)
        return dx

    def _add_to_weights(
        self,
        recorder: Recorder,
        x_hat: Place,
        dy_hat: Place,
        pattern: _Pattern | None,
        sums: Place,
        turned: Place,
        tile: int,
    ) -> None:
        for number, (source, target) in enumerate(self._products):
            x, dy = x_hat + source * self._x_slice, dy_hat + target * self._y_slice
            if pattern:
                own = sums + number * self._count
                recorder.add(sparse.outer_product, dy, pattern.starts, pattern.columns, x, own, self._outputs)
                continue
            span = rounded_up(self._outputs, LANES)
            recorder.add(linear.transpose, dy, self._width, self._outputs, self._width, turned, self._row, span)
            shape, adds = (self._inputs, self._outputs, self._width), tile != recorder.tiles[0]
            recorder.add(linear.outer_product, x, turned, sums + number * self._matrix, self._row, *shape, adds)

    def _finish_weights(self, recorder: Recorder, pattern: _Pattern | None, sums: Place, dw_hat: Place) -> None:
        dvalues = recorder.gradients[self._layer.values]
        matrices = dw_hat if self._is_copied else dvalues
        if pattern:
            recorder.add(linear.zero, matrices, len(self._products) * self._matrix)
            for number in range(len(self._products)):
                own = sums + number * self._count
                recorder.add(sparse.unpack, own, pattern.places, self._count, matrices + number * self._matrix)
        if self._is_copied:
            shape = self._inputs, self._outputs
            recorder.add(self._steps.weights_back, dw_hat, self._row, dvalues, self._outputs, *shape)

    def _to_inputs(
        self,
        recorder: Recorder,
        dy_hat: Place,
        pattern: _Pattern | None,
        weights: Place,
        space: Place,
        dx: Sheet,
        tile: int,
        features: range,
    ) -> None:
        first, rows = features.start % self._inputs, len(features)  # a critic's action is a few rows of one slice
        if first + rows > self._inputs:
            first, rows = 0, self._inputs
        dx_hat = space if self._is_tied else dx.at(tile, first)
        for number, (source, target) in enumerate(self._products):
            tiles = dy_hat + target * self._y_slice, dx_hat + source * self._x_slice
            adds = any(source == earlier for earlier, _ in self._products[:number])
            if pattern:
                own = weights + number * self._count, pattern.starts + first, pattern.columns
                recorder.add(sparse.product, *own, *tiles, rows, adds)
            else:
                matrix = weights + (number * self._matrix + first * self._row), self._row, 1
                recorder.add(linear.product, *matrix, *tiles, rows, self._outputs, self._width, adds)
        if self._is_tied:
            result = dx.at(tile, first), self._inputs * self._width, dx.apart - first * self._width
            recorder.add(self._steps.inputs_back, dx_hat, self._x_slice, self._hats[0], *result, rows * self._width)
