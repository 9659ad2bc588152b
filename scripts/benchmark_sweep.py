"""The wall time of a whole two-job sweep, in series and under the joblib launcher. Run it on two idle cores."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

from gst_cli.base import machine


def seconds(words: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        command = [sys.executable, "-m", "gst_cli", "-m", *words, f"hydra.sweep.dir={folder}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("words", nargs="*", default=["env=pendulum", "seed=0,1"])
    args = parser.parse_args()
    print(f"{machine.processor()}, {machine.cores()} cores: {' '.join(args.words)}")
    ratios = []
    for _ in range(args.rounds):
        serial, parallel = seconds(args.words), seconds([*args.words, "hydra/launcher=joblib"])
        ratios.append(serial / parallel)
        print(f"in series {serial:.1f} s, in parallel {parallel:.1f} s: {ratios[-1]:.2f}x", flush=True)
    print(f"median {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    main()
