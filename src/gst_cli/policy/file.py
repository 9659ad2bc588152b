"""policy.gst: an actor in its compressed form, with all that is needed to run it. docs/policy.md has the format."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import numpy.typing as npt
import torch
from pydantic import BaseModel, Field, PositiveInt, ValidationError
from torch import Tensor

from gst_cli.base.errors import InputError
from gst_cli.base.files import DamagedFileError
from gst_cli.base.spaces import Spaces, flaw
from gst_cli.nets.description import plain
from gst_cli.policy import container, packing, version1
from gst_cli.policy.actor import Actor, Architecture, is_statistic

FILE_NAME = "policy.gst"
FORMAT_VERSION = 3
MAX_ENTRIES = 1 << 28  # of the weight matrices, expanded, and of one observation's activations
_FLOATS = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


class Origin(BaseModel):
    """Where a policy was trained, which is where and how `command=eval` scores it."""

    env_id: str
    env_options: dict[str, Any]
    step: int
    seed: Annotated[int, Field(ge=0)]
    eval_episodes: PositiveInt
    classes: tuple[str, ...] = ()  # a classifier's, in the order of its outputs
    eval_sample: bool = False
    longest_episode: Annotated[int, Field(ge=0)] = 0  # that ended in training, on a task with no time limit


class _Description(BaseModel):
    architecture: Architecture
    observation_shape: Annotated[tuple[PositiveInt, ...], Field(max_length=16)]
    origin: Origin


class Policy:
    """Call it with one observation, or a batch of them, to get actions in the task's own bounds, or classes."""

    def __init__(self, actor: Actor, spaces: Spaces, origin: Origin) -> None:
        self.actor = actor
        self.spaces = spaces
        self.origin = origin
        self._size = spaces.observation_size

    def __call__(self, observation: npt.ArrayLike) -> np.ndarray:
        if isinstance(observation, Mapping):
            raise InputError("the policy takes an array; make one with gymnasium.spaces.flatten(space, observation)")
        observation, shape = np.asarray(observation, float), self.spaces.observation_shape
        if not (is_single := observation.shape == shape) and (observation.ndim == 0 or observation.shape[1:] != shape):
            raise InputError(f"the policy takes an observation of shape {shape} or a batch, got {observation.shape}")
        rows = self.spaces.centred(observation.reshape(-1, self._size))
        if problem := flaw(rows.reshape(observation.shape)):
            raise InputError(f"the policy takes finite numbers, but {problem}")
        if not len(rows):
            return np.empty((0, *self.spaces.low.shape), self.spaces.low.dtype)
        actions = self.actor.act(rows)
        return self.spaces.to_bounds(actions[0] if is_single else actions)


def encode(policy: Policy, dtype: torch.dtype) -> bytes:
    """`dtype` is the precision that the actor's weights were published in, so nothing is rounded here."""
    tensors = {"action_low": torch.tensor(policy.spaces.low), "action_high": torch.tensor(policy.spaces.high)}
    if policy.spaces.offset is not None:
        tensors["observation_offset"] = torch.tensor(policy.spaces.offset)
    for name, weight in policy.actor.weights().items():
        tensors[name] = weight.detach().to("cpu", torch.float32 if is_statistic(name) else dtype)
        if name.endswith(".values"):
            tensors[name], mask = packing.pack(tensors[name])
            if mask is not None:
                tensors[name.replace("values", "mask")] = mask
    description = {
        "architecture": plain(policy.actor.architecture),
        "observation_shape": policy.spaces.observation_shape,
        "origin": policy.origin.model_dump(exclude_defaults=True),
    }
    return container.encode(tensors, description, FORMAT_VERSION)


def load(path: str | os.PathLike[str]) -> Policy:
    path = Path(path)
    if path.is_dir():
        path /= FILE_NAME
    if not path.is_file():
        raise InputError(f"there is no policy at {path}; give a run's folder or a {FILE_NAME} file")
    tensors, fields = container.read(path, FORMAT_VERSION)
    try:
        if fields["format_version"] == 1:
            fields = version1.upgraded(fields)
        return _build(tensors, _Description.model_validate(fields))
    except ValidationError as error:
        raise DamagedFileError(path, f"its description has a bad {error.errors()[0]['loc'][0]}") from error
    except KeyError as error:
        raise DamagedFileError(path, f"it names or needs {error}, which is not there") from error
    except ValueError as error:
        raise DamagedFileError(path, str(error)) from error


def _outline(description: _Description) -> Actor:
    """The network without its memory, so that a false description allocates nothing."""
    network, shape = description.architecture.network, description.observation_shape
    if network.input_shape != (shape if network.pixels else (math.prod(shape),)):
        raise ValueError("its network does not fit its observations and actions")
    if (entries := max(sum(layer.entries for layer in network.layers), network.activations)) > MAX_ENTRIES:
        raise ValueError(f"its network has {entries:,} weights or activations, and the limit is {MAX_ENTRIES:,}")
    with torch.device("meta"):
        return Actor.blank(description.architecture)


def _floats(tensors: dict[str, Tensor], name: str, shape: tuple[int, ...] | None = None) -> Tensor:
    tensor = tensors[name]
    if tensor.dtype not in _FLOATS or shape not in (None, tensor.shape) or not tensor.isfinite().all():
        raise ValueError(f"{name} has the wrong shape or type, or is not finite")
    return tensor


def _spaces(tensors: dict[str, Tensor], description: _Description) -> Spaces:
    architecture = description.architecture
    low, high = tensors["action_low"], tensors["action_high"]
    if architecture.head == "categorical":
        well_formed = all(bound.dtype == torch.int64 and bound.ndim == 0 for bound in (low, high))
    else:
        _floats(tensors, "action_high", _floats(tensors, "action_low").shape)
        well_formed = torch.bfloat16 not in (low.dtype, high.dtype)
    if not well_formed or (low > high).any():
        raise ValueError("its action bounds are malformed")
    network, offset = architecture.network, None
    if "observation_offset" in tensors:
        offset = _floats(tensors, "observation_offset", (network.input_size,)).double().numpy()
    spaces = Spaces(description.observation_shape, low.numpy(), high.numpy(), bool(network.pixels), offset=offset)
    if spaces.action_size != architecture.action_size or len(description.origin.classes) not in (0, spaces.action_size):
        raise ValueError("its network does not fit its observations and actions")
    return spaces


def _build(tensors: dict[str, Tensor], description: _Description) -> Policy:
    weights = {}
    for name, wanted in _outline(description).weights().items():
        if name.endswith(".values"):
            mask = tensors.get(name.replace("values", "mask"))
            weights[name] = packing.unpack(_floats(tensors, name), mask, wanted.shape)
        else:
            weights[name] = _floats(tensors, name, wanted.shape)
    spaces = _spaces(tensors, description)
    actor = Actor.blank(description.architecture)
    actor.load_weights(weights)
    return Policy(actor, spaces, description.origin)
