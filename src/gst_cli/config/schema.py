"""The config's keys, types and ranges. Their defaults are in conf/."""

import functools
import json
import math
import operator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass

from gst_cli.algos.config import AlgoConfig, Context
from gst_cli.algos.registry import ALGORITHMS
from gst_cli.base.fields import NUMBER, STRICT, Count, Fraction, Positive, Rate, Share, Whole, absolute, lower, one_of
from gst_cli.compress.plan import Plan
from gst_cli.kernels import structures
from gst_cli.kernels.structures import BLOCK_SIZES, CONVERSIONS

if TYPE_CHECKING:
    Algorithm = AlgoConfig
else:
    Algorithm = Annotated[functools.reduce(operator.or_, ALGORITHMS.values()), Field(discriminator="name")]


def _block_size(block: int) -> int:
    if block not in BLOCK_SIZES:
        raise ValueError(f"it must be one of {', '.join(map(str, BLOCK_SIZES))}")
    return block


def _device(name: str) -> str:
    kind, colon, number = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (not colon or number.isdecimal())):
        raise ValueError("it must be cpu, cuda or cuda:N")
    return name


def _auto_or_boolean(value: object) -> object:
    if not isinstance(value, bool) and lower(value) != "auto":
        raise ValueError("it must be auto, true or false")
    return lower(value)


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    try:
        if json.loads(json.dumps(values)) == values:
            return values
    except TypeError:
        pass
    raise ValueError("it must hold only numbers, text, lists and mappings with text keys, as JSON does")


Block = Annotated[int, NUMBER, AfterValidator(_block_size)]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))  # a task's arguments may be infinite
class EnvConfig:
    id: str
    max_episode_steps: Count | None
    kwargs: Annotated[dict[str, Any], AfterValidator(_plain)]
    data_dir: Annotated[str, AfterValidator(absolute)] | None = None

    @property
    def options(self) -> dict[str, Any]:
        """The arguments for `gymnasium.make`."""
        return {"max_episode_steps": self.max_episode_steps, **self.kwargs}


@dataclass(frozen=True, config=STRICT)
class LayersConfig:
    first: Annotated[bool | Literal["auto"], BeforeValidator(_auto_or_boolean)]
    last: bool


@dataclass(frozen=True, config=STRICT)
class PruneConfig:
    schedule: Annotated[str, one_of("reward", "cubic")]
    start_step: Whole | None
    end_step: Count | None
    every_steps: Count
    step: Rate
    max_sparsity: Fraction
    window_episodes: Count
    regrow: Share = 0.0
    earliest_step: Whole = 0


@dataclass(frozen=True, config=STRICT)
class NetworkConfig:
    """Where the actor or the critics differ from the rest of `gst`."""

    block: Annotated[tuple[Block, ...], Field(min_length=1), BeforeValidator(_listed)] | None = None
    max_sparsity: Fraction | None = None


@dataclass(frozen=True, config=STRICT)
class GSTConfig:
    method: Annotated[str, one_of("gst", "dense", "circulant", "iterative")]
    block: Block
    s_shift: Share
    conversion: Annotated[str, one_of(*CONVERSIONS)]
    layers: LayersConfig
    prune: PruneConfig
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
            regrowth=self.prune.regrow * self.prunes,
        )


@dataclass(frozen=True, config=STRICT)
class LinkConfig:
    mbit_per_s: Annotated[float, Field(ge=1e-6), NUMBER] | None
    latency_ms: Annotated[float, Field(ge=0, le=1e7), NUMBER]
    loss: Share
    corruption: Share
    duplication: Share
    reordering: Share


@dataclass(frozen=True, config=STRICT)
class SyncConfig:
    mode: Annotated[
        str, one_of("pulse", "dense", "none", "topk", "layerwise", "threshold", "adaptive", "sign", "quantize")
    ]
    dtype: Annotated[str, one_of("bf16", "fp16", "fp32")]
    every_updates: Count
    encoding: Annotated[str, one_of("entropy", "paper")]
    blocking: bool
    compute_ms: Annotated[float, Field(gt=0, le=1e8), NUMBER]
    max_attempts: Count
    link: LinkConfig
    error_feedback: bool
    keep: Rate
    threshold: Positive


@dataclass(frozen=True, config=STRICT)
class EvalConfig:
    episodes: Count
    every_steps: Whole
    sample: bool = False


@dataclass(frozen=True, config=STRICT)
class LogConfig:
    every_steps: Annotated[int, Field(ge=1, le=1000), NUMBER]


@dataclass(frozen=True, config=STRICT)
class CheckpointConfig:
    every_steps: Whole


@dataclass(frozen=True, config=STRICT)
class RayConfig:
    address: Annotated[str, Field(min_length=1)] | None = None


@dataclass(frozen=True, config=STRICT)
class Config:
    steps: Count
    seed: Whole
    threads: Annotated[int, Field(ge=1, le=1024), NUMBER]
    device: Annotated[str, BeforeValidator(lower), AfterValidator(_device)]
    fast_path: bool
    runtime: Annotated[str, one_of("local", "ray")]
    workers: Annotated[int, Field(ge=1, le=4096), NUMBER]
    env: EnvConfig
    algo: Algorithm
    gst: GSTConfig
    sync: SyncConfig
    eval: EvalConfig
    log: LogConfig
    checkpoint: CheckpointConfig
    ray: RayConfig = RayConfig()
    recipe: Annotated[str, one_of("modern", "classic")] = "classic"

    @property
    def context(self) -> Context:
        plans = self.gst.plan(self.gst.actor), self.gst.plan(self.gst.critic)
        return Context(self.env.id, self.steps, self.seed, self.workers, self.device, self.fast_path, *plans)

    @property
    def warmup_steps(self) -> int:
        return self.algo.idle_steps

    @property
    def steps_per_update(self) -> int:
        """Of the policy."""
        return self.algo.steps_per_update(self.workers)

    @property
    def rounds_ahead(self) -> int:
        return self.algo.rounds_ahead(self.sync.blocking)

    @property
    def budget_bytes(self) -> float:
        """What the link carries in the compute time between two syncs."""
        steps = self.sync.every_updates * self.steps_per_update
        return (self.sync.link.mbit_per_s or math.inf) * 1e6 / 8 * steps * self.sync.compute_ms / 1e3

    @property
    def pruning_steps(self) -> tuple[int, int]:
        """When pruning starts, and when the cubic timetable ends."""
        prune = self.gst.prune
        usual_start = self.steps // 5 if prune.schedule == "cubic" else max(self.warmup_steps, prune.earliest_step)
        start = usual_start if prune.start_step is None else prune.start_step
        return start, prune.end_step or max(self.steps * 4 // 5, 1)
