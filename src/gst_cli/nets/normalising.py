"""Batch norm on images while training, in one operation with the shortcut and the ReLU that follow it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gst_cli.compress.convolving import NOTHING, blank, rows_of, share
from gst_cli.kernels import channels


def _lines(images: Tensor | None) -> np.ndarray:
    return NOTHING if images is None else rows_of(images).reshape(-1, images.shape[1] * images.shape[3])


def _means(arrays: list[np.ndarray], features: int) -> np.ndarray:
    """For each channel, of the sums that the kernel takes over these arrays."""
    totals = sum(share(lambda own: channels.sums(*(array[own] for array in arrays)), len(arrays[0])))
    return np.reshape(totals, (2, -1, features)).sum(1) * (features / arrays[0].size)


def _blended(first: np.ndarray, second: np.ndarray, factors: tuple[Any, ...], relu: bool, like: Tensor) -> Tensor:
    result = blank(*like.shape)
    out, columns = _lines(result), np.tile(np.array(np.broadcast_arrays(*factors), np.float32), like.shape[3])
    share(lambda own: channels.blend(first[own], second[own], columns, relu, out[own]), len(out))
    return result


class _Normalise(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")  # a run that diverges is stopped by its loss
    def forward(context: Any, images: Tensor, gain: Tensor, bias: Tensor, shortcut: Tensor | None, norm: Any) -> Tensor:
        x, count = _lines(images), images.numel() // len(gain)
        mean, square = _means([x, x, NOTHING, NOTHING], len(gain))
        variance = np.maximum(square - mean * mean, 0)
        norm.running_mean.lerp_(torch.from_numpy(mean).float(), norm.momentum)
        norm.running_var.lerp_(torch.from_numpy(variance * count / (count - 1)).float(), norm.momentum)
        norm.num_batches_tracked.add_(1)
        precision = (variance + norm.eps) ** -0.5
        scale = precision * gain.detach().numpy()
        factors = scale, shortcut is not None, bias.detach().numpy() - scale * mean
        outputs = _blended(x, x if shortcut is None else _lines(shortcut), factors, True, images)
        context.save_for_backward(images, outputs)
        context.rest = mean, precision, scale
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    @np.errstate(all="ignore")
    def backward(context: Any, *gradients: Tensor) -> Any:
        (images, outputs), (mean, precision, scale) = context.saved_tensors, context.rest
        gated, count = blank(*images.shape), images.numel() // len(mean)
        dy, x, y, slopes = map(_lines, (gradients[0], images, outputs, gated))
        by_bias, weighted = _means([dy, x, y, slopes], len(mean))
        by_gain = precision * (weighted - mean * by_bias)
        pull = scale * precision * by_gain
        by_images = _blended(slopes, x, (scale, -pull, pull * mean - scale * by_bias), False, images)
        by_own = (torch.from_numpy(count * each).float() for each in (by_gain, by_bias))
        return by_images, *by_own, gated if context.needs_input_grad[3] else None, None


def rectified(norm: nn.BatchNorm2d, images: Tensor, shortcut: Tensor | None = None) -> Tensor:
    """relu(norm(images) + shortcut), for float32 on a CPU."""
    return _Normalise.apply(images, norm.weight, norm.bias, shortcut, norm)
