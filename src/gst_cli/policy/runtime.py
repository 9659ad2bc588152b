"""A loaded policy, and how it acts in NumPy. Images are [batch, height, width, channels] here."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, assert_never

import numpy as np
import numpy.typing as npt
from numpy.lib.stride_tricks import sliding_window_view

from gst_cli.base.errors import InputError
from gst_cli.base.parsing import NonNegativeInt, PositiveInt
from gst_cli.base.spaces import Spaces, flaw, image_axes
from gst_cli.kernels.structures import STRUCTURES
from gst_cli.nets import description as ops
from gst_cli.nets.description import NORM_EPSILON, Pixels, Place, Shape
from gst_cli.policy.architecture import CLIP, Architecture, Head, unit_actions
from gst_cli.policy.matrix import Matrix

if TYPE_CHECKING:
    from gst_cli.policy.actor import Actor

Watcher = Callable[[str, np.ndarray], None]  # is shown the name and the inputs of each layer that has a matrix
_ACTIVATIONS_AT_A_TIME = 1 << 20


@dataclass(frozen=True)
class Origin:
    """Where a policy was trained, which is where and how `command=eval` scores it."""

    env_id: str
    env_options: dict[str, Any]
    step: int
    seed: NonNegativeInt
    eval_episodes: PositiveInt
    classes: tuple[str, ...] = ()  # a classifier's, in the order of its outputs
    eval_sample: bool = False
    longest_episode: NonNegativeInt = 0  # that ended in training, on a task with no time limit


def _images(rows: np.ndarray, shape: Shape, pixels: Pixels) -> np.ndarray:
    channels, height, width = (axis + 1 for axis in image_axes(shape))
    mean, deviation = 255 * np.array([pixels.mean, pixels.deviation], np.float32)
    return (rows.reshape(-1, *shape).transpose(0, height, width, channels) - mean) / deviation


def _windows(images: np.ndarray, operation: ops.Conv | ops.MaxPool, border: float) -> np.ndarray:
    """[batch, height, width, kernel, kernel, channels]."""
    kernel, stride, padding = operation.kernel, operation.stride, operation.padding
    if padding:
        images = np.pad(images, [(0, 0), *[(padding, padding)] * 2, (0, 0)], constant_values=border)
    return np.moveaxis(sliding_window_view(images, (kernel, kernel), (1, 2))[:, ::stride, ::stride], 3, -1)


class Policy:
    """Call it with one observation, or a batch of them, to get actions in the task's own bounds, or classes."""

    def __init__(
        self, architecture: Architecture, weights: dict[str, np.ndarray], spaces: Spaces, origin: Origin, precision: str
    ) -> None:
        """The weights are float32. `precision` is the shortest type that the stored values are known to fit."""
        self.architecture, self.weights, self.precision = architecture, weights, precision
        self.spaces, self.origin = spaces, origin
        self.head: Head = architecture.head
        self.choices = architecture.choices
        self.log_std = weights.get("log_std")
        network = architecture.network
        self.matrices = {
            name: Matrix(weights[f"{name}.values"], STRUCTURES[operation.structure], inputs[0], operation.outputs)
            for name, operation, inputs, _ in network.leaves
            if isinstance(operation, ops.Linear | ops.Conv)
        }
        self.norm_scales = {  # gain ÷ deviation
            name: weights[f"{name}.weight"] / np.sqrt(weights[f"{name}.running_var"] + NORM_EPSILON)
            for name, operation, *_ in network.leaves
            if isinstance(operation, ops.BatchNorm | ops.ChannelNorm)
        }
        self._segments, self._trunk = architecture.segments, architecture.trunk
        self._inner = {place.name: list(place.inner) for place in network.tree}
        self._batch = max(1, _ACTIVATIONS_AT_A_TIME // network.activations)

    def __call__(self, observation: npt.ArrayLike) -> np.ndarray:
        if isinstance(observation, Mapping):
            raise InputError("the policy takes an array; make one with gymnasium.spaces.flatten(space, observation)")
        observation, shape = np.asarray(observation), self.spaces.observation_shape
        if not (is_single := observation.shape == shape) and (observation.ndim == 0 or observation.shape[1:] != shape):
            raise InputError(f"the policy takes an observation of shape {shape} or a batch, got {observation.shape}")
        rows = self.spaces.centred(observation.reshape(-1, self.spaces.observation_size))
        if problem := flaw(rows.reshape(observation.shape)):
            raise InputError(f"the policy takes finite numbers, but {problem}")
        if not len(rows):
            return np.empty((0, *self.spaces.low.shape), self.spaces.low.dtype)
        actions = self.act(rows)
        return self.spaces.to_bounds(actions[0] if is_single else actions)

    def act(self, observations: np.ndarray) -> np.ndarray:
        """From flat, centred observations to the actions that `Spaces.to_bounds` takes."""
        return unit_actions(self.head, self.outputs(observations), self.choices)

    def outputs(self, observations: np.ndarray, watch: Watcher | None = None) -> np.ndarray:
        """[batch, observation size] → [batch, outputs]."""
        if len(observations) > self._batch:
            parts = np.split(observations, range(self._batch, len(observations), self._batch))
            return np.concatenate([self.outputs(part, watch) for part in parts])
        return self._run(self._trunk, self._features(observations.astype(np.float32, copy=False), watch), watch)

    @functools.cached_property
    def actor(self) -> "Actor":
        """The same policy on training's own kernels, which round as the run's evaluation did. It needs PyTorch."""
        import torch

        from gst_cli.policy.actor import Actor

        actor = Actor.blank(self.architecture)
        actor.load_weights({name: torch.from_numpy(weight) for name, weight in self.weights.items()})
        return actor

    def _features(self, rows: np.ndarray, watch: Watcher | None) -> np.ndarray:
        network = self.architecture.network
        if network.pixels:
            return _images(rows, network.input_shape, network.pixels)
        parts = []
        for columns, statistics, encoder, image_shape in self._segments:
            part = rows[:, columns]
            if image_shape:
                part = _images(part, image_shape, Pixels())
            elif self.architecture.normalized:
                mean, scale = self.weights["normalizer.mean"], self.weights["normalizer.scale"]
                part = ((part - mean[statistics]) * scale[statistics]).clip(-CLIP, CLIP)
            parts.append(self._run(self._inner[encoder.name], part, watch) if encoder else part)
        return np.hstack(parts) if len(parts) > 1 else parts[0]

    def _run(self, places: Iterable[Place], x: np.ndarray, watch: Watcher | None) -> np.ndarray:
        for place in places:
            if watch and place.name in self.matrices:
                watch(place.name, x)
            x = self._apply(place, x, watch)
            if (bias := self.weights.get(f"{place.name}.bias")) is not None:
                x += bias
            if getattr(place.operation, "relu", False):
                np.maximum(x, 0, out=x)
        return x

    def _apply(self, place: Place, x: np.ndarray, watch: Watcher | None) -> np.ndarray:
        name, operation = place.name, place.operation
        match operation:
            case ops.Linear():
                return self.matrices[name].times(x)
            case ops.BatchNorm() | ops.ChannelNorm():
                return (x - self.weights[f"{name}.running_mean"]) * self.norm_scales[name]
            case ops.Residual():
                result = self._run(self._inner[name], x, watch)
                if result.shape != x.shape:
                    x = np.pad(x[:, ::2, ::2], [(0, 0)] * 3 + [(0, result.shape[3] - x.shape[3])])
                return np.maximum(result + x, 0) if x.ndim == 4 and not operation.preactivated else result + x
            case ops.RMSNorm():
                mean_square = np.vecdot(x, x)[:, None] / x.shape[1]
                return x / np.sqrt(mean_square + NORM_EPSILON) * self.weights[f"{name}.weight"]
            case ops.Conv():
                patches = _windows(x, operation, 0)
                rows = patches.reshape(-1, operation.kernel**2 * x.shape[3])
                return self.matrices[name].times(rows).reshape(*patches.shape[:3], -1)
            case ops.ReLU():
                return np.maximum(x, 0)
            case ops.MaxPool():
                return _windows(x, operation, -np.inf).max(axis=(3, 4))
            case ops.AveragePool():
                return x.mean(axis=(1, 2), keepdims=True)
            case ops.Flatten():
                return x.reshape(len(x), -1)
            case ops.Dropout() | ops.Encode():  # an encoder has run already, in `_features`
                return x
            case _:
                assert_never(operation)
