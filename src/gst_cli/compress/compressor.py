"""GST over a set of networks, each with its own plan: prune when the schedule says so, and shift phase once."""

from collections.abc import Iterable

from gst_cli.base.state import Stateful
from gst_cli.compress import conversion, pruning
from gst_cli.compress.layers import covered_layers
from gst_cli.compress.schedules import Schedule, Score
from gst_cli.compress.trainee import Prunable


class Compressor(Stateful):
    def __init__(self, trainees: Iterable[Prunable], schedule: Schedule | None, s_shift: float) -> None:
        """Without a `schedule` nothing is pruned."""
        self.saved = ("shift_step", *["schedule"] * bool(schedule))
        self.schedule = schedule
        self.shift_step: int | None = None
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
        """The most entries per stored value in any covered layer."""
        return max((layer.structure.sharing for _, layer in self._layers), default=1)

    def step(self, step: int, score: Score) -> bool:
        """Says whether the networks changed."""
        if self.schedule is None or not self.schedule.checks_at(step):
            return False
        if (target := self.schedule.decide(step, score)) is not None:
            for trainee, layer in self._layers:
                pruning.prune(trainee, layer, target * trainee.plan.depth)
        regrown = [pruning.regrow(trainee, layer, trainee.plan.regrowth) for trainee, layer in self._layers]
        self._shift_if_due(step)
        return target is not None or any(regrown)

    def _shift_if_due(self, step: int) -> None:
        if self.shift_step is None and self._s_shift < 1 and self.sparsity >= self._s_shift - 1e-9:
            self._shift(step)

    def _shift(self, step: int) -> None:
        for trainee, layer in self._layers:
            if layer.structure in trainee.plan.shifts:
                self.shift_step = step
                conversion.convert(trainee, layer, trainee.plan.shifts[layer.structure])

    def _loaded(self) -> None:
        """Load this before the networks: it gives them the shapes that they were saved with."""
        if self.shift_step is not None:
            self._shift(self.shift_step)
