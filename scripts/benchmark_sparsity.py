"""Steps per second against CR, and the share of this core's peak that the main job reaches.

All runs live in this process and take turns of a few steps, with sync and logging on, so that a machine whose speed
drifts slows them alike. Times are processor times.
"""

import argparse
import csv
import statistics
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gst_cli.base import machine
from gst_cli.compress import accounting
from gst_cli.config import compose
from gst_cli.kernels import linear
from gst_cli.kernels.tape import Place, Tape
from gst_cli.nets.recorder import Memory
from gst_cli.training import loop
from gst_cli.training.experiment import Experiment

WARMUP_STEPS, SETTLING_STEPS, TURN_STEPS = 1000, 20, 20
CLASSIC = "recipe=classic algo.normalize_observations=false algo.weight_decay=0 gst.prune.pattern=blocks"
PRUNED = "gst.prune.schedule=cubic gst.prune.start_step=0 gst.prune.end_step=1 gst.prune.max_sparsity="
KINDS = {"untied": "gst=iterative", "B = 4": "gst.block=4"}
SPARSITIES = 0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9


class Run:
    def __init__(self, words: str, folder: Path) -> None:
        common = "env=humanoid", "algo=td3", f"algo.warmup_steps={WARMUP_STEPS}", "eval.every_steps=0"
        self.trial, self.speeds = Experiment(compose.load(*common, *words.split())), []
        self.trial.syncing.start()
        self.trial.metrics.open(Path(tempfile.mkdtemp(dir=folder)), self.trial.progress)
        self.advance(WARMUP_STEPS + SETTLING_STEPS)

    def advance(self, steps: int) -> None:
        trial, end = self.trial, self.trial.progress.step + steps
        loop.run(trial.progress, trial.workers, trial.learner, trial.callbacks, lambda: trial.progress.step == end)

    def take_turn(self) -> None:
        self.advance(2)  # to have its weights in the cache
        started = time.process_time()
        self.advance(TURN_STEPS)
        self.speeds.append(TURN_STEPS / (time.process_time() - started))


def peak_flops() -> float:
    """Of our own product on operands that stay in the nearest cache, at best."""
    memory, tape, (rows, depth, width), calls = Memory(3 * 4096), Tape(), (24, 64, 64), 200
    tape.add(linear.zero, Place(memory.address), 3 * 4096)
    weights, x, y = (Place(memory.address) + 4096 * number for number in range(3))
    for _ in range(calls):
        tape.add(linear.product, weights, 1, rows, x, y, rows, depth, width, False)
    return 2 * rows * depth * width * calls / min(timeit.repeat(tape.run, number=1, repeat=200))


def draw(rows: list[dict], path: Path) -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for kind, offset in zip(KINDS, ((14, -13), (-6, 4)), strict=True):
        own = [row for row in rows if row["kind"] == kind]
        axes.plot([100 * row["compression"] for row in own], [row["speedup"] for row in own], "o-", label=kind)
        for row in own[::2]:
            place = 100 * row["compression"], row["speedup"]
            axes.annotate(f"{row['sparsity']:.0%}", place, offset, textcoords="offset points", ha="right", fontsize=8)
    axes.set(xlabel="CR (%), with the sparsity beside some points", ylabel="steps per second ÷ dense run's", ylim=0)
    axes.set_title("Classic TD3 on Humanoid, one core")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--csv", type=Path, default=Path("results/speed_sparsity.csv"))
    parser.add_argument("--plot", type=Path, default=Path("docs/plots/speed.png"))
    args = parser.parse_args()
    machine.use_threads(1)
    machine.keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        words = {(kind, s): f"{CLASSIC} {own} {PRUNED}{s}" for kind, own in KINDS.items() for s in SPARSITIES}
        runs, main_job = {key: Run(each, Path(folder)) for key, each in words.items()}, Run("gst.block=4", Path(folder))
        for _ in range(args.rounds):
            for run in (*runs.values(), main_job):
                run.take_turn()
    rows = [
        {
            "kind": kind,
            "sparsity": sparsity,
            "compression": round(run.trial.compression.ratio, 4),
            "steps_per_second": round(statistics.median(run.speeds), 1),
            "speedup": round(float(np.median(np.divide(run.speeds, runs["untied", 0].speeds))), 3),
        }
        for (kind, sparsity), run in runs.items()
    ]
    with args.csv.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    draw(rows, args.plot)
    layers = (cost for work in main_job.trial.learner.workloads() for cost in accounting.layer_costs(work).values())
    flops, peak = (
        2 * accounting.total_cost(layers)["as_run"].multiply_adds * statistics.median(main_job.speeds),
        peak_flops(),
    )
    print(machine.processor(), args.csv.read_text(), sep="\n")
    print(f"The main job's products: {flops / 1e9:.1f} of {peak / 1e9:.1f} GFLOP/s, or {flops / peak:.0%}")


if __name__ == "__main__":
    main()
