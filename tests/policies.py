"""Policies with random weights, each with the answers that plain PyTorch gives for it."""

import dataclasses
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import strategies as st

from gst_cli import load_policy
from gst_cli.base.spaces import Spaces
from gst_cli.kernels.structures import STRUCTURES
from gst_cli.nets import catalogue
from gst_cli.nets import description as ops
from gst_cli.policy import writing
from gst_cli.policy.actor import Actor
from gst_cli.policy.architecture import Architecture, is_statistic
from gst_cli.policy.runtime import Origin, Policy


def has_file(gcc, name):
    """Whether that compiler is there, with this file of its own."""
    return bool(shutil.which(gcc)) and subprocess.check_output([gcc, f"-print-file-name={name}"]).startswith(b"/")


needs_gcc = pytest.mark.skipif(not has_file("gcc", "libasan.so"), reason="needs gcc, with its sanitisers")
ORIGIN = Origin("None-v0", {}, step=0, seed=0, eval_episodes=1)


class Sample(NamedTuple):
    data: bytes
    policy: Policy
    observations: np.ndarray  # as a task would give them
    outputs: np.ndarray
    actions: np.ndarray

    @property
    def rows(self):
        return self.policy.spaces.centred(self.observations.reshape(len(self.observations), -1))


def sample(
    network,
    head="tanh",
    dtype=torch.bfloat16,
    sparsities=(0.5,),
    *,
    normalized=False,
    offset=0,
    origin=ORIGIN,
    choices=(),
):
    """The layers take their `sparsities` in turn. Several `choices` are laid out in two rows."""
    architecture, random = Architecture(network, head, normalized, choices), np.random.default_rng(0)
    actor, layers = Actor.blank(architecture, fast_path=False), iter(network.layers)
    for number, (name, weight) in enumerate(sorted(actor.weights().items(), key=lambda pair: "values" not in pair[0])):
        drawn = random.standard_normal(weight.shape)
        if name.endswith("values"):
            fan_in = next(layers).entries / actor.body.layers[number].out_features
            kept = random.random(weight.shape) >= sparsities[number % len(sparsities)]
            drawn = np.where(kept, drawn * 1.5 / fan_in**0.5, 0)
        elif name.endswith(("running_var", "weight", "scale")):
            drawn = random.uniform(0.5, 1.5, weight.shape) * (8 if name.endswith("scale") else 1)  # so that some clip
        weight.copy_(torch.from_numpy(drawn).to(torch.float32 if is_statistic(name) else dtype))

    size, columns = architecture.action_size, network.vector_columns
    spaces = Spaces(network.input_shape, np.arange(size, dtype="f4") - 3, np.arange(size, dtype="f4") * 2 - 2)
    if head == "categorical":
        spaces = Spaces.of_choices(network.input_shape, size, 3, False)
    if choices:
        first = np.arange(len(choices)).reshape(2, -1) - 1
        spaces = Spaces(network.input_shape, first, first + np.reshape(choices, (2, -1)) - 1)
    offsets = np.zeros(network.input_size)
    offsets[columns[::2]] = offset
    spaces = dataclasses.replace(spaces, images=bool(network.pixels), offset=offsets if offset else None)
    rows = random.integers(0, 256, (6, network.input_size)).astype("f4")
    rows[:, columns] = random.integers(-2000, 2000, (6, len(columns))) / 1024
    observations = (rows + offsets).astype("u1" if network.pixels else "f8" if offset else "f4")
    data, outputs = writing.encode(actor, spaces, origin, dtype), actor.outputs(rows)
    if choices:
        best = torch.stack([own.argmax(dim=1) for own in torch.tensor(outputs).split(choices, dim=1)], dim=1)
        actions = first + best.numpy().reshape(6, 2, -1)
    elif head == "categorical":
        actions = 3 + outputs.argmax(axis=1)
    else:
        unit = outputs.clip(-1, 1) if head == "gaussian" else np.tanh(outputs[:, :size])
        actions = spaces.low + (unit + 1) / 2 * (spaces.high - spaces.low)
    return Sample(data, load_policy(data), observations.reshape(6, *network.input_shape), outputs, actions)


def tied(network, *structures):
    return network.with_structures([structures[number % len(structures)] for number in range(len(network.layers))])


_ENCODER = ops.Conv(6, 3, 2), ops.ReLU(), ops.Flatten(), ops.Linear(7), ops.ReLU()
_CLASSIFIER = (
    *(ops.Conv(6, 3, 1, 1, bias=False), ops.ChannelNorm(), ops.ReLU(), ops.MaxPool(3, 2)),
    ops.Residual((ops.ChannelNorm(), ops.Conv(6, 3, 1, 1))),
    ops.Residual((ops.Conv(9, 3, 2, 1), ops.ChannelNorm(), ops.ReLU(), ops.Conv(9, 3, 1, 1))),
    *(ops.AveragePool(), ops.Flatten(), ops.Dropout(), ops.Linear(5)),
)
_PREACTIVATED = (
    *(ops.Conv(6, 3, 1, 1), ops.MaxPool(3, 2, 1)),
    ops.Residual((ops.ReLU(), ops.Conv(6, 3, 1, 1), ops.ReLU(), ops.Conv(6, 3, 1, 1)), preactivated=True),
    *(ops.Flatten(), ops.Linear(7)),
)
_NUMBERS = ops.Linear(5), ops.ReLU()
_MEMBERS = ops.Encode(172, (), _NUMBERS, 3), ops.Encode(3, (7, 8, 3), _PREACTIVATED), ops.Encode(0, (), _NUMBERS, 1)
# Between them they have every operation, head, structure and type of weight or input, with and without a mask.
KINDS = {
    "structures": lambda: sample(tied(catalogue.mlp(37, [33, 20] * 5, 3), *STRUCTURES), sparsities=(0.3, 0.5)),
    "residual": lambda: sample(
        tied(catalogue.residual(21, [18, 35], 6), "block2_friendly_block4", "circulant4"),
        "squashed",
        torch.float16,
        (0.5, 0.5, 0),
    ),
    "offset": lambda: sample(
        tied(catalogue.mlp(19, [22], 4), "circulant2"),
        "gaussian",
        torch.float32,
        (0.5, 0),
        normalized=True,
        offset=1.7e9,
    ),
    "nature": lambda: sample(tied(catalogue.nature((4, 36, 44), [18], 4), "dense", "circulant2"), "categorical"),
    "classifier": lambda: sample(
        tied(ops.Description((11, 15, 3), _CLASSIFIER, ops.Pixels((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))), "circulant4"),
        "categorical",
    ),
    "encoded": lambda: sample(
        tied(
            ops.Description(
                (300,), (ops.Encode(100, (7, 9, 3), _ENCODER), ops.Encode(2, (1, 8, 8), _ENCODER), ops.Linear(3))
            ),
            "circulant2",
        ),
        "categorical",
        normalized=True,
        offset=1e12,
    ),
    "choices": lambda: sample(
        tied(ops.Description((176,), (*_MEMBERS, ops.Linear(10))), "circulant2"),
        "categorical",
        normalized=True,
        offset=1e12,
        choices=(2, 4, 1, 3),
    ),
}


@st.composite
def for_vectors(draw):
    sizes = draw(st.lists(st.integers(1, 40), min_size=3, max_size=4))
    network = draw(st.sampled_from(list(catalogue.FOR_VECTORS.values())))(sizes[0], sizes[1:-1], 2 * sizes[-1])
    return sample(
        tied(network, *draw(st.lists(st.sampled_from(list(STRUCTURES)), min_size=1, max_size=2))),
        draw(st.sampled_from(["tanh", "squashed", "gaussian", "categorical"])),
        draw(st.sampled_from([torch.bfloat16, torch.float16, torch.float32])),
        draw(st.lists(st.sampled_from([0.5, 0, 0.9, 1]), min_size=1, max_size=2)),
        normalized=draw(st.booleans()),
        offset=draw(st.sampled_from([0, 1e9])),
    )
