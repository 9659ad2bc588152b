"""A worker as a Ray actor in a process of its own, and what stands for it in the learner's."""

import abc
import contextlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor

from gst_cli.algos.base import Experience
from gst_cli.base import cluster, machine
from gst_cli.base.errors import InputError, RunError, notify
from gst_cli.config.schema import Config
from gst_cli.sync.protocol import NO_VERSION, Receiver
from gst_cli.training.workers.local import Build, Worker

_MAX_RESTARTS = 3  # in a row, with no answer between them


class Host:
    """Runs in the actor."""

    def start(self, build: Build, config: Config, number: int, folder: str, search_path: list[str]) -> int:
        with contextlib.suppress(OSError):  # another node need not have the learner's folders
            os.chdir(folder)
        sys.path += [entry for entry in search_path if entry not in sys.path]
        machine.use_threads(config.threads)
        self._worker, self._receiver, self._adopted = build(config, number), Receiver(), NO_VERSION
        return os.getpid()

    def _catch_up(self, updates: list[bytes]) -> None:
        receiver = self._receiver
        for update in updates:
            receiver.receive(update)
        if receiver.version not in (NO_VERSION, self._adopted):
            self._worker.adopt(receiver.weights, receiver.description)
            self._adopted = receiver.version

    def collect(self, updates: list[bytes]) -> Sequence[Experience]:
        self._catch_up(updates)
        return self._worker.collect()

    def save(self) -> tuple[dict[str, Any], int]:
        return self._worker.state_dict(), self._worker.episodes_restarted

    def load(self, state: dict[str, Any] | None) -> None:
        if state is not None:
            self._worker.load_state_dict(state)

    def abandon_episodes(self) -> None:
        self._worker.abandon_episodes()


class _Relay(Receiver):
    """The learner's record of what has reached a worker. It keeps each whole message, to be passed on."""

    def __init__(self) -> None:
        super().__init__()
        self.outbox: list[bytes] = []

    def receive(self, update: bytes) -> bytes:
        acknowledgement = super().receive(update)
        self.outbox.append(update)
        return acknowledgement


class Proxy(Worker):
    """Stands for an actor. If that dies, a new one takes up its last saved state."""

    def __init__(self, ray: Any, host: Any, build: Build, config: Config, number: int, copy: Any) -> None:
        """`host` is the actor's class. `copy`, if any, takes the same weights in this process, for evaluation."""
        self.episodes_restarted = self.restarts = 0
        self.receiver = _Relay()
        self._ray, self._host_class, self._number, self._copy = ray, host, number, copy
        self._start_arguments = build, config, number, str(Path.cwd()), sys.path
        self._saved: dict[str, Any] | None = None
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
        self._host = self._host_class.options(**cluster.placement(self._ray, self._number)).remote()
        self._started = self._host.start.remote(*self._start_arguments)
        self._has_weights = False

    def process_id(self) -> int:
        return self._get(lambda: self._started)

    def _news(self) -> list[bytes]:
        """The messages that the actor has yet to get."""
        updates, self.receiver.outbox = self.receiver.outbox if self._has_weights else self.receiver.catch_up(), []
        self._has_weights = True
        return updates

    def _fetch_state(self) -> dict[str, Any]:
        state, self.episodes_restarted = self._get(lambda: self._host.save.remote())
        self._saved = state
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
        self._take_up_work()

    @abc.abstractmethod
    def _take_up_work(self) -> None:
        """Ask a new actor for what the dead one owed."""

    def close(self) -> None:
        self._ray.kill(self._host)


Member = TypeVar("Member", bound=Proxy)


def launch(config: Config, proxy: Callable[[Any, int], Member]) -> tuple[list[Member], contextlib.ExitStack]:
    """`proxy` takes Ray's module and a worker's number. Gives the workers, and the connection to close after them."""
    with contextlib.ExitStack() as stack:
        ray = stack.enter_context(cluster.connect(config.ray.address))
        members = [proxy(ray, number) for number in range(config.workers)]
        notify(f"the workers are Ray actors, in the processes {[member.process_id() for member in members]}")
        return members, stack.pop_all()
