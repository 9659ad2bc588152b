"""policy.gst: an actor in its compressed form, with all that is needed to run it. docs/policy.md has the format."""

import dataclasses
import os
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import numpy.typing as npt
import torch
from pydantic import BaseModel, Field, PositiveInt, ValidationError
from torch import Tensor

from gst_cli.compress.structures import STRUCTURES
from gst_cli.errors import InputError
from gst_cli.files import DamagedFileError
from gst_cli.policy import container, packing
from gst_cli.policy.actor import STATISTICS, Actor, Architecture
from gst_cli.spaces import Spaces

FILE_NAME = "policy.gst"
FORMAT_VERSION = 1
MAX_ENTRIES = 1 << 28  # of the weight matrices, expanded
_FLOATS = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


class Origin(BaseModel):
    """Where a policy was trained, which is where and how `command=eval` scores it."""

    env_id: str
    env_options: dict[str, Any]
    step: int
    seed: Annotated[int, Field(ge=0)]
    eval_episodes: PositiveInt


class _Description(BaseModel):
    kind: Literal["tanh_mlp"] = "tanh_mlp"
    sizes: Annotated[tuple[PositiveInt, ...], Field(min_length=2, max_length=1024)]
    structures: tuple[str, ...]
    normalized: bool
    observation_shape: Annotated[tuple[PositiveInt, ...], Field(max_length=16)]
    origin: Origin


class Policy:
    """Call it with one observation, or a batch of them, to get actions in the task's own bounds."""

    def __init__(self, actor: Actor, spaces: Spaces, origin: Origin) -> None:
        self.actor = actor
        self.spaces = spaces
        self.origin = origin
        self._size = spaces.observation_size

    def __call__(self, observation: npt.ArrayLike) -> np.ndarray:
        observation, shape = np.asarray(observation, np.float32), self.spaces.observation_shape
        if observation.shape == shape:
            return self.spaces.to_bounds(self.actor.act(observation.reshape(1, self._size))[0])
        if observation.ndim == 0 or observation.shape[1:] != shape:
            raise InputError(f"the policy takes an observation of shape {shape} or a batch, got {observation.shape}")
        rows = observation.reshape(len(observation), self._size)
        return self.spaces.to_bounds(self.actor.act(rows) if len(rows) else np.empty((0, self.spaces.action_size)))


def encode(policy: Policy, dtype: torch.dtype) -> bytes:
    """`dtype` is the precision that the actor's weights were published in, so nothing is rounded here."""
    tensors = {"action_low": torch.tensor(policy.spaces.low), "action_high": torch.tensor(policy.spaces.high)}
    for name, weight in policy.actor.weights().items():
        tensors[name] = weight.detach().to("cpu", torch.float32 if name in STATISTICS else dtype)
        if name.endswith(".values"):
            tensors[name], mask = packing.pack(tensors[name])
            if mask is not None:
                tensors[name.replace("values", "mask")] = mask
    description = _Description(
        **dataclasses.asdict(policy.actor.architecture),
        observation_shape=policy.spaces.observation_shape,
        origin=policy.origin,
    )
    return container.encode(tensors, description.model_dump(), FORMAT_VERSION)


def load(path: str | os.PathLike[str]) -> Policy:
    path = Path(path)
    if path.is_dir():
        path /= FILE_NAME
    if not path.is_file():
        raise InputError(f"there is no policy at {path}; give a TD3 run's folder or a {FILE_NAME} file")
    tensors, fields = container.read(path, FORMAT_VERSION)
    try:
        return _build(tensors, _Description.model_validate(fields))
    except ValidationError as error:
        raise DamagedFileError(path, f"its description has a bad {error.errors()[0]['loc'][0]}") from error
    except KeyError as error:
        raise DamagedFileError(path, f"it names or needs {error}, which is not there") from error
    except ValueError as error:
        raise DamagedFileError(path, str(error)) from error


def _build(tensors: dict[str, Tensor], description: _Description) -> Policy:
    sizes = description.sizes
    if (entries := sum(inputs * outputs for inputs, outputs in pairwise(sizes))) > MAX_ENTRIES:
        raise ValueError(f"its network has {entries:,} weights, and the limit is {MAX_ENTRIES:,}")

    def floats(name: str, shape: tuple[int, ...] | None = None) -> Tensor:
        tensor = tensors[name]
        if tensor.dtype not in _FLOATS or shape not in (None, tensor.shape) or not tensor.isfinite().all():
            raise ValueError(f"{name} has the wrong shape or type, or is not finite")
        return tensor

    weights = {name: floats(name, sizes[:1]) for name in STATISTICS if description.normalized}
    for number, (layer_sizes, structure) in enumerate(zip(pairwise(sizes), description.structures, strict=True)):
        shape, mask = STRUCTURES[structure].stored_shape(*layer_sizes), tensors.get(f"{number}.mask")
        weights[f"{number}.values"] = packing.unpack(floats(f"{number}.values"), mask, shape)
        weights[f"{number}.bias"] = floats(f"{number}.bias", layer_sizes[1:])
    low = floats("action_low")
    high = floats("action_high", low.shape)
    if torch.bfloat16 in (low.dtype, high.dtype) or (low > high).any():
        raise ValueError("its action bounds are malformed")
    spaces = Spaces(description.observation_shape, low.numpy(), high.numpy())
    if (spaces.observation_size, spaces.action_size) != (sizes[0], sizes[-1]):
        raise ValueError("its network does not fit its observations and actions")
    actor = Actor.blank(Architecture(sizes, description.structures, description.normalized))
    actor.load_weights(weights)
    return Policy(actor, spaces, description.origin)
