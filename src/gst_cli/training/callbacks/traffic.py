"""What the syncs changed, and what they would have cost without each saving."""

import math
import re
from collections import Counter
from typing import Any

from gst_cli.base.state import Stateful
from gst_cli.sync.bits import Bits
from gst_cli.sync.simulation import Totals

_ALL = ""


def layer_of(name: str) -> str:
    """A tensor's name up to its first number, or else without its last part."""
    numbered = re.match(r"(.*?\.)??\d+(?=\.)", name)
    return numbered[0] if numbered else name.rpartition(".")[0] or name


class Traffic(Stateful):
    saved = ("_sums", "_latest", "_totals")

    def __init__(self, names: list[str], dense_values: int) -> None:
        self._layers = {name: layer_of(name) for name in names}
        self._dense_values = dense_values
        self._sums: Counter[str] = Counter()
        self._latest = dict.fromkeys((_ALL, *self._layers.values()), math.nan)
        self._totals = dict.fromkeys(self._latest, 0.0)

    def record(self, published: Bits, changed: dict[str, int] | None) -> None:
        self._sums["syncs"] += 1
        self._sums["stored_values"] += sum(map(len, published.arrays))
        self._sums["stored_bytes"] += published.nbytes
        if changed is None:
            return
        sizes, counts = dict.fromkeys(self._latest, 0), dict.fromkeys(self._latest, 0)
        for name, array in zip(published.names, published.arrays, strict=True):
            for layer in (_ALL, self._layers[name]):
                sizes[layer] += len(array)
                counts[layer] += changed[name]
        self._sums["comparisons"] += 1
        for layer, size in sizes.items():
            self._latest[layer] = 1 - counts[layer] / max(size, 1)
            self._totals[layer] += self._latest[layer]

    def metrics(self, link: Totals) -> dict[str, float]:
        """The dense baseline counts deliveries, since a version that a slow link skips is no saving of the codec's."""
        dense_bytes = 4 * self._dense_values * link.deliveries
        sparsities = {f"update_sparsity/{layer}".rstrip("/"): share for layer, share in self._latest.items()}
        return {"syncs": self._sums["syncs"], "sync_bytes_dense": dense_bytes, **sparsities}

    def summary(self, link: Totals) -> dict[str, Any]:
        """The three factors multiply to dense bytes ÷ sent bytes."""
        sums = self._sums
        means = {layer: total / sums["comparisons"] for layer, total in self._totals.items() if sums["comparisons"]}
        factors = link.bytes_sent and {
            "structure": self._dense_values * sums["syncs"] / sums["stored_values"],
            "precision": 4 * sums["stored_values"] / sums["stored_bytes"],
            "patching": sums["stored_bytes"] / sums["syncs"] * link.deliveries / link.bytes_sent,
        }
        return {
            "sync_factors": factors or None,
            "update_sparsity": means.pop(_ALL, None),
            "update_sparsity_by_layer": means,
        }
