"""The keys under `gst`, and each network's plan that follows from them."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from gst_cli.base.fields import (
    NUMBER,
    Count,
    Fraction,
    Rate,
    Share,
    UsedIf,
    Whole,
    lower,
    one_of,
    section,
)
from gst_cli.compress.plan import Plan
from gst_cli.kernels import structures
from gst_cli.kernels.structures import BLOCK_SIZES, CONVERSIONS

_IF_TIED, _IF_PRUNED = UsedIf("gst.method", ("gst", "circulant")), UsedIf("gst.method", ("gst", "iterative"))
_IF_PACED, _IF_TIMED = (UsedIf("gst.prune.schedule", (name,)) for name in ("reward", "cubic"))


def _block_size(block: int) -> int:
    if block not in BLOCK_SIZES:
        raise ValueError(f"it must be one of {', '.join(map(str, BLOCK_SIZES))}")
    return block


def _auto_or_boolean(value: object) -> object:
    if not isinstance(value, bool) and lower(value) != "auto":
        raise ValueError("it must be auto, true or false")
    return lower(value)


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Block = Annotated[int, NUMBER, AfterValidator(_block_size)]
Blocks = Annotated[tuple[Block, ...], Field(min_length=1), BeforeValidator(_listed)]


@section
class LayersConfig:
    first: Annotated[bool | Literal["auto"], BeforeValidator(_auto_or_boolean)] = "auto"
    last: bool = False


@section
class PruneConfig:
    schedule: Annotated[str, one_of("reward", "cubic")] = "reward"
    start_step: Whole | None = None
    end_step: Annotated[Count | None, _IF_TIMED] = None
    every_steps: Count = 2000
    step: Annotated[Rate, _IF_PACED] = 0.02
    max_sparsity: Fraction = 0.8
    window_episodes: Annotated[Count, _IF_PACED] = 5
    regrow: Share = 0.0
    pattern: Annotated[str, one_of("values", "blocks")] = "values"
    earliest_step: Annotated[Whole, _IF_PACED] = 0


@section
class NetworkConfig:
    """Where the actor or the critics differ from the rest of `gst`."""

    block: Annotated[Blocks | None, _IF_TIED] = None
    max_sparsity: Annotated[Fraction | None, _IF_PRUNED] = None


@section
class GSTConfig:
    method: Annotated[str, one_of("gst", "dense", "circulant", "iterative")] = "gst"
    block: Annotated[Block, _IF_TIED] = 4
    s_shift: Annotated[Share, UsedIf("gst.method", ("gst",))] = 1.0
    conversion: Annotated[str, one_of(*CONVERSIONS), _IF_TIED] = "auto"
    layers: Annotated[LayersConfig, UsedIf("gst.method", ("gst", "circulant", "iterative"))] = LayersConfig()
    prune: Annotated[PruneConfig, _IF_PRUNED] = PruneConfig()
    actor: NetworkConfig = NetworkConfig()
    critic: NetworkConfig = NetworkConfig()

    @property
    def ties(self) -> bool:
        return self.method in ("gst", "circulant")

    @property
    def prunes(self) -> bool:
        return self.method in ("gst", "iterative")

    def ceiling_of(self, network: NetworkConfig) -> float:
        return self.prune.max_sparsity if network.max_sparsity is None else network.max_sparsity

    @property
    def ceiling(self) -> float:
        """Of the schedule. The network that is pruned less follows it in proportion."""
        return max(self.ceiling_of(self.actor), self.ceiling_of(self.critic))

    def plan(self, network: NetworkConfig) -> Plan:
        """A layer whose block the conversion does not suit is released."""
        blocks = (network.block or [self.block]) if self.ties else [1] * self.prunes
        suits_all = self.conversion in structures.FOR_ANY_BLOCK
        phases = [structures.phases(self.conversion if suits_all or b == 4 else "release", b) for b in blocks]
        shifts = self.method == "gst" and self.s_shift < 1
        return Plan(
            [before for before, _ in phases],
            {before: after for before, after in phases if shifts and after is not before},
            first=self.layers.first if isinstance(self.layers.first, bool) else None,
            last=self.layers.last,
            depth=self.ceiling_of(network) / (self.ceiling or 1),
            whole_blocks=self.prune.pattern == "blocks",
            regrowth=self.prune.regrow * self.prunes,
        )
