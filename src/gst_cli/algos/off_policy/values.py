"""What a critic's outputs stand for: one value, or a distribution over bins. Each loss lies beside its gradient."""

import abc
import math

import numpy as np

from gst_cli.algos.base import Transition
from gst_cli.algos.returns import td_target
from gst_cli.base.state import Stateful
from gst_cli.kernels.jit import kernel

SUPPORT = 5.0  # the bins lie evenly from minus this to this
_FAINT = np.float32(-40)  # the least log-odds against the likeliest bin: denormal chances would slow every product


class Values(Stateful, abc.ABC):
    """Outputs are [batch, bins], and rewards, flags and values [batch, 1]. Values are in units of `unit` of reward."""

    @property
    def unit(self) -> float:
        return 1.0

    def observe(self, step: Transition) -> None:
        """Note a reward, for a unit that follows them."""

    @abc.abstractmethod
    def read(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and their gradient by the outputs."""

    @abc.abstractmethod
    def read_all(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and all that a target needs of the outputs."""

    @abc.abstractmethod
    def target(self, following: np.ndarray, reward: np.ndarray, terminated: np.ndarray, gamma: float) -> np.ndarray:
        """r + γ·Q′, where `read_all` has given Q′."""

    @abc.abstractmethod
    def loss(self, outputs: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray]:
        """And its gradient by the outputs."""


class Scalar(Values):
    """Learns by the squared error, in the task's own units."""

    def read(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outputs, np.ones_like(outputs)

    def read_all(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outputs, outputs

    def target(self, following: np.ndarray, reward: np.ndarray, terminated: np.ndarray, gamma: float) -> np.ndarray:
        return td_target(reward, following, terminated, gamma)

    def loss(self, outputs: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray]:
        error = outputs - target
        return float(np.square(error).sum()) / len(error), 2 / len(error) * error


@kernel()
def project(chances: np.ndarray, reward: np.ndarray, discount: np.ndarray) -> np.ndarray:
    """Move each bin z to reward + discount·z, and share its chance between the two bins beside that place."""
    rows, bins = chances.shape
    result, last = np.zeros_like(chances), bins - 1
    for row in range(rows):
        first = (reward[row] + SUPPORT * (1 - discount[row])) * last / (2 * SUPPORT)
        if not np.isfinite(first):
            result[row] = np.nan
            continue
        for number in range(bins):
            place = min(max(first + discount[row] * number, 0.0), last)
            below = np.uint64(min(np.int64(place), last - 1))
            above = chances[row, number] * np.float32(place - below)
            result[row, below] += chances[row, number] - above
            result[row, below + np.uint64(1)] += above
    return result


def _softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The chances, and their logarithms as two terms: log-odds against the likeliest bin, less each row's total."""
    odds = logits - logits.max(axis=1, keepdims=True)
    chances = np.exp(np.maximum(odds, _FAINT))
    total = chances.sum(axis=1, keepdims=True)
    chances *= 1 / total
    return chances, odds, np.log(total)


class Binned(Values):
    """Learns by cross-entropy (Bellemare et al., 2017), on rewards that are scaled so that returns fit the bins.

    The unit is the deviation of the discounted sum of the rewards so far, or more if its largest would not fit.
    """

    saved = ("_sums", "_count", "_mean", "_squares", "_largest")

    def __init__(self, bins: int, gamma: float) -> None:
        self._centres = np.linspace(-SUPPORT, SUPPORT, bins, dtype=np.float32)
        self._gamma = gamma
        self._sums: dict[int, float] = {}  # by stream
        self._count, self._mean, self._squares, self._largest = 0, 0.0, 0.0, 0.0
        project(np.empty((0, bins), np.float32), *np.empty((2, 0), np.float32))  # compiled before the clock starts

    @property
    def unit(self) -> float:
        return max(math.sqrt(self._squares / max(self._count, 1)), self._largest / SUPPORT) or 1.0

    def observe(self, step: Transition) -> None:
        """The sum runs on through a time limit, as the values do."""
        total = self._gamma * self._sums.get(step.stream, 0.0) + step.reward
        self._sums[step.stream] = 0.0 if step.terminated else total
        self._count += 1
        deviation = total - self._mean
        self._mean += deviation / self._count
        self._squares += deviation * (total - self._mean)
        self._largest = max(self._largest, abs(total))

    def read(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, chances = self.read_all(outputs)
        return values, chances * (self._centres - values)

    def read_all(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = _softmax(outputs)[0]
        return np.einsum("rb,b->r", chances, self._centres)[:, None], chances

    def target(self, following: np.ndarray, reward: np.ndarray, terminated: np.ndarray, gamma: float) -> np.ndarray:
        return project(following, reward.ravel(), np.float32(gamma) * ~terminated.ravel())

    def loss(self, outputs: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray]:
        chances, odds, totals = _softmax(outputs)
        return float(totals.sum() - np.einsum("rb,rb->", target, odds)) / len(odds), (chances - target) / len(odds)
