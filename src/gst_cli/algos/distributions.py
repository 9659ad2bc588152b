"""A batch of action distributions, with the gradients that a policy's loss needs from them."""

import math
from collections.abc import Sequence

import numpy as np

from gst_cli.algos.squashed import Draw
from gst_cli.policy.architecture import Player, by_choice

_HALF_LOG_TAU = math.log(math.tau) / 2


class Categorical:
    def __init__(self, logits: np.ndarray) -> None:
        shifted = logits - logits.max(axis=1, keepdims=True)
        self._logs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        self._rows = np.arange(len(logits))

    def sample(self, generator: np.random.Generator) -> np.ndarray:
        return (self._logs + generator.gumbel(size=self._logs.shape)).argmax(axis=1)

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        return self._logs[self._rows, actions]

    def pull_back(self, actions: np.ndarray, weights: np.ndarray, bonus: float) -> tuple[float, np.ndarray, None]:
        """The mean entropy H, and the gradient of Σ weights·log π(actions) − bonus·H by the logits."""
        chances = np.exp(self._logs)
        entropies = -(chances * self._logs).sum(axis=1, keepdims=True)
        gradient = chances * (bonus / len(actions) * (self._logs + entropies) - weights[:, None])
        gradient[self._rows, actions] += weights
        return float(entropies.sum()) / len(actions), gradient, None


class MultiCategorical:
    """Independent choices, whose logits lie side by side. Actions are [batch, choices]."""

    def __init__(self, logits: np.ndarray, choices: Sequence[int]) -> None:
        self._parts = [Categorical(own) for own in by_choice(logits, choices)]

    def sample(self, generator: np.random.Generator) -> np.ndarray:
        return np.stack([part.sample(generator) for part in self._parts], axis=1)

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        return np.sum([part.log_prob(own) for part, own in zip(self._parts, actions.T, strict=True)], axis=0)

    def pull_back(self, actions: np.ndarray, weights: np.ndarray, bonus: float) -> tuple[float, np.ndarray, None]:
        each = [part.pull_back(own, weights, bonus) for part, own in zip(self._parts, actions.T, strict=True)]
        entropies, gradients, _ = zip(*each, strict=True)
        return sum(entropies), np.hstack(gradients), None


class Gaussian:
    """A sample is clipped only on its way to the task, so its probability is that of the unclipped one."""

    def __init__(self, means: np.ndarray, log_std: np.ndarray) -> None:
        self._means, self._std = means, np.exp(log_std)
        self._log_scale = float(log_std.sum()) + _HALF_LOG_TAU * len(log_std)

    def sample(self, generator: np.random.Generator) -> np.ndarray:
        return self._means + self._std * generator.standard_normal(self._means.shape, np.float32)

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        return -0.5 * np.square((actions - self._means) / self._std).sum(axis=1) - self._log_scale

    def pull_back(self, actions: np.ndarray, weights: np.ndarray, bonus: float) -> tuple[float, np.ndarray, np.ndarray]:
        """The entropy H, and the gradients of Σ weights·log π(actions) − bonus·H by the means and by log_std."""
        noise = (actions - self._means) / self._std
        weighted = weights[:, None] * noise
        by_log_std = (weighted * noise).sum(axis=0) - (float(weights.sum()) + bonus)
        return self._log_scale + len(self._std) / 2, weighted / self._std, by_log_std


Distribution = Categorical | MultiCategorical | Gaussian


def distribution(actor: Player, outputs: np.ndarray) -> Distribution:
    if actor.choices:
        return MultiCategorical(outputs, actor.choices)
    return Categorical(outputs) if (log_std := actor.log_std) is None else Gaussian(outputs, log_std)


def sample(actor: Player, observations: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Actions that `Spaces.to_bounds` takes, from an actor whose head is not `tanh`."""
    outputs = actor.outputs(observations)
    if actor.head == "squashed":
        return Draw.of(outputs, generator.standard_normal((len(outputs), outputs.shape[1] // 2), np.float32)).action
    return distribution(actor, outputs).sample(generator)
