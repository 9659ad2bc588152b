"""A policy as plain dense fp32 weights, for tools that know nothing of tied layers."""

import json

import numpy as np
import safetensors.numpy

from gst_cli import __version__
from gst_cli.errors import require
from gst_cli.policy import normalizer
from gst_cli.policy.file import Policy

FORMAT_VERSION = 1
_OPSET, _IR_VERSION = 13, 7  # old enough for most embedded runtimes


def _plain_arrays(policy: Policy) -> dict[str, np.ndarray]:
    arrays = {"action_low": policy.spaces.low.ravel(), "action_high": policy.spaces.high.ravel()}
    for number, layer in enumerate(policy.actor.body.layers):
        arrays[f"layers.{number}.weight"] = layer.expand(layer.values).numpy()
        arrays[f"layers.{number}.bias"] = layer.bias.numpy()
    if (statistics := policy.actor.normalizer) is not None:
        arrays |= {"observation_mean": statistics.mean.numpy(), "observation_scale": statistics.scale.numpy()}
    return {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}


def _metadata(policy: Policy) -> dict[str, str]:
    return {
        "format_version": str(FORMAT_VERSION),
        "env_id": policy.origin.env_id,
        "observation_shape": json.dumps(policy.spaces.observation_shape),
        "action_shape": json.dumps(policy.spaces.low.shape),
    }


def to_safetensors(policy: Policy) -> bytes:
    return safetensors.numpy.save(_plain_arrays(policy), _metadata(policy))


def to_onnx(policy: Policy) -> bytes:
    """From `observation` [batch, …] to `action` [batch, …] in the task's bounds."""
    onnx = require("onnx", "command=export")
    constants = _plain_arrays(policy)
    low, high = constants["action_low"], constants["action_high"]
    constants |= {
        "action_radius": (high - low) / 2,
        "action_centre": (high + low) / 2,
        "rows": np.array([-1, policy.spaces.observation_size]),
        "actions": np.array([-1, *policy.spaces.low.shape]),
    }
    steps: list[tuple[str, ...]] = [("Reshape", "rows")]  # each takes the one before it, then the named constants
    if policy.actor.normalizer is not None:
        constants |= {"floor": np.array(-normalizer.CLIP, np.float32), "ceiling": np.array(normalizer.CLIP, np.float32)}
        steps += [("Sub", "observation_mean"), ("Mul", "observation_scale"), ("Clip", "floor", "ceiling")]
    for number in range(len(policy.actor.body.layers)):
        steps += [("Gemm", f"layers.{number}.weight", f"layers.{number}.bias"), ("Relu",)]
    steps[-1] = ("Tanh",)
    steps += [("Mul", "action_radius"), ("Add", "action_centre"), ("Max", "action_low"), ("Min", "action_high")]
    steps += [("Reshape", "actions")]

    helper = onnx.helper
    names = ["observation", *(f"hidden{number}" for number in range(1, len(steps))), "action"]
    nodes = [
        helper.make_node(kind, [before, *operands], [after], **({"transB": 1} if kind == "Gemm" else {}))
        for (kind, *operands), before, after in zip(steps, names[:-1], names[1:], strict=True)
    ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])]
        for name, shape in (("observation", policy.spaces.observation_shape), ("action", policy.spaces.low.shape))
    )
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "policy", inputs, outputs, initializers),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="gst-run",
        producer_version=__version__,
    )
    helper.set_model_props(model, _metadata(policy))
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()
