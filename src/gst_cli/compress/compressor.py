"""GST over a set of networks: prune when the schedule says so, and shift phase once."""

from collections.abc import Iterable
from typing import Any

from gst_cli.compress import conversion, pruning
from gst_cli.compress.layers import covered_layers
from gst_cli.compress.schedules import Schedule, Score
from gst_cli.compress.structures import Structure
from gst_cli.compress.trainee import Prunable


class Compressor:
    def __init__(
        self, trainees: Iterable[Prunable], schedule: Schedule | None, shift_to: Structure | None, s_shift: float
    ) -> None:
        """Without a `schedule` nothing is pruned, and without `shift_to` the structure stays."""
        self.schedule = schedule
        self.shift_step: int | None = None
        self._shift_to = shift_to
        self._s_shift = s_shift
        self._layers = [(trainee, layer) for trainee in trainees for layer in covered_layers(trainee.network).values()]
        self._shift_if_due(0)

    @property
    def sparsity(self) -> float:
        """The share of the covered layers' entries that are pruned."""
        entries = sum(layer.entries for _, layer in self._layers)
        return sum(pruning.pruned_entries(layer) for _, layer in self._layers) / max(entries, 1)

    @property
    def sharing(self) -> int:
        """Entries per stored value in the covered layers."""
        return max((layer.structure.sharing for _, layer in self._layers), default=1)

    def step(self, step: int, score: Score) -> bool:
        """Says whether the networks changed."""
        target = self.schedule.decide(step, score) if self.schedule else None
        if target is None:
            return False
        for trainee, layer in self._layers:
            pruning.prune(trainee, layer, target)
        self._shift_if_due(step)
        return True

    def _shift_if_due(self, step: int) -> None:
        if self._layers and self.shift_step is None and self._s_shift < 1 and self.sparsity >= self._s_shift - 1e-9:
            self._shift(step)

    def _shift(self, step: int) -> None:
        if self._shift_to is not None:
            self.shift_step = step
            for trainee, layer in self._layers:
                conversion.convert(trainee, layer, self._shift_to)

    def state_dict(self) -> dict[str, Any]:
        return {"shift_step": self.shift_step, "schedule": self.schedule.state_dict() if self.schedule else {}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load this before the networks: it gives them the shapes that they were saved with."""
        if state["shift_step"] is not None and self.shift_step is None:
            self._shift(state["shift_step"])
        if self.schedule:
            self.schedule.load_state_dict(state["schedule"])
