"""What the loop needs from an algorithm."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:  # the config check sizes a replay buffer, and must not wait for PyTorch
    from gst_cli.compress.accounting import Workload
    from gst_cli.compress.optim import Trainee
    from gst_cli.policy.actor import Actor

Losses = dict[str, float]


class Transition(NamedTuple):
    observation: np.ndarray
    action: np.ndarray  # in [−1, 1]
    reward: float
    next_observation: np.ndarray  # at the end of an episode its true last observation, never the next one's first
    terminated: bool
    truncated: bool
    starts_episode: bool
    stream: int = 0  # which environment it came from


class Stateful(Protocol):
    """State is a tree of dicts with string keys, whose leaves are tensors or JSON values."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Explorer(Stateful, Protocol):
    """The acting half, which runs in a worker on that worker's copy of the actor."""

    def act(self, actor: Actor, observation: np.ndarray) -> np.ndarray: ...


class Learner(Stateful, Protocol):
    """The learning half."""

    actor: Actor
    trainees: dict[str, Trainee]
    loss_names: tuple[str, ...]
    policy_updates: int

    def update(self, experience: list[Transition]) -> Losses:
        """Take in new experience and learn. Gives the losses that were computed, if any."""

    def workloads(self) -> list[Workload]: ...
