import copy
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from gst_cli.compress import accounting, conversion, grouped, pruning
from gst_cli.compress.layers import TiedConv2d, TiedLinear
from gst_cli.compress.optim import SGD, Adam, RMSprop
from gst_cli.compress.plan import Plan
from gst_cli.compress.trainee import Trainee
from gst_cli.kernels.bases import BASES
from gst_cli.kernels.structures import CIRCULANT, STRUCTURES, phases
from gst_cli.nets import catalogue
from gst_cli.nets.network import Network

FAST = [structure.name for structure in BASES if structure.block > 1]
CONVERSIONS = [("release", 2), ("release", 16), *product(["block4_friendly_block2", "block2_friendly_block4"], [4])]
OPTIMIZERS = {
    "adam": lambda network, **options: Adam(network, 0.01, weight_decay=0.1, **options),
    "rmsprop": lambda network, **options: RMSprop(network, 0.01, **options),
    "sgd": lambda network, **options: SGD(network, 0.01, momentum=0.9, weight_decay=0.1, **options),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_each_kernel_position_has_its_own_tied_matrix(name):
    structure = STRUCTURES[name]
    layer, images = TiedConv2d(19, 7, structure, kernel=(2, 3), stride=(2, 1), padding=(1, 0)), torch.randn(2, 19, 5, 6)
    weight, (m, n) = torch.empty(7, 19, 2, 3), layer.values.shape[-2:]
    for row, column in product(range(7), range(19)):
        weight[row, column] = layer.values[structure.index[row // n][column // m], :, :, column % m, row % n]
    torch.testing.assert_close(layer(images), functional.conv2d(images, weight, layer.bias, (2, 1), (1, 0)))
    assert layer.group_sizes().sum() == layer.entries == weight.numel()


@pytest.mark.parametrize("name", FAST)
@settings(max_examples=15)
@given(inputs=st.integers(1, 45), outputs=st.integers(1, 45), kernel=st.integers(0, 3), stride=st.integers(1, 2))
def test_transformed_layer_matches_the_expanded_one(name, inputs, outputs, kernel, stride):
    structure, geometry = STRUCTURES[name], ((stride, 1), (1, 0))
    if kernel:
        layer = TiedConv2d(inputs, outputs, structure, kernel=(kernel, 2), stride=geometry[0], padding=geometry[1])
        given = torch.randn(3, inputs, 5, 4, requires_grad=True)
        fast = grouped.conv2d(given, layer.values, layer.bias, structure, outputs, *geometry)
    else:
        layer, given = TiedLinear(inputs, outputs, structure), torch.randn(2, 3, inputs, requires_grad=True)
        fast = grouped.linear(given, layer.values, layer.bias, structure, outputs)
    expanded, slope = layer(given), torch.randn_like(fast)
    results = [(y, *torch.autograd.grad(y, [given, layer.values, layer.bias], slope)) for y in (fast, expanded)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_large_layers_of_the_nature_cnn_are_transformed_and_counted_so():
    nature = catalogue.nature((4, 84, 84), (512,), 4)
    networks = [Network(nature, nature.covered_by(Plan([CIRCULANT[2]])), fast_path=fast) for fast in (True, False)]
    assert [layer.transforms for layer in networks[0].layers] == [False, True, True, True, False]
    first, tied, last = 400 * 256 * 32, 81 * 512 * 64 + 49 * 576 * 64 + 3136 * 512, 512 * 4
    costs = [accounting.layer_costs(accounting.Workload(n, 1, 1, 0, 0, 0)).values() for n in networks]
    assert [accounting.total_cost(cost)["as_run"].multiply_adds for cost in costs] == [
        first + tied / 2 + last,
        first + tied + last,
    ]


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_stacked_frames_give_the_same_outputs_as_bytes_as_floats_and_transposed(channels):
    frames = np.random.default_rng(0).integers(0, 256, (2, channels, 37, 41), np.uint8)
    first, last = (
        Network(catalogue.nature(shape, (), 3), generator=torch.Generator().manual_seed(0))
        for shape in ((channels, 37, 41), (37, 41, channels))
    )
    outputs = first.infer(frames.reshape(2, -1))
    np.testing.assert_allclose(first.infer(frames.reshape(2, -1).astype(np.float32)), outputs, atol=1e-5)
    np.testing.assert_allclose(last.infer(np.moveaxis(frames, 1, -1).reshape(2, -1)), outputs, atol=1e-5)


def learn(trainee, steps):
    random = torch.Generator().manual_seed(steps)
    for _ in range(steps):
        outputs = trainee.network(torch.randn(4, 18, 5, 5, generator=random))
        slope = torch.randn(outputs.shape, generator=random)
        trainee.optimizer.step(torch.autograd.grad(outputs, list(trainee.network.parameters()), slope))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(("name", "block"), [*CONVERSIONS, ("projection", 4)])
def test_pruned_convolution_converts_and_stays_pruned(name, block, optimizer):
    before, after = phases(name, block)
    layer, images = TiedConv2d(18, 10, before, kernel=(3, 3)), torch.randn(2, 18, 5, 5)
    trainee = Trainee(layer, OPTIMIZERS[optimizer](layer))
    learn(trainee, 3)
    pruning.prune(trainee, layer, 0.4)
    assert 0.4 <= (layer.weight == 0).float().mean() < 0.41
    outputs = layer(images)
    conversion.convert(trainee, layer, after)
    assert torch.allclose(layer(images), outputs, atol=1e-5) == (name != "projection")
    learn(trainee, 4)
    assert (layer.structure, layer.values.shape[1:3]) == (after, (3, 3))
    assert (layer.weight == 0).float().mean() >= 0.4
    assert not any(tensor[~layer.mask].any() for tensor in (layer.values, *trainee.slot(layer).moments.values()))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_optimisers_kernel_matches_its_rule_in_pytorch(optimizer):
    layers = [layer := TiedConv2d(18, 10, CIRCULANT[4], kernel=(3, 3)), copy.deepcopy(layer)]
    for layer, fast in zip(layers, (True, False), strict=True):
        trainee = Trainee(layer, OPTIMIZERS[optimizer](layer, fast_path=fast))
        pruning.prune(trainee, layer, 0.5)
        learn(trainee, 5)
    torch.testing.assert_close(*(layer.state_dict() for layer in layers))


@pytest.mark.parametrize("fast_path", [True, False])
def test_rmsprop_starts_at_one_and_has_epsilon_inside_the_root(fast_path):
    layer = TiedLinear(1, 1, bias=False)
    start = layer.values.item()
    RMSprop(layer, 1.0, epsilon=2.01, fast_path=fast_path).step([np.full((1, 1, 1), 10, np.float32)])
    assert start - layer.values.item() == pytest.approx(10 / (0.99 + 0.01 * 100 + 2.01) ** 0.5)
