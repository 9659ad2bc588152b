import os
import re
import signal
import sys

import psutil
import pytest

import loopback
from gst_cli.base.errors import InputError
from gst_cli.config import compose
from harness import (
    FAULTS,
    SHIFTING,
    TESTS,
    gst_run,
    has_trained,
    rows,
    shaded_images,
    small,
    start,
    summary,
    survivors,
    toy,
    train,
    wait_for,
)

pytestmark = pytest.mark.skipif(not loopback.is_available(), reason="needs a network namespace to run Ray in")

# Makes every Python process write down the hosts that it looks up or connects to.
WITNESS = """
import sys
def note(event, arguments):
    reaches_out = event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple)
    if reaches_out or event == "socket.getaddrinfo":
        with open({path!r}, "a") as file:
            print(arguments[0] if event == "socket.getaddrinfo" else arguments[1][0], file=file)
sys.addaudithook(note)
"""


def on_ray(folder, *words, **options):
    command = (*small(*words), "runtime=ray", f"hydra.run.dir={folder}")
    return start(*command, cwd=folder.parent, through=loopback.PREFIX, **options)


def worker_ids(process):
    while not (found := re.search(r"in the processes \[(.*)\]", line := process.stderr.readline())):
        assert line
    return [int(number) for number in found[1].split(",")]


def same_training(first, second):
    keys = "weights_sha256", "final_returns", "sync_bytes", "experience_bytes", "episodes", "episodes_restarted"
    return [summary(first)[key] for key in keys] == [summary(second)[key] for key in keys]


@pytest.mark.parametrize(
    "words", [("steps=700", *FAULTS), ("algo=ppo", "env=cartpole", "steps=2400")], ids=["td3", "ppo"]
)
def test_lockstep_equals_the_local_run_though_a_worker_is_killed(tmp_path, words):
    words, folder, hosts = (
        (*words, *SHIFTING, "workers=2", "checkpoint.every_steps=230"),
        tmp_path / "ray",
        tmp_path / "hosts",
    )
    (tmp_path / "sitecustomize.py").write_text(WITNESS.format(path=str(hosts)))
    process = on_ray(folder, *words, env=os.environ | {"PYTHONPATH": f"{TESTS}:{tmp_path}"})
    workers = worker_ids(process)
    family = psutil.Process(process.pid).children(recursive=True)
    assert set(workers) <= {member.pid for member in family}
    assert not [member for member in family if any(word.endswith("dashboard.py") for word in member.cmdline())]
    wait_for(lambda: has_trained(folder, int(compose.load(*small(*words)).steps * 0.4)), process)
    os.kill(workers[1], signal.SIGKILL)
    _, errors = process.communicate(timeout=240)
    assert process.returncode == 0, errors
    restarted = int(re.search(r"worker 1 died; it catches up from an anchor as process (\d+)", errors)[1])

    train(tmp_path / "local", *words)
    assert same_training(folder, tmp_path / "local")
    assert summary(folder)["worker_restarts"] == 1
    assert not survivors([*family, *([psutil.Process(restarted)] if psutil.pid_exists(restarted) else [])])
    assert set(hosts.read_text().split() if hosts.exists() else ()) <= {"127.0.0.1", "::1", "localhost", "None"}


def test_asynchronous_run_acts_on_older_weights_and_resumes_bit_for_bit(tmp_path):
    words = "algo=a2c", "env=cartpole", "workers=2", "sync.blocking=false", "steps=2400"
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    process = on_ray(broken, *words)
    wait_for(lambda: has_trained(broken, 200), process)
    family = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    process.communicate(timeout=240)
    assert (process.returncode, summary(broken)["status"], survivors(family)) == (143, "interrupted", [])
    assert gst_run(f"resume={broken}", cwd=tmp_path, through=loopback.PREFIX).returncode == 0

    on_ray(whole, *words).communicate(timeout=240)
    assert same_training(whole, broken)
    assert rows(whole, clocks=False) == rows(broken, clocks=False)
    assert summary(whole)["staleness"] == pytest.approx(1.1, abs=0.1)  # pruning publishes versions too


def test_impalas_workers_run_free_through_a_death_and_a_resume(tmp_path):
    """Every episode of the task has five steps and pays 5, so a step that is lost or repeated would show."""
    words, folder = ("algo=impala", *toy("Constant"), "steps=1e6", "checkpoint.every_steps=230"), tmp_path / "run"
    process = on_ray(folder, *words, "algo.queue_chunks=4", "gst.prune.window_episodes=1000")
    (worker,) = worker_ids(process)
    wait_for(lambda: has_trained(folder, 500), process)
    os.kill(worker, signal.SIGKILL)
    killed_at = int(rows(folder)[-1]["step"])
    wait_for(lambda: has_trained(folder, killed_at + 500), process)
    process.terminate()
    process.communicate(timeout=240)
    before = summary(folder)
    assert (before["status"], before["worker_restarts"], before["episodes_restarted"]) == ("interrupted", 1, 3)
    assert 0 < before["policy_lag"] <= before["policy_lag_max"]
    assert 0 < before["utilisation"] < 1

    result = gst_run(f"resume={folder}", f"steps={before['steps'] + 150}", cwd=tmp_path, through=loopback.PREFIX)
    assert result.returncode == 0, result.stderr
    after = summary(folder)
    assert (after["episodes"] - before["episodes"], after["episodes_restarted"]) == (30, 3)
    assert {row["episode_return"] for row in rows(folder)[1:]} == {"5.0"}


def test_no_process_outlives_a_learner_that_is_killed(tmp_path):
    words = "algo=supervised", shaded_images(tmp_path / "images"), "steps=1000"
    process = on_ray(tmp_path / "run", *words)
    wait_for(lambda: has_trained(tmp_path / "run", 2), process)
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    assert not survivors(family)
    process.communicate()
    train(tmp_path / "local", *words, "steps=2")
    assert rows(tmp_path / "run")[2]["loss"] == rows(tmp_path / "local")[2]["loss"]


def test_run_joins_a_cluster_of_two_nodes_and_uses_both(tmp_path):
    words, through = (
        ("algo=ppo", *toy("Counter"), "workers=2"),
        (*loopback.PREFIX, sys.executable, TESTS / "two_nodes.py"),
    )
    result = gst_run(*small(*words), "runtime=ray", "hydra.run.dir=ray", cwd=tmp_path, through=through)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-3:] == ["[1, 1]", "{'DEAD'}", str([0, 1] * 4)]
    train(tmp_path / "local", *words)
    assert same_training(tmp_path / "ray", tmp_path / "local")


def test_learners_own_weights_cannot_act_on_ray():
    with pytest.raises(InputError, match="runtime=ray needs a sync"):
        compose.load("runtime=ray", "sync=none")
