"""A policy as an ONNX graph, over the plain weights of `export`."""

from typing import Any, assert_never

import numpy as np

from gst_cli import __version__
from gst_cli.base.errors import InputError, require
from gst_cli.base.spaces import Spaces, image_axes
from gst_cli.nets import description as ops
from gst_cli.nets.description import NORM_EPSILON, Place
from gst_cli.policy import export, normalizer
from gst_cli.policy.file import Policy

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


def _add_operation(chain: _Chain, place: Place) -> None:
    operation, name = place.operation, f"layers.{place.name}"
    weights = [f"{name}.weight", *[f"{name}.bias"] * getattr(operation, "bias", True)]
    match operation:
        case ops.Linear():
            chain.add("Gemm", *weights, transB=1)
        case ops.Conv():
            chain.add("Conv", *weights, strides=[operation.stride] * 2, pads=[operation.padding] * 4)
        case ops.BatchNorm() | ops.ChannelNorm():
            statistics = f"{name}.running_mean", f"{name}.running_var"
            chain.add("BatchNormalization", *weights, *statistics, epsilon=NORM_EPSILON)
        case ops.RMSNorm():
            _add_rms_norm(chain, weights[0])
        case ops.ReLU():
            chain.add("Relu")
        case ops.MaxPool():
            chain.add("MaxPool", kernel_shape=[operation.kernel] * 2, strides=[operation.stride] * 2)
        case ops.AveragePool():
            chain.add("GlobalAveragePool")
        case ops.Flatten():
            chain.add("Transpose", perm=[0, 2, 3, 1])
            chain.add("Flatten")
        case ops.Residual():
            _add_residual(chain, place)
        case ops.Encode():
            raise InputError("a policy with image encoders cannot be exported")
        case ops.Dropout():
            pass
        case _:
            assert_never(operation)
    if getattr(operation, "relu", False):
        chain.add("Relu")


def _add_rms_norm(chain: _Chain, gain: str) -> None:
    start = chain.latest
    chain.add("Mul", start)
    chain.add("ReduceMean", axes=[1])
    chain.add("Add", np.array(NORM_EPSILON, np.float32))
    chain.add("Sqrt")
    root, chain.latest = chain.latest, start
    chain.add("Div", root)
    chain.add("Mul", gain)


def _add_residual(chain: _Chain, block: Place) -> None:
    start = chain.latest
    for place in block.inner:
        _add_operation(chain, place)
    result, chain.latest = chain.latest, start
    if extra := block.outputs[0] - block.inputs[0]:
        chain.add("MaxPool", kernel_shape=[1, 1], strides=[2, 2])
        chain.add("Pad", np.array([0, 0, 0, 0, 0, extra, 0, 0]))
    chain.add("Add", result)
    if len(block.inputs) == 3:
        chain.add("Relu")


def _add_body(chain: _Chain, policy: Policy) -> None:
    network = policy.actor.architecture.network
    if policy.spaces.offset is not None:
        raise InputError("a policy whose observations have an offset cannot be exported")
    if pixels := network.pixels:
        chain.add("Transpose", perm=[0, *(axis + 1 for axis in image_axes(network.input_shape))])
        for kind, values in (("Sub", pixels.mean), ("Div", pixels.deviation)):
            chain.add(kind, 255 * np.array(values, np.float32)[:, None, None])
    else:
        chain.add("Reshape", np.array([-1, network.input_size]))
    if policy.actor.normalizer is not None:
        chain.add("Sub", "observation_mean")
        chain.add("Mul", "observation_scale")
        chain.add("Clip", *(np.array(sign * normalizer.CLIP, np.float32) for sign in (-1, 1)))
    for place in network.places:
        _add_operation(chain, place)


def _add_head(chain: _Chain, head: str, spaces: Spaces) -> None:
    if head == "categorical":
        chain.add("ArgMax", axis=1, keepdims=0)
        chain.add("Add", "action_low")
        return
    if head == "squashed":
        chain.add("Slice", np.array([0]), np.array([spaces.action_size]), np.array([1]))
    if head in ("tanh", "squashed"):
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
