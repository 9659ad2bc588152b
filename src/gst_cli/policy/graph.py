"""A policy as an ONNX graph. The file holds the stored values, and the graph expands them."""

from typing import Any, assert_never

import numpy as np

from gst_cli import __version__
from gst_cli.base.errors import require
from gst_cli.base.spaces import Spaces, image_axes
from gst_cli.nets import description as ops
from gst_cli.nets.description import NORM_EPSILON, Pixels, Place, Shape
from gst_cli.policy import export, label
from gst_cli.policy.architecture import CLIP
from gst_cli.policy.matrix import Matrix, mask_pays, words
from gst_cli.policy.runtime import Policy

_OPSET, _IR_VERSION = 13, 7  # old enough for most embedded runtimes


class _Chain:
    """Each node takes the result of the one before it, then its own operands: names, or arrays to store."""

    def __init__(self, onnx: Any, policy: Policy, expand: bool) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self.latest = "observation"
        self.policy, self.expand, self.types = policy, expand, onnx.TensorProto
        self._onnx, self._weights = onnx, export.plain_arrays(policy)

    def store(self, array: np.ndarray, name: str | None = None) -> str:
        name = name or f"c{len(self.constants)}"
        self.constants[name] = self._onnx.numpy_helper.from_array(array, name)
        if array.dtype == np.uint16:  # the bits of bf16
            self.constants[name].data_type = self.types.BFLOAT16
        return name

    def add(self, kind: str, *operands: str | np.ndarray, **attributes: Any) -> None:
        names = [given if isinstance(given, str) else self.store(given) for given in operands]
        for name in names:
            if name in self._weights:
                self.store(self._weights[name], name)
        inputs, self.latest = [self.latest, *names], f"h{len(self.nodes) + 1}"
        self.nodes.append(self._onnx.helper.make_node(kind, inputs, [self.latest], **attributes))


def _add_stored_values(chain: _Chain, name: str, values: np.ndarray) -> None:
    """Leaves the flat values as float32, with their zeros."""
    kept, precision = values != 0, chain.policy.precision
    is_masked = mask_pays(int(kept.sum()), kept.size, precision)
    chain.latest = chain.store(words(np.append(0, values[kept]) if is_masked else values, precision), f"{name}.values")
    if precision != "fp32":
        chain.add("Cast", to=chain.types.FLOAT)
    if is_masked:  # a kept value's place is the count of set bits up to its own; a pruned one's is 0
        survivors = chain.latest
        chain.latest = chain.store(np.packbits(kept, bitorder="little")[:, None], f"{name}.mask")
        chain.add("Cast", to=chain.types.INT32)
        chain.add("Div", 2 ** np.arange(8, dtype=np.int32))
        chain.add("Mod", np.array(2, np.int32))
        chain.add("Reshape", np.array([-1]))
        if kept.size % 8:
            chain.add("Slice", np.array([0]), np.array([kept.size]))
        bits = chain.latest
        chain.add("CumSum", np.array(0))
        chain.add("Mul", bits)
        places, chain.latest = chain.latest, survivors
        chain.add("Gather", places)


def _weight(chain: _Chain, name: str, matrix: Matrix) -> str:
    """The name of [out, in, *positions]. Its nodes take only constants, so a runtime runs them once, when it loads."""
    if chain.expand:
        return f"{name}.weight"
    start, block = chain.latest, matrix.structure.block
    count, *_, in_width, out_width = matrix.values.shape
    _add_stored_values(chain, name, matrix.values.ravel())
    chain.add("Reshape", np.array([count, -1, in_width, out_width]))
    chain.add("Gather", np.array(matrix.structure.index, np.int32))  # [out slice, in slice, position, in/B, out/B]
    chain.add("Transpose", perm=[0, 4, 1, 3, 2])
    chain.add("Reshape", np.array([block * out_width, block * in_width, *matrix.positions]))
    if matrix.inputs % block or matrix.outputs % block:
        chain.add("Slice", np.array([0, 0]), np.array([matrix.outputs, matrix.inputs]))
    weight, chain.latest = chain.latest, start
    return weight


def _add_operation(chain: _Chain, place: Place) -> None:
    operation, name = place.operation, f"layers.{place.name}"
    weights = [f"{name}.weight", *[f"{name}.bias"] * getattr(operation, "bias", True)]
    if matrix := chain.policy.matrices.get(place.name):
        weights[0] = _weight(chain, name, matrix)
    match operation:
        case ops.Linear():
            chain.add("Gemm", *weights, transB=1)
        case ops.Conv():
            chain.add("Conv", *weights, strides=[operation.stride] * 2, pads=[operation.padding] * 4)
        case ops.BatchNorm() if place.name == "0":
            # A runtime folds the mean into the bias, which loses the digits of an input that hardly varies.
            chain.add("Sub", f"{name}.running_mean")
            chain.add("Mul", chain.policy.norm_scales[place.name])
            chain.add("Add", f"{name}.bias")
        case ops.BatchNorm() | ops.ChannelNorm():
            statistics = f"{name}.running_mean", f"{name}.running_var"
            chain.add("BatchNormalization", *weights, *statistics, epsilon=NORM_EPSILON)
        case ops.RMSNorm():
            _add_rms_norm(chain, weights[0])
        case ops.ReLU():
            chain.add("Relu")
        case ops.MaxPool():
            sizes = {"kernel_shape": [operation.kernel] * 2, "strides": [operation.stride] * 2}
            chain.add("MaxPool", **sizes, pads=[operation.padding] * 4)
        case ops.AveragePool():
            chain.add("GlobalAveragePool")
        case ops.Flatten():
            chain.add("Transpose", perm=[0, 2, 3, 1])
            chain.add("Flatten")
        case ops.Residual():
            _add_residual(chain, place)
            if len(place.inputs) == 3 and not operation.preactivated:
                chain.add("Relu")
        case ops.Dropout() | ops.Encode():  # an encoder has been added already, by `_add_features`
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


def _add_image(chain: _Chain, shape: Shape, pixels: Pixels) -> None:
    chain.add("Transpose", perm=[0, *(axis + 1 for axis in image_axes(shape))])
    for kind, values in (("Sub", pixels.mean), ("Div", pixels.deviation)):
        chain.add(kind, 255 * np.array(values, np.float32)[:, None, None])


def _add_features(chain: _Chain, policy: Policy) -> None:
    """Of an observation that is not one image."""
    chain.add("Reshape", np.array([-1, policy.spaces.observation_size]))
    if policy.spaces.offset is not None:
        chain.add("Sub", "observation_offset")
        chain.add("Cast", to=chain.types.FLOAT)
    whole, parts, segments = chain.latest, [], policy.architecture.segments
    for columns, statistics, encoder, image_shape in segments:
        chain.latest = whole
        if len(segments) > 1:
            chain.add("Slice", np.array([columns.start]), np.array([columns.stop]), np.array([1]))
        if image_shape:
            chain.add("Reshape", np.array([-1, *image_shape]))
            _add_image(chain, image_shape, Pixels())
        elif policy.architecture.normalized:
            chain.add("Sub", policy.weights["normalizer.mean"][statistics])
            chain.add("Mul", policy.weights["normalizer.scale"][statistics])
            chain.add("Clip", *(np.array(sign * CLIP, np.float32) for sign in (-1, 1)))
        for place in encoder.inner if encoder else ():
            _add_operation(chain, place)
        parts.append(chain.latest)
    if len(parts) > 1:
        chain.latest = parts[0]
        chain.add("Concat", *parts[1:], axis=1)


def _add_body(chain: _Chain, policy: Policy) -> None:
    network = policy.architecture.network
    if network.pixels:
        _add_image(chain, network.input_shape, network.pixels)
    else:
        _add_features(chain, policy)
    for place in policy.architecture.trunk:
        _add_operation(chain, place)


def _add_choices(chain: _Chain, spaces: Spaces) -> None:
    """Each choice's logits become a row of a table. A short row repeats its last, and the first of equals wins."""
    counts = np.array(spaces.choices)[:, None]
    starts = np.cumsum(counts, axis=0) - counts
    chain.add("Gather", starts + np.minimum(np.arange(counts.max()), counts - 1), axis=1)
    chain.add("ArgMax", axis=2, keepdims=0)
    chain.add("Add", "action_low")
    chain.add("Reshape", np.array([-1, *spaces.low.shape]))


def _add_head(chain: _Chain, head: str, spaces: Spaces) -> None:
    if spaces.choices:
        _add_choices(chain, spaces)
        return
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


def to_onnx(policy: Policy, *, expand: bool = False) -> bytes:
    """From `observation` [batch, …] to `action` [batch, …] in the task's bounds, and to a choice's `logits`.

    With `expand`, the file holds dense matrices.
    """
    onnx = require("onnx", "command=export")
    helper, types, spaces = onnx.helper, onnx.TensorProto, policy.spaces
    chain = _Chain(onnx, policy, expand)
    _add_body(chain, policy)
    outputs = [("action", types.INT64 if spaces.discrete else types.FLOAT, spaces.low.shape)]
    if spaces.discrete:
        chain.latest = chain.nodes[-1].output[0] = "logits"
        outputs.append(("logits", types.FLOAT, (spaces.action_size,)))
    _add_head(chain, policy.head, spaces)
    chain.nodes[-1].output[0] = "action"

    observed = types.DOUBLE if spaces.offset is not None else types.FLOAT
    ends = [
        helper.make_tensor_value_info(name, kind, ["batch", *shape])
        for name, kind, shape in [("observation", observed, spaces.observation_shape), *outputs]
    ]
    model = helper.make_model(
        helper.make_graph(chain.nodes, "policy", ends[:1], ends[1:], list(chain.constants.values())),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="gst-run",
        producer_version=__version__,
    )
    helper.set_model_props(model, export.metadata(policy) | {label.KEY: label.encode(policy)})
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()
