"""A policy network, and the description from which a copy of it can be built."""

import functools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor, nn

from gst_cli.compress.convnet import ConvNet
from gst_cli.compress.mlp import MLP
from gst_cli.compress.structures import STRUCTURES
from gst_cli.policy.normalizer import Normalizer

HEADS = ("tanh", "gaussian", "categorical")
BODIES = ("mlp", "nature", "resnet32", "alexnet")
Body = MLP | ConvNet


def is_statistic(name: str) -> bool:
    """A rounded mean could be off by many deviations, so these weights are never cast to a shorter type."""
    return name.startswith("normalizer.") or name.endswith((".running_mean", ".running_var"))


@dataclass(frozen=True)
class Architecture:
    sizes: tuple[int, ...]  # the observation's, then the outputs of each linear layer
    structures: tuple[str, ...]
    normalized: bool
    head: str = "tanh"
    body: str = "mlp"
    image_shape: tuple[int, ...] = ()

    @property
    def kind(self) -> str:
        return f"{self.head}_{self.body}"

    @functools.cache  # noqa: B019 (a run has two at most, and asks at every sync)
    def encode(self) -> bytes:
        given = {field.name: value for field in fields(self) if (value := getattr(self, field.name)) != field.default}
        return json.dumps(given, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, description: bytes) -> "Architecture":
        given = json.loads(description)
        return cls(**given | {name: tuple(value) for name, value in given.items() if isinstance(value, list)})


class Spread(nn.Module):
    """A Gaussian policy's deviations, which are learnt but do not depend on the observation."""

    def __init__(self, size: int, log_std: float = 0.0) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((size,), log_std))


class Actor(nn.Module):
    """The body's outputs, for a normalised observation, are an action before its tanh, a Gaussian's mean, or logits."""

    def __init__(
        self, body: Body, normalizer: Normalizer | None, head: str = "tanh", spread: Spread | None = None
    ) -> None:
        super().__init__()
        self.body = body
        self.normalizer = normalizer
        self.head = head
        self.spread = spread

    @classmethod
    def blank(cls, architecture: Architecture, *, fast_path: bool = True) -> "Actor":
        """A copy that only acts, waiting for `load_weights`. It needs no masks: pruned values arrive as zeros."""
        sizes, structures = architecture.sizes, [STRUCTURES[name] for name in architecture.structures]
        body: Body
        if architecture.body == "mlp":
            body = MLP(sizes, structures, masks=False, fast_path=fast_path, generator=torch.Generator())
        else:
            layout = architecture.body, architecture.image_shape, sizes[1:], structures
            body = ConvNet(*layout, masks=False, fast_path=fast_path, generator=torch.Generator())
        normalizer = Normalizer(sizes[0]) if architecture.normalized else None
        spread = Spread(sizes[-1]) if architecture.head == "gaussian" else None
        return cls(body, normalizer, architecture.head, spread).requires_grad_(False)

    @property
    def architecture(self) -> Architecture:
        body, normalized = self.body, self.normalizer is not None
        structures = tuple(layer.structure.name for layer in body.layers)
        if isinstance(body, ConvNet):
            sizes = (math.prod(body.image_shape), *body.widths)
            return Architecture(sizes, structures, normalized, self.head, body.kind, body.image_shape)
        sizes = (body.layers[0].in_features, *(layer.out_features for layer in body.layers))
        return Architecture(sizes, structures, normalized, self.head)

    def normalize(self, observations: np.ndarray) -> np.ndarray:
        return observations if self.normalizer is None else self.normalizer(observations)

    def outputs(self, observations: np.ndarray) -> np.ndarray:
        """[batch, observation size] → [batch, action size]."""
        return self.body.infer(self.normalize(observations))

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Without noise: actions that `Spaces.to_bounds` takes."""
        outputs = self.outputs(observations)
        if self.head == "tanh":
            return np.tanh(outputs)
        return outputs.argmax(axis=1) if self.head == "categorical" else outputs

    def weights(self) -> dict[str, Tensor]:
        """Everything that acting needs, not copied."""
        weights: dict[str, Tensor] = {}
        if isinstance(self.body, ConvNet):
            weights.update(self.body.named_parameters())
            weights.update((name, buffer) for name, buffer in self.body.named_buffers() if is_statistic(name))
        else:  # by hand, since TD3 asks at every other step
            for number, layer in enumerate(self.body.layers):
                weights[f"{number}.values"], weights[f"{number}.bias"] = layer.values, layer.bias
        if self.spread is not None:
            weights["log_std"] = self.spread.log_std
        if self.normalizer is not None:
            weights["normalizer.mean"], weights["normalizer.scale"] = self.normalizer.mean, self.normalizer.scale
        return weights

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        own = self.weights()
        torch._foreach_copy_(list(own.values()), [weights[name] for name in own])
