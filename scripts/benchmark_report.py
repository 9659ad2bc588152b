"""Time `gst-run command=report` over synthetic runs with files of a real run's size. Target: 1,000 in 30 s."""

import argparse
import dataclasses
import itertools
import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from omegaconf import OmegaConf

from gst_cli.base import machine
from gst_cli.config import compose
from gst_cli.config.schema import Config
from gst_cli.runs import folder

ROWS = 1000
TASKS = ("halfcheetah", "humanoid", "hopper", "walker2d", "ant")
SAMPLE = Path(__file__).parents[1] / "tests/fixtures/run-v1"


def groups(env: str) -> Iterator[Config]:
    """Dense, and then GST with ever other settings."""
    yield compose.load(f"env={env}", "gst=dense")
    base = compose.load(f"env={env}")
    for number in itertools.count():
        prune = dataclasses.replace(base.gst.prune, every_steps=2000 + 100 * (number // 8))
        gst = dataclasses.replace(base.gst, block=(2, 4)[number % 2], s_shift=(1, 0.5, 0.25, 0)[number // 2 % 4])
        yield dataclasses.replace(base, gst=dataclasses.replace(gst, prune=prune))


def write_run(directory: Path, config: Config, random: np.random.Generator) -> None:
    gst, time_gone = config.gst, np.linspace(0, 1, ROWS)
    sparsity = gst.prunes * np.minimum(np.floor(time_gone * 1.2e5 / gst.prune.every_steps) / 50, 0.8)
    ratio = 0.95 * (1 - (1 - sparsity) / np.where(gst.ties & (sparsity < gst.s_shift), gst.block, 1))
    curve = (9000 - 2000 * ratio.mean() ** 3 + random.normal(0, 300)) * (1 - np.exp(-4 * time_gone))
    header = (SAMPLE / folder.METRICS).read_text().partition("\n")[0]
    columns = {name: random.random(ROWS) for name in header.split(",")} | {
        "step": np.round(time_gone * config.steps),
        "episode_return": curve + random.normal(0, 200, ROWS),
        "eval_return": np.where(np.arange(ROWS) % 9 == 0, curve + random.normal(0, 100, ROWS), np.nan),
        "compression_ratio": ratio,
        "format_version": np.ones(ROWS),
    }
    summary = json.loads((SAMPLE / folder.SUMMARY).read_text()) | {
        "steps": config.steps,
        "final_return": columns["eval_return"][-1],
        "compression_avg": ratio.mean(),
        "sync_bytes": round(2e10 * (1 - ratio.mean())),
        "wall_seconds": 8000 * (1.5 - ratio.mean()),
    }
    (directory / folder.HYDRA).mkdir(parents=True)
    OmegaConf.save(OmegaConf.create(dataclasses.asdict(config)), directory / folder.HYDRA / "config.yaml")
    folder.save_config(directory, config)
    np.savetxt(directory / folder.METRICS, np.stack([*columns.values()], 1), "%.16g", ",", header=header, comments="")
    (directory / folder.SUMMARY).write_text(json.dumps(summary, indent=2))


def timed(root: Path) -> float:
    start = time.perf_counter()
    command = [str(Path(sys.executable).with_name("gst-run")), "command=report", f"path={root}"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=5, help="in each group")
    parser.add_argument("--tasks", type=int, default=len(TASKS), choices=range(1, len(TASKS) + 1))
    parser.add_argument("--keep", type=Path, help="a folder to copy the report to")
    args = parser.parse_args()
    per_task = math.ceil(args.runs / args.seeds / args.tasks)
    configs = (config for env in TASKS[: args.tasks] for config in itertools.islice(groups(env), per_task))
    jobs = itertools.islice(itertools.product(configs, range(args.seeds)), args.runs)
    with tempfile.TemporaryDirectory() as name:
        root, random = Path(name), np.random.default_rng(0)
        for number, (config, seed) in enumerate(jobs):
            write_run(root / str(number), dataclasses.replace(config, seed=seed), random)
        print(f"{args.runs:,} runs of {ROWS:,} rows, {args.seeds} seeds a group, on {machine.processor()}")
        print(f"with checkpoint/: {timed(root):.1f} s")
        for checkpoint in root.glob(f"*/{folder.CHECKPOINT}"):
            shutil.rmtree(checkpoint)
        print(f"without: {timed(root):.1f} s")
        if args.keep:
            shutil.copytree(root / "report", args.keep, dirs_exist_ok=True)


if __name__ == "__main__":
    main()
