"""Figures that tell why a run does not learn. Taking them changes nothing in the run."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from gst_cli.compress.layers import tied_layers
from gst_cli.compress.optim import ADAM_DECAYS
from gst_cli.compress.trainee import Trainee
from gst_cli.nets.network import Network

_SATURATED = 0.99


def saturated_share(means: np.ndarray) -> float:
    """Of actions whose tanh is so flat that almost no gradient passes."""
    return float(np.mean(np.abs(np.tanh(means)) > _SATURATED))


@torch.no_grad()
def dead_share(networks: Iterable[Network], inputs: np.ndarray) -> float:
    """Of the ReLUs, those that no row of `inputs` switches on."""
    dead: list[Tensor] = []
    for network in networks:
        rectified = (part for part in network.modules() if getattr(part, "relu", False))
        hooks = [part.register_forward_hook(lambda _, __, y: dead.append(y.amax(0) <= 0)) for part in rectified]
        network.features(inputs, training=False)
        for hook in hooks:
            hook.remove()
    return float(torch.cat(dead).float().mean()) if dead else 0.0


def gradient_norms(trainees: Mapping[str, Trainee]) -> dict[str, float]:
    """Of each layer's stored values: the root mean square over about the last thousand steps, as Adam keeps it."""
    norms = {}
    for network, trainee in trainees.items():
        filled = 1 - ADAM_DECAYS[1] ** max(trainee.optimizer.steps, 1)
        for name, layer in tied_layers(trainee.network).items():
            norms[f"gradient_{network}.{name}"] = (float(trainee.slot(layer).moments["square"].sum()) / filled) ** 0.5
    return norms
