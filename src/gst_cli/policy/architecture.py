"""What a policy is, without its weights: a network, and the head that says what its outputs are."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from gst_cli.base.parsing import PositiveInt, parse
from gst_cli.kernels.structures import STRUCTURES
from gst_cli.nets import description as ops
from gst_cli.nets.description import Description, Place, Shape, plain
from gst_cli.policy import version1

# What the network's outputs are: an action before its tanh; that, and then as many numbers for its spread; a Gaussian's
# mean; or logits.
Head = Literal["tanh", "squashed", "gaussian", "categorical"]
CLIP = 10.0  # of a normalised observation


class Player(Protocol):
    """Training's actor, a loaded policy or an exported one."""

    head: Head
    choices: tuple[int, ...]

    @property
    def log_std(self) -> np.ndarray | None: ...

    def outputs(self, observations: np.ndarray) -> np.ndarray: ...

    def act(self, observations: np.ndarray) -> np.ndarray: ...


def by_choice(logits: np.ndarray, choices: Sequence[int]) -> list[np.ndarray]:
    """[batch, outputs] → [batch, options] for each of several choices."""
    return np.split(logits, np.cumsum(choices[:-1], dtype=int), axis=1)


def unit_actions(head: Head, outputs: np.ndarray, choices: Sequence[int] = ()) -> np.ndarray:
    """[batch, outputs] → the actions, without noise, that `Spaces.to_bounds` takes."""
    if choices:
        return np.stack([own.argmax(axis=1) for own in by_choice(outputs, choices)], axis=1)
    if head == "squashed":
        return np.tanh(outputs[:, : outputs.shape[1] // 2])
    if head == "tanh":
        return np.tanh(outputs)
    return outputs.argmax(axis=1) if head == "categorical" else outputs


def is_statistic(name: str) -> bool:
    """A rounded mean could be off by many deviations, so these weights are never cast to a shorter type."""
    return name.startswith("normalizer.") or name.endswith((".running_mean", ".running_var"))


class Segment(NamedTuple):
    columns: slice  # of the observation
    statistics: slice  # of the normaliser
    encoder: Place | None = None
    image_shape: Shape = ()  # empty for numbers


@dataclass(frozen=True)
class Architecture:
    network: Description
    head: Head = "tanh"
    normalized: bool = False
    choices: tuple[PositiveInt, ...] = ()  # as `Spaces.choices`

    def __post_init__(self) -> None:
        if self.network.pixels and self.normalized:
            raise ValueError("a network for images takes them as they are")
        if self.head == "squashed" and self.network.output_size % 2:
            raise ValueError("its network does not have two outputs for each action")
        if self.choices and (self.head != "categorical" or sum(self.choices) != self.network.output_size):
            raise ValueError("its network does not have a logit for each option of its choices")

    @property
    def action_size(self) -> int:
        return self.network.output_size // (2 if self.head == "squashed" else 1)

    @property
    def shapes(self) -> dict[str, Shape]:
        """Of every weight that acting needs, by its name."""
        shapes: dict[str, Shape] = {}
        for name, operation, (features, *_), _ in self.network.leaves:
            if isinstance(operation, ops.Linear | ops.Conv):
                count, *widths = STRUCTURES[operation.structure].stored_shape(features, operation.outputs)
                positions = (operation.kernel,) * 2 if isinstance(operation, ops.Conv) else ()
                shapes[f"{name}.values"] = (count, *positions, *widths)
                if operation.bias:
                    shapes[f"{name}.bias"] = (operation.outputs,)
            elif isinstance(operation, ops.BatchNorm | ops.ChannelNorm):
                shapes |= {f"{name}.{part}": (features,) for part in ("weight", "bias", "running_mean", "running_var")}
            elif isinstance(operation, ops.RMSNorm):
                shapes[f"{name}.weight"] = (features,)
        if self.head == "gaussian":
            shapes["log_std"] = (self.action_size,)
        if self.normalized:
            shapes["normalizer.mean"] = shapes["normalizer.scale"] = (len(self.network.vector_columns),)
        return shapes

    @property
    def segments(self) -> list[Segment]:
        """A flat observation from its start to its end, cut where an encoder's part begins and ends."""
        segments, position, numbers = [], 0, 0
        encoders = [place for place in self.network.places if isinstance(place.operation, ops.Encode)]
        for place in (*reversed(encoders), None):
            part = place.operation if place and isinstance(place.operation, ops.Encode) else None
            if count := (part.start if part else self.network.input_size) - position:
                segments.append(Segment(slice(position, position + count), slice(numbers, numbers + count)))
                numbers += count
            if part:
                statistics = slice(numbers, numbers + part.numbers)
                segments.append(Segment(slice(part.start, part.end), statistics, place, part.image_shape))
                position, numbers = part.end, statistics.stop
        return segments

    @property
    def trunk(self) -> list[Place]:
        """The operations that follow the encoders."""
        return list(self.network.places)[len(self.network.encoders) :]

    @functools.cache  # noqa: B019 (a run has two at most, and asks at every sync)
    def encode(self) -> bytes:
        return json.dumps(plain(self), separators=(",", ":")).encode()

    @classmethod
    def decode(cls, description: bytes) -> "Architecture":
        """A version 1 checkpoint holds messages with the description of its time."""
        values = json.loads(description)
        return parse(cls, version1.architecture(**values) if "sizes" in values else values)
