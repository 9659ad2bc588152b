import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gst_cli.base import machine
from gst_cli.compress import convolving
from gst_cli.compress.layers import TiedConv2d
from gst_cli.compress.optim import SGD
from gst_cli.compress.plan import Plan
from gst_cli.compress.trainee import Trainee
from gst_cli.kernels import convolution, frames, team
from gst_cli.kernels.simd import LANES
from gst_cli.kernels.structures import STRUCTURES, XOR
from gst_cli.nets import catalogue, warmup
from gst_cli.nets.network import Network


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def assert_same_passes(ours, theirs, inputs, tolerance=1e-4):
    """Outputs and gradients, each to a share of its largest entry."""
    slope = torch.randn(theirs.shape)
    results = [(y, *torch.autograd.grad(y, inputs, slope)) for y in (ours, theirs)]
    for got, expected in zip(*results, strict=True):
        torch.testing.assert_close(got, expected, rtol=0, atol=tolerance * max(expected.abs().max().item(), 1))


def in_lanes(layer, images, relu):
    operands = layer.values, layer.bias, layer.structure, layer.out_features, layer.stride, layer.padding
    return convolving.conv2d(images, *operands, relu)


def gated_like(ours, linear):
    """A ReLU that decides as ours did, since rounding may put an output on either side of zero."""
    torch.testing.assert_close(ours, linear.relu(), rtol=1e-4, atol=1e-4)
    return linear * (ours > 0)


@pytest.mark.parametrize("name", STRUCTURES)
@settings(max_examples=20)
@given(
    widths=pairs(1, 45),
    kernel=pairs(1, 4),
    stride=pairs(1, 3),
    padding=pairs(0, 2),
    sides=pairs(4, 13),
    batch=st.integers(1, 2 * LANES + 1),
    bias=st.booleans(),
    relu=st.booleans(),
)
def test_convolution_in_lanes_matches_the_expanded_one(name, widths, kernel, stride, padding, sides, batch, bias, relu):
    layer = TiedConv2d(*widths, STRUCTURES[name], kernel=kernel, stride=stride, padding=padding, bias=bias)
    images = torch.randn(batch, widths[0], *sides, requires_grad=True)
    ours, theirs = in_lanes(layer, images, relu), layer(images)
    assert_same_passes(ours, gated_like(ours, theirs) if relu else theirs, [images, *layer.parameters()])


@pytest.mark.parametrize("wanted", range(3))
def test_each_gradient_is_right_when_it_is_the_only_one(wanted):
    layer, images = TiedConv2d(16, 12, XOR[4], kernel=(3, 3)).requires_grad_(False), torch.randn(9, 16, 5, 5)
    only = [images, layer.values, layer.bias][wanted].requires_grad_()
    assert_same_passes(in_lanes(layer, images, False), layer(images), [only])


@pytest.mark.parametrize("relu", [False, True])
def test_gradient_penalty_has_the_right_gradient(relu):
    layer, images = TiedConv2d(15, 12, XOR[4], kernel=(3, 3), padding=(1, 1)), torch.randn(9, 15, 4, 4).requires_grad_()
    outputs = in_lanes(layer, images, relu), layer.convolve(images, relu)
    slopes = (torch.autograd.grad(y.square().sum(), images, create_graph=True)[0] for y in outputs)
    assert_same_passes(*slopes, [images, *layer.parameters()])


def test_an_image_that_is_not_finite_spoils_no_other():
    layer, images = TiedConv2d(16, 16, XOR[4], kernel=(3, 3)), torch.randn(LANES + 2, 16, 4, 4)
    images[3] = torch.nan
    assert in_lanes(layer, images, True).isnan().flatten(1).any(1).nonzero().tolist() == [[3]]


def test_pytorch_refuses_an_image_that_is_smaller_than_the_window():
    with pytest.raises(RuntimeError, match="size"):
        TiedConv2d(16, 16, XOR[4], kernel=(3, 3), fast_path=True)(torch.randn(LANES, 16, 2, 5))


def stacked_frames(batch, shape, moving):
    """One background, on which a share of each image's bytes is its own."""
    own = torch.randint(256, (batch, *shape), dtype=torch.uint8)
    return own.where(torch.rand(own.shape) < moving, own[0])


@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 4), st.integers(8, 30), st.integers(8, 30)),
    outputs=st.integers(1, 40),
    kernel=st.tuples(st.integers(1, 8), st.sampled_from([3, 8])),
    stride=pairs(1, 4),
    batch=st.integers(1, 6),
    moving=st.sampled_from([0, 0.002, 0.02, 1]),
    bias=st.booleans(),
    relu=st.booleans(),
)
def test_convolution_of_bytes_matches_that_of_floats(shape, outputs, kernel, stride, batch, moving, bias, relu):
    layer = TiedConv2d(shape[0], outputs, kernel=kernel, stride=stride, bias=bias)
    pixels = stacked_frames(batch, shape, moving)
    ours, theirs = convolving.of_frames(pixels, layer.values, layer.bias, stride, relu), layer(pixels / 255)
    assert_same_passes(ours, gated_like(ours, theirs) if relu else theirs, [*layer.parameters()])
    assert torch.equal(convolving.of_frames(pixels[-1:], layer.values, layer.bias, stride, relu), ours[-1:])


def test_only_the_windows_over_a_changed_byte_are_new():
    stack, is_new = np.zeros((3, 4, 20, 20), np.uint8), np.empty((3, 4, 4), bool)
    stack[1:, 2, 3, 12] = 1
    frames.new_windows(stack, (8, 8), (4, 4), is_new)
    assert is_new[0].all()
    assert np.argwhere(is_new[1:]).tolist() == [[0, 0, 2], [0, 0, 3]]


NETWORKS = {"nature": catalogue.nature((4, 44, 40), (64,), 3), "resnet32": catalogue.resnet32((8, 8, 3), (), 3)}


def build(name, fast_path=True):
    covered = NETWORKS[name].covered_by(Plan([XOR[4]], first=False))
    return Network(NETWORKS[name], covered, fast_path=fast_path, generator=torch.Generator().manual_seed(0))


def passes(network, pixels):
    outputs, pullback = network.trace(pixels)
    return [torch.tensor(outputs), *pullback.to_weights(outputs), *network.buffers()]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", NETWORKS)
def test_network_matches_its_reference_and_repeats_its_bits(name, threads):
    machine.use_threads(threads)
    pixels = (
        stacked_frames(4 * LANES - 1, NETWORKS[name].input_shape, 0.01 if name == "nature" else 1).flatten(1).numpy()
    )
    ours = passes(build(name), pixels)
    torch.testing.assert_close(ours, passes(build(name), pixels), rtol=0, atol=0)
    for got, expected in zip(ours, passes(build(name, fast_path=False).double(), pixels), strict=True):
        assert (got.double() - expected.double()).norm() <= 0.02 * expected.double().norm()  # a ReLU may flip
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("name", NETWORKS)
def test_warm_up_calls_every_kernel_of_a_step_and_changes_nothing(name, monkeypatch):
    network, called = build(name).eval(), set()
    before = copy.deepcopy(network.state_dict())

    def spy(kernel):
        return lambda *args: called.add((kernel, *map(kernel.typeof_pyval, args))) or kernel(*args)

    for kernel in ("forward", "backward"):
        monkeypatch.setattr(convolution, kernel, spy(getattr(convolution, kernel)))
    monkeypatch.setattr(frames, "passes", lambda taps, real=frames.passes: [*map(spy, real(taps))])
    optimizer = SGD(network, 0.1, momentum=0, weight_decay=0)
    warmup.compile_kernels([Trainee(network, optimizer, Plan([XOR[4]]))])
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in network.parameters())
    warmed = set(called)
    called.clear()
    passes(network, np.zeros((LANES, network.description.input_size), np.uint8))
    assert called == warmed
    assert len(called) == {"nature": 4, "resnet32": 2}[name]


def test_an_error_in_a_thread_reaches_the_caller():
    machine.use_threads(2)
    assert team.share(lambda own: own, 19, 2, unit=4) == [slice(0, 8), slice(8, 20)]
    with pytest.raises(ZeroDivisionError):
        team.share(lambda own: 1 / own.start, 2, 2)
