"""The parts of a network for vectors. Each has its definition, `forward`, in plain PyTorch, and its passes as steps."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from gst_cli.compress.layers import TiedLinear
from gst_cli.compress.taping import place
from gst_cli.kernels import linear, norms
from gst_cli.kernels.simd import LANES
from gst_cli.kernels.tape import Tape
from gst_cli.nets.description import NORM_EPSILON
from gst_cli.nets.products import Products
from gst_cli.nets.recorder import Recorder, Sheet

# Writes the steps from the gradient by a part's outputs to those by its weights and by some of its input features.
WayBack = Callable[[Recorder, Sheet, range], Sheet]

_MOMENTUM = 0.01  # of the running statistics
_TINY = 1e-8


class Part(Protocol):
    in_features: int

    def record(self, recorder: Recorder, x: Sheet) -> tuple[Sheet, WayBack]:
        """While training, batch norm uses the batch's own moments, and moves its running ones towards them."""

    def rescale(self, tape: Tape | None) -> None:
        """Put the weights back on their sphere: in PyTorch, or whenever the tape runs."""


def record(parts: Iterable[Part], recorder: Recorder, x: Sheet) -> tuple[Sheet, list[WayBack]]:
    ways = []
    for part in parts:
        x, way = part.record(recorder, x)
        ways.append(way)
    return x, ways


def record_back(
    parts: Sequence[Part], ways: Sequence[WayBack], recorder: Recorder, dy: Sheet, features: range
) -> Sheet:
    # Batch norm treats each feature alone, so behind a first one only the wanted features need a gradient.
    narrow = 2 if not recorder.gradients and isinstance(parts[0], BatchNorm) else 1
    for number in reversed(range(len(parts))):
        dy = ways[number](recorder, dy, features if number < narrow else range(parts[number].in_features))
    return dy


class Linear(TiedLinear):
    def __init__(self, *sizes: Any, relu: bool, regrows: bool, **options: Any) -> None:
        super().__init__(*sizes, **options)
        self.relu, self._regrows = relu, regrows

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = super().forward(inputs)
        return outputs.relu() if self.relu else outputs

    def record(self, recorder: Recorder, x: Sheet) -> tuple[Sheet, WayBack]:
        products = Products(self, recorder, relu=self.relu, regrows=self._regrows)
        y = products.forward(recorder, x)
        for sheet in (x, y) if self.relu else (x,):
            recorder.keep(sheet)
        recorder.release(x)

        def way_back(recorder: Recorder, dy: Sheet, features: range) -> Sheet:
            dx = products.backward(recorder, x, y, dy, features)
            recorder.release(dy)
            return dx

        return y, way_back

    def rescale(self, tape: Tape | None) -> None:
        """Each row of the matrix to length 1. Rows that share any stored values share all, so those are scaled."""
        groups = self.structure.values_per_block // self.structure.block
        stack = self.values.detach().view(groups, -1, self.values.shape[-1])
        if tape is None:
            functional.normalize(stack, dim=1, eps=_TINY, out=stack)
            return
        for matrix in stack:
            tape.add(norms.unit_columns, place(matrix), *matrix.shape)


def _to_unit_mean_square(tape: Tape | None, gain: Tensor, *bias: Tensor) -> None:
    if tape is None:
        vectors = [vector.detach() for vector in (gain, *bias)]
        torch._foreach_mul_(vectors, ((torch.cat(vectors).square().sum() + _TINY) / len(gain)).rsqrt())
    else:
        tape.add(norms.unit_mean_square, place(gain), len(gain), place((gain, *bias)[-1]), len(gain) * len(bias))


class BatchNorm(nn.Module):
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, features: int, relu: bool) -> None:
        super().__init__()
        self.in_features, self.relu = features, relu
        self.weight, self.bias = nn.Parameter(torch.ones(features)), nn.Parameter(torch.zeros(features))
        self.register_buffer("running_mean", torch.zeros(features))
        self.register_buffer("running_var", torch.ones(features))

    def forward(self, inputs: Tensor) -> Tensor:
        given = self.running_mean, self.running_var, self.weight, self.bias
        outputs = functional.batch_norm(inputs, *given, self.training, _MOMENTUM, NORM_EPSILON)
        return outputs.relu() if self.relu else outputs

    def record(self, recorder: Recorder, x: Sheet) -> tuple[Sheet, WayBack]:
        recorder.keep(x)
        y, used, shape = recorder.over(x), recorder.take(2 * x.features), (recorder.rows, x.width, x.apart)
        gain, bias = place(self.weight), place(self.bias)
        moments = place(self.running_mean), place(self.running_var), recorder.training, _MOMENTUM, NORM_EPSILON, used
        recorder.add(norms.standardise, x.place, y.place, x.features, *shape, gain, bias, self.relu, *moments)

        def way_back(recorder: Recorder, dy: Sheet, features: range) -> Sheet:
            dx, unwanted = recorder.over(dy), recorder.scratch(x.features, x.features)
            first, count = (0, x.features) if recorder.gradients else (features.start, len(features))
            sheets = [sheet.at(0, first) for sheet in (x, dy, dx)]
            own = gain + first, bias + first, self.relu, recorder.training and bool(features), used + 2 * first
            sums = map(recorder.gradients.get, (self.weight, self.bias), unwanted)
            recorder.add(norms.standardise_back, *sheets, count, *shape, *own, *sums)
            return dx

        return y, way_back

    def rescale(self, tape: Tape | None) -> None:
        _to_unit_mean_square(tape, self.weight, self.bias)


class RMSNorm(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.in_features = features
        self.weight = nn.Parameter(torch.ones(features))

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.rms_norm(inputs, [self.in_features], self.weight, NORM_EPSILON)

    def record(self, recorder: Recorder, x: Sheet) -> tuple[Sheet, WayBack]:
        recorder.keep(x)
        y, own = recorder.over(x), (x.features, x.width, place(self.weight))
        scales = {tile: recorder.take(x.width) for tile in recorder.tiles}
        for tile in recorder.tiles:
            recorder.add(norms.rms, x.at(tile), y.at(tile), *own, NORM_EPSILON, scales[tile])

        def way_back(recorder: Recorder, dy: Sheet, features: range) -> Sheet:
            dx, (sums,) = recorder.over(dy), recorder.scratch(x.features * LANES)
            recorder.add(linear.zero, sums, x.features * LANES)
            for tile in recorder.tiles:
                recorder.add(norms.rms_back, x.at(tile), dy.at(tile), dx.at(tile), *own, scales[tile], sums)
            if recorder.gradients:
                recorder.add(linear.sum_lanes, sums, recorder.gradients[self.weight], x.features)
            return dx

        return y, way_back

    def rescale(self, tape: Tape | None) -> None:
        _to_unit_mean_square(tape, self.weight)


def _sum(recorder: Recorder, inner: Sheet, bypass: Sheet) -> Sheet:
    total = recorder.over(inner)
    for tile in recorder.tiles:
        recorder.add(linear.add, inner.at(tile), bypass.at(tile), total.at(tile), total.apart)
    recorder.release(bypass)
    return total


class Residual(nn.Sequential):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.in_features = parts[0].in_features
        self._parts: tuple[Part, ...] = parts

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + super().forward(inputs)

    def record(self, recorder: Recorder, x: Sheet) -> tuple[Sheet, WayBack]:
        with recorder.holding(x):
            inner, ways = record(self._parts, recorder, x)

        def way_back(recorder: Recorder, dy: Sheet, features: range) -> Sheet:
            with recorder.holding(dy):
                dx = record_back(self._parts, ways, recorder, dy, range(x.features))
            return _sum(recorder, dx, dy)

        return _sum(recorder, inner, x), way_back

    def rescale(self, tape: Tape | None) -> None:
        for part in self._parts:
            part.rescale(tape)
