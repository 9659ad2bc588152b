"""A policy network, as training runs it."""

import functools
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from gst_cli.nets.network import Network
from gst_cli.policy.architecture import Architecture, Head, is_statistic, unit_actions
from gst_cli.policy.normalizer import Normalizer

_architecture = functools.lru_cache(Architecture)


class Spread(nn.Module):
    """A Gaussian policy's deviations, which are learnt but do not depend on the observation."""

    def __init__(self, size: int, log_std: float = 0.0) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((size,), log_std))


class Actor(nn.Module):
    """A network for normalised observations, and the head that says what its outputs are."""

    def __init__(
        self,
        body: Network,
        normalizer: Normalizer | None,
        head: Head = "tanh",
        spread: Spread | None = None,
        choices: tuple[int, ...] = (),
    ) -> None:
        super().__init__()
        self.body = body
        self.normalizer = normalizer
        self.head = head
        self.spread = spread
        self.choices = choices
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
        return cls(body, normalizer, architecture.head, spread, architecture.choices).requires_grad_(False)

    @property
    def architecture(self) -> Architecture:
        return _architecture(self.body.description, self.head, self.normalizer is not None, self.choices)

    @property
    def log_std(self) -> np.ndarray | None:
        return None if self.spread is None else self.spread.log_std.numpy(force=True)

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
        return unit_actions(self.head, self.outputs(observations), self.choices)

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
