"""Whole-run steps per second and peak memory of TD3, beside Stable-Baselines3 and SBX. Linux only.

Every run is a process of its own, pinned to the same cores. The contestants take turns within each round, and ratios
are taken within a round, so a machine whose speed drifts slows them alike. Run it on an otherwise idle machine.
"""

import argparse
import csv
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from gst_cli import machine
from gst_cli.config import compose

WARMUP_STEPS = 1000
TIED = "B = 4"
OURS = {
    TIED: ["gst.block=4"],
    "B = 4, shifted": ["gst.block=4", "gst.s_shift=0"],
    "dense": ["gst=dense"],
}
PEERS = {"Stable-Baselines3": "sb3", "SBX": "sbx"}


@dataclasses.dataclass(frozen=True)
class Result:
    env: str
    cores: int
    round: int
    contestant: str
    threads: int
    steps: int
    steps_per_second: float
    peak_mb: int


def measure(env: str, cores: int, round_: int, contestant: str, threads: int, steps: int) -> Result:
    words = [f"env={env}", f"steps={WARMUP_STEPS + steps}", f"algo.warmup_steps={WARMUP_STEPS}"]
    words += [f"threads={threads}", f"seed={round_}", "eval.episodes=1", "eval.every_steps=0"]
    allowed = sorted(os.sched_getaffinity(0))
    # XLA sizes its thread pool by the cores that it may use, so SBX's thread setting is its affinity.
    pinned = allowed[: threads if contestant == "SBX" else cores]
    environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    with tempfile.TemporaryDirectory() as folder:
        if contestant in PEERS:
            config = json.dumps(dataclasses.asdict(compose.load(*words)))
            command = [str(Path(__file__).with_name("benchmark_peer.py")), PEERS[contestant], config, folder]
        else:
            command = ["-m", "gst_cli", *words, *OURS[contestant], f"hydra.run.dir={folder}"]
        process = subprocess.Popen(
            [sys.executable, *command],
            env=environment,
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, pinned),
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{contestant} failed on {env}")
        speed = json.loads(Path(folder, "summary.json").read_text())["steps_per_second"]
    peak_mb = round(usage.ru_maxrss * 1024 / 1e6)
    result = Result(env, cores, round_, contestant, threads, steps, round(speed, 1), peak_mb)
    print(result, file=sys.stderr)
    return result


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}–{max(values):.{digits}f})"


def report(results: list[Result]) -> None:
    """One task and core count. Each contestant is shown at the thread count with its best median."""
    runs = defaultdict(lambda: defaultdict(list))
    for result in results:
        runs[result.contestant][result.threads].append(result)
    best = {
        name: max(by_threads.values(), key=lambda rounds: statistics.median(run.steps_per_second for run in rounds))
        for name, by_threads in runs.items()
    }
    print(f"\n| {results[0].env}, {results[0].cores} core(s) | threads | steps/s | {TIED} is faster by | peak MB |")
    print("| --- | --- | --- | --- | --- |")
    for name, rounds in best.items():
        speeds = [run.steps_per_second for run in rounds]
        ratios = [tied.steps_per_second / speed for tied, speed in zip(best[TIED], speeds, strict=True)]
        ratio = "" if name == TIED else spread(ratios, 2)
        peak = statistics.median(run.peak_mb for run in rounds)
        print(f"| {name} | {rounds[0].threads} | {spread(speeds, 0)} | {ratio} | {peak:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--envs", nargs="+", default=["humanoid", "halfcheetah"])
    parser.add_argument("--cores", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1000, help="timed steps per run, after the warm-up")
    parser.add_argument("--csv", type=Path, help="where to write every run's figures")
    args = parser.parse_args()
    if max(args.cores) > machine.cores():
        parser.error(f"this machine has {machine.cores()} cores")

    print(f"{machine.processor()}: median (range) of {args.rounds} rounds of {args.steps} steps")
    results: list[Result] = []
    for env in args.envs:
        for cores in args.cores:
            turns = [(name, cores) for name in OURS]
            turns += [(name, threads) for name in PEERS for threads in sorted({1, cores})]
            table = [measure(env, cores, round_, *turn, args.steps) for round_ in range(args.rounds) for turn in turns]
            report(table)
            results += table
    if args.csv:
        with args.csv.open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(field.name for field in dataclasses.fields(Result))
            writer.writerows(map(dataclasses.astuple, results))


if __name__ == "__main__":
    main()
