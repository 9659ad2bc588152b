import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from gst_cli.algos.base import Transition
from gst_cli.algos.off_policy import diagnostics, values
from gst_cli.algos.off_policy.learner import annealed
from gst_cli.algos.off_policy.replay import ReplayBuffer
from gst_cli.base import seeding
from gst_cli.base.signals import StopRequest
from gst_cli.base.spaces import Spaces
from gst_cli.config import compose
from gst_cli.training import run
from harness import advance, experiment, mlp, needs_cuda, outcome, summary, toy, train


def step(reward, *, terminated=False, truncated=False, starts=False, stream=0):
    return Transition([0], [0], reward, [0], terminated, truncated, starts, stream)


class Reference:
    """TD3 and SAC on Hopper, under autograd and in double precision."""

    def __init__(self, learner, config):
        self.config, self.is_modern = config, config.network == "residual"
        trainees = [learner.trainees[name] for name in ("actor", "critic1", "critic2")]
        self.actor, *self.critics = self.networks = [copy.deepcopy(each.network).cpu().double() for each in trainees]
        self.targets = copy.deepcopy(self.critics)
        self.log_temperature = torch.tensor(math.log(getattr(config, "initial_temperature", 1)), requires_grad=True)
        groups = self.actor.parameters(), torch.nn.ModuleList(self.critics).parameters(), [self.log_temperature]
        self.adams = [torch.optim.Adam(group) for group in groups]
        self.generator, self.centres = seeding.generator(0, seeding.Source.UPDATE), torch.linspace(-5, 5, config.bins)

    def noise(self):
        return torch.from_numpy(self.generator.standard_normal((32, 3), np.float32))

    def act(self, outputs, deviation):
        if self.config.name == "td3":
            noise = self.scale * (deviation * self.noise()).clamp(-0.7, 0.7)
            noisy = outputs.tanh() + noise
            return noisy + (noisy.clamp(-1, 1) - noisy).detach(), 0
        mean, spread = outputs.chunk(2, 1)
        normal = Normal(mean, (-5 + 3.5 * (spread.tanh() + 1)).exp())
        action = (squash := TanhTransform(cache_size=1))(mean + normal.scale * self.noise())
        return action, TransformedDistribution(normal, squash).log_prob(action).sum(1, keepdim=True)

    def value(self, outputs):
        return outputs.softmax(1) @ self.centres.double()[:, None] if self.is_modern else outputs

    def descend(self, adam, loss, rate):
        adam.zero_grad()
        loss.backward()
        adam.param_groups[0]["lr"] = rate
        adam.step()
        for network in self.networks if self.is_modern else ():
            network.rescale()

    def update(self, number, batch, unit):
        config, temperature = self.config, self.log_temperature.exp().item()
        rate = config.learning_rate * (0.75 + 0.25 * math.cos(math.pi * (100 + number) / 200))
        self.scale = 3 - 2 * number / 10
        both, reward, goes_on = torch.tensor(batch.both).double(), torch.tensor(batch.reward) / unit, ~batch.terminated
        discount = 0.99 * torch.tensor(goes_on)
        with torch.no_grad():
            both[32:, 11:], log_prob = self.act(self.actor.eval()(both[32:, :11]), 0.6)
            first, second = (target.train()(both)[32:] for target in self.targets)
            lower = torch.where(self.value(first) <= self.value(second), first, second)
            if not config.pessimistic:  # the logits of an even mixture
                lower = (
                    torch.logaddexp(first.log_softmax(1), second.log_softmax(1))
                    if self.is_modern
                    else first.lerp(second, 0.5)
                )
            moved = reward + discount * ((self.centres if self.is_modern else lower) - temperature * log_prob)
            if self.is_modern:
                nearness = 1 - (moved.clamp(-5, 5)[..., None] - self.centres).abs() * (config.bins - 1) / 10
                moved = (lower.softmax(1)[..., None] * nearness.clamp(min=0)).sum(1)
        error = torch.nn.functional.cross_entropy if self.is_modern else torch.nn.functional.mse_loss
        losses = {"critic_loss": sum(error(critic.train()(both)[:32], moved) for critic in self.critics)}
        self.descend(self.adams[1], losses["critic_loss"], rate)
        if number % config.policy_delay == 0:
            outputs = self.actor.train()(both[:, :11])[:32]
            action, log_prob = self.act(outputs, 0.4)
            judged = (self.value(critic.eval()(torch.cat((both[:32, :11], action), 1))) for critic in self.critics)
            losses["actor_loss"] = (temperature * log_prob - torch.minimum(*judged)).mean()
            if config.name == "td3":
                losses["actor_loss"] += 0.01 * self.scale**2 * outputs.square().sum(1).mean()
            self.descend(self.adams[0], losses["actor_loss"], rate)
            if config.name == "sac":
                losses |= {"entropy": -log_prob.mean().detach(), "temperature": torch.tensor(temperature)}
                excess = losses["entropy"] - 3 * config.entropy_per_action
                self.descend(self.adams[2], self.log_temperature * excess, rate)
            for critic, target in zip(self.critics, self.targets, strict=True):
                for parameter, slow in zip(critic.parameters(), target.parameters(), strict=True):
                    slow.data = 0.9 * slow.data + 0.1 * parameter.data
        return {name: loss.item() for name, loss in losses.items()}


NOISY = "target_noise=0.6 actor_noise=0.4 saturation_penalty=0.01 initial_noise_scale=3 settle_steps=10"


@pytest.mark.parametrize("engine", ["fast_path=true", "fast_path=false", pytest.param("device=cuda", marks=needs_cuda)])
@pytest.mark.parametrize(
    ("algo", "words"),
    [
        ("td3", "recipe=modern gst=circulant"),
        ("sac", "recipe=modern gst=circulant"),
        ("sac", "recipe=classic gst=circulant"),
        ("td3", "recipe=modern gst=circulant algo.pessimistic=false"),
        # Tied, a gradient of exactly 0 rounds to 1e-8 in the transform, of which Adam's first step makes much.
        ("sac", "recipe=classic gst=dense algo.pessimistic=false"),
    ],
)
def test_updates_match_the_algorithm_written_with_autograd(algo, words, engine):
    keys = [f"algo.{word}" for word in ("tau=0.1", "anneal_steps=200", *NOISY.split() * (algo == "td3"))]
    trial = experiment("env=hopper", f"algo={algo}", *words.split(), engine, *keys)
    learner = advance(trial, 100).learner
    reference, replay = Reference(learner, trial.config.algo), copy.deepcopy(learner.ring)
    for number in range(1, 7):
        replay.add(experience := trial.workers.collect())
        losses = learner.update(experience)
        expected = reference.update(number, replay.sample(32), learner._values.unit)
        assert losses == pytest.approx(expected, rel=2e-4, abs=1e-5)
    ours = [*(learner.trainees[name].network for name in ("actor", "critic1", "critic2")), learner._critics[1].target]
    for network, theirs in zip(ours, [*reference.networks, reference.targets[1]], strict=True):
        torch.testing.assert_close(
            network.state_dict(), theirs.float().state_dict(), rtol=1e-4, atol=5e-5, check_device=False
        )


def test_projection_by_hand():
    """The bins are −5, 0 and 5. The first row's move to −1.5, 1 and 3.5, the second's past the end."""
    chances = np.float32([[0.5, 0.25, 0.25]] * 3)
    moved = values.project(chances, np.float32([1, 9, -4]), np.float32([0.5, 0.5, 0]))
    np.testing.assert_allclose(moved, [[0.15, 0.625, 0.225], [0, 0, 1], [0.8, 0.2, 0]], atol=1e-6)


@given(st.integers(2, 120), st.floats(0, 1), st.floats(-1, 1))
def test_projection_keeps_the_total_and_the_mean(bins, discount, share):
    chances, centres = np.random.default_rng(bins).dirichlet(np.ones(bins), 1), np.linspace(-5, 5, bins)
    reward = 5 * (1 - discount) * share
    (moved,) = values.project(np.float32(chances), np.float32([reward]), np.float32([discount]))
    assert moved.min() >= -1e-7
    assert (moved.sum(), moved @ centres) == pytest.approx((1, reward + discount * chances[0] @ centres), abs=1e-4)


def test_unit_of_reward_is_the_deviation_of_the_discounted_sum_unless_the_largest_would_not_fit():
    binned = values.Binned(11, 0.5)
    assert binned.unit == 1
    for each in (step(8, truncated=True), step(-6, stream=1), step(2, terminated=True), step(1), step(0, stream=1)):
        binned.observe(each)
    assert binned.unit == pytest.approx(np.std([8, -6, 6, 1, -3]))
    steady = values.Binned(11, 0)
    steady.observe(step(-20))
    assert steady.unit == 4


@pytest.mark.parametrize(("ending", "value"), [("env.max_episode_steps=1", 2), ("+env.kwargs.terminate_at=1", 1)])
def test_binned_critic_learns_a_known_value_in_the_tasks_own_units(ending, value):
    words = "algo.bins=51", "algo.gamma=0.5", "algo.tau=0.1", "algo.learning_rate=3e-3", "steps=700"
    learner = advance(experiment(*toy("Constant"), ending, *words), 700).learner
    chances = torch.from_numpy(learner.trainees["critic1"].network.infer(np.zeros((1, 3)))).softmax(1)
    assert (chances @ torch.linspace(-5, 5, 51)).item() * learner._values.unit == pytest.approx(value, abs=0.06)
    logged = [learner.metrics()[name] for name in ("value_predicted", "value_real")]
    np.testing.assert_allclose(logged, 1 if value == 1 else np.nan, atol=0.05)  # one step does not show a return of 2


def test_real_returns_follow_each_stream_and_are_known_only_where_little_lies_ahead():
    replay = ReplayBuffer(100, Spaces((1,), np.zeros(1), np.ones(1)), np.random.default_rng(0))
    for number in range(20):
        replay.add(step(1, starts=not number))
        replay.add(step(10, starts=not number, terminated=number == 19, stream=1))
    replay.add(step(1))
    _, returns = replay.recent_returns(0.5)  # of every eighth transition, newest first: all of the first stream
    np.testing.assert_allclose(returns, [np.nan, np.nan, *(2 - 2.0 ** (1 - n) for n in (9, 13, 17, 21))])
    for _ in range(7):
        replay.add(step(7, stream=2, starts=True, terminated=True))
    assert replay.recent_returns(0.5)[1][:3].tolist() == [7, 10, 10 * (2 - 2**-4)]


def test_dead_and_saturated_shares_by_hand():
    network = mlp((1, 4, 1), [None, None])
    network.layers[0].values.data.copy_(torch.tensor([1.0, -1, 1, 0]))
    network.layers[0].bias.data.copy_(torch.tensor([0.0, 0, -5, 0]))
    assert diagnostics.dead_share([network], np.float32([[1], [2]])) == 0.75
    assert diagnostics.dead_share([network], np.float32([[-1], [6]])) == 0.25
    assert diagnostics.saturated_share(np.array([[2.6, -2.7], [0, 9]])) == 0.5


def test_gradient_norm_is_that_of_the_steps_taken():
    trainee = experiment("gst=dense").learner.trainees["actor"]
    for _ in range(3):
        trainee.optimizer.step([torch.full_like(parameter, 2) for parameter in trainee.network.parameters()])
    assert diagnostics.gradient_norms({"actor": trainee})["gradient_actor.0"] == pytest.approx(2 * 96**0.5, rel=1e-4)


def test_rate_falls_to_half_and_stays():
    assert [annealed(4, step, 100) for step in (0, 50, 100, 999)] == pytest.approx([4, 3, 2, 2])
    assert annealed(4, 50, 0) == 4


def test_noise_is_held_for_n_steps_with_a_chance_of_one_over_n_squared():
    words = "algo.warmup_steps=0", "algo.noise_hold_steps=3", "sync=none"
    trial = experiment(*toy("Constant"), *words)
    actions = np.array([trial.workers.collect().action[0] for _ in range(6000)])
    lengths = np.diff(np.flatnonzero(np.diff(actions)))
    assert np.bincount(lengths)[1:] / len(lengths) == pytest.approx(np.array([36, 9, 4]) / 49, abs=0.02)
    assert actions.std() == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("algo", ["td3", "sac"])
def test_modern_run_is_the_same_under_patches_full_syncs_and_denser_logs(tmp_path, algo):
    words = f"algo={algo}", "recipe=modern", "steps=200"
    hashes = {
        train(tmp_path / str(number), *words, other)["weights_sha256"]
        for number, other in enumerate(("sync=pulse", "sync=dense", "log.every_steps=7", "sync=none"))
    }
    assert len(hashes) == 2  # the last acts in fp32
    assert outcome(tmp_path / "0")[3] == outcome(tmp_path / "1")[3] == outcome(tmp_path / "2")[3]


def test_stored_values_are_averaged_over_the_steps(tmp_path):
    """Half of each middle layer's 256 values go after step 100 of 400."""
    timetable = "schedule=cubic", "start_step=0", "end_step=100", "every_steps=500", "max_sparsity=0.5"
    words = "algo.hidden_sizes=[32,32]", "gst.layers.first=false", *(f"gst.prune.{word}" for word in timetable)
    whole = (4 * 32 + 256 + 32 + 33) + 2 * (5 * 32 + 256 + 32 + 33)
    assert train(tmp_path, *words)["stored_values_avg"] == whole - 0.75 * 3 * 128


@pytest.mark.parametrize("recipe", ["classic", "modern"])
def test_sac_solves_pendulum_with_blocks_of_four(tmp_path, recipe):
    """A random policy scores about −1200."""
    words = "env=pendulum", "algo=sac", f"recipe={recipe}", "steps=7000", "eval.every_steps=0", "algo.batch_size=64"
    run.train(compose.load(*words, "algo.hidden_sizes=[64,128]"), tmp_path, StopRequest())
    assert summary(tmp_path)["final_return"] > -250
    assert summary(tmp_path)["block"] == 4
