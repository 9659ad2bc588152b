"""Workers as Ray actors, each in a process of its own, fed by the messages that reach it over its link."""

import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gst_cli.algos.base import Experience
from gst_cli.base import cluster, machine
from gst_cli.base.errors import InputError, RunError, notify
from gst_cli.config.schema import Config
from gst_cli.sync.protocol import NO_VERSION, Receiver
from gst_cli.training.workers.local import Worker, Workers

Build = Callable[[Config, int], Worker]

# What a restarted worker may have to repeat.
_JOURNAL_ROUNDS = 500
_JOURNAL_BYTES = 64 << 20
_MAX_RESTARTS = 3  # in a row, with no answer between them


class _Host:
    """Runs in the actor."""

    def start(self, build: Build, config: Config, number: int, folder: str, search_path: list[str]) -> int:
        with contextlib.suppress(OSError):  # another node need not have the learner's folders
            os.chdir(folder)
        sys.path += [entry for entry in search_path if entry not in sys.path]
        machine.use_threads(config.threads)
        self._worker, self._receiver, self._adopted = build(config, number), Receiver(), NO_VERSION
        return os.getpid()

    def collect(self, updates: list[bytes]) -> Sequence[Experience]:
        receiver = self._receiver
        for update in updates:
            receiver.receive(update)
        if receiver.version not in (NO_VERSION, self._adopted):
            self._worker.adopt(receiver.weights, receiver.description)
            self._adopted = receiver.version
        return self._worker.collect()

    def save(self) -> tuple[dict[str, Any], int]:
        return self._worker.state_dict(), self._worker.episodes_restarted

    def load(self, state: dict[str, Any] | None) -> None:
        if state is not None:
            self._worker.load_state_dict(state)

    def abandon_episodes(self) -> None:
        self._worker.abandon_episodes()


class _Round(NamedTuple):
    version: int  # of the weights that acted
    result: Any  # the experience, or Ray's promise of it


def _same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return all(all(map(np.array_equal, *pair)) for pair in zip(first, second, strict=True))


class _Relay(Receiver):
    """The learner's record of what has reached a worker. It keeps each whole message for the worker's next round."""

    def __init__(self) -> None:
        super().__init__()
        self.outbox: list[bytes] = []

    def receive(self, update: bytes) -> bytes:
        acknowledgement = super().receive(update)
        self.outbox.append(update)
        return acknowledgement


class RemoteWorker(Worker):
    """Stands for an actor. If that dies, a new one takes up its last saved state and repeats the rounds since.

    The journal holds the messages of each of those rounds, and begins with an anchor.
    """

    def __init__(self, ray: Any, build: Build, config: Config, number: int, rebuild: Any, copy: Any) -> None:
        """`copy` takes the same weights in this process, for evaluation; it may be None."""
        self.episodes_restarted = self.restarts = 0
        self.receiver = _Relay()
        self.acted_on = NO_VERSION
        self._ray, self._number, self._rebuild, self._copy = ray, number, rebuild, copy
        self._start_arguments = build, config, number, str(Path.cwd()), sys.path
        self._saved: dict[str, Any] | None = None
        self._journal: list[list[bytes]] = []
        self._journal_bytes = 0
        self._asked: deque[_Round] = deque()
        self._answered: deque[_Round] = deque()
        self._last: Sequence[Experience] = ()
        self._launch()

    @property
    def actor(self) -> Any:
        return self._copy.actor

    @actor.setter
    def actor(self, actor: Any) -> None:
        if self._copy:
            self._copy.actor = actor

    def adopt(self, weights: Mapping[str, Tensor], description: bytes) -> None:
        if self._copy:
            self._copy.adopt(weights, description)

    def _launch(self) -> None:
        self._host = self._ray.remote(**cluster.placement(self._ray, self._number))(_Host).remote()
        self._started = self._host.start.remote(*self._start_arguments)
        self._has_weights = False

    def process_id(self) -> int:
        return self._get(lambda: self._started)

    def ask(self, rounds: int) -> None:
        """Keep the actor this many rounds ahead."""
        while len(self._asked) + len(self._answered) < rounds:
            if len(self._journal) >= _JOURNAL_ROUNDS + rounds or self._journal_bytes > _JOURNAL_BYTES:
                self._save()
            updates, self.receiver.outbox = self.receiver.outbox if self._has_weights else self.receiver.catch_up(), []
            self._journal_bytes += sum(map(len, updates)) if self._journal else 0
            self._journal.append(updates if self._journal or not self._has_weights else self.receiver.catch_up())
            self._asked.append(_Round(self.receiver.version, self._host.collect.remote(updates)))
            self._has_weights = True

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
        state, self.episodes_restarted = self._get(lambda: self._host.save.remote())
        self._saved, self._journal, self._journal_bytes = state, [], 0
        return state

    def _get(self, promise: Callable[[], Any]) -> Any:
        failures = self._ray.exceptions
        for attempt in range(_MAX_RESTARTS + 1):
            try:
                if attempt:
                    self._restart()
                return self._ray.get(promise())
            except failures.RayTaskError as error:
                if isinstance(error.cause, InputError | RunError):
                    raise error.cause from None
                raise RunError(f"worker {self._number} failed: {error.cause!r}\n{error.traceback_str}") from None
            except (
                failures.RayActorError,
                failures.ObjectLostError,
                failures.OutOfMemoryError,
                failures.NodeDiedError,
            ):
                continue
            except failures.RayError as error:
                raise RunError(f"Ray lost worker {self._number}: {' '.join(str(error).split())}") from error
        raise RunError(f"worker {self._number} died {_MAX_RESTARTS + 1} times in a row; its task may crash its process")

    def _restart(self) -> None:
        self.restarts += 1
        self._ray.kill(self._host)
        self._launch()
        process_id, _ = self._ray.get([self._started, self._host.load.remote(self._saved)])
        notify(f"worker {self._number} died; it catches up from an anchor as process {process_id}")
        done = len(self._journal) - len(self._asked)
        repeated = [self._host.collect.remote(updates) for updates in self._journal[:done]]
        if repeated and not _same(self._ray.get(repeated[-1]), self._last):
            self._host.abandon_episodes.remote()
            notify("its task does not repeat, so its episodes restart; the run will differ from an unbroken one")
        again = zip(self._asked, self._journal[done:], strict=True)
        self._asked = deque(asked._replace(result=self._host.collect.remote(updates)) for asked, updates in again)
        self._has_weights = bool(self._journal)

    def close(self) -> None:
        self._ray.kill(self._host)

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
        self._ahead = config.rounds_ahead
        with contextlib.ExitStack() as stack:
            ray = stack.enter_context(cluster.connect(config.ray.address))
            numbers = range(config.workers)
            super().__init__(
                [RemoteWorker(ray, build, config, n, rebuild, None if n else copy) for n in numbers], rebuild
            )
            self.receivers = [member.receiver for member in self.members]
            notify(f"the workers are Ray actors, in the processes {[member.process_id() for member in self.members]}")
            self._connection = stack.pop_all()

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
