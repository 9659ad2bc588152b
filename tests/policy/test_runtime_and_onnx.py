import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from hypothesis import given, settings

import policies
from gst_cli.nets import catalogue
from gst_cli.policy import export, graph


def assert_both_act_as_pytorch(sample, expand=False):
    policy, model = sample.policy, graph.to_onnx(sample.policy, expand=expand)
    scale = max(np.abs(sample.outputs).max(), 1)
    np.testing.assert_allclose(policy.outputs(sample.rows), sample.outputs, atol=1e-5 * scale)
    np.testing.assert_allclose(policy(sample.observations), sample.actions, atol=1e-4 * scale)
    given = {"observation": sample.observations.astype("f4" if policy.spaces.offset is None else "f8")}
    actions, *logits = onnxruntime.InferenceSession(model).run(None, given)
    np.testing.assert_allclose(actions, sample.actions, atol=1e-4 * scale)
    if policy.spaces.discrete:
        np.testing.assert_allclose(logits[0], sample.outputs, atol=1e-5 * scale)


@pytest.mark.parametrize("kind", policies.KINDS)
def test_numpy_and_onnx_act_as_pytorch_does(kind):
    sample = policies.KINDS[kind]()
    assert_both_act_as_pytorch(sample)
    assert_both_act_as_pytorch(sample, expand=True)
    plain = safetensors.numpy.load(export.to_safetensors(sample.policy))
    for name in sample.policy.matrices:
        layer = sample.policy.actor.body.get_submodule(name)
        np.testing.assert_array_equal(plain[f"layers.{name}.weight"], layer.weight)


@settings(max_examples=30)
@given(policies.for_vectors())
def test_they_do_so_for_any_sizes_and_sparsity(sample):
    assert_both_act_as_pytorch(sample)


def test_large_batch_acts_as_its_rows_do():
    sample = policies.KINDS["nature"]()
    outputs = sample.policy.outputs(np.tile(sample.rows, (30, 1)))
    np.testing.assert_allclose(outputs, np.tile(sample.outputs, (30, 1)), atol=1e-4)


def test_onnx_of_a_humanoid_stays_small_unless_it_is_expanded():
    network = catalogue.mlp(348, [256, 256], 17).with_structures(["block2_friendly_block4"] * 2 + ["dense"])
    sample = policies.sample(network, sparsities=(0.9, 0.9, 0))
    assert len(graph.to_onnx(sample.policy)) < 1.3 * len(sample.data)
    expanded = onnx.load_from_string(graph.to_onnx(sample.policy, expand=True)).graph
    assert [node.input[1] for node in expanded.node if node.op_type == "Gemm"] == [f"layers.{n}.weight" for n in "012"]
