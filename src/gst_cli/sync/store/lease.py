"""One publisher at a time. A bucket has no locks, so the publisher keeps rewriting an object to show that it lives.

Leases are numbered, and the highest counts. No clock is ever compared with another machine's.
"""

import contextlib
import os
import re
import secrets
import socket
import threading
import time
from pathlib import Path
from typing import Annotated, NoReturn

import psutil
import xxhash
from pydantic import Field, ValidationError

from gst_cli.base.bucket import Bucket
from gst_cli.base.errors import InputError, notify
from gst_cli.sync.store.errors import StoreBusyError
from gst_cli.sync.store.manifest import Record

CONTROL = "control"
MAX_SECONDS = 3600
_NAME = re.compile(r"lease-(\d{12})")
_DRAFT = re.compile(r"\.lease-\d{12}\.\d+\.tmp")
_MAX_BYTES = 4096
_RENEWALS = 6  # within a lease's time


class _Holder(Record):
    token: str
    machine: str
    pid: Annotated[int, Field(ge=1, lt=1 << 31)]
    seconds: Annotated[float, Field(gt=0, le=MAX_SECONDS)]
    renewed: float  # by its own machine's clock
    released: bool


def _machine() -> str:
    """Equal only where process ids mean the same, which they do not in two containers or after a reboot."""
    facts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        facts += Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())
    return xxhash.xxh3_64_hexdigest(repr(facts).encode())


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def _parse(data: bytes | None) -> _Holder | None:
    try:
        return _Holder.model_validate_json(data or b"")
    except ValidationError:
        return None


def _highest(names: list[str]) -> int:
    return max((int(match[1]) for match in map(_NAME.fullmatch, names) if match), default=0)


def _name(number: int) -> str:
    return f"{CONTROL}/lease-{number:012}"


class Lease:
    """Taken on construction, and renewed by a thread until it is released."""

    def __init__(self, bucket: Bucket, seconds: float) -> None:
        self._bucket, self._seconds = bucket, seconds
        self._token, self._pid = secrets.token_hex(8), os.getpid()
        self._stop = threading.Event()
        self._names: list[str] = []
        last = _highest(bucket.names(CONTROL))
        silent = self._outlast(last) if last else None
        self._number, self._safe_until = last + 1, time.monotonic() + seconds / 2
        if not bucket.create(_name(self._number), self._record()):
            self._refuse()
        # The old holder renews and then looks for a higher lease. So one of the two sees the other.
        if silent is not None and bucket.read(_name(last), _MAX_BYTES) != silent:
            bucket.remove([_name(self._number)])
            self._refuse()
        names = [f"{CONTROL}/{name}" for name in self.confirm() if _NAME.fullmatch(name) or _DRAFT.fullmatch(name)]
        bucket.remove([name for name in names if name != _name(self._number)])
        self._thread = threading.Thread(target=self._keep, name="gst-store-lease", daemon=True)
        self._thread.start()

    def _outlast(self, number: int) -> bytes | None:
        """Returns once a lease's holder is gone, with the lease's content if its silence is the only sign."""
        data = self._bucket.read(_name(number), _MAX_BYTES)
        holder = _parse(data)
        if holder and holder.released:
            return None
        if holder and holder.machine == _machine():
            if not _is_running(holder.pid):
                return None
            if time.time() - holder.renewed < holder.seconds / 2:
                self._refuse(f", process {holder.pid} on this machine")
        seconds = holder.seconds if holder else self._seconds
        notify(f"waiting up to {seconds:g} s to see whether the last publisher of {self._bucket.address} still runs")
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(min(seconds / _RENEWALS, 1.0))
            if (now := self._bucket.read(_name(number), _MAX_BYTES)) != data:
                if (holder := _parse(now)) and holder.released:
                    return None
                self._refuse()
        return data

    def _refuse(self, who: str = "") -> NoReturn:
        raise StoreBusyError(f"{self._bucket.address} has another publisher{who}; stop it, or choose another store")

    def _record(self, *, released: bool = False) -> bytes:
        who = {"token": self._token, "machine": _machine(), "pid": self._pid}
        holder = _Holder.model_validate(who | {"seconds": self._seconds, "renewed": time.time(), "released": released})
        return holder.model_dump_json().encode()

    def confirm(self, *, recently: bool = False) -> list[str]:
        """Raises StoreBusyError if another publisher has taken over. Gives the names in the control folder.

        With `recently`, a server is not asked again soon after a renewal, since nobody can take over that early.
        """
        if not (recently and self._bucket.is_remote and time.monotonic() < self._safe_until):
            self._names = self._bucket.names(CONTROL)
        if self._stop.is_set() or _highest(self._names) > self._number:
            self._refuse()
        return self._names

    def _renew(self, *, released: bool = False) -> None:
        holder = _parse(self._bucket.read(_name(self._number), _MAX_BYTES))
        if holder and holder.token != self._token:  # the store was deleted, and its leases numbered afresh
            self._stop.set()
        elif holder or not released:
            self._bucket.write(_name(self._number), self._record(released=released))

    def _keep(self) -> None:
        while not self._stop.wait(self._seconds / _RENEWALS):
            try:
                began = time.monotonic()
                self._renew()
                self.confirm()
                self._safe_until = began + self._seconds / 2
            except StoreBusyError:
                self._stop.set()
            except (OSError, InputError):  # the next publish reports it
                continue

    def release(self) -> None:
        """If the store cannot be told, the lease runs out by itself. A forked child has no say."""
        if os.getpid() == self._pid and not self._stop.is_set():
            self._stop.set()
            if threading.current_thread() is not self._thread:  # a garbage collection may run in any thread
                self._thread.join(self._seconds)
            with contextlib.suppress(OSError, InputError):
                self._renew(released=True)
