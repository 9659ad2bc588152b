"""What `init=` has to give: a policy, and from a run's checkpoint its whole learner."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from gst_cli.algos.base import Learner
from gst_cli.algos.config import ActorConfig
from gst_cli.algos.registry import ALGORITHMS
from gst_cli.base.errors import InputError
from gst_cli.base.files import DamagedFileError
from gst_cli.base.spaces import Spaces
from gst_cli.compress.layers import tied_layers
from gst_cli.config.schema import Config
from gst_cli.policy import file as policy_file
from gst_cli.policy.actor import Actor
from gst_cli.policy.architecture import Architecture
from gst_cli.runs import identity, resuming, settings, start
from gst_cli.runs.checkpoint import store
from gst_cli.tasks import wrappers
from gst_cli.tasks.images.data import ImageData
from gst_cli.training.callbacks.compression import Compression

_SHAPING_KEYS = ("recipe", "algo.hidden_sizes", "algo.actor_hidden_sizes", "algo.encoder")
_BY_HEAD = {"tanh": "algo=td3", "squashed": "algo=sac", "gaussian": "algo=ppo"}


@dataclasses.dataclass
class Source:
    actor: Actor
    steps: int  # for which it was trained
    config: Config | None = None
    learner: Learner | None = None


def outline(network: nn.Module) -> dict[str, tuple[int, ...]]:
    """The shapes of its weights, were it dense."""
    shapes = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items() if not name.endswith("mask")}
    for name, layer in tied_layers(network).items():
        shapes[f"{name}.values"] = *layer.positions, layer.in_features, layer.out_features
    return shapes


def _spaces(config: Config) -> Spaces:
    if config.algo.task_kind == "images":
        return ImageData(config.env.id, config.env.data_dir).spaces
    with contextlib.closing(config.env.make()) as task:
        return task.spaces


def _untrained(config: Config, spaces: Spaces) -> Learner:
    assert isinstance(config.algo, ActorConfig)
    return config.algo.learner(spaces, dataclasses.replace(config.context, device="cpu"))


def _untied(architecture: Architecture) -> Architecture:
    network = architecture.network
    return dataclasses.replace(architecture, network=network.with_structures(["dense"] * len(network.layers)))


def _describe(architecture: Architecture) -> str:
    widths = [leaf.outputs[0] for leaf in architecture.network.leaves if hasattr(leaf.operation, "structure")][:-1]
    return f"a {architecture.head} head on layers of {widths}{' and normalised observations' * architecture.normalized}"


def _input_settings(theirs: Architecture, ours: Architecture) -> Iterator[str]:
    """Those by which this run would take its observations as the source does. The policy alone tells them."""
    given, own = theirs.network.encoders, ours.network.encoders
    if bool(given) != bool(own):
        yield f"env.encode_images={str(bool(given)).lower()}"
    elif len(given) < len(own):
        yield "+env.is_before_number_encoders=true"
    if theirs.normalized != ours.normalized:
        yield f"algo.normalize_observations={str(theirs.normalized).lower()}"


def _advice(config: Config, run: Path, theirs: Architecture, ours: Architecture) -> str:
    words = list(_input_settings(theirs, ours))
    with contextlib.suppress(ValueError):  # the policy lies in no run's folder
        source, own = settings.read(run), identity.settings_of(config)
        words[:0] = [f"algo={source[identity.ALGORITHM]}"] * (theirs.head != ours.head)
        for key in (key for key in _SHAPING_KEYS if key in source and source[key] != own.get(key)):
            words.append(f"{key}={list(source[key]) if isinstance(source[key], tuple) else source[key]}")
    if theirs.head != ours.head and theirs.head in _BY_HEAD and not any(word.startswith("algo=") for word in words):
        return f"use {_BY_HEAD[theirs.head]}"
    if words:
        return f"its run had {' '.join(words).replace(', ', ',').replace('=None', '=null')}"
    return f"give this run the source's algo, {', '.join(_SHAPING_KEYS)}"


def read(config: Config) -> Source:
    """Refuses weights that the run's networks cannot take. Only their tying may differ."""
    found = start.find(config)
    policy = policy_file.load(found.policy)
    spaces = _spaces(dataclasses.replace(config, env=dataclasses.replace(config.env, offset=None)))
    if (has := policy.spaces.describe()) != (needs := spaces.describe()):
        had = policy.origin.env_options.get(wrappers.KEY)
        advice = f"; its run had {wrappers.KEY}={had or []}" * (had != config.env.options.get(wrappers.KEY))
        raise InputError(
            f"init={config.init} is for {policy.origin.env_id}, with {has}, but {config.env.id} has {needs}{advice}"
        )
    theirs, ours = _untied(policy.architecture), _untied(_untrained(config, spaces).actor.architecture)
    if theirs != ours:
        advice = _advice(config, found.policy.parent, theirs, ours)
        raise InputError(f"init={config.init} has {_describe(theirs)}, but this run {_describe(ours)}; {advice}")
    known = (*ALGORITHMS, config.algo.name)  # no module is imported because someone else's run names it
    if not found.checkpoint or settings.read(found.policy.parent)[identity.ALGORITHM] not in known:
        return Source(policy.actor, policy.origin.step)
    trained = resuming.saved_config(found.policy.parent)
    learner = _untrained(trained, spaces)
    try:  # compression first, since it decides the networks' shapes
        parts = {"compression": Compression(trained, learner, open_ended=False), "learner": learner}
        step = store.load_some(found.checkpoint, parts)
    except InputError as error:
        raise InputError(f"{error}; init={found.policy} takes the policy alone") from error
    return Source(learner.acting, step, trained, learner)


def language_model(config: Config, model: nn.Module) -> Mapping[str, Tensor]:
    """Its weights by name: a checkpoint's fp32 ones, or else those that were published."""
    found = start.find(config)
    weights: Any
    if found.checkpoint:
        weights = store.read_state(found.checkpoint)[1]["learner"].get("model", {}).get("network", {})
    else:
        try:
            weights = safetensors.torch.load_file(found.policy)
        except SafetensorError as error:
            raise DamagedFileError(found.policy, f"it is no language model's {start.PLAIN_WEIGHTS}") from error
    for name, parameter in model.named_parameters():
        if name not in weights or weights[name].shape != parameter.shape:
            raise InputError(f"init={config.init} has no {name} that fits this model; give its run's algo.model")
    return weights


def check(config: Config) -> Config:
    """Before a folder is made. Gives the config with what the run records of its source."""
    if config.algo.task_kind != "text":  # whose model is too slow to load twice
        read(config)
    return start.recorded(config)
