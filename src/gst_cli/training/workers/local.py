"""The acting workers, which act in rounds and hand their experience to the learner one piece at a time."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from gst_cli.algos.base import Experience
from gst_cli.base.state import Stateful
from gst_cli.config.schema import Config
from gst_cli.policy.actor import Actor, Architecture
from gst_cli.sync.protocol import Receiver


class Worker(Stateful, abc.ABC):
    actor: Any  # the learner's own under sync=none; otherwise a copy that only `adopt` changes
    episodes_restarted = 0

    @abc.abstractmethod
    def adopt(self, weights: Mapping[str, Tensor], description: bytes) -> None:
        """Act on these weights from now on."""

    def collect(self) -> Sequence[Experience]:
        """One step in each of its environments, of which a copy that is only evaluated has none."""
        return ()

    def abandon_episodes(self) -> None:
        """Begin new ones at the next step."""

    def close(self) -> None:
        """Of its environments."""


Build = Callable[[Config, int], Worker]  # from its number


class ActingCopy(Worker):
    """A worker that holds an `Actor`."""

    actor: Actor

    def __init__(self, fast_path: bool) -> None:
        self._fast_path = fast_path
        self._built_from = b""

    def adopt(self, weights: Mapping[str, Tensor], description: bytes) -> None:
        if description != self._built_from:
            self.actor = Actor.blank(Architecture.decode(description), fast_path=self._fast_path)
            self._built_from = description
        self.actor.load_weights(weights)


class Workers(Stateful):
    """In a round each worker acts once in each of its environments, on the weights that it held at the start."""

    saved: tuple[str, ...] = ("members", "waiting", "experience_bytes")

    def __init__(self, members: Sequence[Worker], rebuild: Callable[..., Experience]) -> None:
        """`rebuild` makes a piece of experience from its fields."""
        self.members = members
        self.receivers: Sequence[Receiver] = [Receiver() for _ in members]  # the far end of each one's link
        self.experience_bytes = 0
        self._rebuild = rebuild
        self._round: list[Any] = []

    def collect(self) -> Experience:
        if not self._round:
            self._round = self._act()
        self.experience_bytes += self._round[0].nbytes
        return self._round.pop(0)

    def _act(self) -> list[Experience]:
        return [piece for worker in self.members for piece in worker.collect()]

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

    @property
    def waiting(self) -> list[dict[str, Any]]:
        """The rest of the round, by its fields."""
        return [experience._asdict() for experience in self._round]

    @waiting.setter
    def waiting(self, rest: list[dict[str, Any]]) -> None:
        self._round = [self._rebuild(**fields) for fields in rest]
