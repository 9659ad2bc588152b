"""What a network is: a list of operations, which can be written as JSON. It needs only NumPy.

Building, the fast path, sync, the policy file, sizing and export all read this. An operation's place in the list names
its weights, as in `2.0.values`. Shapes are of one example: (features,) or (channels, height, width).
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from gst_cli.base.parsing import Length, NonNegativeInt, PositiveFloat, PositiveInt
from gst_cli.base.spaces import image_axes
from gst_cli.compress.plan import Plan
from gst_cli.kernels.structures import Structure

Shape = tuple[int, ...]
NORM_EPSILON = 1e-5


class _Operation:
    rank: int | None = None  # of the shapes that it takes, if it is particular

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def inner_shape(self, shape: Shape) -> Shape:
        """What its own operations take, if it has any."""
        return shape


def _slide(sides: Shape, kernel: int, stride: int, padding: int) -> Shape:
    return tuple((side + 2 * padding - kernel) // stride + 1 for side in sides)


@dataclass(frozen=True)
class Linear(_Operation):
    outputs: PositiveInt
    relu: bool = False
    bias: bool = True
    gain: PositiveFloat | None = None  # of normal first weights; without it they are drawn as nn.Linear's are
    structure: str = "dense"
    op: Literal["linear"] = "linear"
    rank = 1

    def output_shape(self, shape: Shape) -> Shape:
        return (self.outputs,)

    def entries(self, shape: Shape) -> int:
        return shape[0] * self.outputs


@dataclass(frozen=True)
class Conv(_Operation):
    outputs: PositiveInt
    kernel: PositiveInt
    stride: PositiveInt = 1
    padding: NonNegativeInt = 0
    bias: bool = True
    gain: PositiveFloat | None = None
    structure: str = "dense"
    op: Literal["conv"] = "conv"
    rank = 3

    def output_shape(self, shape: Shape) -> Shape:
        return (self.outputs, *_slide(shape[1:], self.kernel, self.stride, self.padding))

    def entries(self, shape: Shape) -> int:
        return shape[0] * self.outputs * self.kernel**2


@dataclass(frozen=True)
class BatchNorm(_Operation):
    """Of a vector's features, with a learnt gain and bias for each."""

    relu: bool = False
    op: Literal["batch_norm"] = "batch_norm"
    rank = 1


@dataclass(frozen=True)
class ChannelNorm(_Operation):
    """Batch norm of an image's channels."""

    op: Literal["channel_norm"] = "channel_norm"
    rank = 3


@dataclass(frozen=True)
class RMSNorm(_Operation):
    """Layer norm without the centring: each example is divided by its root mean square, then given learnt gains."""

    op: Literal["rms_norm"] = "rms_norm"
    rank = 1


@dataclass(frozen=True)
class ReLU(_Operation):
    op: Literal["relu"] = "relu"


@dataclass(frozen=True)
class Dropout(_Operation):
    """Of half the features."""

    op: Literal["dropout"] = "dropout"


@dataclass(frozen=True)
class MaxPool(_Operation):
    kernel: PositiveInt
    stride: PositiveInt
    padding: NonNegativeInt = 0  # which is never the largest
    op: Literal["max_pool"] = "max_pool"
    rank = 3

    def output_shape(self, shape: Shape) -> Shape:
        if 2 * self.padding > self.kernel:
            raise ValueError("a pool's padding must be at most half of its kernel")
        return (shape[0], *_slide(shape[1:], self.kernel, self.stride, self.padding))


@dataclass(frozen=True)
class AveragePool(_Operation):
    """Of the whole image."""

    op: Literal["average_pool"] = "average_pool"
    rank = 3

    def output_shape(self, shape: Shape) -> Shape:
        return shape[0], 1, 1


@dataclass(frozen=True)
class Flatten(_Operation):
    """In the order height, width, channel, which is the order in memory."""

    op: Literal["flatten"] = "flatten"
    rank = 3

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)


@dataclass(frozen=True)
class Residual(_Operation):
    """x + operations(x), for images followed by a ReLU unless the block is `preactivated`.

    Where the operations halve an image and add channels, x is subsampled and padded with zeros.
    """

    operations: Annotated[tuple["Plain", ...], Length(1, 64)]
    preactivated: bool = False
    op: Literal["residual"] = "residual"

    def output_shape(self, shape: Shape) -> Shape:
        *_, last = walk(self.operations, shape)
        widened = len(shape) == 3 and last.outputs[0] > shape[0] and last.outputs[1:] == _slide(shape[1:], 1, 2, 0)
        if last.outputs != shape and (self.preactivated or not widened):
            raise ValueError(f"a residual block cannot add shape {last.outputs} to {shape}")
        return last.outputs


@dataclass(frozen=True)
class Encode(_Operation):
    """Puts features in the place of a part of a vector: an image, scaled from 255 to 1, or else some `numbers`."""

    start: NonNegativeInt
    image_shape: tuple[PositiveInt, ...]  # as the task gives it
    operations: Annotated[tuple["Plain | Residual", ...], Length(1, 64)]
    numbers: NonNegativeInt = 0
    op: Literal["encode"] = "encode"
    rank = 1

    @property
    def end(self) -> int:
        return self.start + (self.numbers or math.prod(self.image_shape))

    def inner_shape(self, shape: Shape) -> Shape:
        if len(self.image_shape) != (0 if self.numbers else 3):
            raise ValueError("an encoder must take either an image of three axes or some numbers")
        if self.numbers:
            return (self.numbers,)
        return tuple(self.image_shape[axis] for axis in image_axes(self.image_shape))

    def output_shape(self, shape: Shape) -> Shape:
        *_, last = walk(self.operations, self.inner_shape(shape))
        if self.end > shape[0] or len(last.outputs) != 1:
            raise ValueError("an encoder must take a part from within its input, and give a vector")
        return (self.start + last.outputs[0] + shape[0] - self.end,)


Plain = Linear | Conv | BatchNorm | ChannelNorm | RMSNorm | ReLU | Dropout | MaxPool | AveragePool | Flatten
Operation = Plain | Residual | Encode
_HAVE_KERNELS = (Linear, BatchNorm, RMSNorm)


class Place(NamedTuple):
    name: str
    operation: Operation
    inputs: Shape
    outputs: Shape

    @property
    def inner(self) -> Iterator["Place"]:
        """The operations of a residual block or an encoder."""
        operation = self.operation
        return walk(getattr(operation, "operations", ()), operation.inner_shape(self.inputs), f"{self.name}.")

    @property
    def tree(self) -> Iterator["Place"]:
        """It, and all that lie within it."""
        yield self
        for place in self.inner:
            yield from place.tree


def walk(operations: Iterable[Operation], shape: Shape, prefix: str = "") -> Iterator[Place]:
    for number, operation in enumerate(operations):
        if operation.rank not in (None, len(shape)):
            raise ValueError(f"{operation.op} cannot take shape {shape}")
        if min(following := operation.output_shape(shape)) < 1:
            raise ValueError(f"the images are too small for the network, whose {operation.op} gets shape {shape}")
        yield Place(f"{prefix}{number}", operation, shape, following)
        shape = following


class Layer(NamedTuple):
    """The size of a linear layer or a convolution, were it dense."""

    entries: int
    biases: int


@dataclass(frozen=True)
class Pixels:
    """Images come as bytes. Each channel is scaled to [0, 1] and standardised; one number serves every channel."""

    mean: Annotated[tuple[float, ...], Length(1, 16)] = (0.0,)
    deviation: Annotated[tuple[PositiveFloat, ...], Length(1, 16)] = (1.0,)


@dataclass(frozen=True)
class Description:
    input_shape: Annotated[tuple[PositiveInt, ...], Length(1, 3)]  # as the task gives it
    operations: Annotated[tuple[Operation, ...], Length(1, 1024)]
    pixels: Pixels | None = None

    def __post_init__(self) -> None:
        if len(self.input_shape) != (3 if self.pixels else 1):
            raise ValueError(f"the network cannot take inputs of shape {self.input_shape}")
        first, *_ = places = list(self.places)
        if self.pixels and {len(self.pixels.mean), len(self.pixels.deviation)} not in ({1}, {first.inputs[0]}):
            raise ValueError(f"the network takes colour images, not ones of shape {self.input_shape}")
        if not isinstance(places[-1].operation, Linear):
            raise ValueError("the network does not end in a linear layer")
        encoders = self.encoders
        if encoders != self.operations[: len(encoders)] or any(b.end > a.start for a, b in pairwise(encoders)):
            raise ValueError("the encoders must come first, from the last part of the input to the first")
        if not self.takes_images and not all(isinstance(leaf.operation, _HAVE_KERNELS) for leaf in self.leaves):
            raise ValueError("a network for vectors takes only linear layers, norms and residual blocks of those")
        if self.takes_images and any(isinstance(p.operation, Residual) and len(p.inputs) == 1 for p in self.tree):
            raise ValueError("a network for images takes residual blocks only before it is flattened")

    @property
    def encoders(self) -> tuple[Encode, ...]:
        return tuple(operation for operation in self.operations if isinstance(operation, Encode))

    @property
    def takes_images(self) -> bool:
        return bool(self.pixels or self.encoders)

    @property
    def vector_columns(self) -> np.ndarray:
        """The places of the inputs that are not pixels."""
        is_pixel = np.full(self.input_size, bool(self.pixels))
        for encoder in self.encoders:
            is_pixel[encoder.start : encoder.end] = not encoder.numbers
        return np.flatnonzero(~is_pixel)

    @property
    def places(self) -> Iterator[Place]:
        shape = self.input_shape
        return walk(self.operations, tuple(shape[axis] for axis in image_axes(shape)) if self.pixels else shape)

    @property
    def tree(self) -> list[Place]:
        return [inner for place in self.places for inner in place.tree]

    @property
    def leaves(self) -> list[Place]:
        """With each residual block and encoder opened."""
        return [place for place in self.tree if not isinstance(place.operation, Residual | Encode)]

    @property
    def input_size(self) -> int:
        return math.prod(self.input_shape)

    @property
    def output_size(self) -> int:
        return self.leaves[-1].outputs[0]

    @property
    def layers(self) -> list[Layer]:
        return [
            Layer(operation.entries(inputs), operation.bias * operation.outputs)
            for _, operation, inputs, _ in self.leaves
            if isinstance(operation, Linear | Conv)
        ]

    @property
    def activations(self) -> int:
        """The numbers that one example leaves behind for the backward pass."""
        return self.input_size + sum(math.prod(leaf.outputs) for leaf in self.leaves)

    def covered_by(self, plan: Plan) -> list[Structure | None]:
        """Each layer's first structure, or None if it is spared."""
        sizes = [layer.entries + layer.biases for layer in self.layers]
        chosen = plan.choose(sizes)
        if any(encoder.numbers for encoder in self.encoders):  # then each encoder's first layer counts as a first
            names = [leaf.name for leaf in self.leaves if isinstance(leaf.operation, Linear | Conv)]
            for first in (names.index(f"{number}.0") for number in range(len(self.encoders))):
                if plan.choose([sizes[first], sum(sizes) - sizes[first]])[0] is None:
                    chosen[first] = None
        return chosen

    def with_structures(self, names: Sequence[str]) -> "Description":
        """One for each of `layers`."""
        if len(names) != len(self.layers):
            raise ValueError(f"the network has {len(self.layers)} layers, but {len(names)} structures are given")
        left = iter(names)

        def renamed(operation: Operation) -> Operation:
            if isinstance(operation, Residual | Encode):
                return replace(operation, operations=tuple(map(renamed, operation.operations)))  # type: ignore[arg-type]
            return replace(operation, structure=next(left)) if isinstance(operation, Linear | Conv) else operation

        return replace(self, operations=tuple(map(renamed, self.operations)))


def plain(value: Any) -> Any:
    """A description, or a dataclass that holds one, as JSON's own values. What is at its default is left out."""
    if not dataclasses.is_dataclass(value):
        return list(map(plain, value)) if isinstance(value, tuple) else value
    given = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
    return {field.name: plain(own) for field, own in given if own != field.default or field.name == "op"}
