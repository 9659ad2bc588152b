"""A network's passes for one shape of batch, each as one tape."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from gst_cli.compress.taping import Layout, Packed
from gst_cli.kernels import linear
from gst_cli.nets import parts
from gst_cli.nets.recorder import BACKWARD, FORWARD, RESULT, Memory, Recorder, Sheet


class Passes:
    """The arrays that it is given must be contiguous float32, and of the shapes that it was made for."""

    def __init__(
        self, network: nn.Sequential, shape: tuple[int, ...], rows: range, *, training: bool, traced: bool
    ) -> None:
        """Every row counts towards batch norm's moments, but only `rows` go on from the last one."""
        self._parts: Sequence[parts.Part] = list(network)  # type: ignore[arg-type]
        self._parameters, self._rows = list(network.parameters()), rows
        self._layout = Layout(parameter.shape for parameter in self._parameters)
        coupled = [any(isinstance(inner, parts.BatchNorm) for inner in part.modules()) for part in network]
        split = max((number for number, couples in enumerate(coupled, 1) if couples), default=0)
        self._forward = recorder = Recorder(shape[0], FORWARD, training=training, gradients={})
        recorder.is_traced = traced
        x = recorder.read(self._parts[0].in_features, shape[1], range(shape[0]))
        x, early = parts.record(self._parts[:split], recorder, x)
        recorder.tiles = range(rows.start // recorder.width, -(-rows.stop // recorder.width))
        y, late = parts.record(self._parts[split:], recorder, x)
        recorder.write(y, range(y.features), rows)
        if early:
            early[-1] = self._for_all_tiles(early[-1])
        self._ways, self.shape = early + late, (len(rows), y.features)
        self._backward: dict[range | None, Recorder] = {}

    @staticmethod
    def _for_all_tiles(way: parts.WayBack) -> parts.WayBack:
        return lambda recorder, dy, features: way(recorder, _widened(recorder, dy), features)

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, Memory]:
        outputs = np.empty(self.shape, np.float32)
        return outputs, self._forward.run(inputs, outputs)

    def to_weights(self, gradient: np.ndarray, memory: Memory) -> Packed:
        gradients = Packed(self._layout)
        self._way_back(None).run(gradient, gradients.flat, memory)
        return gradients

    def to_inputs(self, gradient: np.ndarray, memory: Memory, features: range) -> np.ndarray:
        result = np.empty((self._forward.rows, len(features)), np.float32)
        if features:
            self._way_back(features).run(gradient, result, memory)
        return result

    def _way_back(self, features: range | None) -> Recorder:
        """To some input features, or else to the weights."""
        if features not in self._backward:
            places = zip(self._parameters, (RESULT + start for start in self._layout.starts), strict=True)
            rows, training = self._forward.rows, self._forward.training
            recorder = Recorder(rows, BACKWARD, training=training, gradients={} if features else dict(places))
            recorder.tiles = self._forward.tiles
            dy = recorder.read(self.shape[1], self.shape[1], self._rows)
            dx = parts.record_back(self._parts, self._ways, recorder, dy, features or range(0))
            if features:
                recorder.write(_widened(recorder, dx), features, range(rows))
            self._backward[features] = recorder
        return self._backward[features]


def _widened(recorder: Recorder, gradient: Sheet) -> Sheet:
    """From here on all tiles count, and those that did not have a gradient of zero."""
    for tile in recorder.all_tiles:
        if tile not in recorder.tiles:
            recorder.add(linear.zero, gradient.at(tile), gradient.apart)
    recorder.tiles = recorder.all_tiles
    return gradient
