"""What A2C and PPO share: the networks, the rollout, normalisation, and one step down a policy gradient."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from gst_cli.algos import returns
from gst_cli.algos.base import Explorer, Losses, Transition
from gst_cli.algos.config import AlgoConfig, Context
from gst_cli.algos.distributions import Distribution, distribution
from gst_cli.algos.learner import ActorLearner
from gst_cli.algos.on_policy import networks
from gst_cli.algos.on_policy.config import OnPolicyConfig
from gst_cli.algos.on_policy.rollout import Rollout
from gst_cli.base import seeding
from gst_cli.base.seeding import Source
from gst_cli.base.spaces import Spaces
from gst_cli.base.state import Stateful
from gst_cli.compress.accounting import Workload
from gst_cli.compress.optim import Gradients, Optimizer, step_clipped
from gst_cli.compress.trainee import Trainee
from gst_cli.policy.actor import Actor, Spread
from gst_cli.policy.normalizer import CLIP, Normalizer, RunningMoments

_FIRST_POLICY_SCALE = 0.01  # of the last layer, so that the first policy is about the same everywhere
_VALUE_ROWS = 256  # at a time, which bounds the memory that images take


class Sampler(Explorer):
    """Draws actions from the acting copy, and says how likely that copy found them."""

    saved = ("_generator",)

    def __init__(self, config: AlgoConfig, spaces: Spaces, context: Context, worker: int) -> None:
        self._generator = seeding.generator(context.seed, Source.EXPLORATION, worker)

    def act(self, actor: Actor, observations: np.ndarray) -> tuple[np.ndarray, list[float]]:
        policy = distribution(actor, actor.outputs(observations))
        actions = policy.sample(self._generator)
        return actions, policy.log_prob(actions).tolist()


class RewardScaler(Stateful):
    """Divides rewards by the running deviation of each stream's discounted sum so far."""

    saved = ("_sums", "_moments")

    def __init__(self, streams: int, gamma: float) -> None:
        self._gamma = gamma
        self._sums = np.zeros(streams)
        self._moments = RunningMoments(1)

    def __call__(self, rewards: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Both are [time, streams]."""
        sums = np.empty(rewards.shape)
        for step in range(len(rewards)):
            sums[step] = self._gamma * self._sums + rewards[step]
            self._sums = sums[step] * ~ends[step]
        self._moments.add_batch(sums.reshape(-1, 1))
        return (rewards * self._moments.scale).clip(-CLIP, CLIP).astype(np.float32)


class Trace(NamedTuple):
    policy: Distribution
    values: np.ndarray
    pull_back: networks.Pullback


class ActorCritic(ActorLearner):
    """Learns from each full rollout. That is one policy update, however many steps the optimiser takes in it."""

    explorer = Sampler
    loss_names: tuple[str, ...] = ("policy_loss", "value_loss", "entropy")
    saved = ("policy_updates", "_order", "trainees", "rollout", "_moments", "_scaler")

    def __init__(
        self, config: OnPolicyConfig, spaces: Spaces, context: Context, optimizer: Callable[[nn.Module], Optimizer]
    ) -> None:
        self._shared, seed, workers = config, context.seed, context.workers
        kind = networks.Shared if spaces.shows_images else networks.Separate
        initial = torch.Generator().manual_seed(seeding.for_weights(seed))
        self._networks = kind(config, spaces, context, initial)
        body = self._networks.actor
        for parameter in body.layers[-1].parameters():
            parameter.detach().mul_(_FIRST_POLICY_SCALE)
        numbers = len(body.description.vector_columns) * config.normalize_observations
        normalizer = Normalizer(numbers) if numbers else None
        spread = None if spaces.discrete else Spread(spaces.action_size, config.initial_log_std)
        self.actor = Actor(body, normalizer, "categorical" if spaces.discrete else "gaussian", spread, spaces.choices)
        trained = {"actor": body, "critic": self._networks.critic, **({"spread": spread} if spread else {})}
        plans = {"actor": context.actor_plan, "critic": context.critic_plan}
        self.trainees = {
            name: Trainee(network.to(context.device), optimizer(network), plans.get(name))
            for name, network in trained.items()
        }
        self.rollout = Rollout(config.rollout_steps, config.envs * workers, spaces)
        self._moments = RunningMoments(numbers)
        self._scaler = RewardScaler(config.envs * workers, config.gamma)
        self._order = seeding.generator(seed, Source.REPLAY)
        self.policy_updates = 0

    def update(self, transition: Transition) -> Losses:
        rollout = self.rollout
        rollout.add(transition)
        if not rollout.is_full:
            return {}
        # The statistics change last, so that the learner sees the observations as the workers did. But an encoder would
        # magnify raw numbers, and the first policy is about the same whatever it sees.
        is_early = not self.policy_updates and any(own.numbers for own in self.actor.body.description.encoders)
        if is_early:
            self._add_to_statistics()
        losses = self._learn(self.actor.normalize(rollout.observations))
        if not is_early:
            self._add_to_statistics()
        rollout.clear()
        self.policy_updates += 1
        return dict(zip(self.loss_names, losses, strict=True))

    def _add_to_statistics(self) -> None:
        if self.actor.normalizer is not None:
            self._moments.add_batch(self.rollout.observations[:, self.actor.columns])
            self._moments.write_to(self.actor.normalizer)

    @abc.abstractmethod
    def _learn(self, observations: np.ndarray) -> list[float]:
        """From the full rollout, given its normalised observations. Gives the losses in the order of their names."""

    def _values(self, observations: np.ndarray) -> np.ndarray:
        starts = range(0, len(observations), _VALUE_ROWS)
        chunks = (self._networks.values(observations[start : start + _VALUE_ROWS]) for start in starts)
        return np.concatenate([np.empty(0, np.float32), *chunks])

    def _td_errors(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rollout's δ and its episodes' ends, as [time, streams]."""
        rollout, shape = self.rollout, self.rollout.shape
        tails = np.array(list(rollout.tails.values())).reshape(-1, rollout.observations.shape[1])
        following = rollout.next_values(values, self._values(self.actor.normalize(tails)))
        rewards, ends = rollout.rewards, rollout.ends.reshape(shape)
        if self._shared.normalize_rewards:
            rewards = self._scaler(rewards.reshape(shape), ends).ravel()
        errors = returns.td_errors(rewards, values, following, rollout.terminated, self._shared.gamma)
        return errors.reshape(shape), ends

    def _trace(self, observations: np.ndarray) -> Trace:
        outputs, values, pull_back = self._networks.trace(observations)
        return Trace(distribution(self.actor, outputs), values, pull_back)

    def _descend(self, trace: Trace, actions: np.ndarray, slopes: np.ndarray, targets: np.ndarray) -> list[float]:
        """One step down −mean(slopes·log π) + value_weight·mean((V − targets)²) − entropy_weight·H.

        Gives the mean squared error and the entropy.
        """
        config, rows, errors = self._shared, len(actions), trace.values - targets
        entropy, by_outputs, by_log_std = trace.policy.pull_back(actions, slopes / -rows, config.entropy_weight)
        gradients: list[Gradients] = [*trace.pull_back(by_outputs, 2 * config.value_weight / rows * errors)]
        if by_log_std is not None:
            gradients.append([by_log_std])
        optimizers = (trainee.optimizer for trainee in self.trainees.values())
        step_clipped(list(zip(optimizers, gradients, strict=True)), config.max_grad_norm)
        return [float(np.square(errors).sum()) / rows, entropy]

    def _workloads(self, rows: int, steps: float, valued: float) -> list[Workload]:
        """For `steps` of the optimiser on `rows` each, and `valued` such batches more that are only given values."""
        is_shared = isinstance(self._networks, networks.Shared)
        extra = ((self._networks.actor, valued * is_shared), (self._networks.critic, valued))
        return [Workload(network, rows, steps + more, steps, steps, target_updates=0) for network, more in extra]

    def _loaded(self) -> None:
        if self.actor.normalizer is not None:
            self._moments.write_to(self.actor.normalizer)
