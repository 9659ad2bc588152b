import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gst_cli.algos import returns
from gst_cli.algos.base import Transition
from gst_cli.algos.dqn.frames import Layout
from gst_cli.algos.dqn.learner import EpsilonGreedy
from gst_cli.algos.dqn.replay import FrameReplay
from gst_cli.base.errors import InputError
from gst_cli.base.signals import StopRequest
from gst_cli.base.spaces import Spaces
from gst_cli.config import checks, compose
from gst_cli.tasks.control import ControlTask
from gst_cli.training import run
from harness import advance, experiment, small, summary, toy

CARTPOLE = "algo=dqn", "env=cartpole"
NUMBER = Spaces.of_choices((1,), 2, 0, images=False)


def replay_of(spaces, depth=1, capacity=100):
    return FrameReplay(capacity, Layout(spaces, depth), np.random.default_rng(0))


def step(now, following, reward=0.0, *flags, stream=0):
    flags = {"terminated": False, "truncated": False, "starts_episode": False} | dict.fromkeys(flags, True)
    now, following = np.ravel(now), np.ravel(following)
    return Transition(now, np.array(1), 99.0, following, stream=stream, learning_reward=reward, **flags)


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("truncated", [1 + 1 + 1 + 30 / 8, 2 + 2 + 2 + 40 / 8, 4 + 4 + 40 / 4, 8 + 40 / 2]),
        ("terminated", [1 + 1 + 1 + 30 / 8, 2 + 2 + 2, 4 + 4, 8]),
        ("life_lost", [1 + 1 + 1 + 30 / 8, 2 + 2 + 2, 4 + 4, 8]),
    ],
)
def test_three_step_double_targets_by_hand_bootstrap_only_at_a_time_limit(ending, expected):
    """States 0 to 4 pay 1, 2, 4 and 8, and γ = ½. The target network values the online one's choice at 10·s."""
    replay = replay_of(NUMBER)
    for state in range(4):
        replay.add(step(state, state + 1, 2.0**state, *[ending] * (state == 3)))
    replay.add(step(4, 5, 1000.0) if ending == "life_lost" else step(70, 71, 1000.0, "starts_episode"))
    batch = replay.batch(np.arange(1, 5), steps=3, gamma=0.5)
    online, target = np.tile([0.0, 1.0], (4, 1)), batch.following * [500, 10]
    assert batch.observations.ravel().tolist() == [0, 1, 2, 3]
    assert returns.double_q_target(batch.rewards, batch.discounts, online, target).tolist() == expected


def play(replay, shape, random, steps, streams, slides=1.0):
    """Stacks of three random frames. Gives each step by its reward, which is its number, with the next one's."""
    axis, stacks, log, last = 0 if shape[0] < shape[2] else 2, {}, {}, {}
    frame_shape = tuple(side // 3 if number == axis else side for number, side in enumerate(shape))
    for number in range(steps):
        stream, new = number % streams, list(random.integers(0, 256, (4, *frame_shape), np.uint8))
        starts, before = stream not in stacks, stacks.pop(stream, new[:1] * 3)
        after = [*before[1:], new[1]] if random.random() < slides else new[1:]
        flags = ["starts_episode"] * starts + ["truncated"] * (random.random() < 0.15)
        log[number] = [
            step(np.concatenate(before, axis), np.concatenate(after, axis), number, *flags, stream=stream),
            None,
        ]
        replay.add(log[number][0])
        if not starts:
            log[last[stream]][1] = number
        last[stream] = number
        if "truncated" not in flags:
            stacks[stream] = after
    return log


def assert_batches_are_from(replay, log):
    """With γ = 1/1024, a reward of two steps holds both their numbers."""
    batch = replay.sample(60, steps=2, gamma=2.0**-10)
    for observation, reward, following in zip(batch.observations, batch.rewards, batch.following, strict=True):
        first, second = int(reward), round(reward % 1 * 1024)
        assert second in (0, log[first][1])
        assert np.array_equal(observation, log[first][0].observation)
        assert np.array_equal(following, log[second or first][0].next_observation)
    return batch


@given(
    seed=st.integers(0, 1000),
    streams=st.integers(1, 3),
    spare=st.integers(0, 40),
    shape=st.sampled_from([(3, 7, 8), (7, 8, 6)]),
    slides=st.sampled_from([1.0, 0.5, 0.0]),
)
def test_stacks_come_back_whole_when_the_ring_wraps_and_when_they_do_not_slide(seed, streams, spare, shape, slides):
    replay = replay_of(Spaces.of_choices(shape, 2, 0, images=True), 3, capacity=18 * streams + spare)
    log = play(replay, shape, np.random.default_rng(seed), 120, streams, slides)
    batch = assert_batches_are_from(replay, log)
    assert [reward % 1 > 0 for reward in batch.rewards] == [log[int(n)][1] is not None for n in batch.rewards]


@pytest.mark.parametrize("lost", [(0, 75), (80, 90), (120, 200)])
def test_no_batch_shows_a_frame_that_a_damaged_checkpoint_lost(lost):
    replay = replay_of(Spaces.of_choices((3, 7, 8), 2, 0, images=True), 3, capacity=70)
    log = play(replay, (3, 7, 8), np.random.default_rng(0), 115, streams=2)
    assert 120 < replay.written < 145
    replay.forget(lost[0], min(lost[1], replay.written))
    for _ in range(10):
        assert_batches_are_from(replay, log)


def test_images_beside_numbers_are_kept_as_bytes():
    task = ControlTask("toys:Signpost-v0", {})
    replay, now, following = replay_of(task.spaces), task.reset(0), task.reset(1)
    replay.add(step(now, following))
    batch = replay.sample(1, steps=1, gamma=1)
    assert np.array_equal([*batch.observations, *batch.following], [now, following])
    assert (replay.columns["frame"][0].nbytes, replay.columns["numbers"][0].nbytes) == (36 * 36 + 36 * 40 * 3, 4)


def test_atari_step_takes_one_frame_of_the_ring_and_its_clipped_reward():
    words = "algo=dqn", "env=breakout", "env.id=ALE/SpaceInvaders-v5", "env.max_episode_steps=null"
    trial = experiment(*words, "algo.warmup_steps=1000", "algo.noise_hold_steps=1")
    steps = [trial.workers.collect() for _ in range(200)]
    for each in steps:
        trial.learner.update(each)
    ring = trial.learner.ring
    assert (ring.written, ring.columns["frame"][0].nbytes) == (201, 84 * 84)
    batch = ring.batch(np.arange(1, 201), steps=1, gamma=1)
    assert np.array_equal(batch.observations, [each.observation for each in steps])
    assert batch.rewards.tolist() == [each.reward > 0 for each in steps]
    assert max(each.reward for each in steps) > 1
    assert not trial.config.eval.sample


@pytest.mark.parametrize("task", [("env=cartpole",), toy("Lamps")], ids=["vectors", "pixels"])
def test_update_matches_autograd_with_a_huber_loss(task):
    words = "algo=dqn", *task, "algo.learning_rate=0.01", "algo.anneal_steps=0", "algo.max_grad_norm=0.05"
    trial = advance(experiment(*words, "algo.return_steps=3", "algo.gamma=0.99", "algo.update_every_steps=1"), 100)
    learner, random = trial.learner, torch.Generator().manual_seed(0)
    q, transition, learner.policy_updates = learner.trainees["actor"], trial.workers.collect(), 1
    for parameter in q.target.parameters():
        parameter += 0.03 * torch.randn(parameter.shape, generator=random)
    network, replay = copy.deepcopy(q.network), copy.deepcopy(learner.ring)
    replay.add(transition)
    batch = replay.sample(32, 3, 0.99)

    def values(of, observations):
        return of.layers[-1](of.features(observations, training=False))

    with torch.no_grad():
        best = values(network, batch.following).argmax(1, keepdim=True)
        ahead = values(q.target, batch.following).gather(1, best)[:, 0]
    taken = values(network, batch.observations).gather(1, torch.tensor(batch.actions)[:, None])[:, 0]
    loss = torch.nn.functional.huber_loss(taken, torch.tensor(batch.rewards) + torch.tensor(batch.discounts) * ahead)
    loss.backward()
    assert torch.nn.utils.clip_grad_norm_(network.parameters(), 0.05) > 0.05
    torch.optim.Adam(network.parameters(), 0.01, eps=1.5e-4).step()

    assert learner.update(transition)["value_loss"] == pytest.approx(loss.item(), rel=1e-4)
    torch.testing.assert_close(q.network.state_dict(), network.state_dict(), rtol=0, atol=1e-5)


def test_target_network_is_a_copy_from_every_third_update():
    trial = advance(experiment(*CARTPOLE, "algo.update_every_steps=1", "algo.target_every_updates=3"), 103)
    q = trial.learner.trainees["actor"]
    after_three = copy.deepcopy(q.network.state_dict())
    assert not torch.equal(q.target.layers[1].values, q.network.layers[1].values)
    advance(trial, 3)
    torch.testing.assert_close(q.target.state_dict(), after_three, rtol=0, atol=0)


def test_exploration_falls_evenly_and_holds_its_actions():
    class Greedy:
        def act(self, observations):
            return np.array([-1])

    def actions(*words):
        config = compose.load(*small(*CARTPOLE, "algo.warmup_steps=1000", "algo.epsilon_steps=1000", *words))
        explorer = EpsilonGreedy(config.algo, Spaces.of_choices((1,), 1000, 0, images=False), config.context, 0)
        return np.array([explorer.act(Greedy(), None)[0][0] for _ in range(3000)]).reshape(3, -1)

    assert (actions("algo.epsilon=0.2") >= 0).mean(axis=1) == pytest.approx([1, 0.6, 0.2], abs=0.04)
    mean_length = (1 + 1 / 2 + 1 / 3) / (1 + 1 / 4 + 1 / 9)
    changes = np.diff(actions("algo.noise_hold_steps=3")[0]) != 0
    assert changes.mean() == pytest.approx(1 / mean_length, abs=0.04)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["env=pendulum"], "needs one Discrete choice"),
        (["algo.stacked_frames=4"], "does not show a single image"),
        ([*toy("Lamps"), "algo.stacked_frames=2"], "images of 3 channels"),
        ([*toy("Lamps"), "algo.stacked_frames=3", "algo.buffer_size=17"], "at least 18"),
        ([*toy("Lamps"), "algo.buffer_size=1e12"], "set algo.buffer_size to"),
    ],
)
def test_what_cannot_work_is_refused(words, message):
    with pytest.raises(InputError, match=message):
        checks.check_feasible(compose.load(*small(*CARTPOLE, *words)))


def test_cartpole_is_solved_with_blocks_of_four(tmp_path):
    config = compose.load("env=cartpole", "algo=dqn", "recipe=classic", "steps=10000", "eval.every_steps=0")
    assert run.train(config, tmp_path, StopRequest()) >= 475
    assert summary(tmp_path)["block"] == 4
