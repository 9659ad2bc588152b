"""The keys under `env`, and the task that they make."""

import dataclasses
import json
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, ConfigDict
from pydantic.dataclasses import dataclass

from gst_cli.base.fields import (
    Before,
    Count,
    Effect,
    absolute,
)
from gst_cli.tasks.control import ControlTask


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    try:
        if json.loads(json.dumps(values)) == values:
            return values
    except TypeError:
        pass
    raise ValueError("it must hold only numbers, text, lists and mappings with text keys, as JSON does")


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
