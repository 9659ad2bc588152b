import copy

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Independent, Normal

from gst_cli.algos.distributions import distribution
from gst_cli.algos.on_policy.learner import RewardScaler
from gst_cli.base import seeding
from gst_cli.base.errors import RunError
from gst_cli.base.signals import StopRequest
from gst_cli.config import compose
from gst_cli.policy.actor import Actor, Spread
from gst_cli.training import run
from harness import advance, experiment, mlp, needs_cuda, needs_football, summary, toy, train

PLAIN = ("algo.normalize_observations=false", "algo.normalize_rewards=false")
TASKS = {"gaussian": ["env=hopper"], "categorical": ["env=cartpole"], "images": toy("Lamps")}


class Reference:
    """The learner's networks under autograd, with PyTorch's distributions and the returns summed one by one."""

    def __init__(self, learner, config):
        self.config = config
        self.networks = {name: copy.deepcopy(trainee.network) for name, trainee in learner.trainees.items()}
        self.parameters = [parameter for network in self.networks.values() for parameter in network.parameters()]

    def __call__(self, observations):
        actor, critic, inputs = self.networks["actor"], self.networks["critic"], torch.tensor(np.array(observations))
        if inputs.dtype == torch.uint8:
            inputs = inputs.view(-1, 36, 40, 3).permute(0, 3, 1, 2) / 255
            for module in list(actor)[:-1]:
                inputs = module(inputs)
            actor = actor.layers[-1]
        if "spread" not in self.networks:
            return Categorical(logits=actor(inputs)), critic(inputs)[:, 0]
        return Independent(Normal(actor(inputs), self.networks["spread"].log_std.exp()), 1), critic(inputs)[:, 0]

    @torch.no_grad()
    def advantages(self, steps, weights):
        values, following = self([s.observation for s in steps])[1], self([s.next_observation for s in steps])[1]
        result, gamma = torch.zeros(len(steps) + 3), self.config.gamma
        for n, step in reversed(list(enumerate(steps))):
            error = step.reward + gamma * following[n] * (not step.terminated) - values[n]
            goes_on = not (step.terminated or step.truncated)
            result[n] = weights[n] * (error + gamma * self.config.gae_lambda * goes_on * result[n + 3])
        return result[:-3], values + result[:-3]

    def gradients(self, policy_loss, policy, values, targets):
        losses = policy_loss, torch.nn.functional.mse_loss(values, targets), policy.entropy().mean()
        for parameter in self.parameters:
            parameter.grad = None
        (losses[0] + self.config.value_weight * losses[1] - self.config.entropy_weight * losses[2]).backward()
        for layer in (part for network in self.networks.values() for part in network.modules()):
            if getattr(layer, "mask", None) is not None:
                layer.values.grad *= layer.mask
        torch.nn.utils.clip_grad_norm_(self.parameters, self.config.max_grad_norm)
        return [loss.item() for loss in losses]

    def assert_same_as(self, learner, tolerance):
        for name, trainee in learner.trainees.items():
            wanted = self.networks[name].state_dict()
            torch.testing.assert_close(trainee.network.state_dict(), wanted, rtol=0, atol=tolerance)


def stale_rollout(algo, task, *words):
    """A pruned learner whose policy has moved away from its worker's, and a rollout from that worker."""
    pruned = "gst.prune.schedule=cubic", "gst.prune.start_step=0", "gst.prune.end_step=1", "gst.prune.max_sparsity=0.3"
    settings = "algo.entropy_weight=0.1", "algo.gae_lambda=0.8", "env.max_episode_steps=5", *pruned, *PLAIN, *words
    trial = experiment(f"algo={algo}", *TASKS[task], *settings)
    trial.progress.step = 1
    trial.compression.after_update(trial.progress, {})
    bias = trial.learner.actor.body.layers[-1].bias.detach()
    bias += torch.linspace(-0.3, 0.3, len(bias))
    steps = [trial.workers.collect() for _ in range(24)]
    taken = torch.tensor(np.array([step.action for step in steps])), torch.tensor([step.log_prob for step in steps])
    return trial.learner, Reference(trial.learner, trial.config.algo), steps, *taken


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("task", TASKS)
def test_a2c_matches_autograd_with_tensorflows_rmsprop(task, fast_path):
    words = "algo.learning_rate=0.5", f"fast_path={fast_path}"
    learner, reference, steps, actions, behaviour = stale_rollout("a2c", task, *words)
    policy, values = reference([step.observation for step in steps])
    ratios = (policy.log_prob(actions) - behaviour).exp().detach()
    assert ratios.min() < 0.9 < 1.1 < ratios.max()
    advantages, targets = reference.advantages(steps, ratios.clamp(max=1))
    expected = reference.gradients(-(advantages * policy.log_prob(actions)).mean(), policy, values, targets)
    for parameter in reference.parameters:
        parameter.data -= 0.5 * parameter.grad / (0.99 * 1 + 0.01 * parameter.grad**2 + 1e-5).sqrt()

    *quiet, losses = map(learner.update, steps)
    assert not any(quiet)
    assert list(losses.values()) == pytest.approx(expected, rel=1e-4)
    reference.assert_same_as(learner, 1e-6)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "annealing", [("algo.anneal_steps=0",), ("algo.anneal_steps=96", "algo.learning_rate=4e-3", "algo.clip=0.8")]
)
def test_ppo_matches_autograd(task, annealing):
    """After three of four rollouts, a quarter of the rate and the clip is left."""
    learner, reference, steps, actions, behaviour = stale_rollout("ppo", task, "algo.learning_rate=1e-3", *annealing)
    learner.policy_updates = 3
    advantages, targets = reference.advantages(steps, torch.ones(24))
    adam, order = torch.optim.Adam(reference.parameters, 1e-3, eps=1e-5), seeding.generator(0, seeding.Source.REPLAY)
    expected = []
    for chosen in (part for _ in range(2) for part in torch.tensor(order.permutation(24)).split(10)):
        policy, values = reference([steps[n].observation for n in chosen])
        ratio, gain = (policy.log_prob(actions[chosen]) - behaviour[chosen]).exp(), advantages[chosen]
        gain = (gain - gain.mean()) / (gain.std() + 1e-8)
        loss = -torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
        expected.append(reference.gradients(loss, policy, values, targets[chosen]))
        adam.step()

    *_, losses = map(learner.update, steps)
    assert losses.pop("clip_fraction") > 0
    assert list(losses.values()) == pytest.approx(np.mean(expected, axis=0), rel=1e-3)
    reference.assert_same_as(learner, 2e-5)


def test_samples_follow_the_stated_distributions():
    generator, outputs = np.random.default_rng(0), np.tile(np.log([0.1, 0.2, 0.7], dtype=np.float32), (20_000, 1))
    choices = distribution(Actor(mlp((1, 1), [None]), None, "categorical"), outputs + 5).sample(generator)
    assert np.bincount(choices) / 20_000 == pytest.approx([0.1, 0.2, 0.7], abs=0.01)
    actions = distribution(Actor(mlp((1, 1), [None]), None, "gaussian", Spread(3, np.log(0.5))), outputs).sample(
        generator
    )
    assert [*actions.mean(axis=0), *actions.std(axis=0)] == pytest.approx([*outputs[0], 0.5, 0.5, 0.5], abs=0.01)


def test_rewards_are_scaled_by_the_deviation_of_discounted_sums():
    scaler = RewardScaler(streams=1, gamma=0.5)
    scaler(np.array([[4.0], [2.0]]), np.array([[False], [False]]))
    scaled = scaler(np.array([[6.0], [1.0]]), np.array([[True], [False]]))
    assert scaled.ravel() == pytest.approx(np.array([6, 1]) / np.std([4, 4, 8, 1]))


def test_behaviour_probabilities_are_those_of_the_acting_copy():
    trial = advance(experiment("algo=a2c", "env=cartpole", "sync.every_updates=1000", "algo.learning_rate=0.1"), 240)
    step, actors = trial.workers.collect(), (trial.workers.members[0].actor, trial.learner.actor)
    logits = (torch.tensor(actor.outputs(step.observation[None])[0]) for actor in actors)
    of_worker, of_learner = (row.log_softmax(0)[int(step.action)].item() for row in logits)
    assert step.log_prob == pytest.approx(of_worker) != pytest.approx(of_learner, abs=1e-3)


def test_no_transition_of_a_vector_of_environments_links_two_episodes():
    trial = experiment("algo=ppo", *toy("Counter"), "workers=2")
    steps = [trial.workers.collect() for _ in range(6 * 12)]
    assert [step.stream for step in steps] == list(range(6)) * 12
    assert len({step.observation[0] for step in steps}) == 6 * 3
    for number, step in enumerate(steps):
        assert (step.next_observation - step.observation).tolist() == [0, 1]
        assert (step.observation[1], step.truncated) == (number // 6 % 5, number // 6 % 5 == 4)


@pytest.mark.parametrize(("ending", "value"), [("env.max_episode_steps=1", 2), ("+env.kwargs.terminate_at=1", 1)])
def test_only_termination_stops_bootstrapping(ending, value):
    words = "algo=ppo", *toy("Constant"), ending, *PLAIN, "algo.gamma=0.5", "algo.learning_rate=3e-3", "steps=2000"
    critic = advance(experiment(*words), 2000).learner.trainees["critic"].network
    assert critic.infer(np.zeros((1, 2), np.float32)).item() == pytest.approx(value, abs=0.05)


@pytest.mark.parametrize(("task", "best"), [("Counter", 30), ("Doors", 25), ("Lamps", 5)])
def test_ppo_finds_the_best_action_in_the_tasks_own_terms(tmp_path, task, best):
    words = "algo=ppo", *toy(task), "steps=1200", "algo.learning_rate=1e-3", "algo.gamma=0", "gst=circulant"
    assert train(tmp_path, *words)["final_return"] == pytest.approx(best, rel=0.03)


@pytest.mark.parametrize("algo", ["a2c", "ppo"])
def test_evaluating_more_often_changes_no_weight(tmp_path, algo):
    results = [train(tmp_path / str(n), f"algo={algo}", "env=cartpole", f"eval.every_steps={n}") for n in (0, 70)]
    assert results[0]["weights_sha256"] == results[1]["weights_sha256"]


@pytest.mark.parametrize("words", [["env=hopper", "workers=2"], toy("Lamps")])
def test_pulse_trains_as_a_full_sync_does(tmp_path, words):
    pulse, dense = (train(tmp_path / mode, "algo=a2c", *words, f"sync={mode}") for mode in ("pulse", "dense"))
    assert pulse["weights_sha256"] == dense["weights_sha256"]
    assert pulse["sync_bytes"] < dense["sync_bytes"]


@pytest.mark.parametrize("algo", ["a2c", "ppo"])
def test_nan_stops_the_run_at_its_step(tmp_path, algo):
    with pytest.raises(RunError, match="the reward is nan at step 31"):
        train(tmp_path, f"algo={algo}", *toy("Counter"), "+env.kwargs.nan_after=10")


def test_logs_and_pruning_see_whole_games_while_the_learner_sees_lives_and_clipped_rewards():
    words = "algo=a2c", "env=breakout", "env.id=ALE/SpaceInvaders-v5", "env.max_episode_steps=null", "algo.envs=1"
    trial = experiment(*words, "algo.rollout_steps=2000")
    while not trial.progress.episodes:
        trial.progress.advance(step := trial.workers.collect())
        trial.learner.update(step)
    rollout = trial.learner.rollout
    rewards = rollout.rewards[: rollout.filled]
    assert (rollout.terminated[: rollout.filled].sum(), set(rewards)) == (3, {0, 1})
    assert trial.progress.score.mean >= 5 * rewards.sum()  # the least that an invader is worth


def preset(folder, *words):
    run.train(compose.load(*words, "gst.block=4", "eval.every_steps=0"), folder, StopRequest())
    assert summary(folder)["block"] == 4
    return summary(folder)


@pytest.mark.parametrize("algo", ["a2c", "ppo"])
def test_cartpole_is_solved_with_blocks_of_four(tmp_path, algo):
    result = preset(tmp_path, "env=cartpole", f"algo={algo}")
    assert result["final_return"] >= 475
    assert result["sparsity"] > 0


@needs_football
def test_football_logs_goals_while_the_learner_sees_checkpoints(tmp_path):
    trial = advance(experiment("algo=ppo", "env=football", "algo.rollout_steps=100"), 60)
    assert trial.learner.rollout.rewards[:60].sum() > 2
    assert trial.progress.score.mean in (0, 1 / 3, 2 / 3, 1)


@needs_cuda
@pytest.mark.parametrize("task", TASKS)
def test_cuda_follows_the_cpu(task):
    trials = (experiment("algo=ppo", *TASKS[task], f"device={name}", "gst.s_shift=0") for name in ("cuda", "cpu"))
    on_gpu, on_cpu = (advance(trial, 24).learner.actor.state_dict() for trial in trials)
    torch.testing.assert_close(on_gpu, on_cpu, rtol=0, atol=5e-3, check_device=False)
