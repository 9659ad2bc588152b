"""IMPALA on Ray over a slow link: the learner's utilisation, the bytes and the return, for three kinds of sync.

Prints a table of means over the seeds, and keeps each run. The clock is the wall's, so other work on the machine shows.
"""

import argparse
import contextlib
import csv
import itertools
import json
import statistics
import sys
from pathlib import Path

from gst_cli.base import machine
from gst_cli.base.signals import StopRequest
from gst_cli.config import checks, compose
from gst_cli.training import run

SETTINGS = (
    "env=cartpole algo=impala runtime=ray steps=30000 sync.link.mbit_per_s=0.5 sync.link.latency_ms=2 "
    "algo.envs=8 algo.rollout_steps=16 algo.gamma=0.98 algo.gae_lambda=1 eval.every_steps=0 checkpoint.every_steps=0"
)
SYNCS = {"full": "sync=dense", "PULSE": "sync=pulse", "top-K": "sync=topk sync.keep=0.05"}
FIELDS = ("utilisation", "steps_per_second", "policy_lag", "sync_bytes", "final_return")


def train(words: list[str], folder: Path) -> dict:
    folder.mkdir(parents=True)
    with StopRequest() as stop, contextlib.redirect_stdout(sys.stderr):
        run.train(checks.check_feasible(compose.load(*words)), folder, stop)
    return json.loads((folder / "summary.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a new one, for the runs and runs.csv")
    parser.add_argument("words", nargs="*", help=f"settings that replace these: {SETTINGS}")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if args.folder.exists():
        parser.error(f"{args.folder} exists; name a new folder")
    args.folder.mkdir(parents=True)
    arms: dict[tuple[str, str], list[dict]] = {arm: [] for arm in itertools.product(("false", "true"), SYNCS)}
    with (args.folder / "runs.csv").open("w", newline="", buffering=1) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("command", "commit", *FIELDS))
        for seed, (blocking, name) in itertools.product(range(args.seeds), arms):  # in turns, since the load drifts
            given = (*SETTINGS.split(), *SYNCS[name].split(), f"sync.blocking={blocking}", *args.words, f"seed={seed}")
            words = list({word.partition("=")[0]: word for word in given}.values())
            summary = train(words, args.folder / f"{name}-{blocking}-{seed}")
            arms[blocking, name].append(summary)
            writer.writerow((" ".join(["gst-run", *words]), summary["commit"], *(summary[field] for field in FIELDS)))

    print(machine.processor())
    print("| `sync.blocking` | sync | utilisation | steps/s | policy lag | kB sent | returns |\n" + "| --- " * 7 + "|")
    for (blocking, name), summaries in arms.items():
        share, speed, lag, sent, _ = (statistics.fmean(summary[field] for summary in summaries) for field in FIELDS)
        scores = ", ".join(f"{summary['final_return']:,.0f}" for summary in summaries)
        print(f"| {blocking} | {name} | {share:.0%} | {speed:,.0f} | {lag:.1f} | {sent / 1e3:,.0f} | {scores} |")


if __name__ == "__main__":
    main()
