"""What an exported policy says about itself, so that `command=eval` can score it without its policy.gst."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from gst_cli.base import files
from gst_cli.base.files import DamagedFileError
from gst_cli.base.parsing import PositiveInt, parse
from gst_cli.base.spaces import Spaces
from gst_cli.nets.description import plain
from gst_cli.policy.architecture import Head
from gst_cli.policy.runtime import Origin, Policy

KEY = "gst_label"
_VERSION = 2


@dataclass(frozen=True)
class Label:
    version: int
    origin: Origin
    head: Head
    observation_shape: tuple[PositiveInt, ...]
    images: bool
    action_shape: tuple[PositiveInt, ...]
    action_dtype: Literal["float16", "float32", "float64", "int64"]
    low: tuple[float, ...]
    high: tuple[float, ...]
    offset_columns: tuple[int, ...] = ()
    offsets: tuple[float, ...] = ()
    log_std: tuple[float, ...] = ()

    @property
    def spaces(self) -> Spaces:
        low, high = (np.array(bound, self.action_dtype).reshape(self.action_shape) for bound in (self.low, self.high))
        offset = np.zeros(math.prod(self.observation_shape))
        offset[list(self.offset_columns)] = self.offsets
        return Spaces(self.observation_shape, low, high, self.images, offset=offset if self.offsets else None)


def encode(policy: Policy) -> str:
    """JSON in ASCII, on one line."""
    spaces = policy.spaces
    offset = np.zeros(0) if spaces.offset is None else spaces.offset
    log_std = np.zeros(0) if policy.log_std is None else policy.log_std
    label = {
        "version": _VERSION,
        "origin": plain(policy.origin),
        "head": policy.head,
        "observation_shape": spaces.observation_shape,
        "images": spaces.images,
        "action_shape": spaces.low.shape,
        "action_dtype": spaces.low.dtype.name,
        "low": spaces.low.ravel().tolist(),
        "high": spaces.high.ravel().tolist(),
        "offset_columns": np.flatnonzero(offset).tolist(),
        "offsets": offset[offset != 0].tolist(),
        "log_std": log_std.tolist(),
    }
    return json.dumps(label, separators=(",", ":"))


def decode(text: str, path: Path) -> tuple[Label, Spaces]:
    try:
        values = json.loads(text)
        version = values["version"]
    except (ValueError, TypeError, LookupError, RecursionError):
        raise DamagedFileError(path, "its label cannot be read") from None
    files.check_version(path, version, _VERSION)
    try:
        label = parse(Label, values)
        return label, label.spaces
    except (ValueError, IndexError, OverflowError) as error:
        raise DamagedFileError(path, str(error)) from error
