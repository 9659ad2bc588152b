"""The parts of a network for images, which run under autograd."""

import copy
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
from gst_cli.nets import description, normalising
from gst_cli.nets.description import Description, Pixels, Shape


def run(parts: Iterable[nn.Module], tensor: Tensor) -> Tensor:
    """As nn.Sequential would, but on the fast path a convolution, or its batch norm, takes on the ReLU that follows."""
    waiting = list(parts)
    while waiting:
        match waiting:
            case [TiedConv2d() as layer, nn.ReLU(), *waiting]:
                tensor = _convolved(layer, tensor, relu=True)
            case [TiedConv2d(has_kernels=True) as layer, nn.BatchNorm2d(training=True) as norm, nn.ReLU(), *waiting]:
                tensor = normalising.rectified(norm, _convolved(layer, tensor))
            case [part, *waiting]:
                tensor = _convolved(part, tensor) if isinstance(part, TiedConv2d) else part(tensor)
    return tensor


def _convolved(layer: TiedConv2d, images: Tensor, relu: bool = False) -> Tensor:
    if images.dtype == torch.uint8:
        return convolving.of_frames(images, layer.values, layer.bias, layer.stride, relu)
    return layer.convolve(images, relu)


@torch.enable_grad()
def compile_kernels(network: nn.Sequential, network_description: Description) -> None:
    """Those that `run` would, on tiny stand-ins for the network's layers, which stay as they are."""
    first, batch = network[0], torch.get_num_threads() * LANES
    ones, results = torch.ones(batch, 2, 1, 2, requires_grad=True), []
    if any(isinstance(part, TiedConv2d) and part.transforms for part in network.modules()):
        results.append(convolving.conv2d(ones, torch.ones(1, 1, 1, 2, 2), None, DENSE, 2, (1, 1), (0, 0)))
    if any(isinstance(part, nn.BatchNorm2d) for part in network.modules()):
        results.append(normalising.rectified(nn.BatchNorm2d(2), ones))
    if _are_frames(network_description.input_shape, network_description.pixels) and _takes_bytes(first):
        results.append(
            _convolved(
                copy.deepcopy(first).requires_grad_(),
                torch.zeros(batch, first.in_features, *first.positions, dtype=torch.uint8),
            )
        )
    for result in results:
        result.sum().backward()


class Residual(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        match list(self):
            case [*parts, TiedConv2d(has_kernels=True) as layer, nn.BatchNorm2d(training=True) as norm]:
                result = run([*parts, layer], images)
                return normalising.rectified(norm, result, _shortcut(images, result))
        result = run(self, images)
        return (result + _shortcut(images, result)).relu_()


def _shortcut(images: Tensor, result: Tensor) -> Tensor:
    if result.shape == images.shape:
        return images
    extra = result.shape[1] - images.shape[1]
    return functional.pad(images[:, :, ::2, ::2].movedim(1, -1), (0, extra)).movedim(-1, 1)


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
