"""DQN (Mnih et al., 2015) with double, n-step targets. The network that acts is the one that gives the values."""

import numpy as np
import torch

from gst_cli.algos import returns
from gst_cli.algos.base import Explorer, Losses, Transition
from gst_cli.algos.config import Context, share_left
from gst_cli.algos.dqn.config import DQNConfig
from gst_cli.algos.dqn.replay import Batch, FrameReplay
from gst_cli.algos.learner import ActorLearner, build
from gst_cli.base import seeding
from gst_cli.base.seeding import Source
from gst_cli.base.spaces import Spaces
from gst_cli.compress.accounting import Workload
from gst_cli.compress.optim import Adam, step_clipped
from gst_cli.compress.trainee import Trainee
from gst_cli.policy.actor import Actor
from gst_cli.policy.normalizer import Normalizer, RunningMoments

_ADAM_EPSILON = 1.5e-4  # Rainbow's


class EpsilonGreedy(Explorer):
    """A random action is held for n steps with a chance that falls as 1/n² (Dabney et al., 2021)."""

    saved = ("_steps", "_generator", "_held_until", "_held")

    def __init__(self, config: DQNConfig, spaces: Spaces, context: Context, worker: int) -> None:
        self._config, self._workers, self._choices = config, context.workers, spaces.action_size
        self._generator = seeding.generator(context.seed, Source.EXPLORATION, worker)
        chances = np.arange(1, config.noise_hold_steps + 1) ** -2.0
        self._chances = chances / chances.sum()
        self._steps = self._held_until = self._held = 0

    def act(self, actor: Actor, observations: np.ndarray) -> tuple[np.ndarray, None]:
        self._steps += 1
        if self._steps > self._held_until:
            if self._generator.random() >= self._config.random_share(self._steps * self._workers):
                return actor.act(observations), None
            self._held = int(self._generator.integers(self._choices))
            self._held_until = self._steps + int(self._generator.choice(len(self._chances), p=self._chances))
        return np.array([self._held]), None


class DQN(ActorLearner):
    explorer = EpsilonGreedy
    loss_names = ("value_loss", "value_predicted")
    saved = ("_steps", "policy_updates", "trainees", "_replay", "_moments")

    def __init__(self, config: DQNConfig, spaces: Spaces, context: Context) -> None:
        self._config = config
        initial = torch.Generator().manual_seed(seeding.for_weights(context.seed))
        network = build(config.q_network(spaces), context.actor_plan, context, initial)
        optimizer = Adam(network, config.learning_rate, epsilon=_ADAM_EPSILON, fast_path=context.fast_path)
        self._q = Trainee(network, optimizer, context.actor_plan, with_target=True)
        self.trainees = {"actor": self._q}
        numbers = len(network.description.vector_columns) * config.normalizes(spaces)
        self.actor = Actor(network, Normalizer(numbers) if numbers else None, "categorical")
        self._moments = RunningMoments(numbers)
        layout, order = config.layout(spaces, context.env_id), seeding.generator(context.seed, Source.REPLAY)
        self._replay = FrameReplay(config.buffer_size, layout, order)
        self.ring = self._replay
        self._steps = self.policy_updates = 0

    def update(self, transition: Transition) -> Losses:
        config, q = self._config, self._q
        self._replay.add(transition)
        if self.actor.normalizer is not None:
            self._moments.add(transition.observation[self.actor.columns])
            self._moments.write_to(self.actor.normalizer)
        self._steps += 1
        if (trained := self._steps - config.warmup_steps) <= 0 or trained % config.update_every_steps:
            return {}
        if self.policy_updates % config.target_every_updates == 0:
            q.renew_target()
        q.optimizer.learning_rate = config.learning_rate * share_left(self._steps, config.anneal_steps)
        self.policy_updates += 1
        return self._learn(self._replay.sample(config.batch_size, config.return_steps, config.gamma))

    def _learn(self, batch: Batch) -> Losses:
        """One step down the mean Huber loss, whose slope is the error clipped to ±1."""
        q, rows = self._q, len(batch.actions)
        now, following = map(self.actor.normalize, (batch.observations, batch.following))
        next_values = q.network.infer(following), q.target.infer(following)
        targets = returns.double_q_target(batch.rewards, batch.discounts, *next_values)
        values, pullback = q.network.trace(now)
        taken = np.arange(rows), batch.actions
        errors = values[taken] - targets
        slopes, by_values = errors.clip(-1, 1), np.zeros_like(values)
        by_values[taken] = slopes / rows
        step_clipped([(q.optimizer, pullback.to_weights(by_values))], self._config.max_grad_norm)
        loss = float((slopes * (errors - slopes / 2)).sum()) / rows
        return {"value_loss": loss, "value_predicted": float(values[taken].sum()) / rows}

    def workloads(self) -> list[Workload]:
        return [Workload(self._q.network, self._config.batch_size, 3, 1, 1, 1 / self._config.target_every_updates)]

    def _loaded(self) -> None:
        if self.actor.normalizer is not None:
            self._moments.write_to(self.actor.normalizer)
