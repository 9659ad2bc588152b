"""Convolutional networks of tied layers, behind the same seam as `MLP`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gst_cli.compress.fast.pixels import channels_last
from gst_cli.compress.layers import TiedConv2d, TiedLayer, TiedLinear, tied_layers
from gst_cli.compress.mlp import AutogradPullback, Coverage, Pullback
from gst_cli.compress.structures import DENSE, Structure
from gst_cli.spaces import image_axes

# The usual mean and deviation of each channel, for pixels from 0 to 1.
PIXELS = {
    "nature": ((0.0,), (1.0,)),
    "resnet32": ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    "alexnet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
# Of the first weights of the hidden layers and of the last. With ReLU's usual gain AlexNet, which has no norm layers,
# overshoots in its first steps, and its units die.
_GAINS = {"nature": (math.sqrt(2), 1.0), "resnet32": (math.sqrt(2), 1.0), "alexnet": (1.0, 0.1)}


class Residual(nn.Sequential):
    """ReLU(layers(x) + x). Where the layers halve the image, x is subsampled and its channels are padded with zeros."""

    def forward(self, images: Tensor) -> Tensor:
        result = super().forward(images)
        if result.shape != images.shape:
            extra = result.shape[1] - images.shape[1]
            images = functional.pad(images[:, :, ::2, ::2].movedim(1, -1), (0, extra)).movedim(-1, 1)
        return (result + images).relu_()


class Flatten(nn.Module):
    """In the order height, width, channel, which is the order in memory."""

    def forward(self, images: Tensor) -> Tensor:
        return images.movedim(1, -1).flatten(1)


class Dropout(nn.Module):
    """Of half the features, with a generator of its own."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator

    def forward(self, features: Tensor) -> Tensor:
        if not self.training:
            return features
        return features * (2 * (torch.rand(features.shape, generator=self._generator) < 0.5)).to(features)


class ConvNet(nn.Sequential):
    """The Nature CNN, ResNet-32 or AlexNet, from flat pixels of 0 to 255.

    `widths` are the outputs of the linear layers. `structures` has one entry for each of `layers`, None for a spared
    one; without it all are spared.
    """

    def __init__(
        self,
        kind: str,
        image_shape: Sequence[int],
        widths: Sequence[int],
        structures: Sequence[Structure | None] | None = None,
        *,
        masks: bool = True,
        fast_path: bool = True,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.kind, self.image_shape, self.widths = kind, tuple(image_shape), tuple(widths)
        self.noise = torch.Generator()  # for dropout
        self._axes = image_axes(self.image_shape)
        self._channels, *self._sides = (self.image_shape[axis] for axis in self._axes)
        self._structures = None if structures is None else list(structures)
        self._masks, self._fast_path, self._generator = masks, fast_path, generator
        if len(PIXELS[kind][0]) not in (1, self._channels):
            raise ValueError(f"{kind} takes colour images, not ones of shape {self.image_shape}")
        self.extend(nn.Sequential(*getattr(self, f"_{kind}")()))
        for number, width in enumerate(widths, 1):
            is_last = number == len(widths)
            if kind == "alexnet" and not is_last:
                self.append(Dropout(self.noise))
            self.append(TiedLinear(self._channels, width, **self._options(_GAINS[kind][is_last])))
            self._channels = width
            if not is_last:
                self.append(nn.ReLU(inplace=True))
        if self._structures:
            raise ValueError(f"{kind} has fewer layers than were given structures")
        del self._generator
        self.layers: list[TiedLayer] = list(tied_layers(self).values())

    @classmethod
    def covering(
        cls, coverage: Coverage, kind: str, image_shape: Sequence[int], widths: Sequence[int], **options: Any
    ) -> "ConvNet":
        with torch.device("meta"):
            outline = cls(kind, image_shape, widths)
        parameters = [sum(map(Tensor.numel, layer.parameters())) for layer in outline.layers]
        return cls(kind, image_shape, widths, coverage.choose(parameters), **options)

    def _options(self, gain: float) -> dict[str, Any]:
        if self._structures == []:
            raise ValueError(f"{self.kind} has more layers than were given structures")
        structure = self._structures.pop(0) if self._structures else None
        covered = self._masks and structure is not None
        options = {"structure": structure or DENSE, "covered": covered, "gain": gain}
        return options | {"fast_path": self._fast_path, "generator": self._generator}

    def _shrink(self, kernel: int, stride: int, padding: int) -> None:
        self._sides = [(side + 2 * padding - kernel) // stride + 1 for side in self._sides]
        if min(self._sides) < 1:
            raise ValueError(f"images of shape {self.image_shape} are too small for {self.kind}")

    def _conv(self, channels: int, kernel: int, stride: int = 1, padding: int = 0, *, bias: bool = True) -> TiedConv2d:
        geometry = {"kernel": (kernel, kernel), "stride": (stride, stride), "padding": (padding, padding)}
        options: dict[str, Any] = geometry | self._options(_GAINS[self.kind][0])
        layer = TiedConv2d(self._channels, channels, bias=bias, **options)
        self._channels = channels
        self._shrink(kernel, stride, padding)
        layer.uses = math.prod(self._sides)
        return layer

    def _flatten(self) -> Flatten:
        self._channels *= math.prod(self._sides)
        return Flatten()

    def _nature(self) -> list[nn.Module]:
        modules: list[nn.Module] = []
        for shape in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            modules += [self._conv(*shape), nn.ReLU(inplace=True)]
        return [*modules, self._flatten()]

    def _resnet32(self) -> list[nn.Module]:
        def normalised(channels: int, stride: int = 1) -> list[nn.Module]:
            return [self._conv(channels, 3, stride, 1, bias=False), nn.BatchNorm2d(channels)]

        modules = [*normalised(16), nn.ReLU(inplace=True)]
        for channels in [16] * 5 + [32] * 5 + [64] * 5:
            first = normalised(channels, 1 if channels == self._channels else 2)
            modules.append(Residual(*first, nn.ReLU(inplace=True), *normalised(channels)))
        return [*modules, nn.AdaptiveAvgPool2d(1), Flatten()]

    def _alexnet(self) -> list[nn.Module]:
        modules: list[nn.Module] = []
        for number, shape in enumerate(
            ((64, 11, 4, 2), (192, 5, 1, 2), (384, 3, 1, 1), (256, 3, 1, 1), (256, 3, 1, 1))
        ):
            modules += [self._conv(*shape), nn.ReLU(inplace=True)]
            if number in (0, 1, 4):
                modules.append(nn.MaxPool2d(3, 2))
                self._shrink(3, 2, 0)
        return [*modules, self._flatten()]

    def features(self, pixels: np.ndarray, *, training: bool) -> Tensor:
        """The last layer's input. Without `training`, dropout is off and batch norm uses its running statistics."""
        if self.training != training:
            self.train(training)
        result = self._images(pixels)
        for module in list(self)[:-1]:
            result = module(result)
        return result

    def _images(self, pixels: np.ndarray) -> Tensor:
        like, (mean, deviation) = self.layers[0].values, PIXELS[self.kind]
        if pixels.ndim != 2 or not len(pixels) or pixels.shape[1] != math.prod(self.image_shape):
            raise ValueError(f"expected one or more rows of {math.prod(self.image_shape)} pixels, got {pixels.shape}")
        pixels = np.require(pixels, requirements=("C", "W"))
        if self._fast_path and like.is_cpu and pixels.dtype == np.uint8 and self._axes[0] == 0 and len(mean) == 1:
            channels, *sides = self.image_shape  # stacked frames, which PyTorch is slow to transpose
            return torch.from_numpy(channels_last(pixels, channels)).view(-1, *sides, channels).movedim(-1, 1).to(like)
        images = torch.from_numpy(pixels).to(like.device).view(-1, *self.image_shape)
        images = images.permute(0, *(axis + 1 for axis in self._axes))
        images = images.to(like.dtype, memory_format=torch.channels_last, copy=True)
        if len(mean) == 1:
            return images.mul_(1 / 255)
        shift, scale = 255 * like.new_tensor([mean, deviation])[..., None, None]
        return images.sub_(shift).div_(scale)

    @torch.no_grad()
    def infer(self, pixels: np.ndarray) -> np.ndarray:
        return self.layers[-1](self.features(pixels, training=False)).numpy(force=True)

    def trace(self, pixels: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """The outputs in training, and the way back to the weights' gradients."""
        features = self.features(pixels, training=True)
        outputs = self.layers[-1](features)
        return outputs.numpy(force=True), AutogradPullback(list(self.parameters()), features, outputs)
