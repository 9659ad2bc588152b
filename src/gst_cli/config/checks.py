"""Turn plain values into a Config, refusing whatever cannot work before any work starts."""

import contextlib
import dataclasses
import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from gst_cli.algos.budget import Budget
from gst_cli.algos.config import ActorConfig, ControlConfig
from gst_cli.algos.grpo.config import GRPOConfig
from gst_cli.algos.registry import ALGORITHMS
from gst_cli.base import cluster, machine
from gst_cli.base.bucket import Bucket
from gst_cli.base.errors import InputError, require
from gst_cli.config import keys
from gst_cli.config.gst import NetworkConfig
from gst_cli.config.schema import Config, FinetuneConfig
from gst_cli.kernels import structures
from gst_cli.tasks import arithmetic, atari, control
from gst_cli.tasks.images import data as images

Schema = TypeVar("Schema")

_OWN_TASKS = {"text": "env=arithmetic", "images": "env=cifar10 or env=imagenet"}


def validate(schema: type[Schema], values: Mapping[str, Any], *within: str) -> Schema:
    """`within` names the section that the values are of."""
    try:
        return TypeAdapter(schema).validate_python(values)
    except ValidationError as error:
        raise _explain(error.errors()[0], within) from None


def with_customs(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """A null `eval.sample` becomes the task's custom, if the policy can sample."""
    match values:
        case {"eval": {"sample": None} as section, "env": {"id": str(env_id)}}:
            algo = values.get("algo")
            kind = ALGORITHMS.get(str(algo.get("name"))) if isinstance(algo, dict) else None
            can_sample = kind is None or kind.is_stochastic
            return {**values, "eval": {**section, "sample": can_sample and atari.is_game(env_id)}}
    return values


def parse(values: Mapping[str, Any]) -> Config:
    """The checks that need nothing but the values."""
    config = validate(Config, with_customs(values))
    gst = config.gst
    if gst.ties and gst.block != 4 and gst.conversion not in structures.FOR_ANY_BLOCK:
        raise InputError(f"gst.conversion={gst.conversion} needs gst.block=4, got {gst.block}")
    _check_pairing(config)
    config.algo.check(config.context)
    if config.algo.task_kind == "text" and gst.method != "dense":
        raise InputError(f"gst={gst.method} cannot compress a language model's layers; use gst=dense")
    if config.eval.sample and not config.algo.is_stochastic:
        raise InputError(f"eval.sample=true needs a policy that samples, which algo={config.algo.name} does not train")
    if config.runtime == "ray" and not config.sync.sends and config.algo.task_kind != "images":
        raise InputError("runtime=ray needs a sync, since its workers cannot see the learner's weights; use sync=pulse")
    if config.sync.mode == "adaptive" and config.sync.link.mbit_per_s is None:
        raise InputError("sync=adaptive fits its messages to the link, so it needs sync.link.mbit_per_s")
    start, end = config.pruning_steps
    if gst.prunes and gst.prune.schedule == "cubic" and start >= end:
        raise InputError(f"gst.prune.start_step={start} must come before gst.prune.end_step, which is {end}")
    return config


def _explain(problem: Any, within: tuple[str, ...]) -> InputError:
    key = ".".join(part for part in (*within, *problem["loc"]) if isinstance(part, str))
    if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
        return cause
    if problem["type"] == "unexpected_keyword_argument":
        return keys.unknown(key)
    if key == "env.id" and problem["input"] is None:
        return InputError("env=gym needs a Gymnasium id, as in env=gym env.id=Swimmer-v5")
    if problem["type"] == "missing":
        return InputError(f"the config lacks {key}; set it with +{key}=VALUE")
    if problem["type"] == "too_short":
        return InputError(f"{key}={problem['input']} is not valid: it must not be empty")
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    return InputError(f"{key}={problem['input']} is not valid: {reason}")


def _check_pairing(config: Config) -> None:
    env, algo = config.env, config.algo
    kind = "text" if env.id == arithmetic.ID else "images" if env.id in images.NAMES else "control"
    if algo.task_kind == kind:
        return
    if kind == "control":
        advice = f"algo={algo.name} goes with {_OWN_TASKS[algo.task_kind]}"
    else:
        suited = (name for name, section in ALGORITHMS.items() if section.task_kind == kind)
        advice = f"algo={' or '.join(suited)} goes with env={env.id}"
    raise InputError(f"algo={algo.name} cannot train {env.id}; {advice}")


def with_data(config: Config, data: images.ImageData | None = None) -> Config:
    """With the fingerprint of its images, if it has any."""
    env = config.env
    if config.algo.task_kind != "images":
        return config
    found = (data or images.ImageData(env.id, env.data_dir)).fingerprint
    if not found.startswith(env.fingerprint or ""):  # a version 2 checkpoint kept only its first part
        raise InputError(
            f"the images in {env.data_dir or 'the cache'} are not those of env.fingerprint={env.fingerprint}, which "
            "the run began with; name those with env.data_dir, or go on with these by env.fingerprint=null"
        )
    return dataclasses.replace(config, env=dataclasses.replace(env, fingerprint=found))


def check_feasible(config: Config) -> Config:
    """The checks that need the task and this machine. Gives the config with what the run records of its task."""
    algo, env = config.algo, config.env
    if isinstance(algo, GRPOConfig):
        algo.check_model(config.workers, Budget())
    elif isinstance(algo, ControlConfig):
        with contextlib.closing(env.make()) as task:
            offset = control.try_out(task)
        algo.check_fit(task.spaces, config.context, Budget())
        if env.offset is None:
            config = dataclasses.replace(config, env=dataclasses.replace(env, offset=offset))
    elif isinstance(algo, ActorConfig):
        data = images.ImageData(env.id, env.data_dir)
        data.check()
        algo.check_fit(data.spaces, config.context, Budget())
        config = with_data(config, data)
    if config.runtime == "ray":
        if importlib.util.find_spec("ray") is None:  # importing it would be slow
            require("ray", "runtime=ray")
        cluster.require_reachable(config.ray.address)
    if config.log.wandb and importlib.util.find_spec("wandb") is None:
        require("wandb", "log.wandb=true")
    if config.sync.store:
        Bucket(config.sync.store).require_reachable()
    if config.device != "cpu":
        _check_cuda(config.device)
    return config


def _check_cuda(device: str) -> None:
    import torch

    if (torch.device(device).index or 0) >= (found := torch.cuda.device_count()):
        raise InputError(f"device={device} is not there: PyTorch finds {found} CUDA devices; use device=cpu")


def notices(config: Config) -> Iterator[str]:
    """Settings that are allowed but do less than they seem to."""
    gst = config.gst
    if not gst.ties and config.algo.task_kind != "text":
        own = " and each network's own" * bool(gst.actor.block or gst.critic.block)
        yield f"gst={gst.method} ties no weights, so it ignores gst.block={gst.block}{own}"
    if gst.critic != NetworkConfig() and not config.algo.has_critic:
        yield f"algo={config.algo.name} has no critic, so it ignores gst.critic"
    if gst.prune.regrow and not gst.prunes:
        yield f"gst={gst.method} prunes nothing, so it ignores gst.prune.regrow"
    if gst.method != "gst" and gst.s_shift < 1:
        yield f"gst={gst.method} has no phase shift, so it ignores gst.s_shift={gst.s_shift}"
    elif gst.ceiling < gst.s_shift < 1:
        yield f"gst.s_shift={gst.s_shift} is above gst.prune.max_sparsity={gst.ceiling} and is never reached"
    elif min(map(gst.ceiling_of, (gst.actor, gst.critic))) < gst.s_shift < 1:
        yield f"gst.s_shift={gst.s_shift} is above one network's max_sparsity, so their joint sparsity may not reach it"
    yield from config.algo.notices(config.context)
    start, _ = config.pruning_steps
    if gst.prunes and config.warmup_steps < config.steps < start + 2 * gst.prune.every_steps:
        checks = f"gst.prune.start_step={start} with gst.prune.every_steps={gst.prune.every_steps}"
        yield f"{checks} leaves little or no pruning within steps={config.steps}"
    if not config.init and config.finetune != FinetuneConfig():
        yield "without init= the run starts from new weights, so it ignores finetune"
    if config.ray.address and config.runtime != "ray":
        yield f"runtime={config.runtime} ignores ray.address"
    if config.env.data_dir and config.algo.task_kind != "images":
        yield f"{config.env.id} reads no images, so it ignores env.data_dir"
    if not config.sync.sends and any(dataclasses.astuple(config.sync.link)):
        yield "sync=none sends nothing, so it ignores sync.link"
    if config.threads > machine.cores():
        yield f"threads={config.threads} is more than this machine's {machine.cores()} cores, which slows the run"
