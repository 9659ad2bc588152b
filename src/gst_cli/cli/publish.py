"""`gst-run command=publish path=MODEL_DIR store=URL`: add a Hugging Face folder's weights to a store."""

import contextlib
from collections.abc import Sequence

from rich.filesize import decimal

from gst_cli.base.bucket import ROOT, Bucket
from gst_cli.base.errors import InputError, notify, suggest
from gst_cli.cli import bars
from gst_cli.config import options

_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "keep": ""}
_MAX_CHAIN = 16  # this command rebuilds its base from the last anchor every time


def main(words: Sequence[str]) -> None:
    given = options.read(words, "command=publish", ["path", "store", "dtype", "anchor"])
    if not {"path", "store"} <= given.keys():
        raise InputError("command=publish needs path=MODEL_DIR and store=URL")
    if (dtype := str(given.get("dtype", "bf16")).lower()) not in _DTYPES:
        raise InputError(f"dtype={given['dtype']} is not known; {suggest(dtype, _DTYPES)}")
    if not isinstance(anchor := given.get("anchor", False), bool):
        raise InputError(f"anchor={anchor} must be true or false")
    bucket, path = Bucket(given["store"]), options.existing_path(given, "path", "command=publish")
    bucket.require_reachable()
    from gst_cli.sync import NonFiniteWeightsError, bits, protocol
    from gst_cli.sync.store import folder, manifest, parts, writer

    files, shards = folder.side_files(path), folder.Shards(path, folder.shard_names(path))
    wanted = bits.DTYPES.get(_DTYPES[dtype])
    cast = {own: bits.dtype_name(protocol.published_dtype(bits.DTYPES[own], wanted)) for _, own, _ in shards.layout}
    layout = tuple((name, cast[own], shape) for name, own, shape in shards.layout)
    if changed := sorted(own for own in cast if cast[own] != own):
        notify(f"{' and '.join(changed)} weights are published as {dtype}; dtype=keep leaves them as they are")
    taken = {*files, *shards.contents, manifest.SHARD_INDEX, ROOT}
    if left := sorted(entry.name for entry in path.iterdir() if entry.name not in taken and entry.name[0] != "."):
        notify(f"not published: {', '.join(left)}")
    with bars.shown() as progress:
        store = writer.Writer(bucket, keeps_copy=False, max_chain=_MAX_CHAIN, progress=progress)
        try:
            with contextlib.closing(store):
                version = store.add(writer.Model(layout, shards.fill, {}, shards.contents, files), b"", anchor=anchor)
        except NonFiniteWeightsError as error:
            raise InputError(f"{path} was not published: {error}") from None
    sizes = {"a patch": version.patch_bytes, "an anchor": version.anchor_bytes}
    sent = " and ".join(f"{kind} of {decimal(size)}" for kind, size in sizes.items() if size)
    print(f"version {version.number} is in {bucket.address}: {sent}, for {decimal(parts.size_of(layout))} of weights")
