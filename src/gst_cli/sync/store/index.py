"""The one object that is replaced: the list of a store's versions. A version exists once it is written here."""

import re
import zlib
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

import xxhash
from pydantic import ConfigDict, Field, ValidationError, model_validator

from gst_cli.base.errors import InputError
from gst_cli.sync.protocol import NO_VERSION
from gst_cli.sync.store.errors import DamagedStoreError
from gst_cli.sync.store.manifest import Hash, Record, Size

FORMAT_VERSION = 1
NAME = "index"
MAGIC = b"gst-store "
MAX_BYTES = 1 << 24  # stored, and as JSON
MAX_DESCRIPTION_BYTES = 1 << 20
MAX_CHAIN = 256
OBJECTS = "objects"
OBJECT_NAME = re.compile(r"(\d{12})-([0-9a-f]{8})\.(?:(anchor|patch)\.\d+|(manifest|files))")
_HEAD = re.compile(MAGIC + rb"(\d{1,9}) ([0-9a-f]{32})\n")

Kind = Literal["anchor", "patch", "manifest", "files"]
Number = Annotated[int, Field(ge=1, lt=10**12)]
Tag = Annotated[str, Field(pattern=r"^[0-9a-f]{8}$")]  # random, so that no name is written twice
Parsed = TypeVar("Parsed", bound=Record)


class Item(NamedTuple):
    """The objects of one kind that one version has."""

    number: int
    tag: str
    kind: Kind

    def name(self, group: int | None = None) -> str:
        return f"{OBJECTS}/{self.number:012}-{self.tag}.{self.kind}" + ("" if group is None else f".{group}")


class Version(Record):
    number: Number
    tag: Tag
    digest: Hash
    patch_bytes: Size = 0  # from the version before; 0 if there is none
    anchor_bytes: Size = 0

    def item(self, kind: Kind) -> Item:
        return Item(self.number, self.tag, kind)


class Route(NamedTuple):
    """A way to the newest version: patches from the version `base`, or an anchor and patches if there is no base."""

    base: int
    steps: tuple[Item, ...]


class Index(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    versions: Annotated[tuple[Version, ...], Field(min_length=1)]  # consecutive, from an anchor on
    manifest: tuple[Number, Tag, Hash]  # the newest version's: which version wrote it, and its object's hash
    description: Annotated[bytes, Field(max_length=MAX_DESCRIPTION_BYTES)]  # the newest version's

    @model_validator(mode="after")
    def _check(self) -> Self:
        first = self.versions[0]
        for count, version in enumerate(self.versions):
            if version.number != first.number + count or not (version.anchor_bytes or (count and version.patch_bytes)):
                raise ValueError(f"version {version.number} is out of order, or has no objects")
        return self

    @property
    def newest(self) -> Version:
        return self.versions[-1]

    @property
    def anchors(self) -> list[Version]:
        return [version for version in self.versions if version.anchor_bytes]

    def items(self) -> Iterator[Item]:
        """All that the store must keep."""
        for version in self.versions:
            if version.anchor_bytes:
                yield version.item("anchor")
            if version.patch_bytes:
                yield version.item("patch")
        yield from (self.beside("manifest"), self.beside("files"))

    def beside(self, kind: Literal["manifest", "files"]) -> Item:
        return Item(self.manifest[0], self.manifest[1], kind)

    def find(self, digest: str) -> int:
        """The last version with these weights."""
        return max((version.number for version in self.versions if version.digest == digest), default=NO_VERSION)

    def costs_after(self, number: int, max_chain: int = MAX_CHAIN) -> list[int]:
        """Of the patches. Each takes a pass over the weights, so it counts as at least a share of an anchor."""
        least = self.anchors[-1].anchor_bytes // max_chain + 1
        return [max(version.patch_bytes, least) for version in self.versions if version.number > number]

    def routes(self, held: int) -> list[Route]:
        """From the version that a reader holds, or from nothing, with the cheapest first."""
        priced: list[tuple[int, Route]] = []
        patches: tuple[Item, ...] = ()
        for version in reversed(self.versions):
            if version.number == held or version.anchor_bytes:
                cost = sum(self.costs_after(version.number))
                if version.number == held:
                    priced.append((cost, Route(held, patches)))
                if version.anchor_bytes:
                    priced.append((cost + version.anchor_bytes, Route(NO_VERSION, (version.item("anchor"), *patches))))
            if not version.patch_bytes:
                break
            patches = (version.item("patch"), *patches)
        return [route for _, route in sorted(priced)]


def pack(record: Record) -> bytes:
    return zlib.compress(record.model_dump_json(exclude_defaults=True).encode())


def unpack(kind: type[Parsed], data: bytes, limit: int, what: str) -> Parsed:
    try:
        return kind.model_validate_json(zlib.decompressobj().decompress(data, limit))
    except zlib.error:
        raise DamagedStoreError(f"{what} is damaged: it cannot be unpacked") from None
    except ValidationError as error:
        raise DamagedStoreError(f"{what} is damaged: {explain(error)}") from None


def explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    where = "".join(f"{key}: " for key in problem["loc"][:1])
    return where + problem["msg"].removeprefix("Value error, ")


def encode(index: Index) -> bytes:
    body = pack(index)
    return b"%s%d %s\n%s" % (MAGIC, FORMAT_VERSION, xxhash.xxh3_128_hexdigest(body).encode(), body)


def decode(data: bytes, address: str) -> Index:
    head, what = _HEAD.match(data), f"the index of {address}"
    if head and int(head[1]) > FORMAT_VERSION:
        raise InputError(
            f"{address} has format version {int(head[1])}, but this gst-run reads up to {FORMAT_VERSION}; "
            "upgrade gst-run"
        )
    if not head or xxhash.xxh3_128_hexdigest(data[head.end() :]).encode() != head[2]:
        raise DamagedStoreError(f"{what} is damaged: its checksum does not match; the next publish writes a new one")
    return unpack(Index, data[head.end() :], MAX_BYTES, what)
