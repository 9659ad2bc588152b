import errno
import itertools
import multiprocessing
import os
import shutil
import signal
import time

import numpy as np
import pytest

from gst_cli import load_policy
from gst_cli.base.errors import InputError, RunError
from gst_cli.config import compose
from gst_cli.runs import folder as run_folder
from gst_cli.training.workers.local import Workers
from harness import FAULTS, SHIFTING, TESTS, contents, gst_run, outcome, resume, rows, small, start, summary, toy, train

# The ring wraps, episodes span checkpoints, and checkpoints fall between syncs and between rows.
WORDS = (
    *SHIFTING,
    "checkpoint.every_steps=65",
    "algo.buffer_size=150",
    "algo.normalize_observations=true",
    "eval.every_steps=120",
    "sync.every_updates=2",
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train(folder, *WORDS)
    return outcome(folder)


def at_call(owner, name, number, act):
    """A replacement for owner.name that calls `act` before its nth call."""
    original, calls = getattr(owner, name), itertools.count(1)

    def replacement(*args, **options):
        if next(calls) == number:
            act()
        return original(*args, **options)

    return replacement


def killed(work, owner, name, number):
    """Do `work` in a process that gets SIGKILL at the nth call of owner.name. Says whether it came to that."""

    def child():
        setattr(owner, name, at_call(owner, name, number, lambda: os.kill(os.getpid(), signal.SIGKILL)))
        work()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


@pytest.mark.parametrize("step", [1, 70, 139, 141, 200, 400])
def test_run_killed_at_a_step_resumes_to_the_same_end(unbroken, tmp_path, step):
    assert killed(lambda: train(tmp_path, *WORDS), Workers, "collect", step)
    resume(tmp_path)
    assert outcome(tmp_path) == unbroken


@pytest.mark.parametrize(("name", "least"), [("fsync", 17), ("unlink", 12), ("rmdir", 1)])
def test_run_killed_at_every_write_of_a_checkpoint_resumes_to_the_same_end(unbroken, tmp_path, name, least):
    """From step 130, so through a resume's own writes and then the first checkpoint after the phase shift."""
    assert killed(lambda: train(tmp_path / "start", *WORDS), Workers, "collect", 135)
    for number in itertools.count(1):
        folder = shutil.copytree(tmp_path / "start", tmp_path / str(number))
        assert killed(lambda folder=folder: resume(folder), os, name, number)
        past_the_checkpoint = int(rows(folder)[-1]["step"]) > 195
        resume(folder)
        assert outcome(folder) == unbroken
        assert not list(folder.rglob("*.tmp"))
        if past_the_checkpoint:
            break
    assert number > least


def test_run_killed_before_its_first_checkpoint_starts_again(unbroken, tmp_path):
    assert killed(lambda: train(tmp_path, *WORDS), os, "fsync", 3)
    assert not list(tmp_path.glob("checkpoint/step-*"))
    resume(tmp_path)
    assert outcome(tmp_path) == unbroken


@pytest.mark.parametrize(
    "words",
    [
        *(
            f"env={name} env.max_episode_steps=null recipe=modern"
            for name in ("halfcheetah", "humanoid", "hopper", "walker2d", "ant")
        ),
        "sync=none gst.s_shift=0.1 gst.prune.every_steps=5 env.max_episode_steps=4",
        "sync=dense gst.s_shift=0 gst.block=8",
        "gst=dense sync.dtype=fp16",
        "algo=sac",
        "algo=sac recipe=modern algo.average_steps=20 gst.s_shift=0.1 gst.prune.regrow=0.2 env.max_episode_steps=4",
        "algo=sac recipe=modern workers=3 gst.critic.block=[4,2] gst.s_shift=0.1 env.max_episode_steps=4",
        "recipe=modern gst.prune.regrow=0.2 algo.policy_delay=7 gst.prune.every_steps=3 env.max_episode_steps=4",
        f"workers=4 sync.blocking=false sync.link.mbit_per_s=0.2 sync.link.latency_ms=9 {' '.join(FAULTS)}",
        f"workers=4 {' '.join(FAULTS)}",
        "sync=adaptive sync.error_feedback=false sync.link.mbit_per_s=0.2",
        "sync=sign algo.normalize_observations=true",
    ],
)
def test_lengthened_run_equals_one_that_was_long_from_the_start(tmp_path, words):
    words = (*words.split(), "eval.episodes=1", "eval.every_steps=150")
    train(tmp_path / "long", *words, "steps=300")
    train(tmp_path / "short", *words, "steps=150")
    resume(tmp_path / "short", "steps=3e2")
    assert outcome(tmp_path / "short") == outcome(tmp_path / "long")


def test_lengthening_keeps_the_cubic_timetable_and_is_remembered(tmp_path):
    train(tmp_path, "gst=iterative", "steps=250")
    assert killed(lambda: resume(tmp_path, "steps=2000"), Workers, "collect", 1)
    assert (summary(tmp_path)["status"], summary(tmp_path)["steps"]) == ("finished", 250)
    assert resume(tmp_path)["steps"] == 2000
    assert len({row["sparsity"] for row in rows(tmp_path) if int(row["step"]) >= 200}) == 1


def test_mistyped_length_can_be_taken_back_and_the_end_is_evaluated_as_asked(tmp_path):
    train(tmp_path)
    assert killed(lambda: resume(tmp_path, "steps=4e7"), Workers, "collect", 1)
    result = resume(tmp_path, "steps=400", "eval.episodes=3")
    assert (result["status"], len(result["final_returns"])) == ("finished", 3)


def test_resuming_a_finished_run_with_its_own_settings_changes_nothing(unbroken, tmp_path):
    train(tmp_path, *WORDS)
    resume(tmp_path, *small(*WORDS), "gst=GST", "gst.block=4.0")
    assert outcome(tmp_path) == unbroken


@pytest.mark.parametrize(
    "word",
    ["gst.block=2", "seed=1", "env=hopper", "sync=none", "threads=2", "env.kwargs.g=1", "steps=300", "algo.gama=1"],
)
def test_override_that_would_change_the_experiment_is_refused_by_name(tmp_path, word):
    train(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{word.partition('=')[0]}"):
        resume(tmp_path, word)
    assert contents(tmp_path) == before


def test_environment_that_cannot_be_restored_restarts_its_episode(tmp_path, capsys):
    train(tmp_path, *toy("Drifting"), "steps=152")
    result = resume(tmp_path, "steps=200")
    assert "the environment cannot be restored" in capsys.readouterr().err
    assert (result["status"], result["episodes_restarted"], result["episodes"]) == ("finished", 1, 30 + 9)


@pytest.mark.parametrize("first_failure", range(28, 41, 2))
def test_full_disk_loses_no_earlier_checkpoint(unbroken, tmp_path, monkeypatch, first_failure):
    calls, fsync = itertools.count(1), os.fsync

    def full(descriptor):
        if next(calls) >= first_failure:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(RunError, match=r"No space left.*resume="):
            train(tmp_path, *WORDS)
    assert len(list(tmp_path.glob("checkpoint/step-*"))) >= 2
    assert not list(tmp_path.rglob("*.tmp"))
    resume(tmp_path)
    assert outcome(tmp_path) == unbroken


def test_nan_keeps_the_last_good_checkpoint(tmp_path, capsys):
    with pytest.raises(RunError, match="nan"):
        train(tmp_path, *toy("Counter"), "+env.kwargs.nan_after=230", "checkpoint.every_steps=100")
    assert resume(tmp_path)["status"] == "finished"  # the new process's task has not yet counted to 230
    assert "resuming from step 200" in capsys.readouterr().out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_and_a_second_writer_is_refused(tmp_path, number):
    words, folder = ("steps=1500", "eval.every_steps=0"), tmp_path / "a (b)=é"
    process = start(*small(*words), f"hydra.run.dir={folder}", cwd=tmp_path)
    while not (folder / "metrics.csv").exists() or len(rows(folder)) < 4:
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal.SIGSTOP)
    second = gst_run(f"resume={folder}", cwd=tmp_path)
    process.send_signal(number)
    process.send_signal(signal.SIGCONT)
    _, errors = process.communicate()
    assert (second.returncode, "another process" in second.stderr) == (2, True)
    assert (process.returncode, errors, summary(folder)["status"]) == (128 + number, "", "interrupted")

    stopped_at = summary(folder)["steps"]
    assert f"resuming from step {stopped_at:,}" in gst_run(f"resume={folder}", cwd=tmp_path).stdout
    train(tmp_path / "unbroken", *words)
    assert outcome(folder) == outcome(tmp_path / "unbroken")


def test_run_can_be_resumed_as_soon_as_its_folder_is_claimed(unbroken, tmp_path):
    run_folder.claim(tmp_path, compose.load(*small(*WORDS)))
    resume(tmp_path)
    assert outcome(tmp_path) == unbroken


@pytest.mark.parametrize(("fixture", "recipe"), [("run-v1", "classic"), ("run-v2", "modern"), ("run-v3", "classic")])
def test_run_of_each_version_still_resumes(tmp_path, fixture, recipe):
    """Its task is plain arithmetic, so it is restored on any processor."""
    folder = shutil.copytree(TESTS / "fixtures" / fixture, tmp_path / "run")
    logged = rows(folder)
    assert resume(folder)["weights_sha256"] == summary(TESTS / "fixtures" / fixture)["weights_sha256"]
    assert resume(folder, "steps=60", f"recipe={recipe}")["episodes_restarted"] == 0
    assert [{key: new[key] for key in old} for old, new in zip(logged, rows(folder), strict=False)] == logged
    assert (rows(folder)[-1]["step"], rows(folder)[-1]["format_version"]) == ("60", "1")


def test_policies_of_version_3_keep_their_offset_and_their_encoder():
    assert load_policy(TESTS / "fixtures/run-v3")(1.7e9 * np.eye(2)[0] + [[-0.5, 1], [0.5, 1]]).tolist() == [0, 1]
    # Its encoder takes the mean of each quarter of an image, and it names the brightest.
    observations = np.zeros((4, 1 + 36 * 36))
    observations[:, 1:] = 255 * np.kron(np.eye(4).reshape(4, 2, 2), np.ones((18, 18))).reshape(4, -1)
    assert load_policy(TESTS / "fixtures/encoded-v3.gst")(observations).tolist() == [0, 1, 2, 3]
