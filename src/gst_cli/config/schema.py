"""The config's keys, each with its type, range, default and effect. An algorithm's own are in its folder."""

import dataclasses
import json
import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PlainValidator, TypeAdapter
from pydantic.dataclasses import dataclass

from gst_cli.algos import registry
from gst_cli.algos.config import AlgoConfig, Context
from gst_cli.base import bucket
from gst_cli.base.fields import (
    NUMBER,
    Before,
    Count,
    Effect,
    Fraction,
    Positive,
    Rate,
    Share,
    UsedIf,
    Whole,
    absolute,
    lower,
    one_of,
    section,
)
from gst_cli.compress.plan import Plan
from gst_cli.kernels import structures
from gst_cli.kernels.structures import BLOCK_SIZES, CONVERSIONS
from gst_cli.tasks.control import ControlTask

_LOSSY = ("topk", "layerwise", "threshold", "adaptive", "sign", "quantize")
_IF_TIED, _IF_PRUNED = UsedIf("gst.method", ("gst", "circulant")), UsedIf("gst.method", ("gst", "iterative"))
_IF_PACED, _IF_TIMED = (UsedIf("gst.prune.schedule", (name,)) for name in ("reward", "cubic"))
_IF_SENT = UsedIf("sync.mode", ("pulse", "dense", *_LOSSY))


def usual_timetable(steps: int) -> tuple[int, int]:
    return steps // 5, max(steps * 4 // 5, 1)


def _algorithm(values: Any) -> AlgoConfig:
    if isinstance(values, AlgoConfig):
        return values
    if not isinstance(values, dict):
        raise ValueError("it must be a group of keys")
    return TypeAdapter(registry.find(values.get("name"))).validate_python(values)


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
Blocks = Annotated[tuple[Block, ...], Field(min_length=1), BeforeValidator(_listed)]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))  # a task's arguments may be infinite
class EnvConfig:
    id: str
    max_episode_steps: Count | None = None
    kwargs: Annotated[dict[str, Any], AfterValidator(_plain)] = dataclasses.field(default_factory=dict)
    data_dir: Annotated[Annotated[str, AfterValidator(absolute)] | None, Effect.NONE] = None
    fingerprint: str | None = None  # of the images; a run records it
    encode_images: bool = True
    # As that key's `Before`, this would part every earlier run from every later one, whatever its task.
    is_before_encoders: Annotated[bool, Effect.RECORDED, Before(True)] = False
    offset: Annotated[tuple[float, ...] | None, Effect.RECORDED, Before(())] = None  # of each observed number

    @property
    def options(self) -> dict[str, Any]:
        """The arguments for `gymnasium.make`."""
        return {"max_episode_steps": self.max_episode_steps, **self.kwargs}

    def make(self) -> ControlTask:
        encodes = self.encode_images and not self.is_before_encoders
        offset = np.array(self.offset) if self.offset else None
        return ControlTask(self.id, self.options, offset=offset, encode_images=encodes)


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
            regrowth=self.prune.regrow * self.prunes,
        )


@section
class LinkConfig:
    mbit_per_s: Annotated[float, Field(ge=1e-6), NUMBER] | None = None
    latency_ms: Annotated[float, Field(ge=0, le=1e7), NUMBER] = 0.0
    loss: Share = 0.0
    corruption: Share = 0.0
    duplication: Share = 0.0
    reordering: Share = 0.0


@section
class SyncConfig:
    mode: Annotated[str, one_of("pulse", "dense", "none", *_LOSSY)] = "pulse"
    dtype: Annotated[str, one_of("bf16", "fp16", "fp32"), _IF_SENT] = "bf16"
    every_updates: Annotated[Count, _IF_SENT] = 1
    encoding: Annotated[str, one_of("entropy", "paper"), UsedIf("sync.mode", ("pulse", *_LOSSY))] = "entropy"
    blocking: Annotated[bool, _IF_SENT] = True
    compute_ms: Annotated[float, Field(gt=0, le=1e8), NUMBER, _IF_SENT] = 5.0
    max_attempts: Annotated[Count, Effect.NONE] = 200
    link: Annotated[LinkConfig, _IF_SENT] = LinkConfig()
    error_feedback: Annotated[bool, UsedIf("sync.mode", _LOSSY)] = True
    keep: Annotated[Rate, UsedIf("sync.mode", ("topk", "layerwise"))] = 0.01
    threshold: Annotated[Positive, UsedIf("sync.mode", ("threshold", "adaptive"))] = 1e-3
    store: Annotated[Annotated[str, AfterValidator(bucket.checked)] | None, Effect.NONE] = None
    store_every_seconds: Annotated[float, Field(ge=0), NUMBER, Effect.NONE] = 1.0

    @property
    def sends(self) -> bool:
        """Otherwise the learner's own actor acts."""
        return self.mode != "none"


@section
class EvalConfig:
    episodes: Annotated[Count, Effect.EXTENT] = 10
    every_steps: Annotated[Whole, Effect.NONE] = 10_000
    sample: Annotated[bool | None, Effect.MEANS, Before(False)] = None  # null becomes the task's custom


@section
class LogConfig:
    every_steps: Annotated[int, Field(ge=1, le=1000), NUMBER] = 1000


@section
class CheckpointConfig:
    every_steps: Whole = 10_000


@section
class RayConfig:
    address: Annotated[str, Field(min_length=1)] | None = None


@section
class Config:
    recipe: Annotated[str, one_of("modern", "classic")] = "classic"  # stays so for an algorithm that has no other
    steps: Annotated[Count, Effect.EXTENT] = 1_000_000
    seed: Whole = 0
    threads: Annotated[int, Field(ge=1, le=1024), NUMBER, Effect.MEANS] = 1
    device: Annotated[str, BeforeValidator(lower), AfterValidator(_device), Effect.MEANS] = "cpu"
    fast_path: Annotated[bool, Effect.MEANS] = True
    runtime: Annotated[str, one_of("local", "ray"), Effect.MEANS] = "local"
    workers: Annotated[int, Field(ge=1, le=4096), NUMBER] = 1
    env: EnvConfig
    algo: Annotated[AlgoConfig, PlainValidator(_algorithm)]
    gst: GSTConfig = GSTConfig()
    sync: SyncConfig = SyncConfig()
    eval: EvalConfig = EvalConfig()
    log: Annotated[LogConfig, Effect.NONE] = LogConfig()
    checkpoint: Annotated[CheckpointConfig, Effect.NONE] = CheckpointConfig()
    ray: Annotated[RayConfig, Effect.NONE] = RayConfig()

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
        prune, (start, end) = self.gst.prune, usual_timetable(self.steps)
        usual_start = start if prune.schedule == "cubic" else max(self.warmup_steps, prune.earliest_step)
        return usual_start if prune.start_step is None else prune.start_step, prune.end_step or end
