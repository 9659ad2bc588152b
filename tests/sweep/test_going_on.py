"""Jobs that are evicted, and searches that are taken up. A stand-in trains, so that no process needs PyTorch."""

import json
import os
import signal
import subprocess
import sys

import optuna
import pytest
import torch
import yaml

from gst_cli import cli
from gst_cli.base import machine
from gst_cli.base.errors import InputError, Interrupted, RunError
from gst_cli.base.signals import StopRequest
from gst_cli.config import compose
from gst_cli.runs import folder
from gst_cli.sweep import job, launchers

# Signals its parent and itself, as Slurm signals every process, and takes a while to save.
TRAINER = """
import os, pathlib, sys, time
from gst_cli.base.signals import StopRequest
with StopRequest() as stop:
    for process in (os.getppid(), os.getpid()):
        os.kill(process, int(sys.argv[2]))
    time.sleep(0.2)
    pathlib.Path(sys.argv[1], "summary.json").write_text('{"status": "interrupted"}')
sys.exit(128 + stop.signal)
"""


# The listings are as Slurm 22.05 gives them, for job 7 after one earlier restart: id, state and restarts.
@pytest.mark.parametrize(
    ("number", "listing", "ending", "is_requeued"),
    [
        pytest.param(signal.SIGUSR2, "7 RUNNING 1", SystemExit, True, id="time limit"),
        pytest.param(signal.SIGTERM, "7 RUNNING 1", SystemExit, True, id="pre-emption with grace"),
        pytest.param(signal.SIGTERM, "7 COMPLETING 2", SystemExit, False, id="requeued by Slurm"),
        pytest.param(signal.SIGTERM, "7 COMPLETING 1", RunError, False, id="scancel"),
        pytest.param(signal.SIGTERM, "8 RUNNING 2\n7 COMPLETING 1", RunError, False, id="scancel of an array's last"),
    ],
)
def test_evicted_job_saves_and_only_then_is_requeued(
    tmp_path, monkeypatch, request, number, listing, ending, is_requeued
):
    """An exit leaves the sweep waiting for the job's next start, and an error is its result."""
    popen, requeued = subprocess.Popen, []
    trainer = [sys.executable, "-c", TRAINER, str(tmp_path), str(int(number))]
    monkeypatch.setattr(subprocess, "Popen", lambda _, **options: popen(trainer, **options))
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: f"{listing}\n")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")

    def as_submitit(*_):
        requeued.append(folder.read_summary(tmp_path))
        sys.exit(-1)

    previous = signal.signal(signal.SIGUSR2, as_submitit)
    request.addfinalizer(lambda: signal.signal(signal.SIGUSR2, previous))
    evicted = job.Job(tmp_path, launchers.Launcher("slurm", is_here=False), os.getpid(), None, None, {}, ())
    with pytest.raises(ending):
        evicted._train(tmp_path, str(tmp_path), compose.load(), {})
    assert folder.read_summary(tmp_path) == {"status": "interrupted"}
    assert requeued == [{"status": "interrupted"}] * is_requeued


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2])
def test_schedulers_warning_is_a_request_to_stop(number):
    with StopRequest() as stop:
        assert callable(signal.getsignal(number))
        signal.raise_signal(number)
    assert stop.signal == number


def test_search_with_a_storage_goes_on_where_it_was_stopped(tmp_path, monkeypatch):
    trained, storage = [], f"sqlite:///{tmp_path}/study.db"

    def train(self, directory, cwd, config, changes):
        trained.append((directory.name, config.algo.gamma))
        status = "interrupted" if len(trained) == 2 else "finished"
        (directory / "summary.json").write_text(json.dumps({"status": status, "final_return": config.algo.gamma}))
        if status == "interrupted":
            signal.raise_signal(signal.SIGTERM)

    def search(*words):
        sweeper = f"storage='{storage}' study_name=s n_trials=3 n_jobs=1 sampler.seed=0".split()
        usual = [
            "-m",
            "env=pendulum",
            "algo=td3",
            "hydra/sweeper=optuna",
            "algo.gamma=interval(0.5,0.9)",
            "hydra.sweep.dir=.",
        ]
        cli._dispatch([*usual, "hydra/hydra_logging=none", *(f"hydra.sweeper.{word}" for word in sweeper), *words])

    monkeypatch.setattr(job.Job, "_train", train)
    monkeypatch.setattr(sys, "argv", ["gst-run"])
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Interrupted):
        search()
    with pytest.raises(InputError, match="holds another job, with seed=0"):
        search("seed=1")
    search()
    assert [name for name, _ in trained] == ["0", "1", "1", "2"]
    gammas = sorted({gamma for _, gamma in trained})
    told = [trial.value for trial in optuna.load_study("s", storage).trials if trial.value is not None]
    assert (len(gammas), sorted(told)) == (3, gammas)
    assert yaml.safe_load((tmp_path / "optimization_results.yaml").read_text())["best_value"] == gammas[-1]


def test_gpu_libraries_are_told_to_repeat_their_bits(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    told = []
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda mode, **_: told.append(mode))
    machine.repeat_bits_on("cpu")
    machine.repeat_bits_on("cuda")
    assert (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark, told) == (True, False, [True])
    assert os.environ == {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
