import copy

import numpy as np
import pytest
import torch

from gst_cli.algos.base import Transition
from gst_cli.algos.distributions import Categorical
from gst_cli.algos.on_policy.learner import Trace
from gst_cli.base.signals import StopRequest
from gst_cli.config import compose
from gst_cli.training import run
from harness import experiment, summary, toy

PLAIN = ("algo=impala", "algo.normalize_observations=false", "algo.normalize_rewards=false")


def step(now, following, reward, ratio, stream, *flags):
    """The learner finds both actions equally likely, which is `ratio` times what the worker did."""
    flags = {"terminated": False, "truncated": False, "starts_episode": False} | dict.fromkeys(flags, True)
    now, following, log_prob = np.float32([now, 0]), np.float32([following, 0]), np.log(0.5 / ratio)
    return Transition(now, 0, 99.0, following, stream=stream, log_prob=log_prob, learning_reward=reward, **flags)


@pytest.mark.parametrize(("ending", "second"), [("truncated", 1 + 20 / 2 - 4), ("terminated", 1 - 4)])
def test_targets_by_hand_through_an_episodes_end_and_two_workers_chunks(monkeypatch, ending, second):
    """V(s) is the observation's first number, and γ = ½."""
    shape = "algo.envs=1", "algo.rollout_steps=3", "algo.batch_chunks=2", "algo.gamma=0.5"
    learner, given = experiment(*PLAIN, *toy("Sign"), *shape).learner, {}
    monkeypatch.setattr(learner, "_values", lambda observations: observations[:, 0])
    monkeypatch.setattr(learner, "_trace", lambda rows: Trace(Categorical(np.zeros((6, 2))), rows[:, 0], None))
    monkeypatch.setattr(learner, "_descend", lambda _, __, a, v: given.update(advantages=a, targets=v) or [0, 0])
    steps = [
        step(2, 4, 1, 0.5, 1),
        step(4, 20, 1, 3.0, 1, ending),
        step(6, 16, 2, 1.0, 1, "starts_episode"),
        step(8, 8, 8, 1.0, 0, "starts_episode"),
        step(8, 4, 8, 0.5, 0),
        step(4, 12, 2, 2.0, 0),
    ]
    *_, losses = map(learner.update, steps)
    first_chunk = [0.5 * (1 + 4 / 2 - 2 + second / 2), second, 2 + 16 / 2 - 6]
    second_chunk = [8 + 8 / 2 - 8 + 2 / 2, 0.5 * (8 + 4 / 2 - 8 + 4 / 2), 2 + 12 / 2 - 4]
    assert given["advantages"] == pytest.approx([*first_chunk, *second_chunk])
    assert given["targets"] - given["advantages"] == pytest.approx([2, 4, 6, 8, 8, 4])
    assert losses["importance_weight"] == pytest.approx(5 / 6)


def test_first_step_is_rmsprops_on_the_summed_loss():
    """Episodes of one step that terminate have the advantage r − V."""
    words = *toy("Doors"), "+env.kwargs.terminate_at=1", "sync=none", "algo.max_grad_norm=1e9", "algo.learning_rate=0.1"
    trial = experiment(*PLAIN, *words, "algo.anneal_steps=96")
    learner, steps = trial.learner, [trial.workers.collect() for _ in range(24)]
    learner.policy_updates = 3  # of four, so a quarter of the rate is left
    actor, critic = (copy.deepcopy(trainee.network) for trainee in learner.trainees.values())
    observations = torch.tensor(np.array([each.observation for each in steps]))
    policy = torch.distributions.Categorical(logits=actor(observations))
    errors = torch.tensor([each.reward for each in steps]) - critic(observations)[:, 0]
    log_probs = policy.log_prob(torch.tensor([int(each.action) for each in steps]))
    (-errors.detach() * log_probs + 0.25 * errors**2 - 0.01 * policy.entropy()).sum().backward()
    for each in steps:
        learner.update(each)
    for before, trainee in zip((actor, critic), learner.trainees.values(), strict=True):
        for old, new in zip(before.parameters(), trainee.network.parameters(), strict=True):
            expected = old - 0.025 * old.grad / (0.99 + 0.01 * old.grad**2 + 0.01).sqrt()
            torch.testing.assert_close(new, expected, rtol=0, atol=1e-5)


def test_cartpole_is_solved_with_blocks_of_four_by_workers_that_lag(tmp_path):
    config = compose.load("env=cartpole", "algo=impala", "recipe=classic", "steps=20000", "eval.every_steps=0")
    assert run.train(config, tmp_path, StopRequest()) >= 475
    assert (summary(tmp_path)["block"], summary(tmp_path)["policy_lag_max"]) == (4, 3)
