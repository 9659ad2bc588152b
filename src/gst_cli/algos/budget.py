"""Refuse a run that cannot fit in this machine's memory, and name the key to change."""

from collections.abc import Sequence

from gst_cli.base import machine
from gst_cli.base.errors import InputError
from gst_cli.compress.plan import Plan
from gst_cli.nets.description import Description

_PROGRAM_BYTES = 600e6  # resident in the smallest run


class Budget:
    def __init__(self) -> None:
        self.limit = min(max(machine.memory_limit() - _PROGRAM_BYTES, 0), machine.room_under_ulimit())
        self.used = 0.0

    def spend(self, size: float, setting: str, advice: str) -> None:
        self.used += size
        if not self.limit:
            raise InputError("this process's memory limit leaves no room for a run; raise it, or ask for more memory")
        if self.used > self.limit:
            sizes = f"needs {self.used / 1e9:,.1f} GB of memory, but there is {self.limit / 1e9:.1f} GB"
            raise InputError(f"{setting} {sizes}; {advice}")

    def spend_on_weights(
        self, network: Description, plan: Plan, copies: float, hidden: Sequence[int], key: str = "algo.hidden_sizes"
    ) -> None:
        """`copies` counts gradients and moments too. A phase shift may loosen the tying, so the looser phase counts."""
        stored = 0.0
        for layer, structure in zip(network.layers, network.covered_by(plan), strict=True):
            stored += layer.entries / (plan.shifts.get(structure, structure).sharing if structure else 1)
        self.spend(4 * copies * stored, f"{key}={list(hidden)}", "choose narrower layers")

    def spend_on_workers(self, actor: Description, plan: Plan, workers: int, hidden: Sequence[int]) -> None:
        """Each has a copy that acts, the version that it received, and a message on its way, all of fp32 at most."""
        self.spend_on_weights(actor, plan, 3 * workers, hidden, f"workers={workers} with algo.hidden_sizes")

    def spend_on_batch(self, network: Description, rows: int, setting: str, advice: str) -> None:
        """The activations and their gradients."""
        self.spend(8 * rows * network.activations, setting, advice)

    def spend_on_replay(self, rows: int, row_bytes: int, least_rows: int) -> None:
        """Last of all, so that its advice can name what still fits."""
        advice = f"set algo.buffer_size to {max(int(self.limit - self.used) * 4 // 5 // row_bytes, least_rows)} or less"
        self.spend(rows * row_bytes, f"algo.buffer_size={rows}", advice)
