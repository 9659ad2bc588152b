"""How one network is to be compressed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat

from gst_cli.kernels.structures import Structure


@dataclass(frozen=True)
class Plan:
    structures: Sequence[Structure] = ()  # of the covered layers in turn, the last serving the rest
    shifts: Mapping[Structure, Structure] = field(default_factory=dict)  # what the phase shift makes of each
    first: bool | None = None  # whether that layer is covered; None: if it holds more than a tenth of its network
    last: bool = False
    depth: float = 1.0  # the network's sparsity, as a share of the schedule's
    whole_blocks: bool = False  # whether a block's values are pruned together, which lets the kernels skip it
    regrowth: float = 0.0  # the share of the live values that a check swaps for pruned ones

    def choose(self, parameters: Sequence[int]) -> list[Structure | None]:
        """Each layer's first structure, or None if it is spared, given how many parameters each would have if dense."""
        if not self.structures:
            return [None] * len(parameters)
        covered = [True] * len(parameters)
        covered[0] = 10 * parameters[0] > sum(parameters) if self.first is None else self.first
        covered[-1] = self.last
        structures = chain(self.structures, repeat(self.structures[-1]))
        return [next(structures) if cover else None for cover in covered]
