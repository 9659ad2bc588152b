"""A blocking learner's utilisation against bandwidth, for dense sync and PULSE, on an update of the language model.

The real messages go through the simulated link. The projection to 7B scales their sizes by the parameter count.
Encoding and decoding time is left out on both sides; scripts/benchmark_codec.py measures it.
"""

import argparse
import csv
import itertools
import statistics
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from gst_cli.sync.link import LinkSettings
from gst_cli.sync.protocol import Publisher, Receiver
from gst_cli.sync.simulation import Simulation

GBIT_PER_S = (0.01, 0.1, 1, 10, 100)
LARGE_PARAMETERS, LARGE_COMPUTE_SECONDS = 7e9, 50.0  # the paper's setting


def one_sync(old: dict, new: dict, encoding: str | None, gbit_per_s: float, seconds: float) -> tuple[float, int]:
    """The utilisation and the bytes of one step, once the worker has its first weights."""
    publisher = Publisher(torch.bfloat16, encoding)
    simulation = Simulation(publisher, [Receiver()], LinkSettings(1e3 * gbit_per_s), 1, np.random.default_rng(0))
    publisher.publish(old, b"")
    simulation.wait()
    waited, sent = simulation.totals.waited, simulation.totals.bytes_sent
    simulation.compute(seconds)
    publisher.publish(new, b"")
    simulation.wait()
    return seconds / (seconds + simulation.totals.waited - waited), simulation.totals.bytes_sent - sent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("update", type=Path, help="a STEP.old.safetensors of scripts/record_updates.py")
    path = parser.parse_args().update
    old, new = (safetensors.torch.load_file(path.with_name(path.name.replace("old", side))) for side in ("old", "new"))
    with path.with_name("metrics.csv").open(newline="") as file:
        clock = [float(row["wall_seconds"]) for row in csv.DictReader(file)]
    seconds = statistics.median(end - start for start, end in itertools.pairwise(clock))
    growth = LARGE_PARAMETERS / sum(map(torch.numel, old.values()))

    print(f"{seconds:.1f} s of compute per sync, the run's median step; {LARGE_COMPUTE_SECONDS:.0f} s for 7B")
    print(
        f"| sync | MB | {' | '.join(map(str, GBIT_PER_S))} | Gbit/s for 90% |\n"
        + "| --- " * (len(GBIT_PER_S) + 3)
        + "|"
    )
    for name, encoding in (("dense", None), ("PULSE", "entropy")):
        shares, (size, *_) = zip(*(one_sync(old, new, encoding, rate, seconds) for rate in GBIT_PER_S), strict=True)
        large = [1 / (1 + 8e-9 * size * growth / rate / LARGE_COMPUTE_SECONDS) for rate in GBIT_PER_S]
        for label, sent, compute, row in (
            ("measured", size, seconds, shares),
            ("projected to 7B", size * growth, LARGE_COMPUTE_SECONDS, large),
        ):
            cells = " | ".join(f"{share:.1%}" for share in row)
            print(f"| {name}, {label} | {sent / 1e6:,.2f} | {cells} | {9 * 8e-9 * sent / compute:.2g} |")


if __name__ == "__main__":
    main()
