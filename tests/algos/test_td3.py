import copy

import numpy as np
import pytest
import torch

from gst_cli.algos.returns import td_target
from gst_cli.base import seeding
from gst_cli.base.signals import StopRequest
from gst_cli.config import compose
from gst_cli.training import run
from harness import advance, experiment, needs_cuda, summary, toy


def test_td_target_by_hand():
    assert td_target(np.array([1.0, 2.0]), np.array([10.0, np.inf]), np.array([False, True]), 0.5).tolist() == [6, 2]


@pytest.mark.parametrize("fast_path", [True, False])
def test_updates_match_td3_written_with_autograd(fast_path):
    trial = experiment("env=hopper", "gst=circulant", "algo.target_noise=0.6", "algo.tau=0.1", f"fast_path={fast_path}")
    learner, config = advance(trial, 100).learner, trial.config.algo
    networks = [copy.deepcopy(trainee.network) for trainee in learner.trainees.values()]
    (actor, *critics), (target_actor, *target_critics) = networks, (targets := copy.deepcopy(networks))
    actor_adam = torch.optim.Adam(actor.parameters(), config.learning_rate)
    critic_adam = torch.optim.Adam([*critics[0].parameters(), *critics[1].parameters()], config.learning_rate)
    replay, noise = copy.deepcopy(learner.ring), seeding.generator(0, seeding.Source.UPDATE)

    for update in range(1, 7):
        experience = trial.workers.collect()
        losses = learner.update(experience)
        replay.add(experience)
        both, reward, terminated = map(torch.from_numpy, replay.sample(32))
        now, following = both.chunk(2)
        observation, following = now[:, :11], following[:, :11]
        with torch.no_grad():
            smoothing = (0.6 * torch.from_numpy(noise.standard_normal((32, 3), np.float32))).clamp(-0.5, 0.5)
            inputs = torch.cat((following, (target_actor(following).tanh() + smoothing).clamp(-1, 1)), 1)
            wanted = reward + 0.99 * ~terminated * torch.minimum(*(critic(inputs) for critic in target_critics))
        loss = sum(torch.nn.functional.mse_loss(critic(now), wanted) for critic in critics)
        critic_adam.zero_grad()
        loss.backward()
        critic_adam.step()
        expected = {"critic_loss": loss.item()}
        if update % 2 == 0:
            loss = -critics[0](torch.cat((observation, actor(observation).tanh()), 1)).mean()
            actor_adam.zero_grad()
            loss.backward()
            actor_adam.step()
            expected["actor_loss"] = loss.item()
            for network, target in zip(networks, targets, strict=True):
                for parameter, slow in zip(network.parameters(), target.parameters(), strict=True):
                    slow.data = 0.9 * slow.data + 0.1 * parameter.data
        assert losses == pytest.approx(expected, rel=1e-4)
    for trainee, network, target in zip(learner.trainees.values(), networks, targets, strict=True):
        torch.testing.assert_close(trainee.network.state_dict(), network.state_dict(), rtol=0, atol=1e-5)
        torch.testing.assert_close(trainee.target.state_dict(), target.state_dict(), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("ending", "value"), [("env.max_episode_steps=1", 2), ("+env.kwargs.terminate_at=1", 1)])
def test_only_termination_stops_bootstrapping(ending, value):
    trial = experiment(
        *toy("Constant"), ending, "steps=1000", "algo.gamma=0.5", "algo.tau=0.1", "algo.learning_rate=3e-3"
    )
    critic = advance(trial, 1000).learner.trainees["critic1"].network
    assert critic.infer(np.zeros((1, 3))).item() == pytest.approx(value, abs=0.05)


def test_no_transition_links_two_episodes_and_each_keeps_its_last_observation():
    batch = advance(experiment(*toy("Counter"), "algo.buffer_size=37"), 100).learner.ring.sample(500)
    assert (batch.following[:, 0] == batch.now[:, 0]).all()
    assert (batch.following[:, 1] == batch.now[:, 1] + 1).all()
    assert set(batch.following[:, 1]) == {1, 2, 3, 4, 5}
    assert not batch.terminated.any()


def test_actions_and_noise_are_scaled_to_the_bounds_once():
    """The task pays the action that it gets, in [2, 6]."""
    trial = experiment(*toy("Counter"), "algo.warmup_steps=1000", "sync=none")
    last = trial.learner.actor.body.layers[-1]
    last.values.data.zero_()
    last.bias.data.fill_(np.arctanh(0.5))
    steps = [trial.workers.collect() for _ in range(3000)]
    unit, paid = np.array([(step.action[0], step.reward) for step in steps]).T
    np.testing.assert_allclose(paid, 4 + 2 * unit, atol=1e-6)
    assert (paid[:1000].min(), paid[:1000].max()) == pytest.approx((2, 6), abs=0.03)
    assert (paid[1000:].mean(), paid[1000:].std()) == pytest.approx((5, 0.2), abs=0.015)


def test_normaliser_reaches_the_worker_unrounded():
    trial = experiment(*toy("Counter"), "algo.normalize_observations=true")
    advance(trial, 200)
    acting = trial.workers.members[0].actor.normalizer
    assert (acting.mean[1].item(), acting.scale[1].item()) == pytest.approx((2, 2**-0.5))  # of 0, 1, 2, 3 and 4
    torch.testing.assert_close(acting.state_dict(), trial.learner.actor.normalizer.state_dict(), rtol=0, atol=0)


def test_pendulum_is_solved_with_blocks_of_four(tmp_path):
    """A random policy scores about −1200."""
    run.train(
        compose.load("env=pendulum", "gst.block=4", "steps=10_000", "eval.every_steps=0"), tmp_path, StopRequest()
    )
    result = summary(tmp_path)
    assert result["final_return"] > -250
    assert result["block"] == 4
    assert result["sparsity"] > 0


@needs_cuda
def test_cuda_follows_the_cpu():
    learners = [advance(experiment(f"device={name}", "gst.s_shift=0"), 110).learner for name in ("cuda", "cpu")]
    on_gpu, on_cpu = (learner.actor.state_dict() for learner in learners)
    torch.testing.assert_close(on_gpu, on_cpu, rtol=0, atol=1e-3, check_device=False)
