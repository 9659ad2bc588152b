import copy

import pytest
import torch

from gst_cli.compress.layers import TiedLinear
from gst_cli.compress.plan import Plan
from gst_cli.kernels.structures import BLOCK2_FRIENDLY_BLOCK4, CIRCULANT, STRUCTURES
from gst_cli.nets import catalogue
from harness import mlp


def letters(name):
    """One block's pattern, with a letter for each stored value in order of appearance."""
    structure = STRUCTURES[name]
    layer = TiedLinear(structure.block, structure.block, structure)
    seen = {}
    matrix = layer.expand(layer.values).tolist()
    return " ".join("".join(seen.setdefault(value, chr(97 + len(seen))) for value in row) for row in matrix)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("circulant2", "ab ba"),
        ("circulant4", "abcd dabc cdab bcda"),
        ("block2_friendly_block4", "abcd badc cdab dcba"),
        ("block4_friendly_block2", "abcd efgh cdab ghef"),
        ("circulant2_quadrants", "abcd badc efgh fehg"),
    ],
)
def test_block_ties_the_entries_that_the_method_names(name, pattern):
    assert letters(name) == pattern


@pytest.mark.parametrize("structure", STRUCTURES.values(), ids=STRUCTURES)
def test_layer_is_its_matrix_and_a_value_gets_its_entries_gradients(structure):
    layer = TiedLinear(19, 7, structure)
    in_width, out_width = layer.values.shape[1:]
    places = {
        (o, i): (structure.index[o // out_width][i // in_width], i % in_width, o % out_width)
        for o in range(7)
        for i in range(19)
    }
    matrix = torch.tensor([[layer.values[places[o, i]].item() for i in range(19)] for o in range(7)]).requires_grad_()
    inputs = torch.randn(5, 19)
    ours, theirs = layer(inputs), inputs @ matrix.T + layer.bias.detach()
    torch.testing.assert_close(ours, theirs)

    (ours.square().sum() + theirs.square().sum()).backward()
    expected = torch.zeros_like(layer.values)
    for entry, place in places.items():
        expected[place] += matrix.grad[entry]
    torch.testing.assert_close(layer.values.grad, expected)


@pytest.mark.parametrize("block", CIRCULANT)
def test_tied_layer_stores_a_fraction_at_the_dense_scale(block):
    layer = TiedLinear(256, 256, CIRCULANT[block])
    assert layer.values.numel() == 256 * 256 // block
    assert layer.values.std().item() == pytest.approx(torch.nn.Linear(256, 256).weight.std().item(), rel=0.03)


def test_value_that_lies_wholly_in_padding_is_zero_and_masked():
    layer = TiedLinear(1, 1, CIRCULANT[4])
    assert layer.mask.flatten().tolist() == [True, False, False, False]
    assert layer.values.count_nonzero() == 1


@pytest.mark.parametrize(
    ("sizes", "options", "covered"),
    [
        ((348, 256, 256, 17), {}, [True, True, False]),
        ((23, 256, 256, 1), {}, [False, True, False]),
        ((23, 256, 256, 1), {"first": True, "last": True}, [True, True, True]),
        ((348, 256, 256, 17), {"first": False}, [False, True, False]),
    ],
)
def test_first_layer_is_covered_only_when_large_or_asked_for(sizes, options, covered):
    chosen = catalogue.mlp(sizes[0], sizes[1:-1], sizes[-1]).covered_by(Plan([CIRCULANT[4]], **options))
    assert [structure is not None for structure in chosen] == covered


def test_deep_copy_has_its_own_weights_on_the_fast_path():
    network = mlp((8, 8, 2), [BLOCK2_FRIENDLY_BLOCK4, None])
    inputs = torch.randn(3, 8).numpy()
    before = network.infer(inputs)
    twin = copy.deepcopy(network)
    network.layers[0].values.data = torch.zeros_like(network.layers[0].values)
    assert (twin.infer(inputs) == before).all()
    assert (network.infer(inputs) != before).any()
