"""The parts of a network for images, which run under autograd."""

from collections.abc import Iterable
from typing import TypeGuard

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gst_cli.base.spaces import image_axes
from gst_cli.compress import convolving
from gst_cli.compress.layers import TiedConv2d
from gst_cli.kernels.pixels import channels_last
from gst_cli.kernels.simd import LANES
from gst_cli.kernels.structures import DENSE
from gst_cli.nets import description
from gst_cli.nets.description import Description, Pixels, Shape


def run(parts: Iterable[nn.Module], tensor: Tensor) -> Tensor:
    """As nn.Sequential would, but a convolution takes on the ReLU that follows it, and may be given bytes."""
    waiting = list(parts)
    while waiting:
        match waiting:
            case [TiedConv2d() as layer, nn.ReLU(), *waiting]:
                tensor = _convolved(layer, tensor, relu=True)
            case [TiedConv2d() as layer, *waiting]:
                tensor = _convolved(layer, tensor, relu=False)
            case [part, *waiting]:
                tensor = part(tensor)
    return tensor


def _convolved(layer: TiedConv2d, images: Tensor, relu: bool) -> Tensor:
    if images.dtype == torch.uint8:
        return convolving.of_frames(images, layer.values, layer.bias, layer.stride, relu)
    return layer.convolve(images, relu)


@torch.enable_grad()
def compile_kernels(network: nn.Sequential, described: Description) -> None:
    """Those that `run` would, on tiny stand-ins for the network's layers."""
    first, batch = network[0], torch.get_num_threads() * LANES
    values = torch.ones(1, 1, 1, 1, 1, requires_grad=True)
    if any(isinstance(part, TiedConv2d) and part.transforms for part in network.modules()):
        convolving.conv2d(torch.ones(batch, 1, 1, 1), values, None, DENSE, 1, (1, 1), (0, 0)).sum().backward()
    if _are_frames(described.input_shape, described.pixels) and _takes_bytes(first):
        pixels = torch.zeros(batch, 1, *first.positions, dtype=torch.uint8)
        convolving.of_frames(pixels, values.expand(1, *first.positions, 1, 1), None, (1, 1), False).sum().backward()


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


def _are_frames(shape: Shape, pixels: Pixels | None) -> bool:
    return pixels == Pixels() and image_axes(shape)[0] == 0


def _takes_bytes(part: nn.Module | None) -> TypeGuard[TiedConv2d]:
    return isinstance(part, TiedConv2d) and part.has_kernels and part.structure is DENSE and not any(part.padding)


def standardised(
    rows: np.ndarray, shape: Shape, pixels: Pixels, like: Tensor, fast_path: bool, first: nn.Module | None = None
) -> Tensor:
    """Flat pixels from 0 to 255 as channels-last images, on the device and in the type of `like`.

    Stacked frames stay bytes if `run` can give them so to the `first` part.
    """
    rows, axes = np.require(rows, requirements=("C", "W")), image_axes(shape)
    if fast_path and like.is_cpu and rows.dtype == np.uint8 and _are_frames(shape, pixels):
        if _takes_bytes(first):
            return torch.from_numpy(rows).view(-1, *shape)
        channels, *sides = shape  # stacked frames, which PyTorch is slow to transpose
        return torch.from_numpy(channels_last(rows, channels)).view(-1, *sides, channels).movedim(-1, 1).to(like)
    images = torch.from_numpy(rows).to(like.device).view(-1, *shape).permute(0, *(axis + 1 for axis in axes))
    images = images.to(like.dtype, memory_format=torch.channels_last, copy=True)
    if pixels == Pixels():
        return images.mul_(1 / 255)
    shift, scale = 255 * like.new_tensor([pixels.mean, pixels.deviation])[..., None, None]
    return images.sub_(shift).div_(scale)
