"""Put tied layers in the place of a model's linear and convolutional ones."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.nn.utils import parametrize, prune

from gst_cli.base.errors import suggest
from gst_cli.compress import tying
from gst_cli.compress.dropin import DropIn, DropInConv1D, DropInConv2d, DropInLinear
from gst_cli.compress.layers import tied_layers
from gst_cli.compress.plan import Plan
from gst_cli.kernels.structures import DENSE, Structure

Plain = Any  # an nn.Linear, an nn.Conv2d or transformers' Conv1D
_KINDS = "nn.Linear, nn.Conv2d or Conv1D of transformers"


def _is_conv1d(kind: type) -> bool:
    """By name, since transformers is an extra."""
    return kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")


def _is_plain(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear | nn.Conv2d) or any(map(_is_conv1d, type(module).__mro__))


def _prunes_weight(hook: object) -> bool:
    return isinstance(hook, prune.BasePruningMethod) and hook._tensor_name == "weight"


def trained_weight(layer: Plain) -> Tensor:
    """What an optimiser holds, which has another name under torch.nn.utils.prune."""
    return layer.weight_orig if any(map(_prunes_weight, layer._forward_pre_hooks.values())) else layer.weight


def _obstacle(layer: Plain, owners: Counter[int]) -> str | None:
    """Why a layer cannot be tied. `owners` counts the modules that hold each parameter, by its id."""
    if any(map(is_lazy, layer.parameters())):
        return "it is lazy, and has not run yet"
    if type(layer) not in (nn.Linear, nn.Conv2d) and not _is_conv1d(type(layer)):
        return f"it is a subclass, {type(layer).__name__}"  # as in nn.MultiheadAttention, or with a parametrisation
    has_pre_hooks = not all(map(_prunes_weight, layer._forward_pre_hooks.values()))
    if has_pre_hooks or layer._forward_hooks or layer._backward_pre_hooks or layer._backward_hooks:
        return "it has hooks"
    if owners[id(trained_weight(layer))] > 1:
        return "it shares its weight"
    if not layer.weight.is_floating_point() or not layer.weight.numel():
        return "its weight holds no real numbers"
    if isinstance(layer, nn.Conv2d):
        for setting, plain in (("groups", 1), ("dilation", (1, 1)), ("padding_mode", "zeros")):
            if getattr(layer, setting) != plain:
                return f"it has {setting}={getattr(layer, setting)}"
    return None


def _of_other_kinds(model: nn.Module) -> Iterator[tuple[str, str]]:
    """The modules that hold a matrix but are no layer that can be tied, each with that reason."""
    for name, module in model.named_modules():
        if _is_plain(module) or isinstance(module, parametrize.ParametrizationList):
            continue
        has_matrix = any(is_lazy(part) or part.dim() > 1 for part in module.parameters(recurse=False))
        if has_matrix or parametrize.is_parametrized(module):
            yield name, f"its kind, {type(module).__name__}, has no tied form"


def _spared_by_rule(layers: dict[str, Plain]) -> dict[str, str]:
    names = list(layers)
    sizes = [sum(part.numel() for part in layer.parameters() if not is_lazy(part)) for layer in layers.values()]
    spared = {name: "it is frozen" for name, layer in layers.items() if not trained_weight(layer).requires_grad}
    follows_embedding = _is_conv1d(type(layers[names[0]]))
    if Plan([DENSE]).choose(sizes)[0] is None and not follows_embedding:
        spared[names[0]] = "it is the first layer, and small"
    return spared | {names[-1]: "it is the last layer"}


def choose(model: nn.Module, names: Sequence[str] | None) -> tuple[dict[str, Plain], dict[str, str]]:
    """The layers to tie, and for each of the others the reason why not."""
    if tied_layers(model):
        raise ValueError("the model already has tied layers; apply GST once")
    layers = {name: module for name, module in model.named_modules() if name and _is_plain(module)}
    if not layers:
        raise ValueError(f"the model has no {_KINDS} inside it; put a lone layer in an nn.Sequential")
    owners = Counter(id(part) for module in model.modules() for part in module.parameters(recurse=False))
    obstacles = {name: reason for name, layer in layers.items() if (reason := _obstacle(layer, owners))}
    obstacles |= _of_other_kinds(model)
    if names is None:
        spared = _spared_by_rule(layers) | obstacles
    elif isinstance(names, str) or not (names := list(names)):
        raise ValueError(f"layers must be a list of one or more names, got {names!r}")
    else:
        for name in names:
            if name in obstacles:
                raise ValueError(f"layers: {name!r} cannot be tied: {obstacles[name]}")
            if name not in layers:
                raise ValueError(f"layers: {name!r} names no {_KINDS}; {suggest(str(name), layers)}")
        spared = {name: "it is not in layers" for name in layers if name not in names} | obstacles
    if not (chosen := {name: layer for name, layer in layers.items() if name not in spared}):
        possible = [name for name in layers if name not in obstacles]
        raise ValueError(
            f"no layer is left to tie: {spared}" + f"; name some, as in layers={possible}" * bool(possible)
        )
    return chosen, spared


@torch.no_grad()
def _tied(plain: Plain, structure: Structure, pretrained: bool) -> DropIn:
    trained = trained_weight(plain)
    weight = trained if trained is plain.weight else trained * plain.weight_mask
    weight = weight.T if _is_conv1d(type(plain)) else weight
    outputs, inputs, *kernel = weight.shape
    layer: DropIn
    if isinstance(plain, nn.Conv2d):
        geometry = {"kernel": plain.kernel_size, "stride": plain.stride, "padding": plain.padding}
        layer = DropInConv2d(inputs, outputs, structure, fast_path=True, **geometry)
    elif isinstance(plain, nn.Linear):
        layer = DropInLinear(inputs, outputs, structure, fast_path=True)
    else:
        layer = DropInConv1D(inputs, outputs, structure, plain_type=type(plain), fast_path=True)
    layer.to(weight.device, weight.dtype).train(plain.training)
    if pretrained:
        matrix = weight.double().movedim((0, 1), (-2, -1))
        layer.values.copy_(tying.group_sums(matrix, structure) / layer.group_sizes().clamp(min=1))
        if weight.any():  # a layer of nothing but zeros was initialised so, not pruned
            layer.mask = tying.group_sums(matrix.abs(), structure) != 0
    else:
        # A fresh value's mean square is 1 / (3 · fan-in). The model's own initialisation may have chosen another.
        layer.values.mul_((weight.float().square().mean() * 3 * inputs * math.prod(kernel)).sqrt())
    layer.values.requires_grad_(trained.requires_grad)
    layer.bias = plain.bias
    return layer


def replace(model: nn.Module, plain: Plain, structure: Structure, pretrained: bool) -> DropIn:
    """Under every name that the layer has. The bias stays the same parameter."""
    layer = _tied(plain, structure, pretrained)
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module is plain:
            parent, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(parent), attribute, layer)
    return layer
