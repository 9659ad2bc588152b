"""Reading a store: finding a way to the newest version that works, and rebuilding the weights part by part."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import xxhash

from gst_cli.base.bucket import Bucket
from gst_cli.base.errors import InputError
from gst_cli.sync import patch, snapshot, wire
from gst_cli.sync.bits import Bits
from gst_cli.sync.changes import Changes
from gst_cli.sync.protocol import NO_VERSION
from gst_cli.sync.store import index as indexes
from gst_cli.sync.store import manifest as manifests
from gst_cli.sync.store.errors import DamagedStoreError, EmptyStoreError
from gst_cli.sync.store.index import Index, Item, Route
from gst_cli.sync.store.lease import CONTROL
from gst_cli.sync.store.manifest import Manifest
from gst_cli.sync.store.parts import Buffer, Fill, Part
from gst_cli.sync.store.transfers import overlapped
from gst_cli.sync.wire import PatchError

REPAIR = re.compile(r"repair-(\d{12})")
_MAX_RESTARTS = 16
_DOWNLOADS_AT_ONCE = 3
_LENGTH_BYTES = 4

Result = TypeVar("Result")
Progress = Callable[[str, int, int], None]  # what is being done, and the bytes of weights done and in all


class BrokenItemError(DamagedStoreError):
    def __init__(self, item: Item, problem: str) -> None:
        super().__init__(f"the {item.kind} of version {item.number} is {problem}")
        self.item = item


class WrongResultError(PatchError):
    """A route's objects were whole, but did not lead to the published weights."""


@dataclass(frozen=True)
class Head:
    """The newest version at one moment."""

    index: Index
    manifest: Manifest


class Rebuilt(NamedTuple):
    """A part of the newest version. Its memory is reused once the next is asked for."""

    part: Part
    state: Bits
    hash: bytes
    edits: list[list[Changes]] | None  # for each patch, of each slice; None if the whole part is cheaper to keep


def join(messages: list[bytes]) -> bytes:
    return b"".join(piece for data in messages for piece in (len(data).to_bytes(_LENGTH_BYTES, "little"), data))


def split(data: bytes, count: int) -> list[wire.Reader]:
    """An object's messages, with their checksums verified."""
    rest, messages = memoryview(data), []
    for _ in range(count):
        end = _LENGTH_BYTES + int.from_bytes(rest[:_LENGTH_BYTES], "little")
        if end > len(rest):
            raise PatchError("it is cut short")
        messages.append(wire.Reader(rest[_LENGTH_BYTES:end]))
        rest = rest[end:]
    if len(rest):
        raise PatchError("it has bytes left over")
    return messages


def opened(head: Head, route: Route, objects: Iterator[bytes]) -> Iterator[list[wire.Reader]]:
    for group in head.manifest.plan.groups:
        for item in route.steps:
            data = next(objects)
            try:
                messages = split(data, len(group))
            except PatchError as error:
                raise BrokenItemError(item, f"damaged: {error}") from None
            yield messages


def _advance(rebuilt: Rebuilt, message: wire.Reader) -> Rebuilt:
    part, state, _, edits = rebuilt
    if message.kind is wire.Kind.SNAPSHOT:
        snapshot.decode_into(state, message)
        return Rebuilt(part, state, b"", None)
    _, result = patch.read_hashes(state, message)
    changes = patch.read_changes(state, message)
    for array, (positions, values) in zip(state.arrays, changes, strict=True):
        array[positions] = values
    if edits is not None:
        edits = [*edits, [Changes(positions, values.copy()) for positions, values in changes]]
        if sum(len(values) * (values.itemsize + 8) for step in edits for _, values in step) > state.nbytes // 4:
            edits = None
    return Rebuilt(part, state, result, edits)


def rebuild(head: Head, route: Route, objects: Iterator[bytes], base: Fill | None) -> Iterator[Rebuilt]:
    """Works on copies, and so never changes `base`. Nothing is known to be right until the iterator has ended."""
    plan, sources, hashes = head.manifest.plan, opened(head, route, objects), []
    buffers = [Buffer(plan) for _ in (plan.groups[0] if len(route.steps) > 1 else [None])]

    def start(number: int, part: Part) -> Rebuilt:
        buffer = buffers[number % len(buffers)]
        return Rebuilt(part, buffer.load(part, base) if base and route.base else buffer.view(part), b"", [])

    def advance(rebuilt: Rebuilt, message: wire.Reader) -> Rebuilt:
        try:
            return _advance(rebuilt, message)
        except PatchError as error:
            raise WrongResultError(str(error)) from None

    for group in plan.groups:
        # Lazily, so that with one step a part is read, patched and hashed while it is in the cache.
        current: Iterator[Rebuilt] = map(start, range(len(group)), group)
        for remaining in reversed(range(len(route.steps))):
            current = map(advance, current, next(sources))
            current = iter(list(current)) if remaining else current
        for rebuilt in current:
            hashes.append(rebuilt.state.hash())
            if rebuilt.hash not in (b"", hashes[-1]):
                raise WrongResultError("the patched weights do not have the hash that the patch names")
            yield rebuilt._replace(hash=hashes[-1])
    if plan.digest(hashes) != head.index.newest.digest:
        raise WrongResultError(f"the weights do not have the digest of version {head.index.newest.number}")


class Reader:
    def __init__(self, bucket: Bucket) -> None:
        self.bucket = bucket
        self.last: Head | None = None

    def index(self) -> Index:
        if (data := self.bucket.read(indexes.NAME, indexes.MAX_BYTES)) is None:
            raise EmptyStoreError(f"nothing has been published to {self.bucket.address}")
        return indexes.decode(data, self.bucket.address)

    def _read(self, item: Item, limit: int, group: int | None = None) -> bytes:
        if (data := self.bucket.read(item.name(group), limit)) is None:
            raise BrokenItemError(item, "missing")
        return data

    def head(self, index: Index) -> Head:
        if (last := self.last) and last.index.manifest[2] == index.manifest[2]:
            manifest = last.manifest
        else:
            data = self._read(item := index.beside("manifest"), manifests.MAX_BYTES)
            if xxhash.xxh3_128_hexdigest(data) != index.manifest[2]:
                raise BrokenItemError(item, "damaged")
            manifest = indexes.unpack(Manifest, data, manifests.MAX_BYTES, f"the manifest of {self.bucket.address}")
        self.last = head = Head(index, manifest)
        return head

    def files(self, head: Head) -> dict[str, bytes]:
        """Those that lie beside the weights."""
        item, contents, offset = head.index.beside("files"), {}, 0
        data = self._read(item, head.manifest.files_bytes) if head.manifest.files_bytes else b""
        for name, (size, digest) in head.manifest.files.items():
            contents[name], offset = data[offset : offset + size], offset + size
            if xxhash.xxh3_128_hexdigest(contents[name]) != digest:
                raise BrokenItemError(item, "damaged")
        return contents

    def download(self, head: Head, route: Route) -> Iterator[bytes]:
        """Group by group. One patch's objects come in turn, since sharing the link would only make the first late."""
        plan = head.manifest.plan
        wanted = ((item, plan.max_object_bytes, group) for group in range(len(plan.groups)) for item in route.steps)
        width = min(len(route.steps) + (route.base == NO_VERSION), _DOWNLOADS_AT_ONCE)
        return overlapped(lambda request: self._read(*request), wanted, max(width, 1))

    def follow(
        self,
        attempt: Callable[[Head, Route], Result],
        identify: Callable[[Head], str | None],
        believed: str | None = None,
    ) -> Result:
        """The result of `attempt` on the cheapest route that works.

        `identify` gives the digest of what the caller holds. It takes a pass over the weights, so it is not asked
        until the `believed` digest has proved wrong.
        """
        broken: dict[Item | Route, PatchError] = {}
        digest, is_sure, restarts = believed, False, 0
        index = self.index()
        while True:
            route = None
            try:
                head = self.head(index)
                if not is_sure and index.find(digest or "") == NO_VERSION:
                    digest, is_sure = identify(head), True
                routes = index.routes(index.find(digest or ""))
                route = next((way for way in routes if not broken.keys() & {way, *way.steps}), None)
                if route:
                    return attempt(head, route)
            except WrongResultError as error:
                assert route
                if route.base and not is_sure:
                    digest = None
                else:
                    broken[route] = error
                    self._ask_for_anchor(index.newest.number)
            except BrokenItemError as error:
                index = self.index()
                if error.item in index.items():
                    broken[error.item] = error
                    is_needed_by_all = error.item.kind in ("manifest", "files")
                    self._ask_for_anchor(index.newest.number if is_needed_by_all else error.item.number)
                    if is_needed_by_all:
                        raise self._damaged(error) from None
                elif (restarts := restarts + 1) == _MAX_RESTARTS:  # it was removed, so there is a newer anchor
                    raise DamagedStoreError(
                        f"{self.bucket.address} removes its versions faster than they can be read here; "
                        "publish less often, or with a larger keep_anchors"
                    ) from None
            else:
                raise self._damaged(list(broken.values())[-1])

    def _damaged(self, problem: PatchError) -> DamagedStoreError:
        return DamagedStoreError(f"in {self.bucket.address}, {problem}; the publisher's next anchor will replace it")

    def _ask_for_anchor(self, damaged: int) -> None:
        with contextlib.suppress(OSError, InputError):  # a subscriber may have no right to write
            self.bucket.write(f"{CONTROL}/repair-{damaged:012}", b"", "create")
