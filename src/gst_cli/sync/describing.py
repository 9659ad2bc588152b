"""What a patch or a store holds, in lines for `command=inspect`."""

import math
import os
from collections import Counter
from pathlib import Path

from rich.filesize import decimal

from gst_cli.base import bucket, files
from gst_cli.base.bucket import Address, Bucket
from gst_cli.base.errors import InputError
from gst_cli.base.files import DamagedFileError
from gst_cli.sync import bits, changes, wire
from gst_cli.sync.bits import DTYPES, Layout
from gst_cli.sync.protocol import NO_VERSION
from gst_cli.sync.store import index, parts
from gst_cli.sync.store.reader import Reader
from gst_cli.sync.wire import Kind, PatchError

MAX_PATCH_BYTES = 1 << 32
_RETRY_SECONDS = 5.0


def describe(address: Address) -> list[str] | None:
    """None if it is neither a patch nor a store. One that is damaged, empty or of a later format raises InputError."""
    if bucket.is_store(address):
        try:
            return _store(Bucket(address, retry_seconds=_RETRY_SECONDS))
        except PatchError as error:
            raise InputError(str(error)) from None
    path = files.home_path(os.fspath(address))
    if not path.is_file() or files.head(path, len(wire.MAGIC)) != wire.MAGIC:
        return None
    try:
        return _patch(path)
    except PatchError as error:
        raise DamagedFileError(path, str(error)) from None


def _weights(layout: Layout) -> str:
    counts: Counter[str] = Counter()
    for _, dtype, shape in layout:
        counts[dtype] += math.prod(shape)
    values = ", ".join(f"{count:,} {dtype}" for dtype, count in counts.most_common())
    return f"weights: {len(layout):,} tensors, {decimal(parts.size_of(layout))}; values: {values}"


def _store(place: Bucket) -> list[str]:
    reader = Reader(place)
    listed = reader.index()
    manifest = reader.head(listed).manifest
    size, anchors = manifest.plan.nbytes, listed.anchors
    patches = [version.patch_bytes for version in listed.versions if version.patch_bytes]
    stored = sum(patches) + sum(version.anchor_bytes for version in anchors) + manifest.files_bytes
    start, *chain = listed.routes(NO_VERSION)[0].steps
    later = listed.versions[-len(chain) - 1 :]
    download = later[0].anchor_bytes + sum(version.patch_bytes for version in later[1:])
    mean = sum(patches) / max(len(patches), 1)
    return [
        f"store: {place.address}, format {index.FORMAT_VERSION}",
        f"versions: {listed.versions[0].number} to {listed.newest.number}, "
        f"with anchors at {', '.join(str(version.number) for version in anchors)}",
        _weights(manifest.tensors),
        *(f"tied: {ascii(alias)[1:-1]} is {ascii(name)[1:-1]}" for alias, name in manifest.aliases.items()),
        *([f"files: {', '.join([*manifest.shards, *manifest.files])}"] if manifest.shards or manifest.files else []),
        f"patches: {len(patches)}"
        + f", of {decimal(round(mean))} on average, {mean / size:.2%} of the weights" * bool(mean),
        f"stored: {decimal(stored)}, {stored / size:.2f} times the weights",
        f"a new subscriber reads: {decimal(download)}, the anchor of version {start.number} and {len(chain)} after it",
    ]


def _patch(path: Path) -> list[str]:
    data = files.read_at_most(path, MAX_PATCH_BYTES)
    reader = wire.Reader(data)
    if reader.kind is not Kind.PATCH:
        return [f"sync message: {reader.kind.name.lower()}, format {wire.VERSION}, {decimal(len(data))}"]
    layout = bits.decode_layout(reader.sized())
    base, result = reader.take(bits.HASH_BYTES).hex(), reader.take(bits.HASH_BYTES).hex()
    counts: list[int] = []
    total = 0
    for name, dtype, shape in layout:
        if dtype not in DTYPES:
            raise PatchError(f"tensor {name!r} has the unknown dtype {dtype!r}")
        halves = 1 + DTYPES[dtype].is_complex
        if (form := reader.take(1)[0]) == changes.Form.REPEAT:
            reader.number()
        else:
            total += (size := math.prod(shape) * halves)
            counts.append(changes.count(form, reader, size, DTYPES[dtype].itemsize // halves))
    reader.finish()
    changed, share = sum(counts), len(data) / max(parts.size_of(layout), 1)
    return [
        f"patch: format {wire.VERSION}, {decimal(len(data))}, {share:.2%} of the weights",
        _weights(layout),
        f"changed: {changed:,} values, {changed / max(total, 1):.2%}, in {sum(map(bool, counts)):,} tensors",
        f"base: {base}",
        f"result: {result}",
    ]
