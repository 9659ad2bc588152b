"""A squashed Gaussian policy's actions, with the gradients that its loss needs, on arrays or tensors."""

import math
from typing import NamedTuple

from gst_cli.base.arrays import Array, namespace

# A squashed policy's outputs are the means, and then the log deviations, which a tanh keeps between −5 and 2.
_LOG_STD_CENTRE, _LOG_STD_RADIUS = -1.5, 3.5
_LOG_DENSITY = -0.5 * math.log(2 * math.pi) - 2 * math.log(2)


class Draw(NamedTuple):
    """From a squashed Gaussian: action = tanh(u) for u = mean + deviation·noise. All are [batch, actions]."""

    action: Array
    u: Array
    noise: Array
    squashed: Array  # the log deviation, in units of its range
    offset: Array  # deviation·noise

    @classmethod
    def of(cls, outputs: Array, noise: Array) -> "Draw":
        xp = namespace(outputs)
        mean, squashed = outputs[:, : noise.shape[1]], xp.tanh(outputs[:, noise.shape[1] :])
        offset = xp.exp(_LOG_STD_CENTRE + _LOG_STD_RADIUS * squashed) * noise
        u = mean + offset
        return cls(xp.tanh(u), u, noise, squashed, offset)

    @property
    def log_prob(self) -> Array:
        """[batch, 1]. It uses log(1 − tanh²u) = 2·(log 2 − |u| − log(1 + e^(−2|u|))), which cannot overflow."""
        xp = namespace(self.u)
        size, log_std = xp.abs(self.u), _LOG_STD_CENTRE + _LOG_STD_RADIUS * self.squashed
        terms = _LOG_DENSITY - 0.5 * self.noise**2 - log_std + 2 * (size + xp.log1p(xp.exp(-2 * size)))
        return terms.sum(axis=1, keepdims=True)

    def pull_back(self, by_action: Array, by_log_prob: Array) -> Array:
        """To the actor's outputs, with the noise held."""
        by_u = by_action * (1 - self.action**2) + 2 * by_log_prob * self.action
        return namespace(by_u).hstack(
            (by_u, (by_u * self.offset - by_log_prob) * _LOG_STD_RADIUS * (1 - self.squashed**2))
        )
