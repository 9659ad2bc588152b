import itertools
import subprocess
import sys
import zlib

import gymnasium
import numpy as np
import pytest

from gst_cli.base.errors import InputError
from gst_cli.tasks.atari import Atari, is_game
from gst_cli.tasks.signals import LEARNING_REWARD, LIFE_LOST


def episode(env, seed):
    """Random play, one answer at a time."""
    yield zlib.crc32(env.reset(seed=seed)[0]), 0.0, False, False, {}
    actions, over = np.random.default_rng(seed), False
    while not over:
        observation, *rest = env.step(actions.integers(env.action_space.n))
        over = rest[1] or rest[2]
        yield zlib.crc32(observation), *rest


def play(env, seed, steps=None):
    return list(itertools.islice(episode(env, seed), steps))


def area_average(screen):
    height, width = screen.shape
    rows = np.repeat(screen, 84, axis=0).reshape(84, height, width).mean(1)
    return np.repeat(rows, 84, axis=1).reshape(84, 84, width).mean(2)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


class Rigged:
    """The real emulator, with some of its methods replaced."""

    def __init__(self, ale, **methods):
        self.ale = ale
        vars(self).update(methods)

    def __getattr__(self, name):
        return getattr(self.ale, name)


def test_games_are_told_from_other_tasks():
    games = ["ALE/Breakout-v5", "ale_py:ALE/Pong-v5", "PongNoFrameskip-v4", "Pong-v4", "MsPacman-v0", "ALE/Nothing-v5"]
    assert all(map(is_game, games))
    assert not any(map(is_game, ["CartPole-v1", "Ant-v4", "Nothing-v0", "toys:Pong-v4", "academy_corner"]))


@pytest.mark.parametrize("env_id", ["ale_py:ALE/Pong-v5", "PongNoFrameskip-v4", "Pong-v0"])
def test_every_spelling_gives_the_same_game(env_id):
    assert play(Atari(env_id), 0, 5) == play(Atari("ALE/Pong-v5"), 0, 5)


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("ALE/Brekout-v5", {}, "did you mean ALE/Breakout-v5"),
        ("ALE/mspacman-v5", {}, "did you mean ALE/MsPacman-v5"),
        ("ALE/Combat-v5", {}, "not an Atari game"),
        ("ALE/Pong-v5", {"sticky_actions": 25}, "such as 0.25"),
        ("ALE/Pong-v5", {"sticky_actions": "yes"}, "such as 0.25"),
        ("ALE/Pong-v5", {"max_episode_steps": 0}, "at least 1"),
    ],
)
def test_bad_input_is_refused_with_advice(env_id, options, message):
    with pytest.raises(InputError, match=message):
        Atari(env_id, **options)


# Freeway has no FIRE, and AirRaid has a taller screen.
@pytest.mark.parametrize(("game", "serves"), [("SpaceInvaders", True), ("Freeway", False), ("AirRaid", True)])
def test_observations_and_rewards_match_the_plain_emulator(game, serves):
    env = Atari(f"ALE/{game}-v5")
    plain = gymnasium.make(f"{game}NoFrameskip-v4", obs_type="grayscale")
    plain.reset(seed=0)
    assert env.action_space == plain.action_space

    def skip(action):
        screens, rewards, *_ = zip(*[plain.step(action) for _ in range(4)], strict=True)
        return area_average(np.maximum(*screens[2:])), sum(rewards)

    observation, _ = env.reset(seed=1)
    plain.unwrapped.ale.restoreState(env.ale.cloneState(include_rng=True))
    assert (observation == observation[0]).all()
    assert 1 <= env.ale.getEpisodeFrameNumber() - 4 * serves <= 30
    frames = list(observation)
    for action in np.random.default_rng(0).integers(env.action_space.n, size=60):
        observation, reward, *_ = env.step(action)
        frame, points = skip(action)
        frames.append(frame)
        assert observation in env.observation_space
        assert np.abs(observation - np.array(frames[-4:])).max() <= 0.5 + 1e-9
        assert reward == points


def test_frames_agree_with_opencv():
    import cv2  # late, since only this test needs it

    env = Atari("ALE/Pong-v5")
    noise = np.random.default_rng(0).integers(256, size=(210, 160), dtype=np.uint8)
    env.ale = Rigged(env.ale, getScreenGrayscale=lambda out: np.copyto(out, noise))
    expected = cv2.resize(noise, (84, 84), interpolation=cv2.INTER_AREA)
    assert np.abs(env.reset(seed=0)[0].astype(int) - expected).max() <= 1


def test_an_observation_is_not_overwritten():
    env = Atari("ALE/Pong-v5")
    observations = [env.reset(seed=0)[0], env.step(2)[0]]
    copies = np.array(observations)
    play(env, 1, 20)
    assert np.array_equal(observations, copies)


def test_the_reward_is_the_whole_games_raw_score():
    env = Atari("ALE/SpaceInvaders-v5")
    _, rewards, terminated, truncated, infos = zip(*play(env, 0)[1:], strict=True)
    digits = env.ale.getRAM()[[102, 104]]  # the score on the screen, in binary-coded decimal
    assert sum(rewards) == int(digits.tobytes().hex())
    assert max(rewards) > 1
    assert [info[LEARNING_REWARD] for info in infos] == np.sign(rewards).tolist()
    assert sum(info[LIFE_LOST] for info in infos) == 2  # the third life ends the game
    assert terminated[-1]
    assert not any(truncated)


def test_points_scored_while_serving_count():
    env = Atari("ALE/Breakout-v5")
    ale = env.ale
    env.ale = Rigged(ale, act=lambda code: ale.act(code) * 0 - 1)  # each frame costs a point
    env.reset(seed=0)
    steps = [env.step(0) for _ in range(60)]
    assert any(step[4][LIFE_LOST] for step in steps)
    assert sum(step[1] for step in steps) == -ale.getEpisodeFrameNumber()
    assert {step[4][LEARNING_REWARD] for step in steps} == {-1}


def test_breakout_ends_under_a_policy_that_never_fires():
    env = Atari("ALE/Breakout-v5", max_episode_steps=1000)
    env.reset(seed=0)
    lives_lost, terminated, truncated = 0, False, False
    while not (terminated or truncated):
        *_, terminated, truncated, info = env.step(0)
        lives_lost += info[LIFE_LOST]
    assert (lives_lost, terminated, truncated) == (4, True, False)


def test_every_episode_has_a_step_cap():
    assert Atari("ALE/Pong-v5").max_episode_steps == 27_000
    env = Atari("ALE/Pong-v5", max_episode_steps=3)
    for seed in range(2):
        assert [step[2:4] for step in play(env, seed)[1:]] == [(False, False), (False, False), (False, True)]


def test_a_game_that_ends_during_the_no_ops_is_reset_again():
    env = Atari("ALE/Breakout-v5")
    ale, resets = env.ale, []

    def reset_game():
        ale.reset_game()
        resets.append(None)
        while len(resets) == 1 and not ale.game_over():
            ale.act(1)

    env.ale = Rigged(ale, reset_game=reset_game)
    env.reset(seed=0)
    assert (len(resets), ale.lives(), env.step(0)[2]) == (2, 5, False)


# A snapshot alone does not restore Qbert or Tetris.
@pytest.mark.parametrize(
    ("game", "sticky"), [("Breakout", 0), ("Breakout", 0.25), ("Qbert", 0), ("Tetris", 0), ("Seaquest", 0.25)]
)
def test_an_episode_depends_on_its_seed_and_actions_alone(game, sticky):
    used, other = (Atari(f"ALE/{game}-v5", sticky_actions=sticky, max_episode_steps=300) for _ in range(2))
    expected = play(other, 1)
    assert play(used, 2) != expected
    play(used, 3, 33)
    disturbance = episode(other, 4)
    replayed = []
    for answer in episode(used, 1):
        replayed.append(answer)
        next(disturbance, None)
    assert replayed == expected


def test_sticky_actions_change_the_game():
    assert play(Atari("ALE/Pong-v5", sticky_actions=0.25), 0, 40) != play(Atari("ALE/Pong-v5"), 0, 40)


def test_a_new_process_replays_the_game_quietly_and_with_few_imports():
    result = python(
        "import sys, zlib\n"
        "from gst_cli.tasks.atari import Atari, is_game\n"
        "assert not is_game('CartPole-v1') and not is_game('Ant-v4') and 'ale_py' not in sys.modules\n"
        "env = Atari('ALE/Qbert-v5')\n"
        "env.reset(seed=5)\n"
        "print([zlib.crc32(env.step(step % 6)[0]) for step in range(200)])\n"
        "assert not {'torch', 'cv2'} & sys.modules.keys()"
    )
    env = Atari("ALE/Qbert-v5")
    play(env, 0, 100)
    env.reset(seed=5)
    assert result.stdout == f"{[zlib.crc32(env.step(step % 6)[0]) for step in range(200)]}\n"
    assert result.stderr == ""


def test_the_screen_can_be_filmed():
    env = Atari("ALE/Pong-v5", render_mode="rgb_array")
    env.reset(seed=0)
    assert env.render().shape == (210, 160, 3)
    assert env.metadata == {"render_modes": ["rgb_array"], "render_fps": 15}


def test_bare_name_is_a_game_before_and_after_the_games_are_registered():
    assert [is_game(name) for name in ("Pong", "Pong", "CartPole", "Nothing")] == [True, True, False, False]
