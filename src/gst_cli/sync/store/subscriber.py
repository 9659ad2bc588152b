"""A worker's end of a store."""

import contextlib
import functools
import math
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from gst_cli.base.bucket import Address, Bucket
from gst_cli.base.errors import InputError
from gst_cli.sync.bits import DTYPES, State
from gst_cli.sync.protocol import NO_VERSION
from gst_cli.sync.store import reader
from gst_cli.sync.store.errors import EmptyStoreError, MissedPatchError, StalePatchError
from gst_cli.sync.store.index import Route
from gst_cli.sync.store.reader import Head, WrongResultError
from gst_cli.sync.store.tensors import SPOOL_BYTES, Holder
from gst_cli.sync.wire import PatchError

_LONGEST_PAUSE = 0.5


class Update:
    """Downloaded objects that lead from version `base` to `version`. With a `base` of 0 they start from an anchor."""

    def __init__(self, head: Head, route: Route, objects: Iterator[bytes]) -> None:
        self.base, self.version = route.base, head.index.newest.number
        self.head, self.route = head, route
        self._sizes: list[int] = []
        self._spool = tempfile.SpooledTemporaryFile(SPOOL_BYTES)  # noqa: SIM115 (closed with the update)
        weakref.finalize(self, self._spool.close)
        for _ in reader.opened(head, route, map(self._keep, objects)):
            pass

    def _keep(self, data: bytes) -> bytes:
        self._sizes.append(self._spool.write(data))
        return data

    @property
    def nbytes(self) -> int:
        return sum(self._sizes)

    def objects(self) -> Iterator[bytes]:
        self._spool.seek(0)
        return map(self._spool.read, self._sizes)


class Subscriber:
    """Brings weights to the newest version in the store at a folder or an fsspec URL.

    `version` and `description` are those that it applied last. Whatever it raises, the weights are as they were.
    """

    def __init__(
        self, store: Address, *, retry_seconds: float = 30.0, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        self.version = NO_VERSION
        self.description = b""
        self._reader = reader.Reader(Bucket(store, storage_options, retry_seconds))
        self._digest: str | None = None
        self._own: dict[str, Tensor] = {}
        self._own_layout: object = None

    def newest(self) -> int:
        """The store's newest version, or 0 if it has none. It takes one small request."""
        with contextlib.suppress(EmptyStoreError):
            return self._reader.index().newest.number
        return NO_VERSION

    def wait(self, timeout: float | None = None) -> bool:
        """Until there is a version to pull. False if `timeout` seconds pass first."""
        deadline, pause = time.monotonic() + (math.inf if timeout is None else timeout), 0.01
        while self.newest() in (NO_VERSION, self.version):
            if (left := deadline - time.monotonic()) <= 0:
                return False
            time.sleep(min(pause, left))
            pause = min(1.5 * pause, _LONGEST_PAUSE)
        return True

    def pull(self, state: State) -> int:
        """Bring `state` to the newest version, in place, whatever it holds. Gives that version."""
        return self._pull(lambda head: Holder(state, head.manifest))

    def read(self, max_bytes: int = 1 << 34) -> dict[str, Tensor]:
        """The newest weights, for a caller that has no tensors of its own. The next call may change them in place."""
        own, layout = self._own, self._own_layout

        def hold(head: Head) -> Holder:
            nonlocal own, layout
            manifest = head.manifest
            if manifest.plan.nbytes > max_bytes:
                size = f"{manifest.plan.nbytes:,} bytes of weights, and the limit is {max_bytes:,}"
                raise InputError(f"{self._reader.bucket.address} has {size}")
            if layout != (manifest.tensors, manifest.aliases):
                with torch.inference_mode(False):
                    own = {name: torch.zeros(shape, dtype=DTYPES[dtype]) for name, dtype, shape in manifest.tensors}
                own |= {alias: own[name] for alias, name in manifest.aliases.items()}
                layout = manifest.tensors, manifest.aliases
            return Holder(own, manifest)

        self._pull(hold)
        self._own, self._own_layout = own, layout
        return dict(own)

    @torch.inference_mode()
    def _pull(self, hold: Callable[[Head], Holder]) -> int:
        def attempt(head: Head, route: Route) -> int:
            return self._become(hold(head), head, route, self._reader.download(head, route))

        return self._reader.follow(attempt, lambda head: head.manifest.plan.digest_of(hold(head).fill), self._digest)

    def _become(self, holder: Holder, head: Head, route: Route, objects: Iterator[bytes]) -> int:
        holder.become(reader.rebuild(head, route, objects, holder.fill))
        newest = head.index.newest
        self.version, self._digest, self.description = newest.number, newest.digest, head.index.description
        return self.version

    def fetch(self, after: Update | None = None) -> Update | None:
        """Download what follows the last version applied, or an earlier update. None if nothing does.

        It touches no weights, so one thread may fetch while another generates or applies.
        """
        held = (after.version, after.head.index.newest.digest) if after else (self.version, self._digest)

        def attempt(head: Head, route: Route) -> Update | None:
            is_known = held == (head.index.newest.number, head.index.newest.digest)
            return None if is_known else Update(head, route, self._reader.download(head, route))

        return self._reader.follow(attempt, lambda _: held[1], held[1])

    @torch.inference_mode()
    def apply(self, update: Update, state: State) -> int:
        """Bring `state` to an update's version, in place and with no request. Applying it twice is harmless."""
        head, holder = update.head, Holder(state, update.head.manifest)
        become = functools.partial(self._become, holder, head)
        if self.version == update.base:
            with contextlib.suppress(WrongResultError):
                return become(update.route, update.objects())
        digest = head.manifest.plan.digest_of(holder.fill)
        held = self.version if digest == self._digest else (self._reader.last or head).index.find(digest)
        if digest == head.index.newest.digest and held <= update.version:
            return become(Route(update.version, ()), iter(()))
        is_base = any(known.number == update.base and known.digest == digest for known in head.index.versions)
        if held < update.version and (is_base or update.base == NO_VERSION):
            return become(update.route, update.objects())
        span = f"the update leads from version {update.base} to {update.version}"
        if held == NO_VERSION:
            raise PatchError(f"{span}, but the weights are no version that the store lists; pull them instead")
        if held > update.base:
            raise StalePatchError(f"{span}, and the weights are already at {held}")
        raise MissedPatchError(f"{span}, but the weights are still at {held}; apply the earlier updates, or pull")
