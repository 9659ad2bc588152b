"""A batch of action distributions, with the gradients that a policy's loss needs from them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gst_cli.policy.architecture import Player, by_choice

_HALF_LOG_TAU = math.log(math.tau) / 2
# A squashed policy's outputs are the means, and then the log deviations, which a tanh keeps between −5 and 2.
_LOG_STD_CENTRE, _LOG_STD_RADIUS = -1.5, 3.5
_LOG_DENSITY = -0.5 * math.log(2 * math.pi) - 2 * math.log(2)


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


class Draw(NamedTuple):
    """From a squashed Gaussian: action = tanh(u) for u = mean + deviation·noise. All are [batch, actions]."""

    action: np.ndarray
    u: np.ndarray
    noise: np.ndarray
    squashed: np.ndarray  # the log deviation, in units of its range
    offset: np.ndarray  # deviation·noise

    @classmethod
    def of(cls, outputs: np.ndarray, noise: np.ndarray) -> "Draw":
        mean, squashed = outputs[:, : noise.shape[1]], np.tanh(outputs[:, noise.shape[1] :])
        offset = np.exp(_LOG_STD_CENTRE + _LOG_STD_RADIUS * squashed) * noise
        u = mean + offset
        return cls(np.tanh(u), u, noise, squashed, offset)

    @property
    def log_prob(self) -> np.ndarray:
        """[batch, 1]. It uses log(1 − tanh²u) = 2·(log 2 − |u| − log(1 + e^(−2|u|))), which cannot overflow."""
        size, log_std = np.abs(self.u), _LOG_STD_CENTRE + _LOG_STD_RADIUS * self.squashed
        terms = _LOG_DENSITY - 0.5 * self.noise**2 - log_std + 2 * (size + np.log1p(np.exp(-2 * size)))
        return terms.sum(axis=1, keepdims=True)

    def pull_back(self, by_action: np.ndarray, by_log_prob: float) -> np.ndarray:
        """To the actor's outputs, with the noise held."""
        by_u = by_action * (1 - self.action**2) + 2 * by_log_prob * self.action
        return np.hstack((by_u, (by_u * self.offset - by_log_prob) * _LOG_STD_RADIUS * (1 - self.squashed**2)))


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
