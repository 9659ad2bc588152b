"""Bytes of images as the floats that a convolution takes, in one pass."""

import functools

import numpy as np

from gst_cli.kernels.jit import Kernel, kernel

_SCALE = np.float32(1 / 255)


@functools.cache
def _interleaver(channels: int) -> Kernel:
    """Their number is a constant, or the loop would not vectorise."""

    @kernel(str(channels))
    def interleave(planes: np.ndarray, pixels: np.ndarray) -> None:
        size = planes.shape[1] // channels
        for image in range(len(planes)):
            source, target = planes[image], pixels[image]
            for place in range(size):
                for channel in range(channels):
                    target[np.uint64(place * channels + channel)] = _SCALE * np.float32(
                        source[np.uint64(channel * size + place)]
                    )

    return interleave


def channels_last(planes: np.ndarray, channels: int) -> np.ndarray:
    """uint8 [batch, channels × places] → float32 [batch, places × channels], from 0 to 1."""
    pixels = np.empty(planes.shape, np.float32)
    _interleaver(channels)(planes, pixels)
    return pixels
