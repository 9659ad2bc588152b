"""What a task shows and takes."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_LARGEST = float(np.finfo(np.float32).max)
MIN_IMAGE_SIDE = 36  # the least that the Nature CNN takes


def image_axes(shape: Sequence[int]) -> tuple[int, int, int]:
    """The axes of an image's channels, height and width. The channels are whichever end is the shorter."""
    return (0, 1, 2) if shape[0] < shape[2] else (2, 0, 1)


def is_image(shape: Sequence[int], dtype: np.dtype | None) -> bool:
    return dtype == np.uint8 and len(shape) == 3 and min(shape[a] for a in image_axes(shape)[1:]) >= MIN_IMAGE_SIDE


def flaw(observation: np.ndarray, reward: float = 0.0) -> str | None:
    """Names the first of a task's numbers that is not finite as a float32."""
    if not abs(reward) <= _LARGEST:
        return f"the reward is {reward}"
    if observation.dtype == np.uint8 or (finite := np.isfinite(observation)).all():
        return None
    place = np.unravel_index(finite.argmin(), finite.shape)
    return f"observation{list(map(int, place))} is {observation[place]}"


class Member(NamedTuple):
    """Where one member of a nested observation lies in the flat one. Unless it is an image, its shape is flat too."""

    start: int
    shape: tuple[int, ...]

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3


@dataclass(frozen=True)
class Spaces:
    """Networks and noise work on flat actions in [−1, 1], or on the number of a choice, counted from 0.

    `to_bounds` is the one place where those are turned into the task's own. Whole-number bounds mean a choice, or if
    they have axes, several choices that are made at once.
    """

    observation_shape: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray
    images: bool = False  # whether the whole observation is one
    encoded: tuple[Member, ...] = ()  # those that get an encoder; there is an image among them, or there are none
    offset: np.ndarray | None = None  # of a flat observation

    @classmethod
    def of_choices(cls, observation_shape: tuple[int, ...], count: int, first: int, images: bool) -> "Spaces":
        return cls(observation_shape, np.array(first, np.int64), np.array(first + count - 1, np.int64), images)

    @functools.cached_property
    def discrete(self) -> bool:
        return self.low.dtype.kind == "i"

    @functools.cached_property
    def choices(self) -> tuple[int, ...]:
        """The number of options in each of several choices. Empty for a single one, and for continuous actions."""
        if not (self.discrete and self.low.ndim):
            return ()
        return tuple(int(last) - int(first) + 1 for first, last in zip(self.low.flat, self.high.flat, strict=True))

    @property
    def pictures(self) -> tuple[Member, ...]:
        return tuple(member for member in self.encoded if member.is_image)

    @property
    def shows_images(self) -> bool:
        return self.images or bool(self.encoded)

    def centred(self, observations: np.ndarray) -> np.ndarray:
        """[…, observation size], as the float32 that a network takes. That could not hold 1.7e9 + 0.5, but can 0.5."""
        offset = self.offset
        if offset is None:
            return observations.astype(np.float32)
        if observations.dtype == np.int64 and not (offset % 1).any():  # nanoseconds would not fit a float64 either
            offset = offset.astype(np.int64)
        return (observations - offset).astype(np.float32)

    @property
    def observation_size(self) -> int:
        return math.prod(self.observation_shape)

    @property
    def action_size(self) -> int:
        """A policy network's outputs."""
        if not self.discrete:
            return self.low.size
        return sum(self.choices) or int(self.high) - int(self.low) + 1

    def blank_actions(self, *leading: int) -> np.ndarray:
        """Zeros, in the shape and type that `to_bounds` takes."""
        own = () if self.discrete and not self.choices else (self.low.size,)
        return np.zeros((*leading, *own), np.int64 if self.discrete else np.float32)

    def describe(self) -> str:
        bounds = f"from {self.low.ravel().tolist()} to {self.high.ravel().tolist()}"
        return f"observations of shape {self.observation_shape} and {'discrete ' * self.discrete}actions {bounds}"

    @functools.cached_property
    def _centre_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        return self.high / 2 + self.low / 2, self.high / 2 - self.low / 2  # halved first, or a short type may overflow

    def to_bounds(self, unit: np.ndarray) -> np.ndarray:
        """[…, actions] → […, *action shape], in the task's bounds and dtype. A single choice has no axis."""
        if self.choices:
            return self.low + unit.reshape(unit.shape[:-1] + self.low.shape)
        if self.discrete:
            return self.low + unit
        centre, radius = self._centre_and_radius
        action = centre + radius * unit.reshape(unit.shape[:-1] + self.low.shape)
        return np.minimum(np.maximum(action, self.low), self.high).astype(self.low.dtype, copy=False)
