"""Install the lowest version that pyproject.toml allows of every dependency, extras too, and use gst-run with them.

    python3 scripts/check_floors.py

It trains Pendulum, resumes, evaluates, films, exports and reports it, and gives each other dependency a small job.
Run it with the oldest supported Python, since later ones have no wheels of these versions.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOR_DEVELOPERS = ("dev", "bench")
PENDULUM = "env=pendulum algo.warmup_steps=100 algo.hidden_sizes=[32,32] algo.batch_size=32 eval.episodes=1"
PRUNING = "gst.prune.schedule=cubic gst.prune.start_step=100 gst.prune.end_step=300 gst.prune.every_steps=50"
SEARCH = "hydra/sweeper=optuna hydra.sweeper.n_trials=1 hydra.sweeper.storage=sqlite:///study.db"
# Ray is imported but not started, which would reach beyond this machine.
OTHERS = """
import importlib, pkgutil, sys
import gst_cli, gymnasium, onnxruntime, pooch, s3fs, numpy
import hydra_plugins.hydra_ray_launcher._core, hydra_plugins.hydra_ray_launcher._core_aws
from gst_cli.tasks.atari import Atari

for module in pkgutil.walk_packages(gst_cli.__path__, "gst_cli."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
for task in (gymnasium.make("Humanoid-v5"), Atari("ALE/Breakout-v5")):
    task.reset(seed=0)
    task.step(task.action_space.sample())
seen = numpy.array([[0.6, 0.8, -1]], numpy.float32)
(exported,) = onnxruntime.InferenceSession("runs/0/policy.onnx").run(["action"], {"observation": seen})
numpy.testing.assert_allclose(exported[0], gst_cli.load_policy("runs/0/policy.gst")(seen[0]), atol=1e-4)
sys.path.append(sys.argv[1])
importlib.import_module("tiny_model").save("model")
"""
# The words after `python`, and a file that they must leave.
JOBS = {
    "train": (
        f"-m gst_cli -m {PENDULUM} {PRUNING} steps=400 seed=0,1 hydra/launcher=joblib hydra.sweep.dir=runs",
        "runs/1/curves.png",
    ),
    "evaluate": ("-m gst_cli command=eval path=runs/0 eval.episodes=1 eval.video=film.gif", "film.gif"),
    "export": ("-m gst_cli command=export path=runs/0", "runs/0/policy.onnx"),
    "report": ("-m gst_cli command=report path=runs", "runs/report/*.png"),
    "resume": ("-m gst_cli resume=runs/1 steps=450", "runs/1/checkpoint/*450*"),
    "search": (
        f"-m gst_cli -m {PENDULUM} steps=120 {SEARCH} hydra.sweeper.study_name=floors algo.gamma=interval(0.9,0.99) "
        "hydra/launcher=submitit_local hydra.sweep.dir=search",
        "search/optimization_results.yaml",
    ),
    "other tasks": (shlex.join(["-c", OTHERS, str(ROOT / "tests")]), "model/config.json"),
    "language model": (
        "-m gst_cli env=arithmetic algo.model=model steps=2 eval.episodes=2 hydra.run.dir=language",
        "language/policy.safetensors",
    ),
}


def floors() -> tuple[list[str], list[str]]:
    """The extras for users, and a pin for each requirement that has a lower bound."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = {name: lines for name, lines in project["optional-dependencies"].items() if name not in FOR_DEVELOPERS}
    lines = [*project["dependencies"], *(line for extra in extras.values() for line in extra)]
    bounds = (re.match(r"([\w.-]+).*?>=\s*([\w.]+)", line) for line in lines)
    return list(extras), [f"{bound[1]}=={bound[2]}" for bound in bounds if bound]


def check(environment: Path, work: Path) -> str | None:
    """Gives what went wrong."""
    extras, pins = floors()
    print(*pins, flush=True)
    venv.create(environment, with_pip=True, symlinks=True)
    python = str(environment / "bin/python")
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile", f"{ROOT}[{','.join(extras)}]", *pins]
    if subprocess.call(install):
        return "the floors cannot be installed together"
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "NUMBA"))}
    failed = []
    for name, (words, result) in JOBS.items():
        done = subprocess.run([python, *shlex.split(words)], cwd=work, env=variables, capture_output=True, text=True)
        if done.returncode == 0 and any(work.glob(result)):
            print(f"{name}: ok", flush=True)
        else:
            print(
                f"{name}: no {result}" if done.returncode == 0 else f"{name}: failed",
                done.stdout,
                done.stderr,
                sep="\n",
            )
            failed.append(name)
    return f"failed: {', '.join(failed)}" if failed else None


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the environment here, to try other floors in it")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        return check((args.keep or Path(scratch, "venv")).resolve(), Path(scratch))


if __name__ == "__main__":
    sys.exit(main())
