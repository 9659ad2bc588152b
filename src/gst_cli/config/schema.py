"""The config's keys, each with its type, range, default and effect. An algorithm's own are in its folder."""

import math
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, TypeAdapter

from gst_cli.algos import registry
from gst_cli.algos.config import AlgoConfig, Context
from gst_cli.base import bucket
from gst_cli.base.fields import (
    NUMBER,
    Before,
    Count,
    Effect,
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
from gst_cli.config.env import EnvConfig
from gst_cli.config.gst import GSTConfig

_LOSSY = ("topk", "layerwise", "threshold", "adaptive", "sign", "quantize")
_IF_SENT = UsedIf("sync.mode", ("pulse", "dense", *_LOSSY))


def usual_timetable(steps: int) -> tuple[int, int]:
    return steps // 5, max(steps * 4 // 5, 1)


def _algorithm(values: Any) -> AlgoConfig:
    if isinstance(values, AlgoConfig):
        return values
    if not isinstance(values, dict):
        raise ValueError("it must be a group of keys")
    return TypeAdapter(registry.find(values.get("name"))).validate_python(values)


def _device(name: str) -> str:
    kind, colon, number = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (not colon or number.isdecimal())):
        raise ValueError("it must be cpu, cuda or cuda:N")
    return name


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
    wandb: bool = False


@section
class FinetuneConfig:
    """Of a run that has an `init`."""

    ease_steps: Whole | None = None
    imitation_updates: Whole = 2000
    examples: Count = 20_000
    fingerprint: Annotated[str | None, Effect.RECORDED] = None  # of the weights
    lineage: Annotated[str | None, Effect.RECORDED] = None  # of their run's settings, but for its seed


@section
class TuneConfig:
    seeds: Annotated[int, Field(ge=1, le=1000), NUMBER] = 1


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
    init: Annotated[str, Field(min_length=1), AfterValidator(absolute)] | None = None
    env: EnvConfig
    algo: Annotated[AlgoConfig, PlainValidator(_algorithm)]
    gst: GSTConfig = GSTConfig()
    sync: SyncConfig = SyncConfig()
    finetune: FinetuneConfig = FinetuneConfig()
    eval: EvalConfig = EvalConfig()
    log: Annotated[LogConfig, Effect.NONE] = LogConfig()
    checkpoint: Annotated[CheckpointConfig, Effect.NONE] = CheckpointConfig()
    ray: Annotated[RayConfig, Effect.NONE] = RayConfig()
    tune: Annotated[TuneConfig, Effect.NONE] = TuneConfig()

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
