"""What a resume leaves of a finished run, and of a TensorBoard that is watching it."""

import errno
import os
import shutil
import signal

import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from gst_cli.base.errors import Interrupted, RunError
from gst_cli.report import curves, runs
from gst_cli.runs import folder as run_folder
from gst_cli.runs import plot
from gst_cli.training.workers.local import Workers
from harness import TESTS, resume, rows, summary

RELEASED = TESTS / "fixtures/run-v1"  # finished at step 42


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(plot, "draw", lambda *_: b"a plot")
    return shutil.copytree(RELEASED, tmp_path / "run")


def result(folder):
    return [(folder / name).read_bytes() for name in ("summary.json", "policy.gst")]


def after_steps(patch, steps, act):
    collect, left = Workers.collect, iter(range(steps))

    def collect_or_act(self):
        if next(left, None) is None:
            act()
        return collect(self)

    patch.setattr(Workers, "collect", collect_or_act)


@pytest.mark.parametrize("name", ["config.json", "metrics.csv", "manifest.json", "summary.json"])
def test_finished_result_outlives_a_disk_that_fills_at_any_file(folder, monkeypatch, name):
    fsync, is_full = os.fsync, []

    def fill(descriptor):
        is_full.extend(folder.rglob(f".{name}.*.tmp"))
        if is_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fill)
    with pytest.raises(RunError, match="the finished result and earlier checkpoints are safe"):
        resume(folder, "steps=60")
    assert result(folder) == result(RELEASED)
    assert run_folder.read_summary(folder) == {}  # so a sweep takes it up again


def test_finished_result_outlives_a_late_failure_and_is_reported_until_there_is_another(folder, monkeypatch):
    with monkeypatch.context() as patch:
        after_steps(patch, 25, lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            resume(folder, "steps=80", "checkpoint.every_steps=10")
    assert result(folder) == result(RELEASED)
    assert run_folder.read_summary(folder)["status"] == "failed"
    (run,) = runs.find(folder)
    assert (run.status, run.settings["steps"], run.curves[curves.COMPRESSION].steps[-1]) == ("finished", 42, 42)

    assert resume(folder)["steps"] == run_folder.read_summary(folder)["steps"] == 80
    assert result(folder)[1] != result(RELEASED)[1]


def test_interrupted_extension_sets_the_finished_result_aside(folder, monkeypatch):
    after_steps(monkeypatch, 7, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Interrupted):
        resume(folder, "steps=80")
    assert (summary(folder)["status"], summary(folder)["steps"]) == ("interrupted", 50)
    assert result(folder / "finished-42") == result(RELEASED)


def test_open_tensorboard_shows_each_step_once_across_resumes_and_spares_other_writers(folder):
    resume(folder)
    events = folder / "tensorboard"
    (theirs := events / "events.out.tfevents.1.host").touch()
    watching = plugin_event_accumulator.EventAccumulator(str(events), {"tensors": 0}).Reload()
    for steps in (60, 80):
        resume(folder, f"steps={steps}")
    logged = [0, 10, 18, 20, 30, 40, 42, 50, 60, 70, 80]  # the phase shift was at 18
    assert [int(row["step"]) for row in rows(folder)] == logged
    assert [event.step for event in watching.Reload().Tensors("sparsity")] == logged
    fresh = event_accumulator.EventAccumulator(str(events), purge_orphaned_data=False).Reload()
    assert [event.step for event in fresh.Scalars("sparsity")] == logged
    assert theirs.exists()
