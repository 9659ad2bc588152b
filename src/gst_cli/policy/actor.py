"""A policy network, and the description from which a copy of it can be built."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from gst_cli.nets.description import Description, plain
from gst_cli.nets.network import Network
from gst_cli.policy import version1
from gst_cli.policy.normalizer import Normalizer

# What the network's outputs are: an action before its tanh; that, and then as many numbers for its spread; a Gaussian's
# mean; or logits.
Head = Literal["tanh", "squashed", "gaussian", "categorical"]


def is_statistic(name: str) -> bool:
    """A rounded mean could be off by many deviations, so these weights are never cast to a shorter type."""
    return name.startswith("normalizer.") or name.endswith((".running_mean", ".running_var"))


@dataclass(frozen=True)
class Architecture:
    network: Description
    head: Head = "tanh"
    normalized: bool = False

    def __post_init__(self) -> None:
        if self.network.pixels and self.normalized:
            raise ValueError("a network for images takes them as they are")
        if self.head == "squashed" and self.network.output_size % 2:
            raise ValueError("its network does not have two outputs for each action")

    @property
    def action_size(self) -> int:
        return self.network.output_size // (2 if self.head == "squashed" else 1)

    @functools.cache  # noqa: B019 (a run has two at most, and asks at every sync)
    def encode(self) -> bytes:
        return json.dumps(plain(self), separators=(",", ":")).encode()

    @staticmethod
    def parse(values: Any) -> "Architecture":
        return _reader().validate_python(values)

    @classmethod
    def decode(cls, description: bytes) -> "Architecture":
        """A version 1 checkpoint holds messages with the description of its time."""
        values = json.loads(description)
        return cls.parse(version1.architecture(**values) if "sizes" in values else values)


_architecture = functools.lru_cache(Architecture)


@functools.cache
def _reader() -> TypeAdapter[Architecture]:
    return TypeAdapter(Architecture)


class Spread(nn.Module):
    """A Gaussian policy's deviations, which are learnt but do not depend on the observation."""

    def __init__(self, size: int, log_std: float = 0.0) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((size,), log_std))


class Actor(nn.Module):
    """A network for normalised observations, and the head that says what its outputs are."""

    def __init__(
        self, body: Network, normalizer: Normalizer | None, head: Head = "tanh", spread: Spread | None = None
    ) -> None:
        super().__init__()
        self.body = body
        self.normalizer = normalizer
        self.head = head
        self.spread = spread
        self.columns = body.description.vector_columns if body.takes_images else slice(None)  # that are normalised
        # Found once, since TD3 asks at every other step. A conversion replaces a parameter, so its owner is kept.
        names = [name for name, _ in body.named_parameters()]
        names += [name for name, _ in body.named_buffers() if is_statistic(name)]
        self._owners = [(name, body.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2]) for name in names]

    @classmethod
    def blank(cls, architecture: Architecture, *, fast_path: bool = True) -> "Actor":
        """A copy that only acts, waiting for `load_weights`. It needs no masks: pruned values arrive as zeros."""
        body = Network(architecture.network, fast_path=fast_path, generator=torch.Generator())
        normalizer = Normalizer(len(architecture.network.vector_columns)) if architecture.normalized else None
        spread = Spread(architecture.action_size) if architecture.head == "gaussian" else None
        return cls(body, normalizer, architecture.head, spread).requires_grad_(False)

    @property
    def architecture(self) -> Architecture:
        return _architecture(self.body.description, self.head, self.normalizer is not None)

    def normalize(self, observations: np.ndarray) -> np.ndarray:
        if self.normalizer is None:
            return observations
        if not self.body.takes_images:
            return self.normalizer(observations)
        mixed = observations.astype(np.float32)
        mixed[:, self.columns] = self.normalizer(mixed[:, self.columns])
        return mixed

    def outputs(self, observations: np.ndarray) -> np.ndarray:
        """[batch, observation size] → [batch, outputs]."""
        return self.body.infer(self.normalize(observations))

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Without noise: actions that `Spaces.to_bounds` takes."""
        outputs = self.outputs(observations)
        if self.head == "squashed":
            return np.tanh(outputs[:, : outputs.shape[1] // 2])
        if self.head == "tanh":
            return np.tanh(outputs)
        return outputs.argmax(axis=1) if self.head == "categorical" else outputs

    def weights(self) -> dict[str, Tensor]:
        """Everything that acting needs, not copied."""
        weights = {name: getattr(owner, attribute) for name, owner, attribute in self._owners}
        if self.spread is not None:
            weights["log_std"] = self.spread.log_std
        if self.normalizer is not None:
            weights["normalizer.mean"], weights["normalizer.scale"] = self.normalizer.mean, self.normalizer.scale
        return weights

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        own = self.weights()
        torch._foreach_copy_(list(own.values()), [weights[name] for name in own])
