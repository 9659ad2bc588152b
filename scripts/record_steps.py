"""Train, and keep the published weights of every step for scripts/benchmark_store.py.

python scripts/record_steps.py outputs/steps env=arithmetic steps=20

The folder gets 0.safetensors, the first weights, and for each step an .npz of the positions and bits that changed.
"""

import argparse
import contextlib
from pathlib import Path

import numpy as np
import safetensors.torch

from gst_cli.base import machine
from gst_cli.config import compose
from gst_cli.sync.bits import Bits
from gst_cli.training import loop
from gst_cli.training.experiment import Experiment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="+")
    args = parser.parse_args()
    config = compose.load(*args.overrides)
    machine.use_threads(config.threads)
    args.folder.mkdir(parents=True)
    with contextlib.closing(Experiment(config)) as run:
        run.syncing.start()
        receiver = run.syncing.simulation.receivers[0]
        safetensors.torch.save_file(receiver.weights, args.folder / "0.safetensors")
        old = np.concatenate(Bits(receiver.weights).arrays)
        for step in range(1, config.steps + 1):
            callbacks = [run.compression, run.syncing]
            loop.run(run.progress, run.workers, run.learner, callbacks, lambda end=step: run.progress.step == end)
            new = np.concatenate(Bits(receiver.weights).arrays)
            changed = np.flatnonzero(old != new)
            np.savez(args.folder / f"{step}.npz", positions=changed, bits=new[changed])
            print(f"step {step}: {len(changed) / len(new):.2%} changed", flush=True)
            old = new


if __name__ == "__main__":
    main()
