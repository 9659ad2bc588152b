"""Tied layers that stand in for a model's own, and go on working with PyTorch's tools."""

import weakref
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.hooks import unserializable_hook

from gst_cli.compress import tying
from gst_cli.compress.layers import TiedConv2d, TiedLayer, TiedLinear
from gst_cli.kernels.structures import Structure


def _suits_kernels(inputs: Tensor, axis: int, features: int) -> bool:
    """The kernels check nothing and cannot be traced. PyTorch takes all other inputs, and refuses the wrong ones."""
    if torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    if not isinstance(inputs, Tensor) or torch._C._are_functorch_transforms_active():
        return False
    is_plain = inputs.is_cpu and inputs.dtype == torch.float32 and inputs.layout == torch.strided
    return is_plain and not inputs.is_nested and inputs.numel() > 0 and inputs.shape[axis:][:1] == (features,)


class _Copies:
    """The deep copies of a layer that have never been trained, such as a running average or a target network."""

    def __init__(self) -> None:
        self.layers: weakref.WeakSet[DropIn] = weakref.WeakSet()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Copies, ()


class DropIn(TiedLayer):
    """Its mask is saved and moved like a buffer but is none, since tools that average buffers cannot take booleans."""

    mask: Tensor
    _copies: _Copies

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._set_up()

    def _set_up(self) -> None:
        vars(self).setdefault("_copies", _Copies())
        if "mask" in self._buffers:
            vars(self)["mask"] = self._buffers.pop("mask")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.mask = fn(self.mask).bool()
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, *args: Any) -> None:
        self._with_mask_as_buffer(super()._save_to_state_dict, *args)

    def _load_from_state_dict(self, *args: Any) -> None:
        self._with_mask_as_buffer(super()._load_from_state_dict, *args)

    def _with_mask_as_buffer(self, work: Callable[..., None], *args: Any) -> None:
        self._buffers["mask"] = vars(self).pop("mask")
        try:
            work(*args)
        finally:
            vars(self)["mask"] = self._buffers.pop("mask")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._set_up()
        self._copies.layers.add(self)
        self.mask_gradients()

    def mask_gradients(self) -> None:
        """Keep the pruned values' moments at zero, and their gradients out of a clipped norm. Once per parameter."""
        reference, is_trained = weakref.ref(self), self.values.requires_grad

        @unserializable_hook
        def masked(gradient: Tensor) -> Tensor:
            if (layer := reference()) is None:
                return gradient
            layer.stop_following()
            return gradient.where(layer.mask, 0)

        self.values.requires_grad_().register_hook(masked)  # a frozen parameter takes no hook, but may thaw later
        self.values.requires_grad_(is_trained)

    def stop_following(self) -> None:
        """For a copy that is trained by itself, whose optimiser would not survive a change of shape."""
        if self in self._copies.layers:
            self._copies.layers.discard(self)
            self._copies = _Copies()

    @torch.no_grad()
    def lead_copies(self) -> None:
        """Give this layer's structure to each copy that keeps every weight under it."""
        structure = self.structure
        for copy in [copy for copy in self._copies.layers if copy.structure is not structure]:
            matrix = copy.expand(copy.values)
            sums = tying.group_sums(matrix.double(), structure)
            values = (sums / copy.group_sizes(structure).clamp(min=1)).to(matrix.dtype)
            if torch.equal(tying.expand(values, structure, copy.in_features, copy.out_features), matrix):
                copy.mask = tying.group_sums(copy.expand(copy.mask).int(), structure) > 0
                copy.structure, copy.values.data = structure, values

    def as_weight(self, values: Tensor) -> Tensor:
        """The plain layer's weight that these stored values stand for."""
        if not torch.jit.is_tracing():
            return self.expand(values).movedim((-2, -1), (0, 1))
        # The same in a few operators that ONNX has. From [out slice, in slice, *positions, in/B, out/B]:
        block, chosen = self.structure.block, [value for row in self.structure.index for value in row]
        blocks = values[chosen, ...].reshape(block, block, *values.shape[1:])
        last = len(self.positions) + 3
        widths = (block * self.structure.width(features) for features in (self.out_features, self.in_features))
        padded = blocks.permute(0, last, 1, last - 1, *range(2, last - 1)).reshape(*widths, *self.positions)
        return padded[: self.out_features, : self.in_features]

    @property
    def weight(self) -> Tensor:
        return self.as_weight(self.values)

    def blank(self) -> nn.Module:
        """A layer of the kind and size that this one stands in for."""
        return nn.Linear(self.in_features, self.out_features)


class DropInLinear(DropIn, TiedLinear):
    def forward(self, inputs: Tensor) -> Tensor:
        if _suits_kernels(inputs, -1, self.in_features) and self.transforms:
            return super().forward(inputs)
        return self._by_weight(inputs)

    def _by_weight(self, inputs: Tensor) -> Tensor:
        """In evaluation the weight is laid out as nn.Linear's, so that a dense copy gives the same bits."""
        return functional.linear(inputs, self.weight if self.training else self.weight.contiguous(), self.bias)


class DropInConv1D(DropInLinear):
    """For the Conv1D of transformers, as in GPT-2: a linear layer whose weight is [in, out]."""

    def __init__(self, nx: int, nf: int, structure: Structure, *, plain_type: type, **options: Any) -> None:
        super().__init__(nx, nf, structure, **options)
        self.nx, self.nf, self._plain_type = nx, nf, plain_type

    def as_weight(self, values: Tensor) -> Tensor:
        return super().as_weight(values).t()

    def _by_weight(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.weight.t(), self.bias)

    def blank(self) -> nn.Module:
        return self._plain_type(self.nf, self.nx)


class DropInConv2d(DropIn, TiedConv2d):
    """Its outputs have the memory order of its inputs, since models call `view` on them."""

    def __init__(self, in_channels: int, out_channels: int, structure: Structure, **options: Any) -> None:
        super().__init__(in_channels, out_channels, structure, **options)
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, self.positions

    def forward(self, images: Tensor) -> Tensor:
        if _suits_kernels(images, -3, self.in_features) and self.transforms:
            channels_last = images.movedim(-3, -1).is_contiguous() and not images.is_contiguous()
            outputs = super().forward(images)
            return outputs if channels_last else outputs.contiguous()
        return functional.conv2d(images, self.weight.contiguous(), self.bias, self.stride, self.padding)

    def blank(self) -> nn.Module:
        geometry: Any = self.kernel_size, self.stride, self.padding
        return nn.Conv2d(self.in_channels, self.out_channels, *geometry)
