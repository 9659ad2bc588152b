"""Bytes, time and memory of patch codecs on the updates that scripts/record_updates.py kept. One core; Linux only.

`compare` sets ours beside its peers, which take turns. `scale` repeats one update up to ten times over.
"""

import argparse
import ctypes
import functools
import gc
import os
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fireworks_delta_compression as fireworks
import numpy as np
import safetensors.torch
import torch
import zstandard

from gst_cli.base import machine
from gst_cli.sync import apply_patch, encode_patch
from gst_cli.sync.bits import words

State = dict[str, torch.Tensor]


class Ours:
    size = len

    def __init__(self, encoding: str) -> None:
        self.encode = functools.partial(encode_patch, encoding=encoding)

    def decode(self, state: State, patch: bytes) -> None:
        apply_patch(state, patch)


class IndexValueZstd:
    """Gaps between indices as int32, then the new values, through zstd. It has no hashes."""

    size = len

    def encode(self, old: State, new: State) -> bytes:
        counts, gaps, values = [], [], []
        for name in old:
            before, after = (words(state[name]).numpy().ravel() for state in (old, new))
            changed = np.flatnonzero(before != after)
            counts.append(len(changed))
            gaps.append(np.diff(changed, prepend=0).astype(np.int32))
            values.append(after[changed])
        return zstandard.compress(b"".join(part.tobytes() for part in (np.array(counts), *gaps, *values)))

    def decode(self, state: State, patch: bytes) -> None:
        data = zstandard.decompress(patch)
        counts = np.frombuffer(data, np.int64, len(state))
        gaps = np.frombuffer(data, np.int32, counts.sum(), counts.nbytes)
        values = np.frombuffer(data, np.int16, offset=counts.nbytes + gaps.nbytes)
        for tensor, end, count in zip(state.values(), counts.cumsum(), counts, strict=True):
            words(tensor).numpy().ravel()[gaps[end - count : end].cumsum()] = values[end - count : end]


class Arc:
    """Tensor by tensor, with its checksums. Only the payloads count towards its size."""

    def encode(self, old: State, new: State) -> dict[str, Any]:
        return {
            name: fireworks.delta_compress(src=old[name], dst=new[name], compression_format="arc_v3") for name in old
        }

    def decode(self, state: State, patch: dict[str, Any]) -> None:
        for name, (payload, checksum) in patch.items():
            state[name] = fireworks.delta_decompress(
                src=state[name], compressed_diff=payload, checksum=checksum, compression_format="arc_v3"
            )

    def size(self, patch: dict[str, Any]) -> int:
        return sum(payload.nbytes for payload, _ in patch.values())


CODECS = {"entropy": Ours("entropy"), "paper": Ours("paper"), "index + value + zstd": IndexValueZstd(), "arc_v3": Arc()}


def resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def timed(work: Callable, *args: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(*args), time.perf_counter() - started


def extra_memory(work: Callable, *args: Any) -> tuple[Any, float]:
    """The rise of the resident peak in MB, from a heap that has given back all it can."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    return work(*args), (resident("VmHWM") - before) / 1e6


def round_trip(codec: Any, old: State, new: State, measure: Callable) -> tuple[int, float, float]:
    receiver = {name: tensor.clone() for name, tensor in old.items()}
    patch, encoding = measure(codec.encode, old, new)
    _, decoding = measure(codec.decode, receiver, patch)
    if not all(torch.equal(words(receiver[name]), words(new[name])) for name in new):
        raise SystemExit("a codec did not restore the weights")
    return codec.size(patch), encoding, decoding


def exponent_bound(old: State, new: State) -> float:
    """Bytes for an ideal coder of bf16 steps that is told, for free, their frequencies in each tensor and exponent."""

    def information(counts: np.ndarray) -> float:
        return -(counts * np.log2(np.maximum(counts, 1) / counts.sum())).sum() / 8

    total = 0.0
    for name in old:
        before, after = (words(state[name]).numpy().ravel() for state in (old, new))
        exponents, changed = (before >> 7 & 0xFF).astype(np.int64), before != after
        _, steps = np.unique(exponents[changed] * 2**17 + (after - before)[changed], return_counts=True)
        total += information(np.r_[steps, np.bincount(exponents[~changed])]) - information(np.bincount(exponents))
    return total


def table(codecs: dict[str, Any], old: State, new: State, rounds: int) -> None:
    changed = sum(int((words(old[name]) != words(new[name])).sum()) for name in old)
    megabytes = sum(tensor.nbytes for tensor in old.values()) / 1e6
    print(f"{megabytes:,.2f} MB of weights, {changed / sum(map(torch.numel, old.values())):.2%} changed")
    print("| codec | bytes | per change | encode ms | decode ms | encode MB | decode MB |\n" + "| --- " * 7 + "|")
    first = next(iter(old))
    for codec in codecs.values():  # loads our kernels
        round_trip(codec, {first: old[first]}, {first: new[first]}, timed)
    times = [{name: round_trip(codec, old, new, timed) for name, codec in codecs.items()} for _ in range(rounds)]
    for name, codec in codecs.items():
        size, *memory = round_trip(codec, old, new, extra_memory)
        medians = (1e3 * statistics.median(turn[name][column] for turn in times) for column in (1, 2))
        cells = (
            name,
            f"{size:,}",
            f"{size / changed:.2f}",
            *(f"{ms:,.2f}" for ms in medians),
            *(f"{mb:.1f}" for mb in memory),
        )
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("compare", "scale"))
    parser.add_argument("updates", type=Path, nargs="+", help="files named STEP.old.safetensors")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    machine.use_threads(1)
    print(f"{machine.processor()}: medians of {args.rounds} rounds")
    for path in args.updates:
        files = path, path.with_name(path.name.replace(".old.", ".new."))
        old, new = (dict(sorted(safetensors.torch.load(file.read_bytes()).items())) for file in files)
        for copies in (1,) if args.what == "compare" else (1, 3, 10):
            print(f"\n{path.parent.name}/{path.name} × {copies}: ", end="")
            sides = ({f"{n}.{name}": side[name].clone() for n in range(copies) for name in side} for side in (old, new))
            table(CODECS if args.what == "compare" else {"entropy": CODECS["entropy"]}, *sides, args.rounds)
        if args.what == "compare":
            print(f"entropy given the old exponent: {exponent_bound(old, new):,.0f} bytes")


if __name__ == "__main__":
    main()
