"""A policy as C statements over one array of working memory, and the constants that they read."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple, assert_never

import numpy as np

from gst_cli.base.errors import InputError
from gst_cli.base.spaces import image_axes
from gst_cli.nets import description as ops
from gst_cli.nets.description import NORM_EPSILON, Pixels, Place, Shape
from gst_cli.policy.architecture import CLIP
from gst_cli.policy.c import packing
from gst_cli.policy.c.kernels import Kernel
from gst_cli.policy.c.packing import CHUNK
from gst_cli.policy.runtime import Policy

_WHOLE_FLOATS = 2**24  # up to here a float holds every whole number


class _Buffer(NamedTuple):
    start: int
    size: int

    def __str__(self) -> str:
        return f"gst_work + {self.start}"

    def at(self, index: str = "i") -> str:
        return f"gst_work[{self.start} + {index}]" if self.start else f"gst_work[{index}]"


class _Picture(NamedTuple):
    """An image within the observation. A convolution reads it where it lies, so it takes no working memory."""

    start: int
    shape: Shape
    pixels: Pixels


def literal(value: float) -> str:
    return f"{np.float32(value)!s}f"


def _each(count: int, statement: str, index: str = "i") -> str:
    return f"for (int32_t {index} = 0; {index} < {count}; ++{index}) {statement}"


class Program:
    """`input_ranges` asks for int8. It has the largest size of each matrix's inputs, beyond which they are clipped."""

    def __init__(self, policy: Policy, input_ranges: Mapping[str, float] | None = None) -> None:
        self.policy, self._input_ranges = policy, input_ranges
        self.precision = policy.precision if input_ranges is None else "int8"
        self.arrays: dict[str, np.ndarray] = {}
        self.records: list[str] = []  # the definitions of constant structs
        self.kernels: dict[Kernel, None] = {}  # an ordered set
        self.parts: set[str] = set()  # of parts.c
        self.body: list[str] = []
        self.work_size = self.tile_size = 0
        self._live: list[_Buffer] = []
        self._held: _Buffer | None = None  # a residual block's input

        network = policy.architecture.network
        start = _Picture(0, network.input_shape, network.pixels) if network.pixels else self._features()
        self.outputs = self._run(policy.architecture.trunk, start)
        self.head = self._head()

    def _constant(self, name: str, array: np.ndarray) -> str:
        if not np.isfinite(array).all():
            raise InputError(f"the policy's {name} does not fit a float, so it cannot be written as C")
        name = f"gst_{name.replace('.', '_')}"
        self.arrays[name] = array
        return name

    def _floats(self, name: str, array: np.ndarray) -> str:
        with np.errstate(over="ignore"):
            return self._constant(name, array.astype(np.float32).ravel())

    def _take(self, size: int) -> _Buffer:
        """The first gap that is large enough."""
        start = 0
        for other in sorted(self._live):
            if start + size > other.start:
                start = other.start + other.size
        self._live.append(buffer := _Buffer(start, size))
        self.work_size = max(self.work_size, start + size)
        return buffer

    def _free(self, buffer: _Buffer | _Picture) -> None:
        if isinstance(buffer, _Buffer) and buffer != self._held:
            self._live.remove(buffer)

    def _changeable(self, x: _Buffer) -> _Buffer:
        if x != self._held:
            return x
        copy = self._take(x.size)
        self.body.append(_each(x.size, f"{copy.at()} = {x.at()};"))
        return copy

    def _features(self) -> _Buffer:
        """Of an observation that is not one image."""
        policy, start = self.policy, 0
        features = self._take(policy.architecture.trunk[0].inputs[0])
        for columns, statistics, encoder, image_shape in policy.architecture.segments:
            count, value = columns.stop - columns.start, "" if image_shape else self._number(columns, statistics)
            if encoder:
                part = _Picture(columns.start, image_shape, Pixels()) if image_shape else self._take(count)
                if isinstance(part, _Buffer):
                    self.body.append(_each(count, f"{part.at()} = {value};"))
                encoded = self._run(encoder.inner, part)
                count, value = list(encoder.inner)[-1].outputs[0], encoded.at()
                self._free(encoded)
            self.body.append(_each(count, f"{_Buffer(features.start + start, 0).at()} = {value};"))
            start += count
        return features

    def _number(self, columns: slice, statistics: slice) -> str:
        """The i-th of these columns of the observation, as the network takes it."""
        policy, name, value = self.policy, f"observation_{columns.start}", f"observation[{columns.start} + i]"
        if policy.spaces.offset is not None:
            value = f"(float)({value} - {self._constant(f'{name}_offset', policy.spaces.offset[columns])}[i])"
        if not policy.architecture.normalized:
            return value
        mean, scale = (
            self._floats(f"{name}_{part}", policy.weights[f"normalizer.{part}"][statistics])
            for part in ("mean", "scale")
        )
        self.parts.add("clip")
        return f"gst_clip(({value} - {mean}[i]) * {scale}[i], {literal(-CLIP)}, {literal(CLIP)})"

    def _run(self, places: Iterable[Place], x: _Buffer | _Picture) -> _Buffer:
        left = list(places)
        while left:
            place = left.pop(0)
            self.body.append(f"/* {place.name}: {place.operation.op} */")
            if isinstance(place.operation, ops.Linear | ops.Conv):
                x = self._layer(place, x, left)
            elif isinstance(x, _Buffer):
                x = self._operation(place, x)
            else:
                raise InputError(f"C needs a convolution first on an image, but this policy has {place.operation.op}")
        assert isinstance(x, _Buffer)
        return x

    def _layer(self, place: Place, x: _Buffer | _Picture, following: list[Place]) -> _Buffer:
        """A matrix. Its bias, and a norm and a ReLU that it takes from `following`, become one scale and shift."""
        name, weights = place.name, self.policy.weights
        matrix, scale = self._matrix(place)
        block = self.policy.matrices[name].structure.block
        size = math.prod(place.outputs) + -place.outputs[0] % block  # the last slice's padding is written too
        if isinstance(place.operation, ops.Conv):
            y = self._convolution(place, place.operation, matrix, x, size)
        else:
            self._free(x)
            y = self._take(size)
            self.body.append(f"gst_linear(&{matrix}, {x}, {y});")

        shift, relu = weights.get(f"{name}.bias"), getattr(place.operation, "relu", False)
        if not relu and following and following[0].name in self.policy.norm_scales:
            norm = following.pop(0)
            gain = self.policy.norm_scales[norm.name].astype(float)
            centred = (0 if shift is None else shift) - weights[f"{norm.name}.running_mean"].astype(float)
            scale, shift = gain if scale is None else scale * gain, centred * gain + weights[f"{norm.name}.bias"]
            relu = getattr(norm.operation, "relu", False)
        if following and isinstance(following[0].operation, ops.ReLU):
            relu = bool(following.pop(0))
        self._by_channel(place, y, relu, scale=scale, shift=shift)
        return y

    def _matrix(self, place: Place) -> tuple[str, np.ndarray | None]:
        """Its name in the C, and for int8 the scale that its sums need."""
        name, matrix = f"layer_{place.name.replace('.', '_')}", self.policy.matrices[place.name]
        packed, block = packing.pack(matrix, self.precision), matrix.structure.block
        self.kernels[kernel := Kernel(matrix.structure, packed.mask is not None)] = None
        self.tile_size = max(self.tile_size, packed.chunks * block * CHUNK)
        scale, input_scale = None, 0.0
        if self._input_ranges is not None and packed.steps is not None:
            input_scale = packed.input_limit / self._input_ranges[place.name]
            scale = packed.steps / input_scale
        fields = [
            kernel.name,
            self._constant(f"{name}_values", packed.values),
            0 if packed.mask is None else self._constant(f"{name}_mask", packed.mask),
            block,
            block * packed.width if matrix.positions else matrix.inputs,
            *(packed.width, packed.chunks, matrix.values.shape[-1], literal(input_scale), literal(packed.input_limit)),
        ]
        self.records.append(f"static const gst_matrix gst_{name} = {{{', '.join(map(str, fields))}}};")
        return f"gst_{name}", scale

    def _convolution(self, place: Place, conv: ops.Conv, matrix: str, x: _Buffer | _Picture, size: int) -> _Buffer:
        channels, _, width = place.inputs
        steps, pixels, source = [1, width * channels, channels], ["0", "0"], f"0, {x}"
        if isinstance(x, _Picture):
            steps = [math.prod(x.shape[axis + 1 :]) for axis in image_axes(x.shape)]
            mean, deviation = 255 * np.broadcast_to([x.pixels.mean, x.pixels.deviation], (2, channels))
            name = f"layer_{place.name}_pixel"
            pixels = [self._floats(f"{name}_mean", mean), self._floats(f"{name}_scale", 1 / deviation)]
            source = f"observation + {x.start}, 0"
        fields = *place.inputs, *steps, conv.kernel, conv.stride, conv.padding, *place.outputs, *pixels
        self.records.append(f"static const gst_window {matrix}_window = {{{', '.join(map(str, fields))}}};")
        y, block = self._take(size), self.policy.matrices[place.name].structure.block
        patch = self._take((channels + -channels % block) * conv.kernel**2)
        self.body.append(f"gst_conv(&{matrix}, &{matrix}_window, {source}, {patch}, {y});")
        self.parts.add("conv")
        self._free(patch)
        self._free(x)
        return y

    def _by_channel(self, place: Place, x: _Buffer, relu: bool, **terms: np.ndarray | None) -> None:
        """x = (x − mean) · scale + shift, with those of the three that are given."""
        channels, places = place.outputs[0], math.prod(place.outputs[1:])
        value = element = x.at(f"p * {channels} + i" if places > 1 else "i")
        for term, form in (("mean", "({} - {}[i])"), ("scale", "{} * {}[i]"), ("shift", "{} + {}[i]")):
            if (array := terms.get(term)) is not None:
                value = form.format(value, self._floats(f"layer_{place.name}_{term}", array))
        if relu:
            value = f"gst_relu({value})"
            self.parts.add("relu")
        if value != element:
            loop = _each(channels, f"{element} = {value};")
            self.body.append(_each(places, loop, "p") if places > 1 else loop)

    def _operation(self, place: Place, x: _Buffer) -> _Buffer:
        name, operation, weights = place.name, place.operation, self.policy.weights
        assert not isinstance(operation, ops.Linear | ops.Conv | ops.Encode)
        match operation:
            case ops.BatchNorm() | ops.ChannelNorm():
                scale, mean = self.policy.norm_scales[name], weights[f"{name}.running_mean"]
                terms = {"mean": mean, "shift": weights[f"{name}.bias"]}
                # Folding the mean in costs an input that hardly varies some digits, which only int8 can spare.
                if self.precision == "int8":
                    terms = {"shift": terms["shift"] - mean.astype(float) * scale}
                x, relu = self._changeable(x), getattr(operation, "relu", False)
                self._by_channel(place, x, relu, scale=scale, **terms)
            case ops.ReLU():
                self._by_channel(place, x := self._changeable(x), True)
            case ops.RMSNorm():
                x, count, own = self._changeable(x), place.inputs[0], f"norm_{name.replace('.', '_')}"
                gain = self._floats(f"layer_{name}_gain", weights[f"{name}.weight"])
                self.body += [
                    f"float {own} = 0;",
                    _each(count, f"{own} += {x.at()} * {x.at()};"),
                    f"{own} = 1 / sqrtf({own} / {literal(count)} + {literal(NORM_EPSILON)});",
                    _each(count, f"{x.at()} *= {own} * {gain}[i];"),
                ]
            case ops.Residual():
                return self._residual(place, x, relu=len(place.inputs) == 3 and not operation.preactivated)
            case ops.MaxPool() | ops.AveragePool():
                return self._pool(place, x)
            case ops.Flatten() | ops.Dropout():
                pass
            case _:
                assert_never(operation)
        return x

    def _pool(self, place: Place, x: _Buffer) -> _Buffer:
        y, (channels, height, width) = self._take(math.prod(place.outputs)), place.inputs
        if isinstance(pool := place.operation, ops.MaxPool):
            window = f"{pool.kernel}, {pool.stride}, {pool.padding}"
            self.body.append(f"gst_max_pool({x}, {channels}, {height}, {width}, {window}, {y});")
            self.parts.add("max_pool")
        else:
            add = f"{y.at()} += {x.at(f'p * {channels} + i')} * {literal(1 / (height * width))};"
            self.body += [_each(channels, f"{y.at()} = 0;"), _each(height * width, _each(channels, add), "p")]
        self._free(x)
        return y

    def _residual(self, place: Place, x: _Buffer, relu: bool) -> _Buffer:
        self._held = x
        y = self._changeable(self._run(place.inner, x))
        self._held = None
        if place.inputs == place.outputs:
            self.body.append(_each(math.prod(place.inputs), f"{y.at()} += {x.at()};"))
        else:
            (channels, _, width), (widened, rows, columns) = place.inputs, place.outputs
            source = x.at(f"(p / {columns} * {width} + p % {columns}) * {2 * channels} + i")
            self.body.append(_each(rows * columns, _each(channels, f"{y.at(f'p * {widened} + i')} += {source};"), "p"))
        self._by_channel(place, y, relu)
        self._free(x)
        return y

    def _head(self) -> list[str]:
        """From the outputs to `action`."""
        spaces, outputs = self.policy.spaces, self.outputs
        if spaces.discrete:
            if max(-(least := int(spaces.low.min())), most := int(spaces.high.max())) > _WHOLE_FLOATS:
                raise InputError(f"C gives a choice as a float, which cannot hold all of {least} to {most}")
            lines, logits = ["int32_t best;"], _Buffer(outputs.start, 0)
            for number, count in enumerate(spaces.choices or [spaces.action_size]):
                logits = _Buffer(logits.start + logits.size, count)
                lines += [
                    "best = 0;",
                    _each(count, f"if ({logits.at()} > {logits.at('best')}) best = i;"),
                    f"action[{number}] = (float)(best + {spaces.low.flat[number]});",
                ]
            return lines
        low, high = (f"{self._floats(name, bound)}[i]" for name, bound in (("low", spaces.low), ("high", spaces.high)))
        unit = outputs.at() if self.policy.head == "gaussian" else f"gst_tanh({outputs.at()})"
        self.parts |= {"clip"} if self.policy.head == "gaussian" else {"clip", "tanh"}
        action = f"gst_clip({high} / 2 + {low} / 2 + ({high} / 2 - {low} / 2) * {unit}, {low}, {high})"
        return [_each(spaces.action_size, f"action[i] = {action};")]
