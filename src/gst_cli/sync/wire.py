"""The envelope of every message: magic, version, kind, body and checksum. docs/sync-format.md has the layout."""

import enum
from collections.abc import Iterable

import numpy as np
import xxhash

MAGIC = b"PULS"
VERSION = 1
_HEAD_BYTES = len(MAGIC) + 2
_CHECKSUM_BYTES = 8


class PatchError(ValueError):
    """A message is damaged or does not fit the weights it was given. The weights are untouched."""


class Kind(enum.IntEnum):
    SNAPSHOT = 0
    PATCH = 1
    QUANTIZED = 2
    UPDATE = 3
    ACKNOWLEDGEMENT = 4


def varint(number: int) -> bytes:
    """Seven bits a byte, lowest first; the top bit says that more follow."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def sized(data: bytes) -> bytes:
    return varint(len(data)) + data


def seal(kind: Kind, parts: Iterable[bytes | memoryview]) -> bytes:
    pieces, checksum = [MAGIC, bytes((VERSION, kind)), *parts], xxhash.xxh3_64()
    for piece in pieces:
        checksum.update(piece)
    return b"".join((*pieces, checksum.digest()))


class Reader:
    """Reads a checked message's body. It hands out views, so a declared size never causes an allocation."""

    def __init__(self, message: bytes | memoryview) -> None:
        view = memoryview(message)
        if len(view) < _HEAD_BYTES + _CHECKSUM_BYTES or view[: len(MAGIC)] != MAGIC:
            raise PatchError("this is not a sync message, or it is cut short")
        version, kind = view[len(MAGIC) : _HEAD_BYTES]
        if xxhash.xxh3_64_digest(view[:-_CHECKSUM_BYTES]) != view[-_CHECKSUM_BYTES:]:
            raise PatchError("the message is truncated or corrupt: its checksum does not match")
        if version != VERSION or kind not in tuple(Kind):
            raise PatchError(f"the message has format version {version}, kind {kind}; this release reads {VERSION}")
        self.kind = Kind(kind)
        self._rest = view[_HEAD_BYTES:-_CHECKSUM_BYTES]

    def take(self, count: int) -> memoryview:
        if count > len(self._rest):
            raise PatchError(f"the message declares {count} bytes where {len(self._rest)} are left")
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken

    def number(self) -> int:
        number = 0
        for shift in range(0, 63, 7):
            byte = self.take(1)[0]
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise PatchError("the message holds a number of more than 63 bits")

    def sized(self) -> memoryview:
        return self.take(self.number())

    def array(self, dtype: np.dtype, count: int) -> np.ndarray:
        return np.frombuffer(self.take(count * dtype.itemsize), dtype)

    def finish(self) -> None:
        if len(self._rest):
            raise PatchError(f"the message has {len(self._rest)} bytes left over")
