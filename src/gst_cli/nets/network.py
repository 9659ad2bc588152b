"""A network built from its description: the one seam behind which the fast path lies."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from gst_cli.compress.layers import TiedConv2d, TiedLayer, tied_layers
from gst_cli.compress.optim import Gradients
from gst_cli.compress.taping import Tapes, tables_of
from gst_cli.kernels.structures import DENSE, STRUCTURES, Structure
from gst_cli.kernels.tape import Tape
from gst_cli.nets import branches, images, parts
from gst_cli.nets import description as ops
from gst_cli.nets.description import Description, Place
from gst_cli.nets.passes import Passes
from gst_cli.nets.products import live_blocks
from gst_cli.nets.recorder import Memory, tile_width

_ALL_ROWS = slice(None)


class Pullback(Protocol):
    """Takes the gradient of a loss by a network's outputs back through the network. Use it once, before any update."""

    def to_weights(self, gradient: np.ndarray) -> Gradients:
        """In the order of `parameters()`. A pruned value's may be given as zero, unless the network `regrows`."""

    def to_inputs(self, gradient: np.ndarray, features: range) -> np.ndarray: ...


@dataclass(slots=True)
class _FastPullback:
    passes: Passes
    memory: Memory
    in_features: int

    def to_weights(self, gradient: np.ndarray) -> Gradients:
        return self.passes.to_weights(self._checked(gradient), self.memory)

    def to_inputs(self, gradient: np.ndarray, features: range) -> np.ndarray:
        if features.step != 1 or not 0 <= features.start <= features.stop <= self.in_features:
            raise ValueError(f"{features} is not a run of the {self.in_features} input features")
        return self.passes.to_inputs(self._checked(gradient), self.memory, features)

    def _checked(self, gradient: np.ndarray) -> np.ndarray:
        if gradient.shape != self.passes.shape:
            raise ValueError(f"expected a gradient of shape {self.passes.shape}, got {gradient.shape}")
        return np.ascontiguousarray(gradient, np.float32)


@dataclass
class _AutogradPullback:
    parameters: list[nn.Parameter]
    inputs: Tensor
    outputs: Tensor

    def to_weights(self, gradient: np.ndarray) -> Gradients:
        return torch.autograd.grad(self.outputs, self.parameters, self.outputs.new_tensor(gradient))

    def to_inputs(self, gradient: np.ndarray, features: range) -> np.ndarray:
        (of_inputs,) = torch.autograd.grad(self.outputs, self.inputs, self.outputs.new_tensor(gradient))
        return of_inputs[:, features.start : features.stop].numpy(force=True)


_restructured = functools.lru_cache(Description.with_structures)


class Network(nn.Sequential):
    """`forward` is the reference, in plain PyTorch. `infer` and `trace` take the fast path where there is one.

    Those two work on arrays of [batch, features], because autograd and PyTorch's dispatcher would cost a third of a
    tied update. They read only the first columns, so an actor and a critic can share one array. With `training`,
    dropout is on and batch norm uses the batch's moments. Every row counts towards those, but only `rows` give outputs.
    """

    def __init__(
        self,
        description: Description,
        covered: Sequence[Structure | None] | None = None,
        *,
        fast_path: bool = True,
        regrows: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        """`covered` has a structure for each layer that is to be compressed, and None for each that is spared.

        Without it the layers are as described, and have no masks, as suits a copy that only acts.
        """
        super().__init__()
        if covered is not None:
            description = description.with_structures([(structure or DENSE).name for structure in covered])
        self._first_description, self._input_size = description, description.input_size
        self.takes_images, self.fast_path, self.regrows = description.takes_images, fast_path, regrows
        self.noise = torch.Generator()  # for dropout
        masks = iter([structure is not None for structure in covered or [None] * len(description.layers)])
        # Plain lists beside the registered modules: going through those costs microseconds per call.
        self._parts: list[Any] = [self._build(place, masks, generator) for place in description.places]
        self.extend(nn.Sequential(*self._parts))
        self.layers: list[TiedLayer] = list(tied_layers(self).values())
        self._tapes = Tapes(tables_of(self))

    def _build(self, place: Place, masks: Iterator[bool], generator: torch.Generator | None) -> nn.Module:
        operation, features = place.operation, place.inputs[0]
        match operation:
            case ops.Linear() | ops.Conv():
                sizes = features, operation.outputs, STRUCTURES[operation.structure]
                options: dict[str, Any] = {"bias": operation.bias, "gain": operation.gain, "covered": next(masks)}
                options |= {"generator": generator, "fast_path": self.fast_path and self.takes_images}
                if isinstance(operation, ops.Linear):
                    return parts.Linear(*sizes, relu=operation.relu, regrows=self.regrows, **options)
                options |= {name: (getattr(operation, name),) * 2 for name in ("kernel", "stride", "padding")}
                layer = TiedConv2d(*sizes, **options)
                layer.uses = math.prod(place.outputs[1:])
                return layer
            case ops.Residual():
                inner = [self._build(each, masks, generator) for each in place.inner]
                for_images = branches.Preactivated if operation.preactivated else images.Residual
                return for_images(*inner) if len(place.inputs) == 3 else parts.Residual(*inner)
            case ops.Encode():
                encoder = branches.EncodeNumbers if operation.numbers else images.Encode
                return encoder(operation, *(self._build(each, masks, generator) for each in place.inner))
            case ops.BatchNorm():
                return parts.BatchNorm(features, operation.relu)
            case ops.ChannelNorm():
                return nn.BatchNorm2d(features, ops.NORM_EPSILON)
            case ops.RMSNorm():
                return parts.RMSNorm(features)
            case ops.ReLU():  # the first of a block must leave the block's input as it is
                return nn.ReLU(inplace=self.takes_images and not place.name.endswith(".0"))
            case ops.Dropout():
                return images.Dropout(self.noise)
            case ops.MaxPool():
                return nn.MaxPool2d(operation.kernel, operation.stride, operation.padding)
            case ops.AveragePool():
                return nn.AdaptiveAvgPool2d(1)
            case ops.Flatten():
                return images.Flatten()

    @property
    def description(self) -> Description:
        """As it is now, which a phase shift changes."""
        return _restructured(self._first_description, tuple(layer.structure.name for layer in self.layers))

    @property
    def runs_fast(self) -> bool:
        values: Any = self.layers[0]._parameters["values"]
        return self.fast_path and not self.takes_images and values.is_cpu and values.dtype == torch.float32

    def share_multiplied(self, layer: TiedLayer, rows: int) -> float:
        """Of a layer's blocks, on the fast path, for a batch of so many rows."""
        return 1.0 if (alive := live_blocks(layer, tile_width(rows))) is None else float(alive.mean())

    def infer(self, inputs: np.ndarray, *, training: bool = False, rows: slice = _ALL_ROWS) -> np.ndarray:
        if self.runs_fast:
            inputs = np.ascontiguousarray(self._checked(inputs), np.float32)
            return self._passes(inputs.shape, rows, training, False).forward(inputs)[0]
        with torch.no_grad():
            return self.layers[-1](self.features(inputs, training=training)[rows]).numpy(force=True)

    def trace(
        self, inputs: np.ndarray, *, training: bool = True, rows: slice = _ALL_ROWS
    ) -> tuple[np.ndarray, Pullback]:
        """The outputs, and the way back to gradients."""
        if self.runs_fast:
            inputs = np.ascontiguousarray(self._checked(inputs), np.float32)
            passes = self._passes(inputs.shape, rows, training, True)
            outputs, memory = passes.forward(inputs)
            return outputs, _FastPullback(passes, memory, self._input_size)
        tensor = self._as_tensor(inputs).requires_grad_(not self.takes_images)
        result = self.layers[-1](self._features(tensor, training)[rows])
        return result.numpy(force=True), _AutogradPullback(list(self.parameters()), tensor, result)

    def features(self, inputs: np.ndarray, *, training: bool) -> Tensor:
        """The last layer's input, under autograd."""
        return self._features(self._as_tensor(inputs), training)

    def rescale(self) -> None:
        """Scale each weight row to length 1, and each norm layer's gains and biases to a mean square of 1."""
        if self.runs_fast:
            self._tapes.get("rescale", lambda: self._rescaled(Tape())).run()
        else:
            self._rescaled(None)

    def _rescaled(self, tape: Tape | None) -> Any:
        for part in self._parts:
            part.rescale(tape)
        return tape

    def _passes(self, shape: tuple[int, ...], rows: slice, training: bool, traced: bool) -> Passes:
        kept = range(shape[0])[rows]
        if kept.step != 1 or not kept:
            raise ValueError(f"{rows} is not a run of the {shape[0]} rows")
        key = shape, kept, training, traced
        return self._tapes.get(key, lambda: Passes(self, shape, kept, training=training, traced=traced))

    def _features(self, tensor: Tensor, training: bool) -> Tensor:
        if self.training != training:
            self.train(training)
        return images.run(self._parts[:-1], tensor)

    def _checked(self, inputs: np.ndarray) -> np.ndarray:
        if inputs.ndim != 2 or not len(inputs) or inputs.shape[1] < self._input_size:
            raise ValueError(f"expected one or more rows of {self._input_size} inputs, got {inputs.shape}")
        return inputs

    def _as_tensor(self, inputs: np.ndarray) -> Tensor:
        inputs, like = self._checked(inputs)[:, : self._input_size], self.layers[0].values
        if (pixels := self._first_description.pixels) is None:
            return like.new_tensor(inputs)
        shape = self._first_description.input_shape
        return images.standardised(inputs, shape, pixels, like, self.fast_path, self._parts[0])
