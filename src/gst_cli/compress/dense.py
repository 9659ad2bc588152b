"""From a model with tied layers back to plain ones, for whatever knows nothing of GST."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gst_cli.compress.dropin import DropIn


@torch.no_grad()
def _weight(layer: DropIn, values: Tensor) -> Tensor:
    return layer.as_weight(values).clone(memory_format=torch.contiguous_format)


def to_dense(model: nn.Module) -> nn.Module:
    """A deep copy in which each tied layer is a plain one with the same weights."""
    copies: dict[int, Any] = {}
    for module in model.modules():
        if isinstance(module, DropIn):
            with torch.device("meta"):  # which draws no random numbers
                plain: Any = module.blank().train(module.training)
            plain.weight = nn.Parameter(_weight(module, module.values), module.values.requires_grad)
            plain.bias = copy.deepcopy(module.bias, copies)
            copies[id(module)] = plain
        for value in vars(module).values():
            if isinstance(value, Tensor) and not value.is_leaf:  # a weight that a hook computes; deepcopy refuses it
                copies[id(value)] = value.detach().clone()
    dense = copy.deepcopy(model, copies)
    for module in dense.modules():
        if getattr(vars(module).get("save_pretrained"), "func", None) is _save_pretrained:
            del module.save_pretrained
    return dense


def _save_pretrained(model: Any, *args: Any, state_dict: Mapping[str, Tensor] | None = None, **options: Any) -> Any:
    state = dict(model.state_dict() if state_dict is None else state_dict)
    for name, layer in model.named_modules(remove_duplicate=False):
        if isinstance(layer, DropIn) and f"{name}.values" in state:
            state[f"{name}.weight"] = _weight(layer, state.pop(f"{name}.values"))
            state.pop(f"{name}.mask", None)
    return type(model).save_pretrained(model, *args, state_dict=state, **options)


def save_as_dense(model: nn.Module) -> None:
    """Make transformers' `save_pretrained` write plain weights. It would load any others as random ones."""
    for module in model.modules():
        if any(kind.__name__ == "PreTrainedModel" for kind in type(module).__mro__):
            vars(module)["save_pretrained"] = functools.partial(_save_pretrained, module)
