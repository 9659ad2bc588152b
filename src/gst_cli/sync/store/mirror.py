"""Keeping a Hugging Face folder at a store's newest version. Only files that an earlier pull wrote are replaced."""

import contextlib
import functools
import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import filelock
import xxhash
from torch import Tensor

from gst_cli.base import files
from gst_cli.base.bucket import Bucket
from gst_cli.base.errors import InputError
from gst_cli.sync.bits import DTYPES, Layout
from gst_cli.sync.store import manifest, parts, reader
from gst_cli.sync.store.folder import SINGLE_SHARD, Shards
from gst_cli.sync.store.index import Route
from gst_cli.sync.store.manifest import DTYPE_CODES, SHARD_INDEX, Manifest
from gst_cli.sync.store.reader import Head, Progress, Rebuilt

WORK = ".gst-pull"  # in the folder: a lock, the list of files written, and the next version while it is written
SHARD_BYTES = 5 * 10**9  # for weights that did not come from files
_ADVICE = "move it away, or pull into another folder"


class Pulled(NamedTuple):
    version: int
    route: Route
    has_config: bool
    description: bytes


def _shards(model: Manifest) -> dict[str, Layout]:
    entries = {entry[0]: entry for entry in model.tensors}
    if model.shards:
        return {file: tuple(entries[name] for name in sorted(names)) for file, names in model.shards.items()}
    groups: list[list[str]] = []
    room = -1
    for name, entry in entries.items():
        if (size := parts.size_of((entry,))) > room:
            groups.append([])
            room = SHARD_BYTES
        groups[-1].append(name)
        room -= size
    names = [f"model-{number:05}-of-{len(groups):05}.safetensors" for number in range(1, len(groups) + 1)]
    names = names if len(groups) > 1 else [SINGLE_SHARD]
    return {file: tuple(entries[name] for name in group) for file, group in zip(names, groups, strict=True)}


def _shard_index(shards: dict[str, Layout]) -> dict[str, bytes]:
    if len(shards) == 1 and "-of-" not in next(iter(shards)):
        return {}
    size = sum(map(parts.size_of, shards.values()))
    places = dict(sorted((name, file) for file, layout in shards.items() for name, *_ in layout))
    return {SHARD_INDEX: json.dumps({"metadata": {"total_size": size}, "weight_map": places}, indent=2).encode()}


def _header(path: Path, tensors: Mapping[str, object]) -> bytes:
    """Its start marks a shard as ours. A user's copy has another name, and the library would save it with no spaces."""
    return json.dumps({"__metadata__": {"format": "pt", "pulled_as": path.name}, **tensors}).encode()


def _begin_shard(path: Path, layout: Layout) -> dict[str, int]:
    """Writes the header, and gives each tensor's offset. The widest types come first, so that all are aligned."""
    header, starts, end = {}, {}, 0
    for name, dtype, shape in sorted(layout, key=lambda entry: -DTYPES[entry[1]].itemsize):
        if not DTYPE_CODES[dtype] or name == "__metadata__":
            raise InputError(f"a safetensors file cannot hold the {dtype} tensor {name}")
        starts[name], end = end, end + math.prod(shape) * DTYPES[dtype].itemsize
        header[name] = {"dtype": DTYPE_CODES[dtype], "shape": shape, "data_offsets": (starts[name], end)}
    text = _header(path, header)
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    return {name: 8 + len(text) + start for name, start in starts.items()}


def _write_shards(draft: Path, shards: dict[str, Layout], version: Iterable[Rebuilt]) -> None:
    places: dict[str, tuple[Path, int]] = {}
    for file, layout in shards.items():
        places |= {name: (draft / file, offset) for name, offset in _begin_shard(draft / file, layout).items()}
    for part, state, *_ in version:
        for piece, array in zip(part, state.arrays, strict=True):
            path, offset = places[piece.name]
            with path.open("r+b") as shard:
                shard.seek(offset + piece.start * piece.dtype.itemsize)
                shard.write(array.data)
    for file in shards:
        with (draft / file).open("r+b") as shard:
            os.fsync(shard.fileno())


def _is_our_shard(path: Path) -> bool:
    """By its first bytes, so that one that is cut short is still known."""
    mark = _header(path, {})[:-1]
    return files.head(path, 8 + len(mark))[8:] == mark


class _Mirror:
    def __init__(self, bucket: Bucket, target: Path, progress: Progress) -> None:
        self._reader, self._target, self._progress = reader.Reader(bucket), target, progress
        self._draft, self._list = target / WORK / "draft", target / WORK / "files.json"
        self._base: Shards | None = None
        self._written: dict[str, list[str]] = {}  # by name, the hashes that a file of ours may have
        with contextlib.suppress(OSError, ValueError, AttributeError, TypeError):
            listed = json.loads(files.read_at_most(self._list, manifest.MAX_BYTES)).items()
            self._written = {
                name: list(hashes) for name, hashes in listed if manifest.is_side_name(name) or name == SHARD_INDEX
            }

    def pull(self) -> Pulled:
        try:
            return self._reader.follow(self._attempt, self._identify)
        finally:
            shutil.rmtree(self._draft, ignore_errors=True)

    def _own_shards(self) -> list[str]:
        found = (path for path in self._target.iterdir() if manifest.is_shard_name(path.name) and path.is_file())
        return sorted(path.name for path in found if _is_our_shard(path))

    def _is_ours(self, path: Path, equal: bytes | None = None) -> bool:
        """Or has the content `equal`, and so can stay."""
        if path.stat().st_size > manifest.MAX_FILES_BYTES:
            return False
        data = path.read_bytes()
        return data == equal or xxhash.xxh3_128_hexdigest(data) in self._written.get(path.name, ())

    def _identify(self, head: Head) -> str | None:
        plan, done = head.manifest.plan, 0
        try:
            self._base = base = Shards(self._target, self._own_shards())
        except InputError:
            return None

        def fill(piece: parts.Slice, out: Tensor) -> None:
            nonlocal done
            base.fill(piece, out)
            self._progress("check", done := done + piece.nbytes, plan.nbytes)

        return plan.digest_of(fill) if base.layout == plan.layout else None

    def _attempt(self, head: Head, route: Route) -> Pulled:
        shards = _shards(head.manifest)
        small = self._side_files(head) | _shard_index(shards)
        for name in (*shards, SINGLE_SHARD):  # from_pretrained would prefer the last to any shards
            files.require_ours(self._target / name, _is_our_shard, _ADVICE)
        for name, data in small.items():
            files.require_ours(self._target / name, functools.partial(self._is_ours, equal=data), _ADVICE)
        shutil.rmtree(self._draft, ignore_errors=True)
        self._draft.mkdir()
        wanted = {file: tuple(name for name, *_ in layout) for file, layout in shards.items()}
        if route.steps or not self._base or self._base.contents != wanted:
            if (size := head.manifest.plan.nbytes) > (free := shutil.disk_usage(self._draft).free):
                raise InputError(f"{self._target} has room for {free:,} bytes, and the weights need {size:,}")
            _write_shards(self._draft, shards, self._rebuild(head, route))
        for name, data in small.items():
            path = self._target / name
            if not path.exists() or path.read_bytes() != data or (name == SHARD_INDEX and any(self._draft.iterdir())):
                files.write_atomically(self._draft / name, data)
        self._swap(shards, small)
        return Pulled(head.index.newest.number, route, "config.json" in small, head.index.description)

    def _side_files(self, head: Head) -> dict[str, bytes]:
        """From the folder if they are all there, since a tokenizer outweighs many patches."""
        with contextlib.suppress(files.DamagedFileError):
            listed = head.manifest.files
            found = {name: files.read_at_most(self._target / name, size) for name, (size, _) in listed.items()}
            if all(xxhash.xxh3_128_hexdigest(found[name]) == digest for name, (_, digest) in listed.items()):
                return found
        return self._reader.files(head)

    def _rebuild(self, head: Head, route: Route) -> Iterator[Rebuilt]:
        done, objects = 0, self._reader.download(head, route)
        for rebuilt in reader.rebuild(head, route, objects, self._base.fill if self._base else None):
            self._progress("pull", done := done + rebuilt.state.nbytes, head.manifest.plan.nbytes)
            yield rebuilt

    def _swap(self, shards: dict[str, Layout], small: dict[str, bytes]) -> None:
        """Shards are replaced one by one. Meanwhile the folder has no index, so a mixture of versions never opens."""
        unused = [name for name in self._own_shards() if name not in shards]
        gone = (self._target / name for name in self._written if name not in small)
        unused += [path.name for path in gone if path.is_file() and self._is_ours(path)]
        drafts = sorted((path.name for path in self._draft.iterdir()), key=lambda name: name == SHARD_INDEX)
        own = small.keys() & {*drafts, *self._written}  # not a user's file that happens to be equal
        hashes = {name: [xxhash.xxh3_128_hexdigest(small[name])] for name in sorted(own)}
        either = {name: [*self._written.get(name, ()), *hashes.get(name, ())] for name in self._written | hashes}
        files.write_atomically(self._list, json.dumps(either).encode())
        if SHARD_INDEX in drafts or SHARD_INDEX in unused:
            (self._target / SHARD_INDEX).unlink(missing_ok=True)
        for name in drafts:
            files.rename_durably(self._draft / name, self._target / name)
        for name in unused:
            (self._target / name).unlink(missing_ok=True)
        files.write_atomically(self._list, json.dumps(hashes).encode())


def pull(bucket: Bucket, target: Path, progress: Progress = lambda *_: None) -> Pulled:
    if os.path.lexists(target) and not target.is_dir():
        raise InputError(f"{target} is a file; give a folder for the model")
    reader.Reader(bucket).index()  # so that a wrong address makes no folder
    (target / WORK).mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(target / WORK / "lock", blocking=False):
            return _Mirror(bucket, target, progress).pull()
    except filelock.Timeout:
        raise InputError(f"another pull is writing to {target}") from None
