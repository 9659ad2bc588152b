"""Kill runs with SIGKILL at random moments, resume them, and compare each with a run that was never stopped.

Each trial is one run, killed once. Every other trial waits, from its random moment, for a half-written checkpoint.
"""

import argparse
import collections
import csv
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Episodes end by falling, the buffer wraps, and the phase shifts in the middle of the updates.
SETTINGS = (
    "env=hopper steps=900 algo.warmup_steps=300 algo.buffer_size=500 algo.normalize_observations=true "
    "gst.prune.schedule=cubic gst.prune.start_step=300 gst.prune.end_step=900 gst.prune.every_steps=50 "
    "gst.s_shift=0.65 checkpoint.every_steps=70 log.every_steps=25 eval.every_steps=400 eval.episodes=2"
)
CLOCKS = ("wall_seconds", "steps_per_second", "checkpoint_seconds")
GST_RUN = (sys.executable, "-m", "gst_cli")


def logged(folder: Path) -> list[dict[str, str]]:
    with (folder / "metrics.csv").open(newline="") as file:
        return [{key: row[key] for key in row if key not in CLOCKS} for row in csv.DictReader(file)]


def outcome(folder: Path) -> tuple[dict, list, bytes]:
    summary = json.loads((folder / "summary.json").read_text())
    return (
        {key: summary[key] for key in summary if key not in CLOCKS},
        logged(folder),
        (folder / "policy.gst").read_bytes(),
    )


def start(words: list[str], folder: Path) -> subprocess.Popen:
    """Returns once the run has begun to log."""
    process = subprocess.Popen([*GST_RUN, *words, f"hydra.run.dir={folder}"], stdout=subprocess.DEVNULL)
    while not (folder / "metrics.csv").exists():
        if process.poll() is not None:
            sys.exit("the run did not start")
        time.sleep(0.002)
    return process


def is_saving(folder: Path) -> bool:
    return any(folder.glob("checkpoint/.step-*.tmp"))


def kill_once(words: list[str], folder: Path, delay: float, while_saving: bool) -> bool:
    """Says whether the run was still going."""
    process = start(words, folder)
    time.sleep(delay)
    while while_saving and process.poll() is None and not is_saving(folder):
        time.sleep(0.0005)
    process.kill()
    return process.wait() != 0 and not (folder / "summary.json").exists()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_args()
    words, moments, tally = [*SETTINGS.split(), *args.overrides], random.Random(args.seed), collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        unbroken = Path(scratch, "unbroken")
        if start(words, unbroken).wait():
            sys.exit("the unbroken run failed")
        expected = outcome(unbroken)
        with (unbroken / "metrics.csv").open(newline="") as file:
            clock = [float(row["wall_seconds"]) for row in csv.DictReader(file)]
        while tally["killed"] < args.trials:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            if not kill_once(words, folder, moments.uniform(0, clock[-1] - clock[0]), tally["killed"] % 2 == 1):
                continue  # it had finished, which tests nothing
            step, saving = int(logged(folder)[-1]["step"]), is_saving(folder)
            subprocess.run([*GST_RUN, f"resume={folder}"], stdout=subprocess.DEVNULL, check=True)
            same = outcome(folder) == expected
            phase = "before the shift" if step < (expected[0]["phase_shift_step"] or step + 1) else "after the shift"
            tally.update({"killed": 1, "identical": same, phase: 1, "during a checkpoint": saving})
            print(f"killed after step {step}, saving: {saving}, identical: {same}", flush=True)
    print(", ".join(f"{name}: {int(count)}" for name, count in tally.items()))
    sys.exit(tally["identical"] != tally["killed"])


if __name__ == "__main__":
    main()
