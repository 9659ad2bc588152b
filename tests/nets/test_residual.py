import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from gst_cli.kernels.structures import STRUCTURES, XOR
from gst_cli.nets import catalogue
from gst_cli.nets.description import BatchNorm, Description, Linear
from gst_cli.nets.network import Network

every_structure = pytest.mark.parametrize("structure", STRUCTURES.values(), ids=STRUCTURES)


def make(sizes, structures, **options):
    description = catalogue.residual(sizes[0], sizes[1:-1], sizes[-1])
    covered = [structures[n % len(structures)] for n in range(len(description.layers) - 1)]
    generator = torch.Generator().manual_seed(sum(sizes))
    network = Network(description, [*covered, None], generator=generator, **options)
    for name, tensor in network.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(0.5 if "var" in name or "weight" in name else -1, 1.5, generator=generator)
    return network


def matrix_of(values, structure, inputs, outputs):
    """As docs/method.md defines it."""
    (i, r), (j, c) = np.divmod(np.arange(outputs), values.shape[2]), np.divmod(np.arange(inputs), values.shape[1])
    return values[np.array(structure.index)[i[:, None], j], c[None], r[:, None]]


def in_plain_pytorch(network, state, x, training):
    def linear(name, x):
        layer = network.get_submodule(name)
        weight = matrix_of(state[f"{name}.values"], layer.structure, layer.in_features, layer.out_features)
        return nn.functional.linear(x, weight, state.get(f"{name}.bias"))

    def norm(name, x):
        own = (state[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return nn.functional.batch_norm(x, *own, training, momentum=0.01)

    x, last = linear("1", norm("0", x)), len(network) - 1
    for n in range(2, last - 1):
        x = x + norm(f"{n}.3", linear(f"{n}.2", norm(f"{n}.1", linear(f"{n}.0", x)).relu())).relu()
    return linear(str(last), state[f"{last - 1}.weight"] * x / (x.square().mean(1, keepdim=True) + 1e-5).sqrt())


def assert_matches_plain_pytorch(network, rows, kept, features, training):
    state = {name: tensor.double() for name, tensor in network.state_dict().items()}
    trained = [state[name].requires_grad_() for name, _ in network.named_parameters()]
    random, inputs = np.random.default_rng(rows), network.description.input_size
    x = np.hstack((random.normal(1, 2, (rows, inputs)), np.full((rows, 2), np.nan))).astype(np.float32)
    exact = torch.tensor(x[:, :inputs], dtype=torch.float64, requires_grad=True)
    expected = in_plain_pytorch(network, state, exact, training)[kept]
    upstream = random.standard_normal(expected.shape, np.float32)
    by_inputs, *by_weights = torch.autograd.grad(expected, [exact, *trained], torch.tensor(upstream).double())

    def assert_near(ours, theirs):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=3e-4 * np.abs(np.asarray(theirs)).max(initial=1))

    outputs, pullback = network.trace(x, training=training, rows=kept)
    assert_near(outputs, expected.detach())
    for name, buffer in network.named_buffers():
        assert_near(buffer, state[name])
    for ours, theirs in zip(pullback.to_weights(upstream), by_weights, strict=True):
        assert_near(ours, theirs)
    pullback = network.trace(x, training=training, rows=kept)[1]
    assert_near(pullback.to_inputs(upstream, features), by_inputs[:, features.start : features.stop])


@every_structure
@settings(max_examples=12)
@given(
    sizes=st.lists(st.integers(3, 70), min_size=3, max_size=5),
    rows=st.integers(8, 150),
    kept=st.builds(slice, st.sampled_from([None, 3, -8]), st.none()) | st.builds(slice, st.integers(1, 8)),
    ends=st.tuples(st.floats(0, 1), st.floats(0, 1)),
    training=st.booleans(),
)
@example(sizes=[365, 32, 64, 11], rows=20, kept=slice(None), ends=(348 / 365, 1), training=False)
def test_outputs_gradients_and_statistics_match_plain_pytorch(structure, sizes, rows, kept, ends, training):
    network = make(sizes, [structure])
    assert network.runs_fast
    assert_matches_plain_pytorch(network, rows, kept, range(*sorted(round(end * sizes[0]) for end in ends)), training)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("fast_path", [True, False])
def test_each_layer_may_have_its_own_block_on_either_path(fast_path, training):
    network = make((70, 96, 200, 130, 9), [XOR[4], XOR[16], None, XOR[8]], fast_path=fast_path)
    assert network.runs_fast == fast_path
    assert_matches_plain_pytorch(network, 200, slice(70, 120), range(64, 70), training)


def test_batch_norm_keeps_the_variance_of_a_feature_far_from_zero():
    network = Network(Description((2,), (BatchNorm(), Linear(2, bias=False))))
    network.layers[0].values.data.copy_(torch.eye(2))
    noise = np.random.default_rng(0).standard_normal((500, 1)) / 4
    standardised = network.infer(np.hstack((1e4 + noise, np.full_like(noise, 7))), training=True)
    np.testing.assert_allclose(standardised[:, :1], (noise - noise.mean()) / noise.std(), atol=5e-3)
    np.testing.assert_allclose(standardised[:, 1], 0, atol=1e-6)


@every_structure
@pytest.mark.parametrize("fast_path", [True, False])
def test_rescaling_gives_rows_of_length_one_and_keeps_their_directions(structure, fast_path):
    network = make((32, 16, 48, 5), [structure], fast_path=fast_path)
    network.layers[1].values.data[..., 0] = 0  # as if pruned away
    before = [layer.weight.detach().clone() for layer in network.layers]
    network.rescale()
    for layer, weight in zip(network.layers, before, strict=True):
        torch.testing.assert_close(layer.weight, weight / weight.norm(dim=1, keepdim=True).clamp(min=1e-9))
    assert (network[0].weight.square() + network[0].bias.square()).mean().item() == pytest.approx(1, abs=1e-5)
    assert network[3].weight.square().mean().item() == pytest.approx(1, abs=1e-5)
