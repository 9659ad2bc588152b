"""The config's keys, types and ranges. Their defaults are in conf/."""

import json
import math
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass

from gst_cli.compress.structures import BLOCK_SIZES, CONVERSIONS
from gst_cli.errors import suggest
from gst_cli.files import home_path

_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _block_size(block: int) -> int:
    if block not in BLOCK_SIZES:
        raise ValueError(f"it must be one of {', '.join(map(str, BLOCK_SIZES))}")
    return block


def _device(name: str) -> str:
    kind, colon, number = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (not colon or number.isdecimal())):
        raise ValueError("it must be cpu, cuda or cuda:N")
    return name


def _one_of(*names: str) -> BeforeValidator:
    def check(value: object) -> object:
        if _lower(value) not in names:
            raise ValueError(suggest(str(value), names))
        return _lower(value)

    return BeforeValidator(check)


def _auto_or_boolean(value: object) -> object:
    if not isinstance(value, bool) and _lower(value) != "auto":
        raise ValueError("it must be auto, true or false")
    return _lower(value)


def _as_list(value: object) -> object:
    if not isinstance(value, list | tuple):
        raise ValueError("it must be a list, such as [256,256]")
    return value


def _absolute(name: str) -> str:
    """So that the run can be resumed from anywhere."""
    return str(home_path(name).resolve())


def _absolute_if_folder(name: str) -> str:
    return _absolute(name) if home_path(name).is_dir() else name


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    try:
        if json.loads(json.dumps(values)) == values:
            return values
    except TypeError:
        pass
    raise ValueError("it must hold only numbers, text, lists and mappings with text keys, as JSON does")


_NUMBER = BeforeValidator(_not_boolean)
Whole = Annotated[int, Field(ge=0, le=2**62), _NUMBER]
Count = Annotated[int, Field(ge=1, le=2**62), _NUMBER]
Amount = Annotated[float, Field(ge=0), _NUMBER]
Share = Annotated[float, Field(ge=0, le=1), _NUMBER]
Positive = Annotated[float, Field(gt=0), _NUMBER]
Counts = Annotated[tuple[Count, ...], BeforeValidator(_as_list)]
Widths = Annotated[tuple[Count, ...], Field(min_length=1), BeforeValidator(_as_list)]
Rate = Annotated[float, Field(gt=0, le=1), _NUMBER]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))  # a task's arguments may be infinite
class EnvConfig:
    id: str
    max_episode_steps: Count | None
    kwargs: Annotated[dict[str, Any], AfterValidator(_plain)]
    data_dir: Annotated[str, AfterValidator(_absolute)] | None = None

    @property
    def options(self) -> dict[str, Any]:
        """The arguments for `gymnasium.make`."""
        return {"max_episode_steps": self.max_episode_steps, **self.kwargs}


@dataclass(frozen=True, config=_STRICT)
class TD3Config:
    name: Literal["td3"]
    hidden_sizes: Widths
    warmup_steps: Whole
    batch_size: Count
    buffer_size: Annotated[int, Field(ge=2), _NUMBER]
    gamma: Share
    learning_rate: Positive
    weight_decay: Amount
    tau: Rate
    policy_delay: Count
    exploration_noise: Amount
    target_noise: Amount
    target_noise_clip: Amount
    normalize_observations: bool


@dataclass(frozen=True, config=_STRICT)
class OnPolicyConfig:
    hidden_sizes: Widths
    envs: Annotated[int, Field(ge=1, le=4096), _NUMBER]
    rollout_steps: Count
    gamma: Share
    gae_lambda: Share
    learning_rate: Positive
    entropy_weight: Amount
    value_weight: Amount
    max_grad_norm: Positive
    initial_log_std: Annotated[float, Field(ge=-10, le=10), _NUMBER]
    normalize_observations: bool
    normalize_rewards: bool


@dataclass(frozen=True, config=_STRICT)
class A2CConfig(OnPolicyConfig):
    name: Literal["a2c"]


@dataclass(frozen=True, config=_STRICT)
class PPOConfig(OnPolicyConfig):
    name: Literal["ppo"]
    batch_size: Count
    epochs: Count
    clip: Rate


@dataclass(frozen=True, config=_STRICT)
class SupervisedConfig:
    name: Literal["supervised"]
    network: Annotated[str, _one_of("resnet32", "alexnet")]
    hidden_sizes: Counts
    batch_size: Count
    learning_rate: Positive
    decay_steps: Counts
    momentum: Annotated[float, Field(ge=0, lt=1), _NUMBER]
    weight_decay: Amount


@dataclass(frozen=True, config=_STRICT)
class GRPOConfig:
    name: Literal["grpo"]
    model: Annotated[str, Field(min_length=1), AfterValidator(_absolute_if_folder)]
    prompts: Count
    group_size: Annotated[int, Field(ge=2), _NUMBER]
    new_tokens: Count
    learning_rate: Positive
    weight_decay: Amount
    clip: Rate
    dither: bool


@dataclass(frozen=True, config=_STRICT)
class LayersConfig:
    first: Annotated[bool | Literal["auto"], BeforeValidator(_auto_or_boolean)]
    last: bool


@dataclass(frozen=True, config=_STRICT)
class PruneConfig:
    schedule: Annotated[str, _one_of("reward", "cubic")]
    start_step: Whole | None
    end_step: Count | None
    every_steps: Count
    step: Rate
    max_sparsity: Annotated[float, Field(ge=0, lt=1), _NUMBER]
    window_episodes: Count


@dataclass(frozen=True, config=_STRICT)
class GSTConfig:
    method: Annotated[str, _one_of("gst", "dense", "circulant", "iterative")]
    block: Annotated[int, _NUMBER, AfterValidator(_block_size)]
    s_shift: Share
    conversion: Annotated[str, _one_of(*CONVERSIONS)]
    layers: LayersConfig
    prune: PruneConfig

    @property
    def ties(self) -> bool:
        return self.method in ("gst", "circulant")

    @property
    def prunes(self) -> bool:
        return self.method in ("gst", "iterative")


@dataclass(frozen=True, config=_STRICT)
class LinkConfig:
    mbit_per_s: Annotated[float, Field(ge=1e-6), _NUMBER] | None
    latency_ms: Annotated[float, Field(ge=0, le=1e7), _NUMBER]
    loss: Share
    corruption: Share
    duplication: Share
    reordering: Share


@dataclass(frozen=True, config=_STRICT)
class SyncConfig:
    mode: Annotated[
        str, _one_of("pulse", "dense", "none", "topk", "layerwise", "threshold", "adaptive", "sign", "quantize")
    ]
    dtype: Annotated[str, _one_of("bf16", "fp16", "fp32")]
    every_updates: Count
    encoding: Annotated[str, _one_of("entropy", "paper")]
    blocking: bool
    compute_ms: Annotated[float, Field(gt=0, le=1e8), _NUMBER]
    max_attempts: Count
    link: LinkConfig
    error_feedback: bool
    keep: Rate
    threshold: Positive


@dataclass(frozen=True, config=_STRICT)
class EvalConfig:
    episodes: Count
    every_steps: Whole


@dataclass(frozen=True, config=_STRICT)
class LogConfig:
    every_steps: Annotated[int, Field(ge=1, le=1000), _NUMBER]


@dataclass(frozen=True, config=_STRICT)
class CheckpointConfig:
    every_steps: Whole


@dataclass(frozen=True, config=_STRICT)
class RayConfig:
    address: Annotated[str, Field(min_length=1)] | None = None


@dataclass(frozen=True, config=_STRICT)
class Config:
    steps: Count
    seed: Whole
    threads: Annotated[int, Field(ge=1, le=1024), _NUMBER]
    device: Annotated[str, BeforeValidator(_lower), AfterValidator(_device)]
    fast_path: bool
    runtime: Annotated[str, _one_of("local", "ray")]
    workers: Annotated[int, Field(ge=1, le=4096), _NUMBER]
    env: EnvConfig
    algo: Annotated[TD3Config | A2CConfig | PPOConfig | SupervisedConfig | GRPOConfig, Field(discriminator="name")]
    gst: GSTConfig
    sync: SyncConfig
    eval: EvalConfig
    log: LogConfig
    checkpoint: CheckpointConfig
    ray: RayConfig = RayConfig()

    @property
    def warmup_steps(self) -> int:
        return self.algo.warmup_steps if isinstance(self.algo, TD3Config) else 0

    @property
    def steps_per_update(self) -> int:
        """Of the policy."""
        if isinstance(self.algo, OnPolicyConfig):
            return self.algo.rollout_steps * self.algo.envs * self.workers
        return self.algo.policy_delay if isinstance(self.algo, TD3Config) else 1

    @property
    def rounds_ahead(self) -> int:
        """How far workers in processes of their own run ahead of the learner: enough to act through one update."""
        if self.sync.blocking and not isinstance(self.algo, SupervisedConfig):  # whose batches need no weights
            return 0
        return self.algo.rollout_steps if isinstance(self.algo, OnPolicyConfig) else 1

    @property
    def budget_bytes(self) -> float:
        """What the link carries in the compute time between two syncs."""
        steps = self.sync.every_updates * self.steps_per_update
        return (self.sync.link.mbit_per_s or math.inf) * 1e6 / 8 * steps * self.sync.compute_ms / 1e3

    @property
    def pruning_steps(self) -> tuple[int, int]:
        """When pruning starts, and when the cubic timetable ends."""
        prune = self.gst.prune
        usual_start = self.steps // 5 if prune.schedule == "cubic" else self.warmup_steps
        start = usual_start if prune.start_step is None else prune.start_step
        return start, prune.end_step or max(self.steps * 4 // 5, 1)
