import importlib.util
import itertools
import logging
import os
import subprocess
import sys
import zlib

import numpy as np
import pytest

from gst_cli.base.errors import InputError
from gst_cli.tasks.football import Football, is_scenario, load_engine
from gst_cli.tasks.signals import LEARNING_REWARD

needs_engine = pytest.mark.skipif(
    importlib.util.find_spec("gfootball") is None, reason="gfootball is not installed; run scripts/install-football"
)
IDLE, RIGHT, SHOT = 0, 5, 12


def episode(env, seed, actions=None):
    """One answer at a time; the play is random unless actions are given."""
    yield zlib.crc32(env.reset(seed=seed)[0]), 0.0, False, False, {}
    for action in actions or np.random.default_rng(seed).integers(19, size=40):
        observation, *rest = env.step(action)
        yield zlib.crc32(observation), *rest
        if rest[1] or rest[2]:
            return


def test_scenarios_are_told_from_other_tasks():
    assert is_scenario("academy_corner")
    assert not is_scenario("CartPole-v1")


@pytest.mark.parametrize(("folder", "argument"), [(".venv", ""), ("my env", " '{}'")])
def test_a_missing_engine_gives_the_command_that_installs_it(folder, argument, tmp_path, monkeypatch):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/install-football").touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path / folder))
    monkeypatch.setattr(sys, "executable", str(tmp_path / folder / "bin/python"))
    monkeypatch.setitem(sys.modules, "gfootball.env", None)
    load_engine.cache_clear()
    with pytest.raises(InputError) as refusal:
        Football("academy_corner")
    assert str(refusal.value).endswith(": scripts/install-football" + argument.format(sys.executable))
    assert "gym" not in sys.modules


@needs_engine
@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("academy_korner", {}, "did you mean academy_corner"),
        ("academy_corner", {"observation": "minmap"}, "did you mean minimap"),
        ("academy_corner", {"checkpoints": "flase"}, "did you mean false"),
        ("academy_corner", {"max_episode_steps": 0}, "at least 1"),
    ],
)
def test_bad_input_is_refused_with_advice(scenario, options, message):
    with pytest.raises(InputError, match=message):
        Football(scenario, **options)


@needs_engine
def test_all_eleven_scenarios_play():
    scenarios = list(filter(is_scenario, load_engine().scenario_builder.all_scenarios()))
    assert len(scenarios) == 11
    for scenario in scenarios:
        with Football(scenario) as env:
            assert env.reset(seed=2**63)[0] in env.observation_space
            assert env.step(18)[0] in env.observation_space
            assert env.max_episode_steps == (3000 if "lazy" in scenario else 400)


@needs_engine
@pytest.mark.parametrize(
    ("scenario", "observation", "actions", "goals"),
    [
        ("academy_empty_goal", "simple115", [RIGHT] * 400, 1),
        ("academy_empty_goal_close", "minimap", [RIGHT, SHOT] * 200, 1),
        ("academy_3_vs_1_with_keeper", "minimap", [RIGHT] * 400, 0),
        ("academy_counterattack_easy", "simple115", list(range(19)) * 21, 0),
    ],
)
def test_observations_and_rewards_match_gfootballs_wrappers(scenario, observation, actions, goals):
    engine, wrappers = load_engine(), load_engine().wrappers
    with Football(scenario, observation=observation) as env:
        ours = list(episode(env, 0, actions))
        seeds = {key: env._config[key] for key in ("game_engine_random_seed", "reverse_team_processing")}
    with engine.football_env.FootballEnv(engine.config.Config({"level": scenario, **seeds})) as plain:
        checkpoints = wrappers.CheckpointRewardWrapper(plain)
        is_map = observation == "minimap"
        converter = wrappers.SMMWrapper(plain) if is_map else wrappers.Simple115StateWrapper(plain, True)
        frames = [converter.observation(checkpoints.reset())[0]] * 4

        def digest():
            return zlib.crc32(np.concatenate(frames[-4:], axis=-1) if is_map else frames[-1])

        assert ours[0][0] == digest()
        for action, (seen, reward, terminated, _, info) in zip(actions, ours[1:], strict=False):
            state, score, done, _ = plain.step(action)
            frames.append(converter.observation(state)[0])
            assert (seen, reward, terminated) == (digest(), score[0], done)
            assert info[LEARNING_REWARD] == pytest.approx(checkpoints.reward(score)[0], abs=1e-6)
    assert done
    assert sum(step[1] for step in ours) == goals


@needs_engine
def test_without_checkpoints_the_learner_gets_goals_only():
    with Football("academy_empty_goal_close", checkpoints=False) as env:
        rewards = [step[4][LEARNING_REWARD] for step in list(episode(env, 0, [RIGHT] * 400))[1:]]
    assert rewards == [0] * (len(rewards) - 1) + [1]


@needs_engine
@pytest.mark.parametrize(("limit", "steps"), [(None, 400), (3, 3)])
def test_running_out_of_time_is_truncation(limit, steps):
    with Football("academy_pass_and_shoot_with_keeper", max_episode_steps=limit) as env:
        ends = [step[2:4] for step in episode(env, 0, [IDLE] * 500)]
    assert ends == [(False, False)] * steps + [(False, True)]


@needs_engine
def test_a_goal_on_the_last_step_is_termination():
    with Football("academy_empty_goal_close") as env:
        expected = list(episode(env, 0, [RIGHT] * 400))
    with Football("academy_empty_goal_close", max_episode_steps=len(expected) - 1) as env:
        assert list(episode(env, 0, [RIGHT] * 400))[-1][1:4] == (1, True, False)


@needs_engine
@pytest.mark.parametrize(
    ("scenario", "observation"),
    [("academy_3_vs_1_with_keeper", "simple115"), ("academy_corner", "simple115"), ("academy_run_to_score", "minimap")],
)
def test_an_episode_depends_on_its_seed_and_actions_alone(scenario, observation):
    with Football(scenario, observation=observation) as used, Football(scenario, observation=observation) as other:
        expected = list(episode(other, 1))
        list(episode(used, 2))
        list(episode(used, 3, [RIGHT, 13, 17, SHOT]))  # leaves buttons held
        disturbance = itertools.chain.from_iterable(episode(other, seed) for seed in itertools.count(4))
        assert [answer for answer, _ in zip(episode(used, 1), disturbance, strict=False)] == expected


@needs_engine
def test_the_seed_reaches_the_engine():
    with Football("academy_3_vs_1_with_keeper") as env:
        endings = {list(episode(env, seed, [RIGHT, SHOT] * 10))[-1][0] for seed in range(4)}
    assert len(endings) == 4  # more than the two orders of the teams could give


@needs_engine
def test_a_new_process_replays_the_episode_and_leaves_no_trace(tmp_path):
    code = (
        "import logging, os, sys, zlib, gymnasium\n"
        "from gst_cli.tasks.football import Football\n"
        "assert 'gfootball' not in sys.modules\n"
        "tasks = set(gymnasium.registry)\n"
        "env = Football('academy_3_vs_1_with_keeper')\n"
        "seen, over = [zlib.crc32(env.reset(seed=5)[0])], False\n"
        "while not over:\n"
        "    observation, _, over, *_ = env.step(len(seen) % 19)\n"
        "    seen.append(zlib.crc32(observation))\n"
        "print(seen)\n"
        "assert not {'torch', 'gym', 'gym.envs.registration'} & sys.modules.keys()\n"
        "assert set(gymnasium.registry) == tasks and not logging.root.handlers\n"
        "assert 'MESA_GL_VERSION_OVERRIDE' not in os.environ"
    )
    variables = {key: value for key, value in os.environ.items() if "DISPLAY" not in key and "MESA" not in key}
    result = subprocess.run(
        [sys.executable, "-c", code],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=variables | {"TMPDIR": str(tmp_path)},
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert not list(tmp_path.iterdir())
    with Football("academy_corner") as earlier:  # the next task inherits its engine
        list(episode(earlier, 0, [RIGHT, SHOT] * 5))
    with Football("academy_3_vs_1_with_keeper") as env:
        expected = [step[0] for step in episode(env, 5, [step % 19 for step in range(1, 400)])]
    assert result.stdout == f"{expected}\n"


@needs_engine
def test_an_episode_logs_nothing(caplog):
    with caplog.at_level(logging.DEBUG), Football("academy_empty_goal_close") as env:
        list(episode(env, 0, [RIGHT] * 400))
    assert not caplog.records


@needs_engine
def test_the_pitch_can_be_filmed():
    with Football("academy_empty_goal_close", render_mode="rgb_array") as env:
        first, *_, last = [env.render() for _ in episode(env, 0, [RIGHT] * 5)]
    assert (first.shape, first.dtype) == ((416, 640, 3), np.uint8)
    assert (first != last).any()
