"""Adding versions to a store, and removing the old ones. Objects go first and the index last."""

import contextlib
import re
import secrets
import weakref
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import torch
import xxhash
from pydantic import ValidationError

from gst_cli.base.bucket import ROOT, Bucket
from gst_cli.base.errors import InputError
from gst_cli.sync import patch, protocol, snapshot
from gst_cli.sync.bits import Bits, Layout
from gst_cli.sync.protocol import NO_VERSION, NonFiniteWeightsError
from gst_cli.sync.store import index as indexes
from gst_cli.sync.store import parts, reader
from gst_cli.sync.store.errors import DamagedStoreError, EmptyStoreError
from gst_cli.sync.store.index import OBJECT_NAME, OBJECTS, Index, Item, Route, Version
from gst_cli.sync.store.lease import CONTROL, Lease
from gst_cli.sync.store.manifest import Manifest
from gst_cli.sync.store.parts import Buffer, Fill, Part, Plan
from gst_cli.sync.store.reader import Head, Progress
from gst_cli.sync.store.transfers import overlapped

_UPLOADS_AT_ONCE = 2  # each may hold 100 MB, and the client a copy
_INDEX_DRAFT = re.compile(rf"\.{indexes.NAME}\.\d+\.tmp")


class Model(NamedTuple):
    """What is to be published."""

    layout: Layout
    fill: Fill
    aliases: dict[str, str]
    shards: dict[str, tuple[str, ...]]
    files: Mapping[str, bytes]


class _Kept(NamedTuple):
    state: Bits
    hash: bytes
    buffer: Buffer


class _Sent(NamedTuple):
    item: Item
    nbytes: int
    digest: str


def _manifest(model: Model, last: Manifest | None) -> Manifest:
    """`last` itself, if nothing in it has changed."""
    fields: dict[str, Any] = {
        "tensors": model.layout,
        "aliases": model.aliases,
        "shards": model.shards,
        "files": {name: (len(data), xxhash.xxh3_128_hexdigest(data)) for name, data in model.files.items()},
    }
    if last and all(getattr(last, key) == value for key, value in fields.items()):
        return last
    try:
        return Manifest(**fields, part_bytes=parts.PART_BYTES, parts_per_object=parts.parts_per_object(model.layout))
    except ValidationError as error:
        raise InputError(f"nothing was published: {indexes.explain(error)}") from None


def _require_finite(part: Part, state: Bits) -> None:
    for piece, array, (_, dtype, _) in zip(part, state.arrays, state.layout, strict=True):
        if not protocol.is_finite(array, dtype):
            raise NonFiniteWeightsError(f"{piece.name} is not finite in {dtype}")


class Writer:
    """With `keeps_copy`, the last version stays in memory. Otherwise each patch's base is read from the store."""

    def __init__(
        self,
        bucket: Bucket,
        *,
        keeps_copy: bool,
        keep_anchors: int = 2,
        max_chain: int = indexes.MAX_CHAIN,
        lease_seconds: float = 30.0,
        progress: Progress = lambda *_: None,
    ) -> None:
        self.bucket = bucket
        self.index: Index | None = None
        self._reader = reader.Reader(bucket)
        self._keeps_copy, self._keep_anchors, self._max_chain = keeps_copy, keep_anchors, max_chain
        self._lease_seconds, self._progress = lease_seconds, progress
        self._lease: Lease | None = None
        self._is_current = False  # whether `index`, `_manifest` and `_number` are the store's
        self._manifest: Manifest | None = None
        self._number = NO_VERSION
        self._copy: dict[int, _Kept] = {}  # by part
        self._copy_plan: object = None
        self._copy_digest = ""  # empty while the copy is partly replaced

    def open(self) -> None:
        """Become the store's publisher, and learn where it stands."""
        if self._lease is None:
            self._read_state()  # first, so that nothing is written beside what is not a store of this format
            self._lease = Lease(self.bucket, self._lease_seconds)
            self._release = weakref.finalize(self, self._lease.release)
            self.bucket.remove(list(filter(_INDEX_DRAFT.fullmatch, self.bucket.names(""))))
        if not self._is_current:
            self._lease.confirm()
            self._read_state()
            self._sweep(self._number + 1)
            self._is_current = True

    def close(self) -> None:
        if self._lease:
            self._release()
        self._lease, self._is_current, self._copy, self._copy_digest = None, False, {}, ""

    def _read_state(self) -> None:
        self.index = self._manifest = self._reader.last = None
        try:
            self.index = self._reader.index()
            self._manifest = self._reader.head(self.index).manifest
        except (EmptyStoreError, DamagedStoreError) as problem:
            if self.index is None:  # numbers go on rising all the same
                found = [int(match[1]) for match in map(OBJECT_NAME.fullmatch, self.bucket.names(OBJECTS)) if match]
                self._number = max([self._number, *found])
                is_foreign = not found and isinstance(problem, DamagedStoreError)
                if is_foreign and not (self.bucket.read(indexes.NAME, 16) or b"").startswith(indexes.MAGIC):
                    where = f"{self.bucket.address}/{ROOT}/{indexes.NAME}"
                    raise InputError(f"{where} would be overwritten, and gst-run did not write it") from None
        if self.index:
            self._number = self.index.newest.number

    def files_beside(self, layout: Layout) -> dict[str, bytes]:
        """The newest version's, if it has these tensors and so is the same model."""
        self.open()
        if self.index and self._manifest and self._manifest.tensors == layout:
            with contextlib.suppress(DamagedStoreError):
                return self._reader.files(Head(self.index, self._manifest))
        return {}

    @torch.inference_mode()
    def add(self, model: Model, description: bytes, *, anchor: bool = False) -> Version:
        if len(description) > indexes.MAX_DESCRIPTION_BYTES:
            raise InputError(
                f"a description may have {indexes.MAX_DESCRIPTION_BYTES:,} bytes, not {len(description):,}"
            )
        self.open()
        manifest = _manifest(model, self._manifest)
        is_same, self._is_current = manifest is self._manifest, False
        sent, named = self._send_patch(manifest.plan, model.fill), None
        item = sent.item if sent else self._new_item()
        # If the last anchor never came, no more patches are listed without one, or the chain could grow for ever.
        if sent and self.index and not self._needs_anchor(self.index):
            version = Version(number=item.number, tag=item.tag, digest=sent.digest, patch_bytes=sent.nbytes)
            named = None if is_same else self._send_manifest(item, manifest, model)
            damaged = self._commit(version, named or self.index.manifest, description)  # nobody waits for an anchor
            anchor = anchor or damaged >= self.index.anchors[-1].number or self._needs_anchor(self.index)
        else:
            anchor = True
        if anchor:
            whole = self._send(item._replace(kind="anchor"), manifest.plan, self._snapshots(manifest.plan, model.fill))
            if sent and sent.digest != whole.digest:
                raise InputError("the weights changed while they were being published")
            sizes = {"patch_bytes": sent.nbytes if sent else 0, "anchor_bytes": whole.nbytes}
            version = Version(number=item.number, tag=item.tag, digest=whole.digest, **sizes)
            self._commit(version, named or self._send_manifest(item, manifest, model), description)
            self._sweep(version.number)
        self._manifest, self._is_current = manifest, True
        return version

    def _needs_anchor(self, index: Index) -> bool:
        last = index.anchors[-1]
        return protocol.anchor_is_shorter(index.costs_after(last.number, self._max_chain), last.anchor_bytes)

    def _new_item(self) -> Item:
        return Item(self._number + 1, secrets.token_hex(4), "patch")

    def _send_patch(self, plan: Plan, fill: Fill) -> _Sent | None:
        """None if there is no base: the store is empty, or has other tensors, or its newest version is damaged."""
        if self.index is None or self._manifest is None or self._manifest.plan.key != plan.key:
            return None
        if self._copy_digest == self.index.newest.digest:
            bases = (self._copy[number][:2] for number in range(len(plan.parts)))
            return self._send(self._new_item(), plan, self._patches(plan, fill, bases))

        def attempt(head: Head, route: Route) -> _Sent:
            rebuilt = reader.rebuild(head, route, self._reader.download(head, route), None)
            bases = ((old.state, old.hash) for old in rebuilt)
            return self._send(self._new_item(), plan, self._patches(plan, fill, bases))

        try:
            return self._reader.follow(attempt, lambda _: None)
        except (DamagedStoreError, EmptyStoreError):
            return None

    def _load(self, plan: Plan, fill: Fill) -> Iterator[_Kept]:
        """Each new part takes the place of the old in the copy, and the next part takes the old one's memory."""
        if self._copy_plan != plan.key or not self._copy_digest:
            self._copy, self._copy_plan = {}, plan.key
        self._copy_digest, spare = "", Buffer(plan)
        for number, part in enumerate(plan.parts):
            state = spare.load(part, fill)
            _require_finite(part, state)
            yield (new := _Kept(state, state.hash(), spare))
            if self._keeps_copy:
                spare = self._copy[number].buffer if number in self._copy else Buffer(plan)
                self._copy[number] = new

    def _patches(self, plan: Plan, fill: Fill, bases: Iterable[tuple[Bits, bytes]]) -> Iterator[tuple[bytes, bytes]]:
        for new, (old, old_hash) in zip(self._load(plan, fill), bases, strict=True):
            yield patch.encode(old, new.state, "entropy", (old_hash, new.hash)), new.hash

    def _snapshots(self, plan: Plan, fill: Fill) -> Iterator[tuple[bytes, bytes]]:
        return ((snapshot.encode(new.state, b""), new.hash) for new in self._load(plan, fill))

    def _send(self, item: Item, plan: Plan, messages: Iterator[tuple[bytes, bytes]]) -> _Sent:
        """`messages` has each part's, with the part's hash."""
        hashes: list[bytes] = []

        def noted() -> Iterator[bytes]:
            for message, part_hash in messages:
                hashes.append(part_hash)
                self._progress(item.kind, plan.nbytes * len(hashes) // len(plan.parts), plan.nbytes)
                yield message

        def upload(numbered: tuple[int, bytes]) -> int:
            self.bucket.write(item.name(numbered[0]), numbered[1], "new")
            return len(numbered[1])

        stream = noted()
        objects = iter(lambda: reader.join(list(islice(stream, plan.parts_per_object))), b"")
        sent = _Sent(item, sum(overlapped(upload, enumerate(objects), _UPLOADS_AT_ONCE)), plan.digest(hashes))
        self._copy_digest = sent.digest if self._keeps_copy else ""
        return sent

    def _send_manifest(self, item: Item, manifest: Manifest, model: Model) -> tuple[int, str, str]:
        if manifest.files_bytes:
            self.bucket.write(item._replace(kind="files").name(), b"".join(model.files.values()), "new")
        self.bucket.write(item._replace(kind="manifest").name(), data := indexes.pack(manifest), "new")
        return item.number, item.tag, xxhash.xxh3_128_hexdigest(data)

    def _commit(self, version: Version, manifest: tuple[int, str, str], description: bytes) -> int:
        """Gives the last version that a subscriber has found damaged."""
        assert self._lease
        versions = [old for old in (self.index.versions if self.index else ()) if old.number < version.number]
        versions.append(version)
        first = [place for place, kept in enumerate(versions) if kept.anchor_bytes][-self._keep_anchors :][0]
        oldest = versions[first].model_copy(update={"patch_bytes": 0})
        index = Index(versions=(oldest, *versions[first + 1 :]), manifest=manifest, description=description)
        requests = [match for match in map(reader.REPAIR.fullmatch, self._lease.confirm(recently=True)) if match]
        self.bucket.write(indexes.NAME, indexes.encode(index))
        self.index, self._number = index, version.number
        if version.anchor_bytes:
            self.bucket.remove([f"{CONTROL}/{request[0]}" for request in requests])
            self._lease.confirm()  # so that the requests that were met are not met again
        return max((int(request[1]) for request in requests), default=NO_VERSION)

    def _sweep(self, last: int) -> None:
        """Remove our objects that the index does not list. Those of versions after `last` may be a successor's."""
        if self.index:
            needed, found = (
                set(self.index.items()),
                filter(None, map(OBJECT_NAME.fullmatch, self.bucket.names(OBJECTS))),
            )
            items = ((name[0], (int(name[1]), name[2], name[3] or name[4])) for name in found)
            self.bucket.remove([f"{OBJECTS}/{name}" for name, item in items if item[0] <= last and item not in needed])
