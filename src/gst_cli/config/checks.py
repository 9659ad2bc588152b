"""Turn plain values into a Config, refusing whatever cannot work before any work starts."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from gst_cli import machine
from gst_cli.algos import replay
from gst_cli.config.schema import Config, GRPOConfig, TD3Config
from gst_cli.envs import arithmetic, control
from gst_cli.errors import InputError, suggest
from gst_cli.spaces import Spaces

Schema = TypeVar("Schema")


_ALGORITHMS = {"td3": TD3Config, "grpo": GRPOConfig}


def keys(section: Any = Config, prefix: str = "") -> Iterator[str]:
    """Every key in dotted form, of every algorithm."""
    for field in dataclasses.fields(section):
        yield prefix + field.name
        for inner in _ALGORITHMS.values() if field.name == "algo" else [field.type]:
            if dataclasses.is_dataclass(inner):
                yield from keys(inner, f"{prefix}{field.name}.")


def unknown_key(key: str) -> InputError:
    owners = [name for name, section in _ALGORITHMS.items() if key in keys(section, "algo.")]
    if owners:
        return InputError(f"{key} is a key of algo={' and '.join(owners)} only")
    valid = sorted(set(keys()))
    same_ending = [name for name in valid if name.endswith(f".{key.rpartition('.')[2].lower()}")]
    advice = f"did you mean {' or '.join(same_ending)}?" if same_ending else suggest(key, valid)
    return InputError(f"{key} is not a config key; {advice}")


def validate(schema: type[Schema], values: Mapping[str, Any]) -> Schema:
    try:
        return TypeAdapter(schema).validate_python(values)
    except ValidationError as error:
        raise _explain(error.errors()[0]) from None


def parse(values: Mapping[str, Any]) -> Config:
    """The checks that need nothing but the values."""
    config = validate(Config, values)
    gst = config.gst
    if gst.ties and gst.block != 4 and gst.conversion not in ("auto", "release"):
        raise InputError(f"gst.conversion={gst.conversion} needs gst.block=4, got {gst.block}")
    if (config.env.id == arithmetic.ID) != (config.algo.name == "grpo"):
        raise InputError(f"algo={config.algo.name} cannot train {config.env.id}; algo=grpo goes with env=arithmetic")
    if config.algo.name == "grpo" and gst.method != "dense":
        raise InputError(f"gst={gst.method} cannot compress a language model's layers; use gst=dense")
    if isinstance(config.algo, TD3Config) and config.algo.buffer_size < 2 * config.workers:
        raise InputError(f"algo.buffer_size={config.algo.buffer_size} must be at least twice workers={config.workers}")
    if config.sync.mode == "adaptive" and config.sync.link.mbit_per_s is None:
        raise InputError("sync=adaptive fits its messages to the link, so it needs sync.link.mbit_per_s")
    start, end = config.pruning_steps
    if gst.prunes and gst.prune.schedule == "cubic" and start >= end:
        raise InputError(f"gst.prune.start_step={start} must come before gst.prune.end_step, which is {end}")
    return config


def _explain(problem: Any) -> InputError:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str) and part not in _ALGORITHMS)
    if problem["type"] == "unexpected_keyword_argument":
        return unknown_key(key)
    if key == "env.id" and problem["input"] is None:
        return InputError("env=gym needs a Gymnasium id, as in env=gym env.id=Swimmer-v5")
    if problem["type"] == "missing":
        return InputError(f"the config lacks {key}; set it with +{key}=VALUE")
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    return InputError(f"{key}={problem['input']} is not valid: {reason}")


def check_feasible(config: Config) -> None:
    """The checks that need the task and this machine."""
    if isinstance(config.algo, TD3Config):
        _check_memory(config, config.algo, control.try_out(config.env.id, config.env.options))
    else:
        _check_model(config, config.algo)
    if config.device != "cpu":
        _check_cuda(config.device)


def _check_memory(config: Config, algo: TD3Config, spaces: Spaces) -> None:
    limit = machine.memory_limit()
    row = replay.row_bytes(spaces)
    sizes = (spaces.observation_size + spaces.action_size, *algo.hidden_sizes, spaces.action_size)
    sharing = config.gst.block if config.gst.ties else 1
    # Three networks of 4-byte values, each with a target, a gradient and two moments.
    networks = 3 * 4 * 5 * sum(inputs * outputs for inputs, outputs in pairwise(sizes)) // sharing
    batch = algo.batch_size * 4 * 4 * sum(sizes)
    too_much = functools.partial(_too_much, limit)
    if networks > limit:
        raise too_much(f"algo.hidden_sizes={list(algo.hidden_sizes)}", networks, "choose narrower layers")
    if networks + batch > limit:
        raise too_much(f"algo.batch_size={algo.batch_size}", networks + batch, "choose a smaller batch")
    if networks + batch + algo.buffer_size * row > limit:
        advice = f"set algo.buffer_size to {max((limit - networks - batch) * 4 // 5 // row, 2)} or less"
        raise too_much(f"algo.buffer_size={algo.buffer_size}", networks + batch + algo.buffer_size * row, advice)


def _check_model(config: Config, algo: GRPOConfig) -> None:
    from gst_cli.algos import language

    model, limit = language.dimensions(algo.model, arithmetic.all_prompts()), machine.memory_limit()
    if algo.new_tokens > (room := model.max_tokens - model.prompt_tokens):
        raise InputError(f"algo.new_tokens={algo.new_tokens} does not fit the model's context, which leaves {room}")
    # The master copy, its gradient and moments and the published copies; a checkpoint of those; each worker's two.
    weights = model.parameters * (26 + 40 + 10 * config.workers)
    logits = 16 * algo.prompts * algo.group_size * algo.new_tokens * model.vocabulary
    if weights > limit:
        setting = f"algo.model={algo.model} with workers={config.workers}"
        raise _too_much(limit, setting, weights, "choose a smaller model or fewer workers")
    if weights + logits > limit:
        setting = "algo.prompts × algo.group_size × algo.new_tokens"
        raise _too_much(limit, setting, weights + logits, "choose a smaller batch")


def _too_much(limit: int, setting: str, needed: int, advice: str) -> InputError:
    return InputError(f"{setting} needs {needed / 1e9:,.1f} GB of memory, but there is {limit / 1e9:.1f} GB; {advice}")


def _check_cuda(device: str) -> None:
    import torch

    if (torch.device(device).index or 0) >= (found := torch.cuda.device_count()):
        raise InputError(f"device={device} is not there: PyTorch finds {found} CUDA devices; use device=cpu")


def notices(config: Config) -> Iterator[str]:
    """Settings that are allowed but do less than they seem to."""
    gst = config.gst
    if not gst.ties and config.algo.name != "grpo":
        yield f"gst={gst.method} ties no weights, so it ignores gst.block={gst.block}"
    if gst.method != "gst" and gst.s_shift < 1:
        yield f"gst={gst.method} has no phase shift, so it ignores gst.s_shift={gst.s_shift}"
    elif gst.prune.max_sparsity < gst.s_shift < 1:
        yield f"gst.s_shift={gst.s_shift} is above gst.prune.max_sparsity={gst.prune.max_sparsity} and is never reached"
    if config.steps <= config.warmup_steps:
        yield f"steps={config.steps} ends within algo.warmup_steps={config.warmup_steps}, so nothing is learnt"
    if config.sync.mode == "none" and any(dataclasses.astuple(config.sync.link)):
        yield "sync=none sends nothing, so it ignores sync.link"
    if config.threads > machine.cores():
        yield f"threads={config.threads} is more than this machine's {machine.cores()} cores, which slows the run"
