"""The keys under `env`, and the task that they make."""

import dataclasses
import json
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, ConfigDict, PlainValidator
from pydantic.dataclasses import dataclass

from gst_cli.base.fields import Before, Count, Effect, absolute
from gst_cli.tasks import procgen, wrappers
from gst_cli.tasks.control import ControlTask


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    try:
        if json.loads(json.dumps(values)) == values:
            return values
    except TypeError:
        pass
    raise ValueError("it must hold only numbers, text, lists and mappings with text keys, as JSON does")


def _wrappers(entries: object) -> tuple[wrappers.Entry, ...] | None:
    spelt = () if entries is None else wrappers.spelt(entries)
    _plain({"entries": list(spelt)})
    return spelt or None


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))  # a task's arguments may be infinite
class EnvConfig:
    id: str
    max_episode_steps: Count | None = None
    kwargs: Annotated[dict[str, Any], AfterValidator(_plain)] = dataclasses.field(default_factory=dict)
    wrappers: Annotated[tuple[Any, ...] | None, PlainValidator(_wrappers)] = None
    data_dir: Annotated[Annotated[str, AfterValidator(absolute)] | None, Effect.NONE] = None
    fingerprint: str | None = None  # of the images; a run records it
    encode_images: bool = True
    # As a key's `Before`, these would part every earlier run from every later one, whatever its task.
    is_before_encoders: Annotated[bool, Effect.RECORDED, Before(True)] = False
    is_before_number_encoders: Annotated[bool, Effect.RECORDED, Before(True)] = False
    offset: Annotated[tuple[float, ...] | None, Effect.RECORDED, Before(())] = None  # of each observed number

    @property
    def options(self) -> dict[str, Any]:
        """Of the task that is evaluated, as a policy file keeps them."""
        wrapped = {wrappers.KEY: list(self.wrappers)} if self.wrappers else {}
        return {"max_episode_steps": self.max_episode_steps, **self.kwargs, **wrapped}

    def make(self, *, evaluating: bool = False) -> ControlTask:
        own = procgen.FOR_TRAINING if procgen.is_game(self.id) and not evaluating else {}
        return ControlTask(
            self.id,
            own | self.options,
            offset=np.array(self.offset) if self.offset else None,
            encode_images=self.encode_images and not self.is_before_encoders,
            encode_numbers=not self.is_before_number_encoders,
        )
