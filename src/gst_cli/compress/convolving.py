"""Convolutions under autograd, on our own kernels."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gst_cli.base import machine
from gst_cli.compress import tying
from gst_cli.kernels import convolution, frames, lanes, team
from gst_cli.kernels.bases import BASES
from gst_cli.kernels.convolution import Pair, grid, output_sides
from gst_cli.kernels.simd import LANES
from gst_cli.kernels.structures import Structure

# With fewer multiply-adds for each feature that is transformed, expanding is faster. With more in each of the basis's
# products, PyTorch's grouped convolution is. scripts/benchmark_layers.py shows both.
_MIN_PRODUCTS_PER_FEATURE = 40
_MAX_CHANNEL_PAIRS = 48 * 48

_NOTHING = np.empty((0, 0), np.float32)
_start_pool = functools.cache(machine.use_threads)  # Numba's start would otherwise change PyTorch's count


def pays(structure: Structure, entries: int, features: int) -> bool:
    """Whether a layer is faster here than expanded. `features` counts the inputs and outputs of one use of it."""
    return structure.block > 1 and entries >= _MIN_PRODUCTS_PER_FEATURE * features


def suits(images: Tensor, values: Tensor, padding: Pair) -> bool:
    """Whether the batch nearly fills all threads' lanes, the layer is narrow, and its window fits in the images."""
    _, *taps, in_width, out_width = values.shape
    spare_lanes = -len(images) % (LANES * torch.get_num_threads())
    if images.ndim != 4 or len(images) <= 4 * spare_lanes:
        return False
    return in_width * out_width <= _MAX_CHANNEL_PAIRS and min(output_sides(taps, images.shape[2:], (1, 1), padding)) > 0


def _share(work: Callable[[slice], Any], rows: int, unit: int = 1) -> list[Any]:
    if (threads := torch.get_num_threads()) > 1:
        _start_pool(threads)
    return team.share(work, rows, threads, unit)


def _rows_of(images: Tensor | None) -> np.ndarray:
    """Each image as a row, channels last. They are copied only if they lie otherwise."""
    if images is None:
        return _NOTHING
    return images.detach().permute(0, 2, 3, 1).contiguous().numpy().reshape(images.shape[0], -1)


def _blank(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=torch.channels_last)


def _total(parts: list[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    return [functools.reduce(np.add, arrays) for arrays in zip(*parts, strict=True)]


@functools.cache
def _into_basis(structure: Structure) -> Tensor:
    with torch.inference_mode(False):
        return torch.from_numpy(BASES[structure].weights.astype(np.float32))


class _Convolve(torch.autograd.Function):
    """For channels that fill their slices."""

    @staticmethod
    def forward(context: Any, images: Tensor, values: Tensor, bias: Tensor | None, settings: Any) -> Tensor:
        structure, stride, padding, relu = settings
        geometry = tuple(images.shape[2:]), stride, padding
        where = convolution.layout(structure, tuple(values.shape), *geometry)
        width, sides = where.y.width, output_sides(values.shape[1:3], *geometry)
        weights = (_into_basis(structure) @ values.flatten(1)).numpy().reshape(-1, len(where.window), width)
        biases = _NOTHING.ravel() if bias is None else np.tile(bias.detach().numpy(), len(where.y.piece) // width)
        outputs = _blank(len(images), structure.block * width, *sides)
        x, y = _rows_of(images), _rows_of(outputs)
        _share(lambda own: convolution.forward(x[own], y[own], weights, biases, relu, where), len(x), LANES)
        context.save_for_backward(images, values, bias, outputs if relu else None)
        context.rest = settings, where, weights
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        (images, values, bias, outputs), (settings, where, weights) = context.saved_tensors, context.rest
        structure, wanted, (products, depth, width) = settings[0], context.needs_input_grad, weights.shape
        if torch.is_grad_enabled():  # the gradients are to be differentiated in turn
            weight = tying.expand(values, structure, images.shape[1], structure.block * width).permute(2, 3, 0, 1)
            again = functional.conv2d(images, weight, bias, *settings[1:3])
            inputs = [each for each, wants in zip((images, values, bias), wanted, strict=False) if wants]
            found = iter(
                torch.autograd.grad(again.relu() if settings[3] else again, inputs, gradients, create_graph=True)
            )
            return tuple(next(found) if wants else None for wants in wanted)
        by_images = _blank(*images.shape) if wanted[0] else None
        arrays = [_rows_of(each) for each in (images, outputs, gradients[0], by_images)]
        tiles = -(-depth // lanes.HEIGHT) * lanes.HEIGHT, -(-width // lanes.WIDTH) * lanes.WIDTH

        def work(own: slice) -> tuple[np.ndarray, np.ndarray]:
            dweights = np.zeros((products * wanted[1], *tiles), np.float32)
            dbias = np.zeros((structure.block * width * wanted[2], LANES), np.float32)
            convolution.backward(*(array[own] for array in arrays), dweights, dbias, weights, where)
            return dweights[:, :depth, :width], dbias.sum(1)

        dweights, dbias = map(torch.from_numpy, _total(_share(work, len(images), LANES)))
        by_values = (_into_basis(structure).T @ dweights.flatten(1)).view(values.shape) if wanted[1] else None
        return by_images, by_values, dbias if wanted[2] else None, None


def _padded(tensor: Tensor, axis: int, size: int) -> Tensor:
    extra = size - tensor.shape[axis]
    return functional.pad(tensor.movedim(axis, -1), (0, extra)).movedim(-1, axis) if extra else tensor


def conv2d(
    images: Tensor,
    values: Tensor,
    bias: Tensor | None,
    structure: Structure,
    out_channels: int,
    stride: tuple[int, ...],
    padding: Pair,
    relu: bool = False,
) -> Tensor:
    inputs, outputs = (structure.block * width for width in values.shape[-2:])
    bias = None if bias is None else _padded(bias, 0, outputs)
    images = _padded(images, 1, inputs).contiguous(memory_format=torch.channels_last)
    result = _Convolve.apply(images, values, bias, (structure, tuple(stride), tuple(padding), relu))
    return result if outputs == out_channels else result[:, :out_channels]


@functools.lru_cache(16)
def _windows(shape: tuple[int, ...], taps: Pair, stride: Pair) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The outputs' sides, each window's first byte in the batch, and each of its lines from there."""
    (batch, channels, height, width), sides = shape, output_sides(taps, shape[2:], stride, (0, 0))
    corners = grid((batch, channels * height * width), (sides[0], stride[0] * width), (sides[1], stride[1]))
    return sides, corners, grid((channels, height * width), (taps[0], width))


class _ConvolveFrames(torch.autograd.Function):
    """For outputs that fill whole vectors."""

    @staticmethod
    def forward(context: Any, pixels: Tensor, values: Tensor, bias: Tensor, stride: Pair, relu: bool) -> Tensor:
        stack, taps, width = pixels.numpy(), tuple(values.shape[1:3]), len(bias)
        sides, corners, lines = _windows(stack.shape, taps, stride)
        weights = np.multiply(values.detach().numpy()[0].transpose(2, 0, 1, 3), 1 / 255, order="C").reshape(-1, width)
        outputs, biases = _blank(len(stack), width, *sides), bias.detach().numpy()
        y = _rows_of(outputs)

        def work(own: slice) -> tuple[int, tuple[np.ndarray, ...]]:
            is_new = np.empty((len(y[own]), *sides), bool)
            frames.new_windows(stack[own], taps, stride, is_new)
            windows = stack[own], is_new.ravel(), corners[np.flatnonzero(is_new)], lines
            frames.passes(taps[1])[0](*windows, weights, biases, relu, y[own].reshape(-1, width))
            return own.start, windows

        context.rest = _share(work, len(stack)), values.shape
        context.save_for_backward(outputs if relu else None)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: Tensor) -> Any:
        parts, (_, *taps, channels, width) = context.rest
        arrays = [_rows_of(each) for each in (*context.saved_tensors, gradients[0])]

        def work(part: slice) -> tuple[np.ndarray, np.ndarray]:
            dweights, dbias = np.zeros((channels * taps[0] * taps[1], width), np.float32), np.zeros(width, np.float32)
            for start, windows in parts[part]:
                own = (array[start : start + len(windows[0])].reshape(-1, width) for array in arrays)
                frames.passes(taps[1])[1](*windows, *own, dweights, dbias)
            return dweights, dbias

        dweights, dbias = _total(_share(work, len(parts)))
        by_values = np.multiply(
            dweights.reshape(1, channels, *taps, width).transpose(0, 2, 3, 1, 4), 1 / 255, order="C"
        )
        return None, torch.from_numpy(by_values), torch.from_numpy(dbias), None, None


def of_frames(pixels: Tensor, values: Tensor, bias: Tensor | None, stride: tuple[int, ...], relu: bool) -> Tensor:
    """A dense convolution, without padding, of contiguous bytes that stand for 0 to 1."""
    channels = values.shape[-1]
    width, bias = -(-channels // LANES) * LANES, values.new_zeros(channels) if bias is None else bias
    result = _ConvolveFrames.apply(pixels, _padded(values, -1, width), _padded(bias, 0, width), stride, relu)
    return result if width == channels else result[:, :channels]
