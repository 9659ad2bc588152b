"""The parts of a network for images, which run under autograd."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gst_cli.base.spaces import image_axes
from gst_cli.compress import convolving
from gst_cli.compress.layers import TiedConv2d
from gst_cli.kernels.pixels import channels_last
from gst_cli.kernels.structures import DENSE
from gst_cli.nets import description
from gst_cli.nets.description import Pixels, Shape


def run(parts: Iterable[nn.Module], tensor: Tensor) -> Tensor:
    """As nn.Sequential would, but a convolution takes on the ReLU that follows it."""
    waiting = list(parts)[::-1]
    while waiting:
        part = waiting.pop()
        if not isinstance(part, TiedConv2d):
            tensor = part(tensor)
            continue
        if relu := bool(waiting) and isinstance(waiting[-1], nn.ReLU):
            waiting.pop()
        if tensor.dtype == torch.uint8:
            tensor = convolving.of_frames(tensor, part.values, part.bias, part.stride, relu)
        else:
            tensor = part(tensor, relu)
    return tensor


class Residual(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        result = run(self, images)
        if result.shape != images.shape:
            extra = result.shape[1] - images.shape[1]
            images = functional.pad(images[:, :, ::2, ::2].movedim(1, -1), (0, extra)).movedim(-1, 1)
        return (result + images).relu_()


class Encode(nn.Sequential):
    def __init__(self, operation: description.Encode, *parts: nn.Module) -> None:
        super().__init__(*parts)
        self._operation = operation

    def forward(self, rows: Tensor) -> Tensor:
        shape, start, end = self._operation.image_shape, self._operation.start, self._operation.end
        images = rows[:, start:end].reshape(-1, *shape).permute(0, *(axis + 1 for axis in image_axes(shape)))
        features = run(self, images.contiguous(memory_format=torch.channels_last) / 255)
        return torch.cat((rows[:, :start], features, rows[:, end:]), dim=1)


class Flatten(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.movedim(1, -1).flatten(1)


class Dropout(nn.Module):
    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator

    def forward(self, features: Tensor) -> Tensor:
        if not self.training:
            return features
        return features * (2 * (torch.rand(features.shape, generator=self._generator) < 0.5)).to(features)


def standardised(
    rows: np.ndarray, shape: Shape, pixels: Pixels, like: Tensor, fast_path: bool, first: nn.Module | None = None
) -> Tensor:
    """Flat pixels from 0 to 255 as channels-last images, on the device and in the type of `like`.

    Stacked frames stay bytes if `run` can give them so to the `first` part.
    """
    rows, axes = np.require(rows, requirements=("C", "W")), image_axes(shape)
    if fast_path and like.is_cpu and rows.dtype == np.uint8 and axes[0] == 0 and pixels == Pixels():
        if isinstance(first, TiedConv2d) and first.has_kernels and first.structure is DENSE and not any(first.padding):
            return torch.from_numpy(rows).view(-1, *shape)
        channels, *sides = shape  # stacked frames, which PyTorch is slow to transpose
        return torch.from_numpy(channels_last(rows, channels)).view(-1, *sides, channels).movedim(-1, 1).to(like)
    images = torch.from_numpy(rows).to(like.device).view(-1, *shape).permute(0, *(axis + 1 for axis in axes))
    images = images.to(like.dtype, memory_format=torch.channels_last, copy=True)
    if pixels == Pixels():
        return images.mul_(1 / 255)
    shift, scale = 255 * like.new_tensor([pixels.mean, pixels.deviation])[..., None, None]
    return images.sub_(shift).div_(scale)
