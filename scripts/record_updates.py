"""Train, and keep some real updates for scripts/benchmark_codec.py: the published weights before and after one sync.

python scripts/record_updates.py outputs/updates/NAME --at 10 30 -- env=arithmetic steps=32
"""

import argparse
import contextlib
from pathlib import Path

import safetensors.torch

from gst_cli.base import machine
from gst_cli.config import compose
from gst_cli.training import loop
from gst_cli.training.experiment import Experiment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="gets the updates and the run's metrics.csv")
    parser.add_argument("--at", type=int, nargs="+", required=True, help="steps that end in a sync")
    parser.add_argument("overrides", nargs="+")
    args = parser.parse_args()
    config = compose.load(*args.overrides)
    machine.use_threads(config.threads)
    args.folder.mkdir(parents=True)
    with contextlib.closing(Experiment(config)) as run:
        run.syncing.start()
        run.metrics.open(args.folder, run.progress)

        def train_to(step: int) -> None:
            loop.run(run.progress, run.workers, run.learner, run.callbacks, lambda: run.progress.step == step)

        for step in sorted(args.at):
            for side, last_step in (("old", step - 1), ("new", step)):
                train_to(last_step)
                weights = run.syncing.simulation.receivers[0].weights
                safetensors.torch.save_file(weights, args.folder / f"{step}.{side}.safetensors")
        train_to(config.steps)


if __name__ == "__main__":
    main()
