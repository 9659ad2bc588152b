import json
import subprocess
import sys

import pytest
import torch

from gst_cli.compress import accounting
from gst_cli.compress.plan import Plan
from gst_cli.kernels.structures import CIRCULANT, XOR
from gst_cli.nets import catalogue
from gst_cli.nets.network import Network
from gst_cli.policy.actor import Architecture

# Each with its parameters: the two classifiers' as published, and the others' by hand.
NETWORKS = {
    "mlp": (catalogue.mlp(3, (5, 7), 2), 4 * 5 + 6 * 7 + 8 * 2),
    "residual": (catalogue.residual(3, (4, 9), 2), 2 * 3 + 3 * 4 + 2 * 4 * 9 + 2 * (9 + 4) + 4 + 5 * 2),
    "nature": (catalogue.nature((4, 84, 84), (512,), 4), 8224 + 32_832 + 36_928 + 3137 * 512 + 513 * 4),
    "resnet32": (catalogue.resnet32((32, 32, 3), (), 10), 464_154),
    "alexnet": (catalogue.alexnet((224, 224, 3), (4096, 4096), 1000), 61_100_840),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_description_survives_json_and_builds_the_network_that_it_names(name):
    description, parameters = NETWORKS[name]
    tied = Architecture(description.with_structures(["circulant2"] * len(description.layers)), "categorical")
    assert Architecture.decode(tied.encode()) == tied
    assert catalogue.name_of(tied.network) == name
    with torch.device("meta"):
        network = Network(tied.network)
    assert accounting.census([network]).dense == parameters
    assert [layer.entries for layer in network.layers] == [layer.entries for layer in description.layers]
    assert network.description == tied.network


def test_blocks_go_to_the_covered_layers_in_turn_and_the_last_serves_the_rest():
    wide, narrow = (catalogue.residual(inputs, (16, 64, 64), 5) for inputs in (100, 3))
    plan = Plan([CIRCULANT[2], XOR[8]])
    assert wide.covered_by(plan) == [CIRCULANT[2], *[XOR[8]] * 4, None]
    assert narrow.covered_by(plan) == [None, CIRCULANT[2], *[XOR[8]] * 3, None]
    assert wide.covered_by(Plan()) == [None] * 6


LAST = {"op": "linear", "outputs": 2}


@pytest.mark.parametrize(
    ("shape", "operations", "message"),
    [
        ([3], [{"op": "rms_norm"}], "does not end in a linear layer"),
        ([3], [{"op": "relu"}, LAST], "takes only linear layers"),
        ([3], [{"op": "conv", "outputs": 2, "kernel": 1}, LAST], "conv cannot take shape"),
        ([3], [{"op": "residual", "operations": [LAST]}, LAST], "cannot add shape"),
        ([3], [{"op": "residual", "operations": [{"op": "residual", "operations": [LAST]}]}, LAST], "residual"),
        ([3], [{"op": "softmax"}, LAST], "softmax"),
        ([3], [{"op": "linear", "outputs": 0}], "greater than 0"),
        ([3, 3], [LAST], "cannot take inputs of shape"),
        ([1, 4, 4], [{"op": "conv", "outputs": 2, "kernel": 5}, {"op": "flatten"}, LAST], "too small"),
    ],
)
def test_description_that_cannot_run_is_refused(shape, operations, message):
    network = {"input_shape": shape, "operations": operations, "pixels": {} if len(shape) == 3 else None}
    with pytest.raises(ValueError, match=message):
        Architecture.decode(json.dumps({"network": network}).encode())


def test_a_config_is_checked_and_sized_without_pytorch():
    code = """
import sys
sys.modules["torch"] = None
from gst_cli.config import checks, compose
for algo in ("sac", "ppo"):
    checks.check_feasible(compose.load("env=pendulum", "recipe=modern", f"algo={algo}"))
"""
    subprocess.run([sys.executable, "-c", code], check=True)
