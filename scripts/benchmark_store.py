"""Seconds from publish to applied, through MinIO over a capped link, on the steps that record_steps.py kept.

Every contestant takes the trainer's fp32 weights, uploads what it sends and then a pointer, and on the other side reads
the pointer, downloads, and changes bf16 weights in place. They take turns on each step, with one thread of computing.
The first whole weights go over an uncapped link, untimed. Linux only: it runs in a network namespace, and needs `tc`.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import safetensors.torch
import torch
import zstandard

from gst_cli.base import machine
from gst_cli.base.bucket import Bucket
from gst_cli.sync import Publisher, Subscriber
from gst_cli.sync.bits import Bits, words

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import loopback
import s3_server

State = dict[str, torch.Tensor]
CHUNK = 1 << 20  # values at a time, so that the peers too work in the cache


class Ours:
    def __init__(self, name: str, options: dict, first: State) -> None:
        url = f"s3://{s3_server.BUCKET}/{name}"
        self.publisher, self.subscriber = (end(url, storage_options=options) for end in (Publisher, Subscriber))
        self.worker = {name: torch.zeros_like(tensor) for name, tensor in first.items()}
        self.sync(first)
        self.sync(first)  # loads the kernels

    def sync(self, trainer: State) -> None:
        self.publisher.publish(trainer)
        self.subscriber.pull(self.worker)


class Peer:
    """It has no hashes, lease or undo. It uses the same S3 client, and its connections stay open."""

    def __init__(self, name: str, options: dict, first: State, level: int = 1) -> None:
        self.ends = [Bucket(f"s3://{s3_server.BUCKET}/{name}", options) for _ in range(2)]
        self.worker, self.copy = ({name: tensor.clone() for name, tensor in first.items()} for _ in range(2))
        self.zstd, self.unzstd = zstandard.ZstdCompressor(level), zstandard.ZstdDecompressor()
        self.version = 0
        self.ends[0].write("pointer", b"0")
        self.ends[1].read("pointer", 64)

    def sync(self, trainer: State) -> None:
        self.version += 1
        self.ends[0].write(str(self.version), self.encode(trainer))
        self.ends[0].write("pointer", str(self.version).encode())
        self.apply(self.ends[1].read(self.ends[1].read("pointer", 64).decode(), 1 << 32))

    @staticmethod
    def chunks(state: State) -> list[torch.Tensor]:
        return [chunk for name in sorted(state) for chunk in state[name].view(-1).split(CHUNK)]

    def pairs(self, trainer: State):
        """The old and the new bits of each chunk."""
        scratch = torch.empty(CHUNK, dtype=torch.bfloat16)
        for old, new in zip(self.chunks(self.copy), self.chunks(trainer), strict=True):
            yield words(old).numpy(), words(scratch[: len(new)].copy_(new)).numpy()


class Full(Peer):
    def encode(self, trainer: State) -> bytes:
        for name, tensor in self.copy.items():
            tensor.copy_(trainer[name])
        return safetensors.torch.save(self.copy)

    def apply(self, data: bytes) -> None:
        for name, tensor in safetensors.torch.load(data).items():
            self.worker[name].copy_(tensor)


def framed(frames: list[bytes]) -> bytes:
    return np.array([len(frames), *map(len, frames)], np.uint32).tobytes() + b"".join(frames)


def unframed(data: bytes) -> list[memoryview]:
    count = int(np.frombuffer(data, np.uint32, 1)[0])
    ends = np.r_[0, np.frombuffer(data, np.uint32, count, 4).cumsum()].astype(np.int64) + 4 * (count + 1)
    return [memoryview(data)[ends[n] : ends[n + 1]] for n in range(count)]


class Xor(Peer):
    def encode(self, trainer: State) -> bytes:
        frames = []
        for old, new in self.pairs(trainer):
            frames.append(self.zstd.compress((old ^ new).data))
            old[:] = new
        return framed(frames)

    def apply(self, data: bytes) -> None:
        for chunk, frame in zip(self.chunks(self.worker), unframed(data), strict=True):
            bits = words(chunk).numpy()
            bits ^= np.frombuffer(self.unzstd.decompress(frame), np.int16)


class Gaps(Peer):
    """Gaps as uint32, and the new values. With `planes`, each of their bytes is compressed in a stream of its own."""

    def __init__(self, *args: object, planes: bool = True) -> None:
        super().__init__(*args)
        self.planes = planes

    def encode(self, trainer: State) -> bytes:
        gaps, values = [], []
        for old, new in self.pairs(trainer):
            changed = np.flatnonzero(old != new)
            gaps.append(np.diff(changed, prepend=0).astype(np.uint32))
            values.append(new[changed])
            old[changed] = values[-1]
        streams = [np.array(list(map(len, gaps)), np.uint32)]
        for joined in map(np.concatenate, (gaps, values)):
            streams += list(joined.view(np.uint8).reshape(-1, joined.itemsize).T.copy()) if self.planes else [joined]
        return framed([self.zstd.compress(stream.data) for stream in streams])

    def apply(self, data: bytes) -> None:
        counts, *streams = (np.frombuffer(self.unzstd.decompress(frame), np.uint8) for frame in unframed(data))
        gaps, values = (np.stack(streams[:4], 1), np.stack(streams[4:], 1)) if self.planes else streams
        gaps, values, end = gaps.view(np.uint32).ravel(), values.view(np.int16).ravel(), 0
        for chunk, count in zip(self.chunks(self.worker), counts.view(np.uint32).tolist(), strict=True):
            end += count
            words(chunk).numpy()[gaps[end - count : end].cumsum(dtype=np.int64)] = values[end - count : end]


CONTESTANTS = {
    "ours": Ours,
    "full": Full,
    **{f"xor-{level}": lambda *args, level=level: Xor(*args, level) for level in (1, 3, 7)},
    **{f"gaps-{level}": lambda *args, level=level: Gaps(*args, level, planes=False) for level in (1, 3, 7)},
    **{f"planes-{level}": lambda *args, level=level: Gaps(*args, level) for level in (1, 3, 7)},
}


@contextlib.contextmanager
def capped(port: int, mbit_per_s: int):
    """To the server and from it, each at the rate, with packets and bursts too small to matter."""
    lines = ["qdisc add dev lo root handle 1: htb r2q 1000"]
    for number, side in enumerate(("dport", "sport"), 1):
        lines.append(f"class add dev lo parent 1: classid 1:{number} htb rate {mbit_per_s}mbit burst 16k cburst 16k")
        lines.append(f"filter add dev lo parent 1: protocol ip u32 match ip {side} {port} 0xffff flowid 1:{number}")
    subprocess.run(["ip", "link", "set", "lo", "mtu", "9000", "gso_max_size", "16384", "txqlen", "10000"], check=True)
    subprocess.run(["tc", "-batch", "-"], input="\n".join(lines), text=True, check=True)
    yield
    subprocess.run(["tc", "qdisc", "del", "dev", "lo", "root"], check=True)


def carried() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def race(args: argparse.Namespace, server: s3_server.Server, mbit_per_s: int) -> None:
    truth = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(args.steps / "0.safetensors").items()}
    arrays, trainer = Bits(truth).arrays, {name: tensor.float() for name, tensor in truth.items()}
    starts = np.cumsum([0, *map(len, arrays)])
    options = s3_server.options(server.port)
    runners = {name: CONTESTANTS[name](f"{mbit_per_s}/{name}", options, truth) for name in args.contestants}
    rows: dict[str, list[tuple[float, float, int]]] = {name: [] for name in runners}
    with capped(server.port, mbit_per_s):
        for step in range(1, (args.count or len(list(args.steps.glob("*.npz")))) + 1):
            with np.load(args.steps / f"{step}.npz") as saved:
                positions, bits = saved["positions"], saved["bits"]
            cuts = np.searchsorted(positions, starts)
            for number, (name, array) in enumerate(zip(sorted(truth), arrays, strict=True)):
                mine = slice(cuts[number], cuts[number + 1])
                array[positions[mine] - starts[number]] = bits[mine]
                trainer[name].copy_(truth[name])
            names = [name for name in runners if name != "full" or step <= args.full_steps]
            for name in names[step % len(names) :] + names[: step % len(names)]:
                before = time.perf_counter(), time.process_time(), carried()
                runners[name].sync(trainer)
                after = time.perf_counter(), time.process_time(), carried()
                rows[name].append(tuple(np.subtract(after, before)))
                if not all(map(np.array_equal, Bits(runners[name].worker).arrays, arrays)):
                    raise SystemExit(f"{name} did not deliver step {step}")
    runners["ours"].publisher.close()
    print(f"\n{mbit_per_s} Mbit/s, load {psutil.getloadavg()[0]:.1f}: medians, with ratios taken within a step")
    print("| contestant | steps | MB each way | seconds | processor seconds | times ours |\n" + "| --- " * 6 + "|")
    for name, measured in rows.items():
        wall, processor, nbytes = map(statistics.median, zip(*measured, strict=True))
        ratios = [theirs[0] / ours[0] for theirs, ours in zip(measured, rows["ours"], strict=False)]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})"
        print(
            f"| {name} | {len(measured)} | {nbytes / 2e6:.2f} | {wall:.3f} | {processor:.3f} | {spread} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", type=Path)
    parser.add_argument("--links", type=int, nargs="+", default=[20, 200], help="Mbit/s")
    parser.add_argument("--count", type=int, help="of steps; by default all")
    parser.add_argument("--full-steps", type=int, default=1, help="full weights take minutes, the same on every step")
    usual = ["full", "xor-1", "gaps-1", "planes-1"]
    parser.add_argument("--peers", nargs="+", default=usual, choices=list(CONTESTANTS)[1:], help="with zstd's level")
    args = parser.parse_args()
    args.contestants = ["ours", *args.peers]
    if not s3_server.BINARY:
        raise SystemExit(s3_server.MISSING)
    if "GST_BENCHMARK_NAMESPACE" not in os.environ:  # so that only a loopback of its own is ever capped
        os.execvpe(
            loopback.PREFIX[0],
            [*loopback.PREFIX, sys.executable, *sys.argv],
            os.environ | {"GST_BENCHMARK_NAMESPACE": ""},
        )
    machine.use_threads(1)
    print(machine.processor())
    with tempfile.TemporaryDirectory() as folder, s3_server.running(folder) as server:
        for mbit_per_s in args.links:
            race(args, server, mbit_per_s)


if __name__ == "__main__":
    main()
