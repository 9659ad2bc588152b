"""Reading policy.gst, with NumPy alone. docs/policy-format.md has the format."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from gst_cli.base.errors import InputError
from gst_cli.base.files import DamagedFileError
from gst_cli.base.parsing import Length, PositiveInt, parse
from gst_cli.base.spaces import Spaces
from gst_cli.nets.description import Shape
from gst_cli.policy import container, version1
from gst_cli.policy.architecture import Architecture
from gst_cli.policy.container import Stored
from gst_cli.policy.runtime import Origin, Policy

FILE_NAME = "policy.gst"
FORMAT_VERSION = 4
MAX_ENTRIES = 1 << 28  # of the weight matrices, expanded, and of one observation's activations


@dataclass(frozen=True)
class _Description:
    architecture: Architecture
    observation_shape: Annotated[tuple[PositiveInt, ...], Length(0, 16)]
    origin: Origin

    def __post_init__(self) -> None:
        network, shape = self.architecture.network, self.observation_shape
        if network.input_shape != (shape if network.pixels else (math.prod(shape),)):
            raise ValueError("its network does not fit its observations and actions")
        if (entries := max(sum(layer.entries for layer in network.layers), network.activations)) > MAX_ENTRIES:
            raise ValueError(f"its network has {entries:,} weights or activations, and the limit is {MAX_ENTRIES:,}")


def locate(path: str | os.PathLike[str]) -> Path:
    """The file itself, or the one in a run's folder."""
    path = Path(path)
    if path.is_dir():
        path /= FILE_NAME
        if not path.exists() and path.with_suffix(".safetensors").is_file():
            raise InputError(f"{path.parent} has no {FILE_NAME}, only plain weights, as a language model's run leaves")
    if not path.is_file():
        raise InputError(f"there is no policy at {path}; give a run's folder or a {FILE_NAME} file")
    return path


def load(path: str | os.PathLike[str]) -> Policy:
    path = locate(path)
    return decode(container.read(path, FORMAT_VERSION), path)


def decode(data: bytes, name: Path | str = "the policy") -> Policy:
    """`name` is what an error calls it."""
    tensors, fields = container.decode(data, name, FORMAT_VERSION)
    try:
        description = parse(_Description, version1.upgraded(fields) if fields["format_version"] == 1 else fields)
        return _build(tensors, description)
    except KeyError as error:
        raise DamagedFileError(name, f"it names or needs {error}, which is not there") from error
    except ValueError as error:
        raise DamagedFileError(name, str(error)) from error


def _floats(tensors: dict[str, Stored], name: str, shape: Shape | None = None) -> np.ndarray:
    array = tensors[name].array
    if array.dtype.kind != "f" or shape not in (None, array.shape) or not np.isfinite(array).all():
        raise ValueError(f"{name} has the wrong shape or type, or is not finite")
    return array


def _unpacked(values: np.ndarray, mask: Stored | None, shape: Shape) -> np.ndarray:
    """Sizes are checked against the mask first, so a false shape allocates nothing."""
    count = math.prod(shape)
    if mask is None:
        if values.shape != (count,):
            raise ValueError(f"a layer of {count} values has {values.size}")
        return values.reshape(shape)
    if mask.dtype != "U8" or mask.array.shape != (-(-count // 8),):
        raise ValueError(f"a layer of {count} values has a mask of {mask.array.nbytes} bytes")
    kept = np.unpackbits(mask.array, count=count, bitorder="little").view(bool)
    if values.shape != (np.count_nonzero(kept),):
        raise ValueError(f"a mask keeps {np.count_nonzero(kept)} values, but {values.size} are stored")
    whole = np.zeros(count, values.dtype)
    whole[kept] = values
    return whole.reshape(shape)


def _spaces(tensors: dict[str, Stored], description: _Description) -> Spaces:
    architecture = description.architecture
    low, high = bounds = tensors["action_low"], tensors["action_high"]
    if architecture.head == "categorical":
        well_formed = all(bound.dtype == "I64" and bound.array.shape == low.array.shape for bound in bounds)
    else:
        _floats(tensors, "action_high", _floats(tensors, "action_low").shape)
        well_formed = "BF16" not in (low.dtype, high.dtype)
    if not well_formed or not low.array.size or (low.array > high.array).any():
        raise ValueError("its action bounds are malformed")
    network, offset = architecture.network, None
    if "observation_offset" in tensors:
        offset = _floats(tensors, "observation_offset", (network.input_size,)).astype(float)
        if not offset.any():
            offset = None
        elif np.delete(offset, network.vector_columns).any():
            raise ValueError("its pixels have an offset")
    spaces = Spaces(description.observation_shape, low.array, high.array, bool(network.pixels), offset=offset)
    fits = (spaces.action_size, spaces.choices) == (architecture.action_size, architecture.choices)
    if not fits or len(description.origin.classes) not in (0, spaces.action_size):
        raise ValueError("its network does not fit its observations and actions")
    return spaces


def _build(tensors: dict[str, Stored], description: _Description) -> Policy:
    weights = {}
    for name, shape in description.architecture.shapes.items():
        if name.endswith(".values"):
            array = _unpacked(_floats(tensors, name), tensors.get(name.replace("values", "mask")), shape)
        else:
            array = _floats(tensors, name, shape)
        if name.endswith(".running_var") and (array < 0).any():
            raise ValueError(f"{name} is negative")
        weights[name] = array.astype(np.float32, copy=False)
    types = {tensors[name].dtype for name in weights if name.endswith(".values")}
    precision = "bf16" if types == {"BF16"} else "fp16" if types == {"F16"} else "fp32"
    return Policy(description.architecture, weights, _spaces(tensors, description), description.origin, precision)
