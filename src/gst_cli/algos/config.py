"""What the rest of the program needs to know of an algorithm, which each one's config says for itself.

Nothing here or in an algorithm's own `config.py` imports PyTorch until a learner is asked for, so errors come quickly.
"""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from gst_cli.algos.base import Explorer, Learner
from gst_cli.algos.budget import Budget
from gst_cli.base.fields import section
from gst_cli.base.spaces import Spaces
from gst_cli.compress.plan import Plan

TaskKind = Literal["control", "images", "text"]


@dataclass(frozen=True)
class Context:
    """The settings of a run, outside `algo`, that an algorithm depends on."""

    env_id: str
    steps: int
    seed: int
    workers: int
    device: str
    fast_path: bool
    actor_plan: Plan
    critic_plan: Plan


class Chunking(NamedTuple):
    """How workers that do not wait for the learner hand over their experience."""

    rounds: int  # in a chunk, all on the same weights
    queue: int  # the most chunks that one worker has begun and the learner has not
    acting_time: float  # of a worker's step on the virtual clock, in steps of the learner's


def share_left(step: int, anneal_steps: int) -> float:
    """Of a rate that falls evenly. It never reaches 0, so that a longer run still learns."""
    return max(1 - step / anneal_steps, 0.01) if anneal_steps else 1.0


@section
class AlgoConfig:
    name: str
    task_kind: ClassVar[TaskKind]
    is_stochastic: ClassVar[bool] = False  # whether evaluation can sample its policy
    has_critic: ClassVar[bool] = True
    acts_on_values: ClassVar[bool] = False  # whether the actor's outputs are the values of its choices

    @property
    def title(self) -> str:
        return self.name.rpartition(":")[2].removesuffix("Config").upper()

    @property
    def idle_steps(self) -> int:
        """Before the first update."""
        return 0

    def steps_per_update(self, workers: int) -> int:
        """Of the policy."""
        return 1

    def rounds_ahead(self, blocking: bool) -> int:
        """How far workers in processes of their own run ahead of the learner: enough to act through one update."""
        return 0 if blocking else 1

    def chunking(self, workers: int) -> Chunking | None:
        """None if the workers act in rounds, as the learner asks."""
        return None

    def check(self, context: Context) -> None:
        """Refuse what cannot work, whatever the task's spaces are."""

    def notices(self, context: Context) -> Iterator[str]:
        """Settings that are allowed but do less than they seem to."""
        return iter(())


class ActorConfig(AlgoConfig):
    """Of an algorithm whose policy is one of our own networks."""

    learner_name: ClassVar[str]  # as `module:Class`

    def check_fit(self, spaces: Spaces, context: Context, budget: Budget) -> None:
        """Refuse spaces that it cannot train on, and spend the memory that it needs."""

    def learner(self, spaces: Spaces, context: Context) -> Learner:
        return pkgutil.resolve_name(self.learner_name)(self, spaces, context)


class ControlConfig(ActorConfig):
    """Of an algorithm for Gymnasium tasks. Its learner's class names its `explorer`."""

    task_kind = "control"

    @property
    def envs_per_worker(self) -> int:
        return 1

    def explorer(self, spaces: Spaces, context: Context, worker: int) -> Explorer:
        return pkgutil.resolve_name(self.learner_name).explorer(self, spaces, context, worker)
