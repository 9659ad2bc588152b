"""Memory and time of command=publish and command=pull, on made-up sharded bf16 models, through MinIO. Linux only.

Each model is published and pulled; then 0.6% of its values move by one unit, and it is published and pulled again.
A quarter of it is one embedding. The larger model needs 17 GB of temporary disk.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gst_cli.base import machine

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import s3_server

WIDTH, ROWS, SHARDS = 2000, 2000, 4  # a layer, and the piece that is written at a time
STAGES = ("publish, first", "pull, new folder", "publish, patch", "pull, patch")


def write_model(folder: Path, parameters: int, *, moved: bool) -> None:
    """Without holding a tensor in memory, since a child's peak counts its parent's."""
    random, pieces = np.random.default_rng(0), max(parameters // (WIDTH * ROWS), 1)
    rows = min(ROWS, parameters // WIDTH)
    noise = (0.02 * random.standard_normal(2 * WIDTH * rows, np.float32)).view(np.uint16)[1::2].copy()
    noise += (random.random(len(noise)) < 0.006) & moved
    sizes = {"embedding": pieces // 4, **{f"layers.{n:04}": 1 for n in range(pieces - pieces // 4)}}
    names, places = list(sizes), {}
    folder.mkdir(exist_ok=True)
    for shard, held in enumerate([names[:1], *np.array_split(names[1:], SHARDS - 1)], 1):
        header, end, file = {}, 0, f"model-{shard:05}-of-{SHARDS:05}.safetensors"
        for name in map(str, held):
            start, end, places[name] = end, end + 2 * sizes[name] * rows * WIDTH, file
            header[name] = {"dtype": "BF16", "shape": [sizes[name] * rows, WIDTH], "data_offsets": [start, end]}
        with (folder / file).open("wb") as out:
            out.write(len(text := json.dumps(header).encode()).to_bytes(8, "little") + text)
            for offset in random.integers(WIDTH * rows, size=sum(sizes[name] for name in header)):
                out.write(noise[offset : offset + WIDTH * rows].data)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "config.json").write_text("{}")


def checksum(folder: Path) -> str:
    """Of the values, which lie in the same order in both folders."""
    digest = hashlib.sha1()
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            file.seek(8 + int.from_bytes(file.read(8), "little"))
            while data := file.read(1 << 22):
                digest.update(data)
    return digest.hexdigest()


def measured(words: list[str], port: int) -> np.ndarray:
    """Seconds, processor seconds and peak MB."""
    command, started = [Path(sys.executable).with_name("gst-run"), *words], time.perf_counter()
    settings = os.environ | s3_server.environment(port) | {"OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(errors.decode())
    return np.array([time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6])


def cycle(parameters: int) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as place, s3_server.running(place) as server:
        source, copy, rows = Path(place, "source"), Path(place, "copy"), []
        for moved in (False, True):
            write_model(source, parameters, moved=moved)
            for command, folder in (("publish", source), ("pull", copy)):
                words = [f"command={command}", f"path={folder}", f"store=s3://{s3_server.BUCKET}/model"]
                rows.append(measured(words, server.port))
        if checksum(source) != checksum(copy):
            raise SystemExit("the pulled folder has other values")
        return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--millions", type=int, nargs="+", default=[200, 2000], help="of parameters")
    args = parser.parse_args()
    if not s3_server.BINARY:
        raise SystemExit(s3_server.MISSING)
    idle = cycle(10_000)  # what starting the command costs
    print(f"{machine.processor()}; a command on a tiny model takes {np.mean(idle, 0)[1]:.1f} processor seconds")
    print("| parameters | command | peak MB | s | processor s | ns each | processor ns each, less the start |")
    for millions in args.millions:
        for stage, (wall, processor, peak), start in zip(STAGES, cycle(millions * 10**6), idle, strict=True):
            each = f"{1e3 * wall / millions:.1f} | {1e3 * (processor - start[1]) / millions:.1f}"
            print(f"| {millions:,}M | {stage} | {peak:,.0f} | {wall:.1f} | {processor:.1f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
