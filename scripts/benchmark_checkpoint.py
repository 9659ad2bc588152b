"""What checkpoints cost on Humanoid at the default settings: peak memory with a full buffer, and time. Linux only.

`memory` fills the buffer with random steps, goes on past the wrap, trains, then resumes and trains some more.
`time` is a plain training run; take it on an otherwise idle machine.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from gst_cli.base import machine

CLASSIC = "env=humanoid", "algo=td3", "recipe=classic"


def run(folder: Path, *words: str) -> tuple[float, dict[int, float]]:
    """The process's peak resident MB, and the highest sample seen since each row was logged."""
    process = subprocess.Popen([sys.executable, "-m", "gst_cli", *words], stdout=subprocess.DEVNULL)
    watched, samples = psutil.Process(process.pid), {}
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        if (folder / "metrics.csv").exists():
            step = int((folder / "metrics.csv").read_text().splitlines()[-1].partition(",")[0])
            samples[step] = max(samples.get(step, 0), watched.memory_info().rss / 1e6)
        time.sleep(0.2)
    if ended[1]:
        sys.exit("the run failed")
    return ended[2].ru_maxrss * 1024 / 1e6, samples


def memory(folder: Path) -> None:
    words = (
        *CLASSIC,
        "algo.warmup_steps=1_100_000",
        "steps=1_130_000",
        f"hydra.run.dir={folder}",
    )
    peak, samples = run(folder, *words)
    for first in range(980_000, 1_130_000, 10_000):
        print(
            f"from step {first:,}: {max(mb for step, mb in samples.items() if first <= step < first + 10_000):.0f} MB"
        )
    print(f"peak while training and saving: {peak:.0f} MB")
    print(f"peak while resuming: {run(folder, f'resume={folder}', 'steps=1_131_000')[0]:.0f} MB")
    print(f"checkpoint on disk: {sum(path.stat().st_size for path in folder.glob('checkpoint/**/*')) / 1e6:.0f} MB")


def share_of_time(folder: Path) -> None:
    run(folder, *CLASSIC, "steps=40_000", f"hydra.run.dir={folder}")
    summary = json.loads((folder / "summary.json").read_text())
    with (folder / "metrics.csv").open(newline="") as file:
        started = float(next(csv.DictReader(file))["wall_seconds"])
    saving, running = summary["checkpoint_seconds"], summary["wall_seconds"] - started
    print(f"checkpoints took {saving:.2f} s of {running:.0f} s: {saving / running:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("memory", "time"))
    measure = {"memory": memory, "time": share_of_time}[parser.parse_args().what]
    print(machine.processor())
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder))


if __name__ == "__main__":
    main()
