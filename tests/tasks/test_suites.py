"""ProcGen, DeepMind Control and ViZDoom, each against its own package."""

import contextlib
import itertools
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import suites
from gst_cli.base.errors import InputError
from gst_cli.config import compose
from gst_cli.nets import catalogue
from gst_cli.tasks import dmc, doom, procgen
from gst_cli.tasks.control import ControlTask
from harness import experiment, survivors

needs_procgen = suites.needs("envpool", "procgen")
needs_dmc = suites.needs("dm_control", "dmc")
needs_doom = suites.needs("vizdoom", "vizdoom")
ONE_ENV = "algo=ppo", "algo.envs=1", "algo.epochs=1", "env.max_episode_steps=12"


def episode(task, seed, steps, action=None):
    """The first observation and each step's outcome. Without an `action`, they are random."""
    random, first, outcomes = np.random.default_rng(seed), task.reset(seed), []
    while len(outcomes) < steps and not (outcomes and any(outcomes[-1][2:4])):
        outcomes.append(task.step(np.array(random.integers(task.spaces.action_size) if action is None else action)))
    return first, outcomes


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [("procgen", "envpool", "envpool"), ("dmc", "dm_control", "shimmy[dm-control]"), ("vizdoom", "vizdoom", "vizdoom")],
)
def test_missing_package_is_named_with_its_command(monkeypatch, name, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    procgen.load_engine.cache_clear()
    dmc._ids.cache_clear()
    with pytest.raises(InputError, match=rf"env={name} needs {re.escape(package)}; install it with: .* -m pip install"):
        compose.load(f"env={name}").env.make()


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("procgen/coinrn", {}, "did you mean procgen/coinrun"),
        ("procgen/maze", {"num_level": 3}, "did you mean num_levels"),
        ("procgen/maze", {"num_levels": -1}, "whole numbers from 0"),
        ("procgen/maze", {"start_level": 2**30 - 1}, "where the test levels begin"),
        ("procgen/maze", {"split": "valid"}, "choose train or test"),
        pytest.param("procgen/maze", {"distribution_mode": "extreme"}, "has easy, hard, memory", marks=needs_procgen),
        ("vizdoom/basik", {}, "did you mean vizdoom/basic"),
        ("vizdoom/basic", {"buttons": 2}, "choose one or any"),
        pytest.param("dm_control/walker-walk", {}, "did you mean dm_control/walker-walk-v0", marks=needs_dmc),
    ],
)
def test_bad_id_or_argument_says_what_works(env_id, options, message):
    with pytest.raises(InputError, match=message):
        ControlTask(env_id, options)


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        pytest.param(("env=procgen", *ONE_ENV), "impala", marks=needs_procgen),
        pytest.param(("env=vizdoom", "env.kwargs.buttons=any", *ONE_ENV), "nature", marks=needs_doom),
        pytest.param(("env=dmc", "algo=sac", "algo.warmup_steps=10"), "mlp", marks=needs_dmc),
    ],
)
def test_suite_trains_resumes_and_exports(tmp_path, monkeypatch, capsys, words, kind):
    monkeypatch.chdir(tmp_path)
    policy = suites.assert_resumes_scores_and_exports(tmp_path / "run", capsys, *words)
    assert catalogue.name_of(policy.architecture.network) == kind
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@needs_procgen
@pytest.mark.parametrize("game", procgen.GAMES)
def test_procgen_game_shows_what_envpool_does_whatever_came_before(game):
    task = ControlTask(f"procgen/{game}", {"split": "train", "start_level": 7, "num_levels": 1})
    episode(task, 0, 5)
    first, outcomes = episode(task, 1, 10, action=7)
    pool = procgen.load_engine().make_gymnasium(f"{game.title()}Easy-v0", start_level=7, num_levels=1)
    np.testing.assert_array_equal(first, pool.reset()[0][0].transpose(1, 2, 0).ravel())
    for outcome in outcomes:
        frames, rewards, ended, *_ = pool.step(np.array([7]))
        assert (outcome.reward, outcome.terminated) == (rewards[0], ended[0])
        assert ended[0] or (outcome.observation == frames[0].transpose(1, 2, 0).ravel()).all()


@needs_procgen
@pytest.mark.parametrize(("count", "distinct"), [(3, 3), (0, 20)])
def test_procgen_never_evaluates_on_a_training_level(count, distinct):
    def levels(task):
        return {task.env.reset(seed=seed)[1]["level"] for seed in range(20)}

    trial = experiment("env=procgen", *ONE_ENV, f"env.kwargs.num_levels={count}", "env.kwargs.start_level=5")
    trained, tested = levels(trial.workers.members[0]._tasks[0].task), levels(trial.setup._evaluation_task)
    assert (len(trained), len(tested)) == (distinct, 20)
    assert 5 <= min(trained) <= max(trained) < (5 + count if count else 2**30) <= min(tested)


@needs_procgen
def test_procgen_time_limit_truncates_and_does_not_show_the_next_episode():
    task = ControlTask("procgen/maze", {"split": "train", "num_levels": 1, "start_level": 5})
    first = task.reset(0)
    moved = next(action for action in (1, 3, 5, 7) if (task.step(np.array(action)).observation != first).any())
    task.reset(0)
    outcomes = [task.step(np.array(moved if step == 0 else 4)) for step in range(500)]
    assert [outcome[2:4] for outcome in outcomes[-2:]] == [(False, False), (False, True)]
    assert (outcomes[-1].observation != first).any()


@needs_dmc
def test_dmc_task_is_that_of_dm_control():
    task = ControlTask("dm_control/cartpole-swingup-v0", {})
    from dm_control import suite

    reference = suite.load("cartpole", "swingup", {"random": 3})
    task.reset(3), reference.reset()
    for _ in range(1000):
        ours, theirs = task.step(np.float32([0.5])), reference.step([0.5])
    np.testing.assert_allclose(ours.observation, np.concatenate(list(theirs.observation.values())), rtol=1e-6)
    assert ours[1:4] == (theirs.reward, False, True)


@needs_doom
def test_doom_pays_for_a_kill_truncates_at_its_limit_and_repeats_an_episode():
    with contextlib.closing(ControlTask("vizdoom/basic", {})) as task:
        _, idle = episode(task, 0, 100, action=0)
        assert (len(idle), sum(outcome.reward for outcome in idle), idle[-1][2:4]) == (75, -300, (False, True))
        first, played = next(
            both for seed in range(20) if (both := episode(task, seed, 20, action=3))[1][-1].terminated
        )
        assert played[-1].reward > 90
        assert not played[-1].truncated
        stacks = [seen.reshape(doom.STACK, -1) for seen in (first, *(outcome.observation for outcome in played))]
        assert all((later[:-1] == earlier[1:]).all() for earlier, later in itertools.pairwise(stacks))
        once, _, again = (episode(task, seed, 15)[1][-1].observation for seed in (1, 2, 1))
        np.testing.assert_array_equal(once, again)


PLAYER = """
import signal, sys
from gst_cli.tasks.doom import Doom
signal.signal(signal.SIGINT, lambda *_: None)
game = Doom("vizdoom/basic")
game.reset(seed=0)
for line in sys.stdin:
    print(game.step(0)[1], flush=True)
"""


@needs_doom
def test_doom_engine_outlives_ctrl_c_but_not_a_killed_run():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", PLAYER], **pipes) as player:
        for _ in range(3):
            print(file=player.stdin, flush=True)
            assert player.stdout.readline() == "-4.0\n"
            os.killpg(player.pid, signal.SIGINT)
        children = psutil.Process(player.pid).children()
        folder = next(Path(child.cwd()) for child in children if child.name() == "vizdoom")
        player.kill()
    assert not survivors(children)
    assert not folder.exists()
