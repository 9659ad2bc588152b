import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gst_cli.compress import pruning
from gst_cli.compress.optim import Adam
from gst_cli.compress.plan import Plan
from gst_cli.compress.trainee import Trainee
from gst_cli.kernels import linear, sparse
from gst_cli.kernels.bases import BASES
from gst_cli.kernels.structures import BLOCK2_FRIENDLY_BLOCK4, CIRCULANT, DENSE, STRUCTURES
from gst_cli.nets.products import live_blocks
from gst_cli.nets.recorder import tile_width
from harness import TESTS, mlp

every_fast_structure = pytest.mark.parametrize("structure", BASES, ids=lambda structure: structure.name)


def assert_near(ours, reference, summed_rows=1):
    """Rounding grows with the terms of a sum, also where they cancel."""
    reference = np.asarray(reference)
    np.testing.assert_allclose(
        ours, reference, rtol=0, atol=2e-5 * np.abs(reference).max(initial=0.05 * summed_rows**0.5)
    )


def assert_matches_autograd(structures, sizes, rows, features, spare_columns=0, sparsity=0, regrows=False):
    generator = torch.Generator().manual_seed(rows)
    network = mlp(sizes, structures, generator=generator, regrows=regrows)
    assert network.runs_fast
    for layer in network.layers if sparsity else ():
        pruning.prune(Trainee(network, Adam(network, 1), Plan(whole_blocks=True)), layer, sparsity)
    reference = copy.deepcopy(network).double()
    inputs = torch.randn(rows, sizes[0] + spare_columns, generator=generator)
    inputs[:, sizes[0] :] = torch.nan
    upstream = torch.randn(rows, sizes[-1], generator=generator)
    exact_inputs = inputs[:, : sizes[0]].double().requires_grad_()
    expected = reference(exact_inputs)
    expected.backward(upstream.double())

    outputs, pullback = network.trace(inputs.numpy())
    assert_near(outputs, expected.detach())
    assert (network.infer(inputs.numpy()) == outputs).all()
    for layer in reference.layers if not regrows else ():
        if (alive := live_blocks(layer, tile_width(rows))) is not None:
            layer.values.grad *= torch.from_numpy(alive)
    for gradient, parameter in zip(pullback.to_weights(upstream.numpy()), reference.parameters(), strict=True):
        assert_near(gradient, parameter.grad, rows)
    assert_near(pullback.to_inputs(upstream.numpy(), features), exact_inputs.grad[:, features.start : features.stop])


@every_fast_structure
@given(
    sizes=st.lists(st.integers(1, 90), min_size=2, max_size=4),
    tied=st.lists(st.booleans(), min_size=3, max_size=3),
    rows=st.integers(1, 150),
    ends=st.tuples(st.floats(0, 1), st.floats(0, 1)),
    spare_columns=st.integers(0, 3),
)
@example(sizes=[365, 256, 256, 1], tied=[True, True, False], rows=256, ends=(348 / 365, 1), spare_columns=0)
@example(sizes=[17, 400, 300, 6], tied=[False, True, True], rows=100, ends=(0, 1), spare_columns=6)
@example(sizes=[1, 1, 1], tied=[True, False, True], rows=1, ends=(0, 1), spare_columns=0)
def test_outputs_and_gradients_match_the_reference(structure, sizes, tied, rows, ends, spare_columns):
    structures = [structure if tie else None for tie in tied[: len(sizes) - 1]]
    features = range(*sorted(round(end * sizes[0]) for end in ends))
    assert_matches_autograd(structures, sizes, rows, features, spare_columns)


@every_fast_structure
@settings(max_examples=10)
@given(
    sizes=st.lists(st.integers(1, 90), min_size=2, max_size=3),
    tiles=st.integers(1, 3),
    missing_rows=st.integers(0, 3),
    sparsity=st.floats(0.6, 1),
    ends=st.tuples(st.floats(0, 1), st.floats(0, 1)),
    regrows=st.booleans(),
)
@example(sizes=[365, 256, 256], tiles=2, missing_rows=0, sparsity=0.8, ends=(348 / 365, 1), regrows=False)
def test_layers_that_skip_pruned_blocks_match_the_reference(
    structure, sizes, tiles, missing_rows, sparsity, ends, regrows
):
    features, rows = range(*sorted(round(end * sizes[0]) for end in ends)), tiles * sparse.WIDTH - missing_rows
    assert_matches_autograd([structure] * (len(sizes) - 1), sizes, rows, features, sparsity=sparsity, regrows=regrows)


def test_passes_follow_a_mask_that_is_replaced_or_loaded_and_weights_that_move():
    network, inputs = mlp((40, 48), [BLOCK2_FRIENDLY_BLOCK4]), torch.randn(sparse.WIDTH, 40)
    unpruned, layer = copy.deepcopy(network.state_dict()), network.layers[0]
    trainee = Trainee(network, Adam(network, 1e-3), Plan(whole_blocks=True))
    for change, skips in (
        (lambda: None, False),
        (lambda: pruning.prune(trainee, layer, 0.8), True),
        (lambda: network.load_state_dict(unpruned), False),
        (lambda: setattr(layer.values, "data", 2 * layer.values.data), False),
    ):
        change()
        assert (live_blocks(layer, sparse.WIDTH) is not None) == skips
        for each in (network, copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
            assert_near(each.infer(inputs.numpy()), network(inputs).detach())


def test_two_traces_of_one_network_keep_their_own_activations():
    network, batches = mlp((5, 9, 2), [CIRCULANT[2], None]), torch.randn(2, 7, 5)
    for batch, (outputs, pullback) in zip(batches, [network.trace(batch.numpy()) for batch in batches], strict=True):
        expected = torch.autograd.grad(network(batch).square().sum() / 2, network.layers[0].values)
        assert_near(pullback.to_weights(outputs)[0], expected[0])


@pytest.mark.parametrize("structure", STRUCTURES.values(), ids=STRUCTURES)
@pytest.mark.parametrize("fast_path", [True, False])
def test_optimiser_steps_match_pytorch_on_the_reference_layers(structure, fast_path):
    network = mlp((13, 22, 18, 3), [structure, structure, None], fast_path=fast_path)
    trainee = Trainee(network, Adam(network, 1e-2, weight_decay=0.1, fast_path=fast_path), with_target=True)
    pruning.prune(trainee, network.layers[1], 0.5)
    reference = copy.deepcopy(network)
    target = [parameter.detach().clone() for parameter in reference.parameters()]
    theirs = torch.optim.AdamW(reference.parameters(), 1e-2, weight_decay=0.1)
    for _ in range(10):
        inputs, wanted = torch.randn(64, 13), torch.randn(64, 3)
        outputs, pullback = network.trace(inputs.numpy())
        trainee.optimizer.step(pullback.to_weights(2 * (outputs - wanted.numpy())))
        trainee.update_target(0.25)
        theirs.zero_grad()
        (reference(inputs) - wanted).square().sum().backward()
        for layer in reference.layers[:2]:
            layer.values.grad *= layer.mask
        theirs.step()
        target = [0.75 * old + 0.25 * new.detach() for old, new in zip(target, reference.parameters(), strict=True)]
    torch.testing.assert_close(list(network.parameters()), list(reference.parameters()), rtol=0, atol=2e-5)
    torch.testing.assert_close(list(trainee.target.parameters()), target, rtol=0, atol=2e-5)


def test_nan_is_not_hidden_by_relu():
    assert np.isnan(mlp((4, 8, 1), [CIRCULANT[2], None]).infer(np.full((1, 4), np.nan, np.float32))).all()


def test_decayed_moments_become_zero_and_never_denormal():
    network = mlp((2, 2), [None])
    optimizer = Adam(network, 1e-3)
    optimizer.step([torch.ones_like(parameter) for parameter in network.parameters()])
    for _ in range(850):  # 0.1 × 0.9⁸⁵⁰ would be a denormal
        optimizer.step([torch.zeros_like(parameter) for parameter in network.parameters()])
    assert not any(slot.moments["mean"].any() for slot in optimizer.slots.values())


def test_wrong_shapes_never_reach_a_kernel():
    network = mlp((4, 8, 2), [CIRCULANT[2], None])
    with pytest.raises(ValueError, match="rows of 4 inputs"):
        network.infer(np.zeros((1, 3), np.float32))
    _, pullback = network.trace(np.zeros((5, 4), np.float32))
    with pytest.raises(ValueError, match="gradient of shape"):
        pullback.to_weights(np.zeros((6, 2), np.float32))
    with pytest.raises(ValueError, match="4 input features"):
        pullback.to_inputs(np.zeros((5, 2), np.float32), range(5))


def python(code, **environment):
    return subprocess.run([sys.executable, "-c", code], env=os.environ | environment, check=True, capture_output=True)


def test_a_second_process_loads_kernels_from_disk():
    code = """
from gst_cli.kernels import linear
from gst_cli.kernels.structures import DENSE
(step := linear.transforms(DENSE).outputs).compile()
print(sum(step.dispatcher.stats.cache_hits.values()))
"""
    linear.transforms(DENSE).outputs.compile()
    assert python(code).stdout == b"1\n"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names an x86 processor")
def test_kernels_are_right_with_narrower_vectors(tmp_path):
    code = f"""
import runpy, sys
sys.path.append({str(TESTS)!r})
from gst_cli.kernels import simd
from gst_cli.kernels.structures import CIRCULANT
assert (simd.LANES, simd.REGISTERS) == (4, 16)
check = runpy.run_path({__file__!r})["assert_matches_autograd"]
for sparsity in (0, 0.7):
    check([CIRCULANT[4]] * 2, (37, 70, 9), 95, range(31, 37), 0, sparsity)
"""
    python(code, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="+sse2", NUMBA_CACHE_DIR=str(tmp_path))
