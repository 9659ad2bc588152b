"""Workers on Ray that act in rounds, fed by the messages that reach each over its link."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gst_cli.algos.base import Experience
from gst_cli.base.errors import notify
from gst_cli.config.schema import Config
from gst_cli.sync.protocol import NO_VERSION
from gst_cli.training.workers.actors import Host, Proxy, launch
from gst_cli.training.workers.local import Build, Workers

# What a restarted worker may have to repeat.
_JOURNAL_ROUNDS = 500
_JOURNAL_BYTES = 64 << 20


class _Round(NamedTuple):
    version: int  # of the weights that acted
    result: Any  # the experience, or Ray's promise of it


def _same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return all(all(map(np.array_equal, *pair)) for pair in zip(first, second, strict=True))


class RemoteWorker(Proxy):
    """A new actor repeats the rounds since the last saved state.

    The journal holds the messages of each of those rounds, and begins with an anchor.
    """

    def __init__(self, ray: Any, build: Build, config: Config, number: int, rebuild: Any, copy: Any) -> None:
        super().__init__(ray, ray.remote(Host), build, config, number, copy)
        self.acted_on = NO_VERSION
        self._rebuild = rebuild
        self._journal: list[list[bytes]] = []
        self._journal_bytes = 0
        self._asked: deque[_Round] = deque()
        self._answered: deque[_Round] = deque()
        self._last: Sequence[Experience] = ()

    def ask(self, rounds: int) -> None:
        """Keep the actor this many rounds ahead."""
        while len(self._asked) + len(self._answered) < rounds:
            if len(self._journal) >= _JOURNAL_ROUNDS + rounds or self._journal_bytes > _JOURNAL_BYTES:
                self._save()
            is_new, updates = not self._has_weights, self._news()
            self._journal_bytes += sum(map(len, updates)) if self._journal else 0
            self._journal.append(updates if self._journal or is_new else self.receiver.catch_up())
            self._asked.append(_Round(self.receiver.version, self._host.collect.remote(updates)))

    def collect(self) -> Sequence[Experience]:
        if not self._answered:
            self._await_round()
        self.acted_on, experience = self._answered.popleft()
        return experience

    def _await_round(self) -> None:
        self._last = self._get(lambda: self._asked[0].result)
        self._answered.append(self._asked.popleft()._replace(result=self._last))

    def _save(self) -> dict[str, Any]:
        while self._asked:
            self._await_round()
        state = self._fetch_state()
        self._journal, self._journal_bytes = [], 0
        return state

    def _take_up_work(self) -> None:
        done = len(self._journal) - len(self._asked)
        repeated = [self._host.collect.remote(updates) for updates in self._journal[:done]]
        if repeated and not _same(self._ray.get(repeated[-1]), self._last):
            self._host.abandon_episodes.remote()
            notify("its task does not repeat, so its episodes restart; the run will differ from an unbroken one")
        again = zip(self._asked, self._journal[done:], strict=True)
        self._asked = deque(asked._replace(result=self._host.collect.remote(updates)) for asked, updates in again)
        self._has_weights = bool(self._journal)

    def state_dict(self) -> dict[str, Any]:
        state = self._save()
        ahead = [[version, [piece._asdict() for piece in pieces]] for version, pieces in self._answered]
        return {"worker": state, "ahead": ahead, "acted_on": self.acted_on, "restarts": self.restarts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved, self.acted_on, self.restarts = state["worker"], state["acted_on"], state["restarts"]
        self._answered = deque(
            _Round(version, [self._rebuild(**fields) for fields in pieces]) for version, pieces in state["ahead"]
        )
        self._get(lambda: self._host.load.remote(self._saved))
        self._save()


class RayWorkers(Workers):
    """All act at once, and `config.rounds_ahead` rounds ahead of the learner. Results never depend on timing."""

    members: Sequence[RemoteWorker]

    def __init__(self, config: Config, build: Build, rebuild: Callable[..., Experience], copy: Any) -> None:
        """`build` makes a worker in its actor. `copy` holds the first one's weights here."""
        members, self._connection = launch(
            config, lambda ray, n: RemoteWorker(ray, build, config, n, rebuild, None if n else copy)
        )
        super().__init__(members, rebuild)
        self.receivers = [member.receiver for member in members]
        self._ahead = config.rounds_ahead

    def versions_acted_on(self, held: Sequence[int]) -> Sequence[int]:
        return [member.acted_on for member in self.members] if self._ahead else held

    def _act(self) -> list[Experience]:
        for member in self.members:
            member.ask(1 + self._ahead)
        return super()._act()

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"worker_restarts": sum(member.restarts for member in self.members)}

    def close(self) -> None:
        with self._connection:
            super().close()
