"""Small runs, in this process or as the real command."""

import contextlib
import csv
import functools
import importlib.util
import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from hypothesis import strategies as st
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gst_cli.base.signals import StopRequest
from gst_cli.cli import resume as resume_command
from gst_cli.config import checks, compose
from gst_cli.nets import catalogue
from gst_cli.nets.network import Network
from gst_cli.training import loop, run
from gst_cli.training.experiment import Experiment

needs_football = pytest.mark.skipif(
    importlib.util.find_spec("gfootball") is None, reason="needs gfootball: run scripts/install-football"
)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
TESTS = Path(__file__).parent
SMALL = (
    "env=pendulum",
    "recipe=classic",
    "env.max_episode_steps=20",
    "steps=400",
    "algo.warmup_steps=100",
    "algo.hidden_sizes=[32,30]",
    "algo.batch_size=32",
    "algo.buffer_size=1000",
    "eval.episodes=2",
    "log.every_steps=50",
    "gst.prune.every_steps=20",
    "gst.prune.step=0.1",
)
SMALL_ON_POLICY = (
    *(word for word in SMALL if not word.startswith(("algo.warmup", "algo.batch", "algo.buffer"))),
    "algo.envs=3",
    "algo.rollout_steps=8",
)
SMALL_CLASSIFIER = ("env=cifar10", "steps=6", "algo.batch_size=4", "eval.episodes=6", "log.every_steps=1")
# Prunes on a timetable, so that the shift is sure to come, at step 140.
SHIFTING = ("gst.prune.schedule=cubic", "gst.prune.start_step=100", "gst.prune.end_step=300", "gst.s_shift=0.3")
FAULTS = ("sync.link.loss=0.2", "sync.link.corruption=0.05", "sync.link.duplication=0.2", "sync.link.reordering=0.3")
CLOCKS = ("wall_seconds", "steps_per_second", "checkpoint_seconds")


def mlp(sizes, structures, **options):
    return Network(catalogue.mlp(sizes[0], sizes[1:-1], sizes[-1]), structures, **options)


def toy(name):
    return "env=gym", f"env.id=toys:{name}-v0", "env.max_episode_steps=null"


def small(*words):
    """SMALL, or its like for the algorithm that `words` name, with `words` replacing its settings."""
    base = SMALL
    if "algo=supervised" in words:
        base = SMALL_CLASSIFIER
    elif {"algo=a2c", "algo=ppo", "algo=impala"} & set(words):
        base = (*SMALL_ON_POLICY, *(("algo.batch_size=10", "algo.epochs=2") if "algo=ppo" in words else ()))
    return list({word.partition("=")[0]: word for word in (*base, *words)}.values())


def shaded_images(root, per_class=6):
    """A class-folder tree of noisy images that are mostly red, green or blue. Gives the word that names it."""
    random = np.random.default_rng(0)
    for split, (channel, name), number in product(("train", "val"), enumerate(("a", "b", "c")), range(per_class)):
        pixels = random.integers(0, 120, (32, 32, 3), np.uint8)
        pixels[..., channel] += 130
        (root / split / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / split / name / f"{number}.png")
    return f"env.data_dir={root}"


@functools.cache
def _config(*words):
    """Naming the algorithm spares the composition that would choose one."""
    return compose.load(*small(*["algo=td3"] * (not any(word.startswith("algo=") for word in words)), *words))


def experiment(*words):
    trial = Experiment(_config(*words))
    trial.syncing.start()
    return trial


def advance(trial, steps, *extra_callbacks):
    end = trial.progress.step + steps
    callbacks = [trial.compression, trial.syncing, *extra_callbacks]
    loop.run(trial.progress, trial.workers, trial.learner, callbacks, lambda: trial.progress.step >= end)
    return trial


def train(folder, *words):
    folder.mkdir(parents=True, exist_ok=True)
    run.train(checks.check_feasible(_config(*words)), folder, StopRequest())
    return summary(folder)


def resume(folder, *words):
    resume_command.main([f"resume={folder}", *words])
    return summary(folder)


def outcome(folder):
    """All that a run leaves, but for clock times."""
    figures = {key: value for key, value in summary(folder).items() if key not in CLOCKS}
    events = EventAccumulator(str(folder / "tensorboard"), purge_orphaned_data=False).Reload()
    tags = set(events.Tags()["scalars"]) - set(CLOCKS)
    scalars = {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in tags}
    policies = [path.read_bytes() for path in (min(folder.glob("policy.*")), *folder.glob("best.gst"))]
    return figures, rows(folder, clocks=False), scalars, policies


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def damage(data, draw):
    """`data` cut short, with one byte altered, or with bytes added."""
    position, kind = draw(st.integers(0, len(data) - 1)), draw(st.sampled_from(["cut", "alter", "extend"]))
    if kind == "alter":
        return data[:position] + bytes([data[position] ^ draw(st.integers(1, 255))]) + data[position + 1 :]
    return data[:position] if kind == "cut" else data + draw(st.binary(min_size=1))


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def rows(folder, *, clocks=True):
    with (folder / "metrics.csv").open(newline="") as file:
        return [{key: row[key] for key in row if clocks or key not in CLOCKS} for row in csv.DictReader(file)]


def start(*words, cwd, through=(), **options):
    command = [*through, str(Path(sys.executable).with_name("gst-run")), *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        command, cwd=cwd, text=True, **pipes | {"env": os.environ | {"PYTHONPATH": str(TESTS)}} | options
    )


def wait_for(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_trained(folder, steps):
    return (folder / "metrics.csv").exists() and any(int(row["step"]) >= steps for row in rows(folder))


def survivors(processes):
    """Those that are still there after a while."""
    deadline = time.monotonic() + 60
    while True:
        alive = []
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process.cmdline())
        if not alive or time.monotonic() > deadline:
            return alive
        time.sleep(0.1)


def gst_run(*words, cwd, **options):
    process = start(*words, cwd=cwd, **options)
    out, err = process.communicate(timeout=300)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)
