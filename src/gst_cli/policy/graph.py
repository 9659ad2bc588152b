"""A policy as an ONNX graph, over the plain weights of `export`."""

from typing import Any

import numpy as np
from torch import nn

from gst_cli import __version__
from gst_cli.compress import convnet
from gst_cli.compress.layers import TiedConv2d, TiedLinear
from gst_cli.errors import require
from gst_cli.policy import export, normalizer
from gst_cli.policy.file import Policy
from gst_cli.spaces import Spaces, image_axes

_OPSET, _IR_VERSION = 13, 7  # old enough for most embedded runtimes


class _Chain:
    """Each node takes the result of the one before it, then its own operands: names, or arrays to store."""

    def __init__(self, helper: Any, weights: dict[str, np.ndarray]) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[str, np.ndarray] = {}
        self.latest = "observation"
        self._helper, self._weights = helper, weights

    def add(self, kind: str, *operands: str | np.ndarray, **attributes: Any) -> None:
        names = [
            given if isinstance(given, str) else f"{kind}{len(self.nodes)}_{n}" for n, given in enumerate(operands)
        ]
        for name, given in zip(names, operands, strict=True):
            if not isinstance(given, str) or name in self._weights:
                self.constants[name] = self._weights[name] if isinstance(given, str) else given
        inputs, self.latest = [self.latest, *names], f"hidden{len(self.nodes) + 1}"
        self.nodes.append(self._helper.make_node(kind, inputs, [self.latest], **attributes))


def _add_module(chain: _Chain, name: str, module: nn.Module) -> None:
    match module:
        case TiedLinear():
            chain.add("Gemm", f"{name}.weight", f"{name}.bias", transB=1)
        case TiedConv2d():
            bias = [] if module.bias is None else [f"{name}.bias"]
            chain.add("Conv", f"{name}.weight", *bias, strides=module.stride, pads=2 * module.padding)
        case nn.BatchNorm2d():
            parts = (f"{name}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
            chain.add("BatchNormalization", *parts, epsilon=module.eps)
        case nn.ReLU():
            chain.add("Relu")
        case nn.MaxPool2d():
            chain.add("MaxPool", kernel_shape=[module.kernel_size] * 2, strides=[module.stride] * 2)
        case nn.AdaptiveAvgPool2d():
            chain.add("GlobalAveragePool")
        case convnet.Flatten():
            chain.add("Transpose", perm=[0, 2, 3, 1])
            chain.add("Flatten")
        case convnet.Residual():
            _add_residual(chain, name, module)
        case _:
            assert isinstance(module, convnet.Dropout)


def _add_residual(chain: _Chain, name: str, block: convnet.Residual) -> None:
    start, first = chain.latest, block[0]
    for inner, module in block.named_children():
        _add_module(chain, f"{name}.{inner}", module)
    result, chain.latest = chain.latest, start
    assert isinstance(first, TiedConv2d)
    if extra := first.out_features - first.in_features:
        chain.add("MaxPool", kernel_shape=[1, 1], strides=[2, 2])
        chain.add("Pad", np.array([0, 0, 0, 0, 0, extra, 0, 0]))
    chain.add("Add", result)
    chain.add("Relu")


def _add_body(chain: _Chain, policy: Policy) -> None:
    body = policy.actor.body
    if isinstance(body, convnet.ConvNet):
        mean, deviation = (255 * np.array(values, np.float32)[:, None, None] for values in convnet.PIXELS[body.kind])
        chain.add("Transpose", perm=[0, *(axis + 1 for axis in image_axes(body.image_shape))])
        chain.add("Sub", mean)
        chain.add("Div", deviation)
    else:
        chain.add("Reshape", np.array([-1, policy.spaces.observation_size]))
    if policy.actor.normalizer is not None:
        chain.add("Sub", "observation_mean")
        chain.add("Mul", "observation_scale")
        chain.add("Clip", *(np.array(sign * normalizer.CLIP, np.float32) for sign in (-1, 1)))
    for name, module in body.named_children():
        _add_module(chain, f"layers.{name}", module)
        if not isinstance(body, convnet.ConvNet) and module is not body.layers[-1]:
            chain.add("Relu")


def _add_head(chain: _Chain, head: str, spaces: Spaces) -> None:
    if head == "categorical":
        chain.add("ArgMax", axis=1, keepdims=0)
        chain.add("Add", "action_low")
        return
    if head == "tanh":
        chain.add("Tanh")
    low, high = (bound.ravel().astype(np.float32) for bound in (spaces.low, spaces.high))
    chain.add("Mul", (high - low) / 2)
    chain.add("Add", (high + low) / 2)
    chain.add("Max", "action_low")
    chain.add("Min", "action_high")
    chain.add("Reshape", np.array([-1, *spaces.low.shape]))


def to_onnx(policy: Policy) -> bytes:
    """From `observation` [batch, …] to `action` [batch, …] in the task's bounds, and to a choice's `logits`."""
    onnx = require("onnx", "command=export")
    helper, types, spaces = onnx.helper, onnx.TensorProto, policy.spaces
    chain = _Chain(helper, export.plain_arrays(policy))
    _add_body(chain, policy)
    outputs = [("action", types.INT64 if spaces.discrete else types.FLOAT, spaces.low.shape)]
    if spaces.discrete:
        chain.latest = chain.nodes[-1].output[0] = "logits"
        outputs.append(("logits", types.FLOAT, (spaces.action_size,)))
    _add_head(chain, policy.actor.head, spaces)
    chain.nodes[-1].output[0] = "action"

    ends = [
        helper.make_tensor_value_info(name, kind, ["batch", *shape])
        for name, kind, shape in [("observation", types.FLOAT, spaces.observation_shape), *outputs]
    ]
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in chain.constants.items()]
    model = helper.make_model(
        helper.make_graph(chain.nodes, "policy", ends[:1], ends[1:], initializers),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="gst-run",
        producer_version=__version__,
    )
    helper.set_model_props(model, export.metadata(policy))
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()
