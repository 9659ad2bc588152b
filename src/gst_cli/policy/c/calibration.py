"""For int8: the range of each matrix's inputs, which the C rounds to 16 bits."""

from collections import defaultdict

import numpy as np

from gst_cli.base.errors import InputError
from gst_cli.policy.c.packing import INT16_MAX
from gst_cli.policy.runtime import Policy

_RANGES = 2.0 ** np.arange(-24, 41)
_NEGLIGIBLE = 1e-6  # a relative squared error, beside the 1e-5 or more of a weight that is rounded to 8 bits
_HEADROOM = 16  # at most, over the largest input that was seen


def input_ranges(policy: Policy, observations: np.ndarray) -> dict[str, float]:
    """The widest range whose error is negligible, or else near the least. `observations` are flat and centred.

    Each example's error is relative to its own size, so that a few huge ones do not take the digits of all others.
    """
    errors: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(_RANGES)))
    largest: dict[str, float] = defaultdict(float)

    def watch(name: str, inputs: np.ndarray) -> None:
        sizes = np.abs(inputs.reshape(len(inputs), -1), dtype=float)
        if not sizes.max() < _RANGES[-1]:
            raise InputError(f"these observations give layer {name} inputs of {sizes.max():.3g}, too large for int8")
        largest[name] = max(largest[name], float(sizes.max()))
        squares, counts = np.square(sizes).sum(axis=1), np.count_nonzero(sizes, axis=1)
        for number, limit in enumerate(_RANGES):
            error = counts * (limit / INT16_MAX) ** 2 / 12  # of rounding
            if limit < sizes.max():
                error = error + np.square(np.maximum(sizes - limit, 0)).sum(axis=1)
            errors[name][number] += np.minimum(error / np.where(counts, squares, 1), 1).sum() / len(observations)

    policy.outputs(observations, watch)
    ranges = {}
    for name, error in errors.items():
        widest = _RANGES[error <= max(2 * error.min(), _NEGLIGIBLE)].max()
        ranges[name] = float(np.clip(_HEADROOM * (largest[name] or 1), _RANGES[0], widest))
    return ranges
