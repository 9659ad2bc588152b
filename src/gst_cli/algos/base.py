"""What the loop needs from an algorithm."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from gst_cli.base import spaces
from gst_cli.base.state import Ring, Stateful

if TYPE_CHECKING:  # the config check sizes a replay buffer, and must not wait for PyTorch
    from torch import Tensor

    from gst_cli.compress.accounting import Workload
    from gst_cli.compress.trainee import Trainee
    from gst_cli.policy.actor import Actor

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

    @property
    def flaw(self) -> str | None:
        """A number in it that nothing can be learnt from."""


class Transition(NamedTuple):
    observation: np.ndarray
    action: np.ndarray  # in units of the bounds, or the number of a choice
    reward: float
    next_observation: np.ndarray  # at the end of an episode its true last observation, never the next one's first
    terminated: bool
    truncated: bool
    starts_episode: bool
    stream: int = 0  # which environment it came from
    log_prob: float | None = None  # of the action under the weights that chose it, for an on-policy learner
    learning_reward: float | None = None  # `reward` is the score, which this may clip or add to
    life_lost: bool = False  # ends the learner's episode, but not the game

    @property
    def nbytes(self) -> int:
        """Each observation is sent once, with a byte of flags and 4 bytes for each reward and probability."""
        numbers = 1 if self.log_prob is None else 3
        return self.next_observation.nbytes * (1 + self.starts_episode) + self.action.nbytes + 1 + 4 * numbers

    @property
    def flaw(self) -> str | None:
        first = spaces.flaw(self.observation) if self.starts_episode else None
        return first or spaces.flaw(self.next_observation, self.reward)


class Explorer(Stateful, abc.ABC):
    @abc.abstractmethod
    def act(self, actor: Actor, observations: np.ndarray) -> tuple[np.ndarray, list[float] | None]:
        """An action for each of a worker's environments and, for a learner that needs them, their log-probabilities."""


class Learner(Stateful, abc.ABC):
    actor: Any  # the policy, as it is trained
    trainees: dict[str, Trainee]
    loss_names: tuple[str, ...]
    policy_updates: int
    ring: Ring | None = None  # experience that is saved piece by piece

    @property
    def acting(self) -> Any:
        """The policy that the workers are to follow."""
        return self.actor

    @abc.abstractmethod
    def published(self) -> tuple[dict[str, Tensor], bytes]:
        """The weights that acting needs, not copied, and a description that changes whenever their shapes do."""

    @abc.abstractmethod
    def update(self, experience: Any) -> Losses:
        """Take in new experience and learn. Gives the losses that were computed, if any."""

    def workloads(self) -> list[Workload]:
        """What an update does to each network, for the summary's `per_update`."""
        return []

    def metrics(self) -> dict[str, float]:
        """Diagnostics for a row of the log."""
        return {}
