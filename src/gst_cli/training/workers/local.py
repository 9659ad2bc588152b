"""The acting workers, which act in rounds and hand their experience to the learner one piece at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from torch import Tensor

from gst_cli.algos.base import Experience
from gst_cli.base.state import Stateful
from gst_cli.policy.actor import Actor, Architecture
from gst_cli.sync.simulation import Simulation


class Worker(Stateful, Protocol):
    actor: Any  # the learner's own under sync=none; otherwise a copy that only `adopt` changes
    episodes_restarted: int

    def adopt(self, weights: Mapping[str, Tensor], description: bytes) -> None:
        """Act on these weights from now on."""

    def collect(self) -> Sequence[Experience]:
        """One step in each of its environments."""

    def close(self) -> None: ...


class ActingCopy:
    """A worker's part that holds an `Actor`."""

    actor: Actor
    episodes_restarted = 0

    def __init__(self, fast_path: bool) -> None:
        self._fast_path = fast_path
        self._built_from = b""

    def adopt(self, weights: Mapping[str, Tensor], description: bytes) -> None:
        if description != self._built_from:
            self.actor = Actor.blank(Architecture.decode(description), fast_path=self._fast_path)
            self._built_from = description
        self.actor.load_weights(weights)

    def abandon_episodes(self) -> None:
        """It has none of its own."""

    def close(self) -> None:
        """Nothing is open."""


class Workers:
    """In a round each worker acts once in each of its environments, on the weights that it held at the start."""

    def __init__(self, members: Sequence[Worker], rebuild: Callable[..., Experience]) -> None:
        """`rebuild` makes a piece of experience from its fields."""
        self.members = members
        self.experience_bytes = 0
        self._rebuild = rebuild
        self._waiting: list[Any] = []

    def collect(self) -> Experience:
        if not self._waiting:
            self._waiting = self._act()
        self.experience_bytes += self._waiting[0].nbytes
        return self._waiting.pop(0)

    def _act(self) -> list[Experience]:
        return [piece for worker in self.members for piece in worker.collect()]

    def listen_to(self, simulation: Simulation) -> None:
        """Workers in this process are handed their weights, and need not see the messages."""

    def versions_acted_on(self, held: Sequence[int]) -> Sequence[int]:
        """Behind the experience that is being learnt from, given those that the workers hold."""
        return held

    def summary(self) -> dict[str, Any]:
        return self.metrics() | {"episodes_restarted": sum(worker.episodes_restarted for worker in self.members)}

    def close(self) -> None:
        for worker in self.members:
            worker.close()

    def metrics(self) -> dict[str, float]:
        return {"experience_bytes": self.experience_bytes}

    def state_dict(self) -> dict[str, Any]:
        return {
            "members": [worker.state_dict() for worker in self.members],
            "waiting": [experience._asdict() for experience in self._waiting],
            "experience_bytes": self.experience_bytes,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for worker, saved in zip(self.members, state["members"], strict=True):
            worker.load_state_dict(saved)
        self._waiting = [self._rebuild(**fields) for fields in state["waiting"]]
        self.experience_bytes = state["experience_bytes"]
