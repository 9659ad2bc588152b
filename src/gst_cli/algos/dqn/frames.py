"""A flat observation, taken apart into frames of bytes and other numbers, and put together again."""

import math

import numpy as np

from gst_cli.base.spaces import Spaces, image_axes


class Layout:
    """An image is `depth` frames along its channels, oldest first. Images beside numbers make one frame together."""

    def __init__(self, spaces: Spaces, depth: int) -> None:
        shape = spaces.observation_shape
        self.depth = depth
        self._is_pixel = np.full(spaces.observation_size, spaces.images)
        for start, picture in spaces.pictures:
            self._is_pixel[start : start + math.prod(picture)] = True
        self.frame_bytes = int(self._is_pixel.sum()) // depth
        self.numbers = spaces.observation_size - depth * self.frame_bytes
        self._is_image = spaces.images
        self._runs = math.prod(shape[: image_axes(shape)[0]]) if spaces.images else 1  # of a frame, among the others'

    def split(self, observation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[depth, frame bytes] and [numbers]."""
        if self._is_image:
            frames = observation.reshape(self._runs, self.depth, -1).swapaxes(0, 1)
            return frames.reshape(self.depth, -1), observation[:0]
        return observation[None, self._is_pixel], observation[~self._is_pixel]

    def join(self, frames: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """[batch, depth, frame bytes] and [batch, numbers] → [batch, observation size]."""
        batch = len(frames)
        if self._is_image:
            return frames.reshape(batch, self.depth, self._runs, -1).swapaxes(1, 2).reshape(batch, -1)
        if not self.frame_bytes:
            return numbers
        observations = np.empty((batch, len(self._is_pixel)), np.float32)
        observations[:, self._is_pixel], observations[:, ~self._is_pixel] = frames[:, 0], numbers
        return observations
