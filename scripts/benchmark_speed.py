"""Whole-run steps per second and peak memory, beside our dense run and the peers. Linux only.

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
from typing import NamedTuple

from gst_cli.base import machine
from gst_cli.config import compose
from gst_cli.papers import catalogue

WARMUP_STEPS = 1000
# As the peers run.
CLASSIC = "algo=td3 recipe=classic algo.normalize_observations=false algo.weight_decay=0"
PRUNED = "gst.prune.schedule=cubic gst.prune.start_step=0 gst.prune.end_step=1 gst.prune.max_sparsity="
SB3 = "benchmark_peer.py stable_baselines3"


class Contestant(NamedTuple):
    words: str
    peer: str = ""  # its script, which takes the config of those words
    threads: int = 0  # if not as many as there are cores


# In each contest the first is the one that the others are compared with.
CONTESTS = {
    "classic": {
        "B = 4": Contestant(f"{CLASSIC} gst.block=4"),
        "B = 8": Contestant(f"{CLASSIC} gst.block=8"),
        "B = 16": Contestant(f"{CLASSIC} gst.block=16"),
        "B = 4, 80% pruned": Contestant(f"{CLASSIC} gst.block=4 gst.prune.pattern=blocks {PRUNED}0.8"),
        "B = 4, shifted": Contestant(f"{CLASSIC} gst.block=4 gst.s_shift=0"),
        "untied, 90% pruned": Contestant(f"{CLASSIC} gst=iterative {PRUNED}0.9"),
        "dense": Contestant(f"{CLASSIC} gst=dense"),
        "Stable-Baselines3": Contestant(CLASSIC, SB3),
        "SBX": Contestant(CLASSIC, "benchmark_peer.py sbx"),
        "RLtools": Contestant(CLASSIC, "benchmark_rltools.py"),
    },
    # Stable-Baselines3 has the settings that its RL Zoo publishes for Humanoid.
    "modern": {
        "gst": Contestant("algo=td3 gst.block=4"),
        "sac": Contestant("algo=sac gst.block=4"),
        "dense": Contestant("algo=td3 gst=dense"),
        "classic_dense": Contestant("algo=td3 recipe=classic gst=dense"),
        "Stable-Baselines3's TD3": Contestant(f"{CLASSIC} algo.hidden_sizes=[400,300]", SB3),
        "Stable-Baselines3's SAC": Contestant("algo=sac recipe=classic", SB3),
    },
    "cores": {
        "2 threads": Contestant("algo=td3 gst.block=4", threads=2),
        "1 thread": Contestant("algo=td3 gst.block=4", threads=1),
        "classic, 2 threads": Contestant(f"{CLASSIC} gst.block=4", threads=2),
        "classic, 1 thread": Contestant(f"{CLASSIC} gst.block=4", threads=1),
    },
}
# Timed steps per run, in whole rollouts, for each task that has another algorithm than TD3.
STEPS = {
    "halfcheetah:ppo": 20_480,
    "breakout:a2c": 4000,
    "breakout:ppo": 2048,
    "cartpole:ppo": 51_200,
    "cartpole:a2c": 100_000,
    "football:ppo": 3072,
    "football:a2c": 3000,
    "cifar10:supervised": 10,
    "imagenet:supervised": 2,
}
WITH_PEER = ("halfcheetah:ppo", "breakout:a2c")
# A shift slows a run and untied pruning speeds it up, so no short run stands for these arms.
UNSTEADY = ("friendly", "iterative")


def arms(env: str) -> dict[str, Contestant]:
    """Those of the experiments whose times in the docs come from here, under the first name that each has."""
    names: dict[frozenset[str], str] = {}
    for experiment in map(catalogue.load, ("modern", "mujoco")):
        for block in experiment.budgets["desk"]:
            for arm in block.arms if block.env == env else ():
                words = {word.partition("=")[0]: word for word in (*experiment.arms[arm], *block.settings)}
                del words["steps"]
                names.setdefault(frozenset(words.values()), arm)
    found = {arm: Contestant(" ".join(sorted(words))) for words, arm in names.items() if arm not in UNSTEADY}
    return {"gst": found["gst"]} | found


def contestants(task: str, args: argparse.Namespace) -> dict[str, Contestant]:
    found = arms(task) if args.contest == "arms" else CONTESTS[args.contest]
    if task in STEPS:
        found = {"preset": Contestant(""), "B = 4": Contestant("gst.block=4"), "dense": Contestant("gst=dense")}
        found |= {"Stable-Baselines3": Contestant("", SB3)} if task in WITH_PEER else {}
    return {name: each for name, each in found.items() if not args.only or name in args.only}


def settings(task: str, steps: int, data_dir: Path | None) -> list[str]:
    if task not in STEPS:
        return [f"env={task}", f"steps={WARMUP_STEPS + steps}", f"algo.warmup_steps={WARMUP_STEPS}"]
    env, algo = task.split(":")
    return [f"env={env}", f"algo={algo}", f"steps={steps}", *([f"env.data_dir={data_dir}"] * (algo == "supervised"))]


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


def measure(env: str, cores: int, round_: int, contestant: str, threads: int, args: argparse.Namespace) -> Result:
    steps = args.steps or STEPS.get(env, 1000)
    own = contestants(env, args)[contestant]
    words = settings(env, steps, args.data_dir) + own.words.split()
    words += [f"threads={threads}", f"seed={round_}", "eval.episodes=1", "eval.every_steps=0"]
    allowed = sorted(os.sched_getaffinity(0))
    # XLA sizes its thread pool by the cores that it may use, so SBX's thread setting is its affinity.
    pinned = allowed[: threads if contestant == "SBX" else cores]
    environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    with tempfile.TemporaryDirectory() as folder:
        if own.peer:
            (script, *more), config = own.peer.split(), json.dumps(dataclasses.asdict(compose.load(*words)))
            command = [str(Path(__file__).resolve().with_name(script)), *more, config, folder]
        else:
            command = ["-m", "gst_cli", *words, f"hydra.run.dir={folder}"]
        process = subprocess.Popen(
            [sys.executable, *command],
            env=environment,
            cwd=folder,  # MuJoCo leaves a log
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, pinned),
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{contestant} failed on {env}")
        speed = json.loads(Path(folder, "summary.json").read_text())["steps_per_second"]
        if env.endswith(":supervised"):  # in so few steps the last checkpoint would weigh against the larger network
            with Path(folder, "metrics.csv").open(newline="") as file:
                speed = float(list(csv.DictReader(file))[-1]["steps_per_second"])
    peak_mb = round(usage.ru_maxrss * 1024 / 1e6)
    result = Result(env, cores, round_, contestant, threads, steps, float(f"{speed:.5g}"), peak_mb)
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
    first = results[0].contestant
    print(f"\n| {results[0].env}, {results[0].cores} core(s) | threads | steps/s | {first} is faster by | peak MB |")
    print("| --- | --- | --- | --- | --- |")
    for name, rounds in best.items():
        speeds = [run.steps_per_second for run in rounds]
        ratios = [tied.steps_per_second / speed for tied, speed in zip(best[first], speeds, strict=True)]
        ratio = "" if name == first else spread(ratios, 2)
        peak = statistics.median(run.peak_mb for run in rounds)
        print(
            f"| {name} | {rounds[0].threads} | {spread(speeds, 0 if min(speeds) > 10 else 3)} | {ratio} | {peak:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--envs", nargs="+", default=["humanoid", "halfcheetah"], help=f"for TD3, or any of {', '.join(STEPS)}"
    )
    parser.add_argument(
        "--contest", choices=[*CONTESTS, "arms"], default="classic", help="for those that name no algorithm"
    )
    parser.add_argument("--only", nargs="+", metavar="CONTESTANT")
    parser.add_argument("--data-dir", type=lambda path: Path(path).resolve(), help="the images for the classifiers")
    parser.add_argument("--cores", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="timed steps per run, after the warm-up")
    parser.add_argument("--csv", type=Path, help="where to write every run's figures")
    args = parser.parse_args()
    if max(args.cores) > machine.cores():
        parser.error(f"this machine has {machine.cores()} cores")
    if args.data_dir is None and any(env.endswith(":supervised") for env in args.envs):
        parser.error("a classifier needs --data-dir")

    print(f"{machine.processor()}: median (range) of {args.rounds} rounds")
    results: list[Result] = []
    for env in args.envs:
        for cores in args.cores:
            entered = contestants(env, args).items()
            turns = [
                (name, n)
                for name, each in entered
                for n in (sorted({1, cores}) if each.peer else [each.threads or cores])
            ]
            table = [measure(env, cores, round_, *turn, args) for round_ in range(args.rounds) for turn in turns]
            report(table)
            results += table
    if args.csv:
        with args.csv.open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(field.name for field in dataclasses.fields(Result))
            writer.writerows(map(dataclasses.astuple, results))


if __name__ == "__main__":
    main()
