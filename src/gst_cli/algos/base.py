"""What the loop needs from an algorithm."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:  # the config check sizes a replay buffer, and must not wait for PyTorch
    from torch import Tensor, nn

    from gst_cli.compress.accounting import Workload
    from gst_cli.compress.optim import Trainee

Losses = dict[str, float]


class Experience(Protocol):
    """One step's worth, from one worker. It is a named tuple of arrays and plain values, so that it can be saved."""

    @property
    def reward(self) -> float: ...
    @property
    def terminated(self) -> bool: ...
    @property
    def truncated(self) -> bool: ...
    @property
    def starts_episode(self) -> bool: ...
    @property
    def stream(self) -> int: ...
    @property
    def nbytes(self) -> int:
        """What a worker would send of it."""


class Transition(NamedTuple):
    observation: np.ndarray
    action: np.ndarray  # in [−1, 1]
    reward: float
    next_observation: np.ndarray  # at the end of an episode its true last observation, never the next one's first
    terminated: bool
    truncated: bool
    starts_episode: bool
    stream: int = 0  # which environment it came from

    @property
    def nbytes(self) -> int:
        """Each observation is sent once, with a 4-byte reward and a byte of flags."""
        return self.next_observation.nbytes * (1 + self.starts_episode) + self.action.nbytes + 5


class Stateful(Protocol):
    """State is a tree of dicts with string keys, and lists, whose leaves are tensors, arrays, bytes or JSON values."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Learner(Stateful, Protocol):
    trainees: dict[str, Trainee]
    loss_names: tuple[str, ...]
    policy_updates: int

    @property
    def actor(self) -> nn.Module: ...

    def published(self) -> tuple[dict[str, Tensor], bytes]:
        """The weights that acting needs, not copied, and a description that changes whenever their shapes do."""

    def update(self, experience: Any) -> Losses:
        """Take in new experience and learn. Gives the losses that were computed, if any."""

    def workloads(self) -> list[Workload]: ...
