"""Learning from replay with twin critics. An algorithm adds how it acts in the next state, and its actor's loss."""

import abc
import math

import numpy as np
import torch

from gst_cli.algos.base import Losses, Transition
from gst_cli.algos.config import Context
from gst_cli.algos.learner import ActorLearner, build
from gst_cli.algos.off_policy import diagnostics
from gst_cli.algos.off_policy.config import OffPolicyConfig
from gst_cli.algos.off_policy.replay import Batch, ReplayBuffer
from gst_cli.algos.off_policy.twins import Twins
from gst_cli.algos.off_policy.values import Binned, Scalar, Values
from gst_cli.base import seeding
from gst_cli.base.seeding import Source
from gst_cli.base.spaces import Spaces
from gst_cli.compress.accounting import Workload
from gst_cli.compress.optim import Adam, Gradients
from gst_cli.compress.plan import Plan
from gst_cli.compress.trainee import Trainee
from gst_cli.nets.description import Description
from gst_cli.nets.network import Network, Pullback
from gst_cli.policy.actor import Actor, Head
from gst_cli.policy.normalizer import Normalizer, RunningMoments


def annealed(rate: float, step: int, anneal_steps: int) -> float:
    """Along half a cosine, to half the rate at `anneal_steps`. With none the rate stays."""
    return rate * (0.75 + 0.25 * math.cos(math.pi * min(step / anneal_steps, 1))) if anneal_steps else rate


class OffPolicy(ActorLearner):
    loss_names: tuple[str, ...] = ("critic_loss", "actor_loss")
    saved = ("_steps", "policy_updates", "_noise", "trainees", "_replay", "_moments", "_values")

    def __init__(
        self, config: OffPolicyConfig, spaces: Spaces, context: Context, *, head: Head, target_actor: bool, judges: int
    ) -> None:
        """The actor climbs the lowest value of the first `judges` critics."""
        self._shared = config
        self._noise = seeding.generator(context.seed, Source.UPDATE)
        initial, fast = torch.Generator().manual_seed(seeding.for_weights(context.seed)), context.fast_path

        def trainee(description: Description, plan: Plan, with_target: bool) -> Trainee[Network]:
            network = build(description, plan, context, initial)
            if config.is_normalised:
                network.rescale()
            optimizer = Adam(network, config.learning_rate, weight_decay=config.weight_decay, fast_path=fast)
            return Trainee(network, optimizer, plan, with_target=with_target)

        observations = spaces.observation_size
        self._actions = slice(observations, observations + spaces.action_size)  # a critic's columns
        self._policy = trainee(config.actor(spaces), context.actor_plan, target_actor or config.average_steps > 0)
        self._critics = [trainee(config.critic(spaces), context.critic_plan, True) for _ in range(2)]
        self._judges = self._critics[:judges]
        self._values: Values = Binned(config.bins, config.gamma) if config.bins > 1 else Scalar()
        self.trainees = {"actor": self._policy, "critic1": self._critics[0], "critic2": self._critics[1]}
        normalizer = Normalizer(observations) if config.normalize_observations else None
        self.actor = Actor(self._policy.network, normalizer, head)
        self._average = Actor(self._policy.target, normalizer, head) if config.average_steps else None
        self._next_policy = self._policy.target if target_actor else self._policy.network
        self._moments = RunningMoments(observations)
        self._replay = ReplayBuffer(config.buffer_size, spaces, seeding.generator(context.seed, Source.REPLAY))
        self.ring = self._replay
        self._twins = Twins(side_by_side=self._policy.network.runs_fast and torch.get_num_threads() > 1)
        self._steps = 0
        self.policy_updates = 0

    @property
    def acting(self) -> Actor:
        return self._average or self.actor

    @abc.abstractmethod
    def _next_action(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """From the target actor's outputs: the action to value, and a bonus on that value if there is one."""

    @abc.abstractmethod
    def _actor_loss(self, outputs: np.ndarray, inputs: np.ndarray) -> tuple[Losses, np.ndarray]:
        """And the gradient of `actor_loss` by the actor's outputs. `inputs` are for `_judge`."""

    def update(self, transition: Transition) -> Losses:
        """One update for each step after the warm-up."""
        config = self._shared
        self._replay.add(transition)
        self._values.observe(transition)
        if self.actor.normalizer is not None:
            self._moments.add(transition.observation)
            self._moments.write_to(self.actor.normalizer)
        self._steps += 1
        if (updates := self._steps - config.warmup_steps) <= 0:
            return {}
        for trainee in self.trainees.values():
            trainee.optimizer.learning_rate = annealed(config.learning_rate, self._steps, config.anneal_steps)
        with_actor = updates % config.policy_delay == 0
        batch = self._normalised(self._replay.sample(config.batch_size))
        target = self._critic_target(batch)
        losses = self._twins.each(lambda critic: self._update_critic(critic, batch, target, with_actor), self._critics)
        self.policy_updates += with_actor
        return {"critic_loss": sum(losses)} | (self._update_actor(batch) if with_actor else {})

    def _normalised(self, batch: Batch) -> Batch:
        if self.actor.normalizer is not None:
            observations = batch.both[:, : self._actions.start]
            observations[:] = self.actor.normalizer(observations)
        return batch

    def _critic_target(self, batch: Batch) -> np.ndarray:
        gamma, reward = self._shared.gamma, batch.reward / np.float32(self._values.unit)
        batch.following[:, self._actions], bonus = self._next_action(self._next_policy.infer(batch.following))
        if bonus is not None:
            reward += gamma * bonus * ~batch.terminated

        def value(critic: Trainee[Network]) -> tuple[np.ndarray, np.ndarray]:
            if self._shared.is_normalised:
                outputs = critic.target.infer(batch.both, training=True, rows=slice(len(reward), None))
            else:
                outputs = critic.target.infer(batch.following)
            return self._values.read_all(outputs)

        (first_value, first), (second_value, second) = self._twins.each(value, self._critics)
        if self._shared.pessimistic:
            following = np.where(first_value <= second_value, first, second)
        else:
            following = (first + second) / 2
        return self._values.target(following, reward, batch.terminated, gamma)

    def _trace(self, network: Network, batch: Batch) -> tuple[np.ndarray, Pullback]:
        """Over the present states. As in CrossQ, batch norm sees the following ones too, here and in the targets."""
        if self._shared.is_normalised:
            return network.trace(batch.both, rows=slice(len(batch.now)))
        return network.trace(batch.now)

    def _step(self, trainee: Trainee[Network], gradients: Gradients) -> None:
        trainee.optimizer.step(gradients)
        if self._shared.is_normalised:
            trainee.network.rescale()

    def _update_critic(self, critic: Trainee[Network], batch: Batch, target: np.ndarray, with_target: bool) -> float:
        outputs, pullback = self._trace(critic.network, batch)
        loss, by_outputs = self._values.loss(outputs, target)
        self._step(critic, pullback.to_weights(by_outputs))
        if with_target:
            critic.update_target(self._shared.tau)
        return loss

    def _update_actor(self, batch: Batch) -> Losses:
        outputs, pullback = self._trace(self._policy.network, batch)
        losses, by_outputs = self._actor_loss(outputs, batch.now)
        self._step(self._policy, pullback.to_weights(by_outputs))
        if steps := self._shared.average_steps:
            self._policy.update_target(min(self._shared.policy_delay / steps, 1), with_statistics=True)
        else:
            self._policy.update_target(self._shared.tau)
        return losses

    def _judge(self, inputs: np.ndarray, action: np.ndarray) -> tuple[float, np.ndarray]:
        """−mean(min Q(s, action)), and its gradient by the action."""
        inputs[:, self._actions] = action  # the actor's pullback does not read these columns

        def judged(critic: Trainee[Network]) -> tuple[np.ndarray, np.ndarray]:
            outputs, pullback = critic.network.trace(inputs, training=False)
            value, slope = self._values.read(outputs)
            return value, pullback.to_inputs(slope, range(self._actions.start, self._actions.stop))

        (value, slope), *others = self._twins.each(judged, self._judges)
        for other_value, other_slope in others:  # with running moments, a row's slope depends on that row alone
            value, slope = np.minimum(value, other_value), np.where(value <= other_value, slope, other_slope)
        return -float(value.sum()) / len(inputs), slope * np.float32(-1 / len(inputs))

    def metrics(self) -> dict[str, float]:
        figures = dict.fromkeys(("value_predicted", "value_real", "saturated_actions", "dead_units"), math.nan)
        rows, returns = self._replay.recent_returns(self._shared.gamma)
        if self.policy_updates and len(rows):
            batch, critic, known = (
                self._normalised(self._replay.batch(rows)),
                self._critics[0].network,
                ~np.isnan(returns),
            )
            if known.any():
                values = self._values.read_all(critic.infer(batch.now)[known])[0]
                figures["value_predicted"] = float(values.mean()) * self._values.unit
                figures["value_real"] = float(returns[known].mean())
            means = self._policy.network.infer(batch.now)[:, : self._actions.stop - self._actions.start]
            figures["saturated_actions"] = diagnostics.saturated_share(means)
            figures["dead_units"] = diagnostics.dead_share([self._policy.network, critic], batch.now)
        return figures | diagnostics.gradient_norms({name: self.trainees[name] for name in ("actor", "critic1")})

    def workloads(self) -> list[Workload]:
        rows, delayed = self._shared.batch_size, 1 / self._shared.policy_delay
        doubled = int(self._shared.is_normalised)  # passes that take the following states along
        actor, has_target = self._policy.network, self._policy.target is not self._policy.network
        works = [Workload(actor, rows, 1 + delayed, delayed, delayed, delayed * has_target, doubled * 3 * delayed)]
        for critic in self._critics:
            judged = delayed * (critic in self._judges)
            works.append(Workload(critic.network, rows, 2 + judged, 1 + judged, 1, delayed, doubled * 4))
        return works

    def _loaded(self) -> None:
        if self.actor.normalizer is not None:
            self._moments.write_to(self.actor.normalizer)
