"""Put tied layers in the place of a model's nn.Linear and nn.Conv2d."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parameter import is_lazy

from gst_cli.compress import tying
from gst_cli.compress.layers import TiedConv2d, TiedLayer, TiedLinear, tied_layers
from gst_cli.compress.plan import Plan
from gst_cli.compress.structures import DENSE, Structure
from gst_cli.errors import suggest

Plain = nn.Linear | nn.Conv2d


def _suits_kernels(inputs: Tensor, axis: int, features: int) -> bool:
    """The kernels check nothing and cannot be traced. PyTorch takes all other inputs, and refuses the wrong ones."""
    if torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    is_plain = inputs.is_cpu and inputs.dtype == torch.float32 and inputs.layout == torch.strided
    return is_plain and not inputs.is_nested and inputs.numel() > 0 and inputs.shape[axis:][:1] == (features,)


class DropInLinear(TiedLinear):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.transforms and _suits_kernels(inputs, -1, self.in_features):
            return super().forward(inputs)
        return functional.linear(inputs, self.weight, self.bias)


class DropInConv2d(TiedConv2d):
    """Its outputs have the memory order of its inputs, since models call `view` on them."""

    def __init__(self, in_channels: int, out_channels: int, structure: Structure, **options: Any) -> None:
        super().__init__(in_channels, out_channels, structure, **options)
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, self.positions

    def forward(self, images: Tensor) -> Tensor:
        if self.transforms and _suits_kernels(images, -3, self.in_features):
            channels_last = images.movedim(-3, -1).is_contiguous() and not images.is_contiguous()
            outputs = super().forward(images)
            return outputs if channels_last else outputs.contiguous()
        return functional.conv2d(images, self.weight.contiguous(), self.bias, self.stride, self.padding)


def _obstacle(layer: Plain, owners: Counter[int]) -> str | None:
    """Why a layer cannot be tied. `owners` counts the modules that hold each parameter, by its id."""
    if any(map(is_lazy, layer.parameters())):
        return "it is lazy, and has not run yet"
    if type(layer) not in (nn.Linear, nn.Conv2d):  # as in nn.MultiheadAttention, or with a parametrisation
        return f"it is a subclass, {type(layer).__name__}"
    if layer._forward_pre_hooks or layer._forward_hooks or layer._backward_pre_hooks or layer._backward_hooks:
        return "it has hooks"
    if owners[id(layer.weight)] > 1:
        return "it shares its weight"
    if not layer.weight.is_floating_point() or not layer.weight.numel():
        return "its weight holds no real numbers"
    if isinstance(layer, nn.Conv2d):
        for setting, plain in (("groups", 1), ("dilation", (1, 1)), ("padding_mode", "zeros")):
            if getattr(layer, setting) != plain:
                return f"it has {setting}={getattr(layer, setting)}"
    return None


def _spared_by_rule(layers: dict[str, Plain]) -> dict[str, str]:
    names = list(layers)
    sizes = [sum(part.numel() for part in layer.parameters() if not is_lazy(part)) for layer in layers.values()]
    spared = {name: "it is frozen" for name, layer in layers.items() if not layer.weight.requires_grad}
    if Plan([DENSE]).choose(sizes)[0] is None:
        spared[names[0]] = "it is the first layer, and small"
    return spared | {names[-1]: "it is the last layer"}


def choose(model: nn.Module, names: Sequence[str] | None) -> tuple[dict[str, Plain], dict[str, str]]:
    """The layers to tie, and for each of the others the reason why not."""
    if tied_layers(model):
        raise ValueError("the model already has tied layers; apply GST once")
    layers = {name: module for name, module in model.named_modules() if name and isinstance(module, Plain)}
    if not layers:
        raise ValueError("the model has no nn.Linear or nn.Conv2d inside it; put a lone layer in an nn.Sequential")
    owners = Counter(id(part) for module in model.modules() for part in module.parameters(recurse=False))
    obstacles = {name: reason for name, layer in layers.items() if (reason := _obstacle(layer, owners))}
    if names is None:
        spared = _spared_by_rule(layers) | obstacles
    elif isinstance(names, str) or not (names := list(names)):
        raise ValueError(f"layers must be a list of one or more names, got {names!r}")
    else:
        for name in names:
            if name not in layers:
                raise ValueError(f"layers: {name!r} names no nn.Linear or nn.Conv2d; {suggest(str(name), layers)}")
            if name in obstacles:
                raise ValueError(f"layers: {name!r} cannot be tied: {obstacles[name]}")
        spared = {name: "it is not in layers" for name in layers if name not in names}
    if len(spared) == len(layers):
        raise ValueError(f"no layer is left to tie: {spared}; name some with layers=[…]")
    return {name: layer for name, layer in layers.items() if name not in spared}, spared


@torch.no_grad()
def _tied(plain: Plain, structure: Structure, pretrained: bool) -> TiedLayer:
    weight = plain.weight
    outputs, inputs, *kernel = weight.shape
    layer: TiedLayer
    if isinstance(plain, nn.Conv2d):
        geometry = {"kernel": plain.kernel_size, "stride": plain.stride, "padding": plain.padding}
        layer = DropInConv2d(inputs, outputs, structure, fast_path=True, **geometry)
    else:
        layer = DropInLinear(inputs, outputs, structure, fast_path=True)
    layer.to(weight.device, weight.dtype).train(plain.training)
    if pretrained:
        sums = tying.group_sums(weight.double().movedim((0, 1), (-2, -1)), structure)
        layer.values.copy_(sums / layer.group_sizes().clamp(min=1))
    else:
        # A fresh value's mean square is 1 / (3 · fan-in). The model's own initialisation may have chosen another.
        layer.values.mul_((weight.float().square().mean() * 3 * inputs * math.prod(kernel)).sqrt())
    layer.values.requires_grad_(weight.requires_grad)
    layer.bias = plain.bias
    return layer


def replace(model: nn.Module, plain: Plain, structure: Structure, pretrained: bool) -> TiedLayer:
    """Under every name that the layer has. The bias stays the same parameter."""
    layer = _tied(plain, structure, pretrained)
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module is plain:
            parent, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(parent), attribute, layer)
    return layer
