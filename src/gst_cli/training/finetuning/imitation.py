"""Fit a newly tied network to the outputs of the one that it was made from.

The mean of B unrelated entries keeps about 1/B of their square, so tying alone leaves little of a trained network.
"""

import contextlib
import math
from typing import Any

import numpy as np

from gst_cli.base import seeding
from gst_cli.base.errors import RunError
from gst_cli.compress.optim import Adam
from gst_cli.config.schema import Config
from gst_cli.nets.description import BatchNorm
from gst_cli.nets.network import Network
from gst_cli.policy.actor import Actor
from gst_cli.training.setups.classifying import Loader
from gst_cli.training.setups.control import ControlWorker

_MAX_BYTES = 256 << 20  # of the examples
_BATCH, _IMAGE_BATCH = 256, 32
_RATE, _IMAGE_RATE = 3e-3, 5e-4


def gather(config: Config, actor: Actor) -> tuple[np.ndarray, np.ndarray]:
    """What one more worker sees and does, exploring with the trained actor. A classifier's only sees."""
    observations: list[np.ndarray] = []
    actions, size = [], 0
    is_control = config.algo.task_kind == "control"
    worker: Any = (ControlWorker if is_control else Loader)(config, config.workers)
    with contextlib.closing(worker):
        worker.actor = actor
        while len(observations) < config.finetune.examples and size < _MAX_BYTES:
            for piece in worker.collect():
                if flaw := piece.flaw:
                    raise RunError(f"{flaw} as init's policy played; the task must give finite numbers")
                observations.extend([piece.observation] if is_control else piece.pixels)
                actions.extend([np.ravel(piece.action)] if is_control else [])
                size += piece.nbytes
    return np.array(observations), np.array(actions, np.float32)


def imitate(network: Network, trained: Network, inputs: np.ndarray, updates: int, random: np.random.Generator) -> None:
    """Adam on the squared error of the outputs, at a rate that falls to nothing along half a cosine."""
    batch, rate = (_IMAGE_BATCH, _IMAGE_RATE) if network.takes_images else (_BATCH, _RATE)
    targets = np.concatenate([trained.infer(rows) for rows in np.split(inputs, range(batch, len(inputs), batch))])
    has_unit_rows = isinstance(network.description.operations[0], BatchNorm)  # as the learner keeps them
    optimizer = Adam(network, rate, fast_path=network.fast_path)
    network.noise.manual_seed(seeding.draw_seed(random))
    for update in range(updates):
        if has_unit_rows:
            network.rescale()
        rows = random.integers(len(inputs), size=batch)
        outputs, pullback = network.trace(inputs[rows])
        optimizer.learning_rate = rate * (1 + math.cos(math.pi * update / updates)) / 2
        optimizer.step(pullback.to_weights((outputs - targets[rows]) / np.float32(batch)))
