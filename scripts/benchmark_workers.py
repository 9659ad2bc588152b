"""The processor time of one sync of a small actor, against the number of workers."""

import argparse
import statistics
import time

import numpy as np
import torch

from gst_cli.base import machine
from gst_cli.sync.link import LinkSettings
from gst_cli.sync.protocol import Publisher, Receiver
from gst_cli.sync.simulation import Simulation


def seconds_per_sync(workers: int, syncs: int) -> float:
    generator = torch.Generator().manual_seed(0)
    weights = {"values": torch.randn(4096, generator=generator)}
    link = LinkSettings(mbit_per_s=100, latency_ms=1)
    simulation = Simulation(
        Publisher(torch.bfloat16, "entropy"), [Receiver() for _ in range(workers)], link, 10, np.random.default_rng(0)
    )
    times = []
    for _ in range(2 + syncs):  # the first two send the anchor and compile the codec
        weights["values"] += 1e-3 * torch.randn(4096, generator=generator)
        started = time.process_time()
        simulation.publisher.publish(weights, b"")
        simulation.wait()
        times.append(time.process_time() - started)
    return statistics.median(times[2:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", nargs="+", type=int, default=[40, 400, 1200])
    parser.add_argument("--syncs", type=int, default=9)
    args = parser.parse_args()
    machine.use_threads(1)
    print(machine.processor())
    for workers in args.workers:
        seconds = seconds_per_sync(workers, args.syncs)
        print(f"{workers:>6} workers: {1e3 * seconds:7.1f} ms a sync, {1e6 * seconds / workers:5.0f} µs a worker")


if __name__ == "__main__":
    main()
