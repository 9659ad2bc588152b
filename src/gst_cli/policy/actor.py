"""A deterministic policy network, and the description from which a copy of it can be built."""

import functools
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gst_cli.compress.mlp import MLP
from gst_cli.compress.structures import STRUCTURES
from gst_cli.policy.normalizer import Normalizer

# A rounded mean could be off by many deviations, so these are never cast to a shorter type.
STATISTICS = ("normalizer.mean", "normalizer.scale")


@dataclass(frozen=True)
class Architecture:
    sizes: tuple[int, ...]
    structures: tuple[str, ...]
    normalized: bool

    @functools.cache  # noqa: B019 (a run has two at most, and asks at every sync)
    def encode(self) -> bytes:
        return json.dumps(asdict(self), separators=(",", ":")).encode()

    @classmethod
    def decode(cls, description: bytes) -> "Architecture":
        fields = json.loads(description)
        return cls(tuple(fields["sizes"]), tuple(fields["structures"]), fields["normalized"])


class Actor(nn.Module):
    """action = tanh(body(normalise(observation))), in [−1, 1]."""

    def __init__(self, body: MLP, normalizer: Normalizer | None) -> None:
        super().__init__()
        self.body = body
        self.normalizer = normalizer

    @classmethod
    def blank(cls, architecture: Architecture, *, fast_path: bool = True) -> "Actor":
        """A copy that only acts, waiting for `load_weights`. It needs no masks: pruned values arrive as zeros."""
        structures = [STRUCTURES[name] for name in architecture.structures]
        body = MLP(architecture.sizes, structures, masks=False, fast_path=fast_path, generator=torch.Generator())
        return cls(body, Normalizer(architecture.sizes[0]) if architecture.normalized else None).requires_grad_(False)

    @property
    def architecture(self) -> Architecture:
        layers = self.body.layers
        sizes = (layers[0].in_features, *(layer.out_features for layer in layers))
        return Architecture(sizes, tuple(layer.structure.name for layer in layers), self.normalizer is not None)

    def act(self, observations: np.ndarray) -> np.ndarray:
        """float32 [batch, observation size] → [batch, action size]."""
        if self.normalizer is not None:
            observations = self.normalizer(observations)
        return np.tanh(self.body.infer(observations))

    def weights(self) -> dict[str, Tensor]:
        """Everything that acting needs, not copied."""
        weights: dict[str, Tensor] = {}
        for number, layer in enumerate(self.body.layers):
            weights[f"{number}.values"], weights[f"{number}.bias"] = layer.values, layer.bias
        if self.normalizer is not None:
            weights.update(zip(STATISTICS, (self.normalizer.mean, self.normalizer.scale), strict=True))
        return weights

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        own = self.weights()
        torch._foreach_copy_(list(own.values()), [weights[name] for name in own])
