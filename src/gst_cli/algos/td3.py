"""TD3 (Fujimoto et al., 2018): twin critics, a smoothed target policy and delayed actor updates."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gst_cli import seeding
from gst_cli.algos.base import Losses, Transition
from gst_cli.algos.replay import Batch, ReplayBuffer
from gst_cli.algos.returns import td_target
from gst_cli.compress.accounting import Workload
from gst_cli.compress.mlp import MLP, Coverage
from gst_cli.compress.optim import Adam
from gst_cli.compress.trainee import Trainee
from gst_cli.config.schema import TD3Config
from gst_cli.policy.actor import Actor
from gst_cli.policy.normalizer import Normalizer, RunningMoments
from gst_cli.seeding import Source
from gst_cli.spaces import Spaces


class TD3Explorer:
    """Uniform actions during the warm-up, then the actor's with Gaussian noise."""

    def __init__(self, config: TD3Config, spaces: Spaces, seed: int, worker: int, workers: int) -> None:
        self._config = config
        self._size = spaces.action_size
        self._generator = seeding.generator(seed, Source.EXPLORATION, worker)
        self._warmup_steps = len(range(worker, config.warmup_steps, workers))  # this worker's share
        self._steps = 0

    def act(self, actor: Actor, observations: np.ndarray) -> tuple[np.ndarray, None]:
        self._steps += 1
        shape = len(observations), self._size
        if self._steps <= self._warmup_steps:
            return self._generator.uniform(-1, 1, shape).astype(np.float32), None
        noise = self._generator.normal(0, self._config.exploration_noise, shape)
        return (actor.act(observations) + noise).clip(-1, 1).astype(np.float32), None

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps, "generator": self._generator.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps, self._generator.bit_generator.state = state["steps"], state["generator"]


class TD3:
    loss_names: tuple[str, ...] = ("critic_loss", "actor_loss")

    def __init__(
        self, config: TD3Config, spaces: Spaces, coverage: Coverage, seed: int, *, device: str, fast_path: bool
    ) -> None:
        self._config = config
        self._noise = seeding.generator(seed, Source.UPDATE)
        initial = torch.Generator().manual_seed(seeding.for_weights(seed))

        def trainee(inputs: int, outputs: int) -> Trainee[MLP]:
            sizes = (inputs, *config.hidden_sizes, outputs)
            network = MLP(sizes, coverage.structures(sizes), fast_path=fast_path, generator=initial).to(device)
            optimizer = Adam(network, config.learning_rate, weight_decay=config.weight_decay, fast_path=fast_path)
            return Trainee(network, optimizer, with_target=True)

        observations, actions = spaces.observation_size, spaces.action_size
        self._action_columns = slice(observations, observations + actions)
        self._policy = trainee(observations, actions)
        self._critics = [trainee(observations + actions, 1) for _ in range(2)]
        self.trainees = {"actor": self._policy, "critic1": self._critics[0], "critic2": self._critics[1]}
        normalizer = Normalizer(observations) if config.normalize_observations else None
        self.actor = Actor(self._policy.network, normalizer)
        self._moments = RunningMoments(observations)
        self.replay = ReplayBuffer(config.buffer_size, spaces, seeding.generator(seed, Source.REPLAY))
        self._steps = 0
        self.policy_updates = 0

    def published(self) -> tuple[dict[str, Tensor], bytes]:
        return self.actor.weights(), self.actor.architecture.encode()

    def update(self, transition: Transition) -> Losses:
        """One update for each step after the warm-up."""
        self.replay.add(transition)
        if self.actor.normalizer is not None:
            self._moments.add(transition.observation)
            self._moments.write_to(self.actor.normalizer)
        self._steps += 1
        if (updates := self._steps - self._config.warmup_steps) <= 0:
            return {}
        batch = self._sample()
        losses = {"critic_loss": self._update_critics(batch.now, self._critic_target(batch))}
        if updates % self._config.policy_delay == 0:
            losses["actor_loss"] = self._update_actor(batch.now)
        return losses

    def _sample(self) -> Batch:
        batch = self.replay.sample(self._config.batch_size)
        if self.actor.normalizer is not None:
            for rows in (batch.now, batch.following):
                observations = rows[:, : self._action_columns.start]
                observations[:] = self.actor.normalizer(observations)
        return batch

    def _critic_target(self, batch: Batch) -> np.ndarray:
        config = self._config
        action = np.tanh(self._policy.target.infer(batch.following))
        noise = config.target_noise * self._noise.standard_normal(action.shape, np.float32)
        action += noise.clip(-config.target_noise_clip, config.target_noise_clip)
        batch.following[:, self._action_columns] = action.clip(-1, 1)
        next_value = np.minimum(*(critic.target.infer(batch.following) for critic in self._critics))
        return td_target(batch.reward, next_value, batch.terminated, config.gamma)

    def _update_critics(self, inputs: np.ndarray, target: np.ndarray) -> float:
        """Each descends mean((Q(s, a) − target)²)."""
        loss = 0.0
        for critic in self._critics:  # one after the other, so that each one's activations are still in cache
            value, pullback = critic.network.trace(inputs)
            error = value - target
            critic.optimizer.step(pullback.to_weights(2 / len(error) * error))
            loss += float(np.square(error).sum()) / len(error)
        return loss

    def _update_actor(self, inputs: np.ndarray) -> float:
        """Descends −mean(Q₁(s, tanh(π(s))))."""
        columns = self._action_columns
        output, through_actor = self._policy.network.trace(inputs)
        inputs[:, columns] = action = np.tanh(output)  # the actor's pullback does not read these columns
        value, through_critic = self._critics[0].network.trace(inputs)
        by_action = through_critic.to_inputs(np.full_like(value, -1 / len(value)), range(columns.start, columns.stop))
        self._policy.optimizer.step(through_actor.to_weights(by_action * (1 - action * action)))
        for trainee in self.trainees.values():
            trainee.update_target(self._config.tau)
        self.policy_updates += 1
        return -float(value.sum()) / len(value)

    def workloads(self) -> list[Workload]:
        rows, delayed = self._config.batch_size, 1 / self._config.policy_delay
        first, second = (critic.network for critic in self._critics)
        return [
            Workload(self.actor.body, rows, 1 + delayed, backward=delayed, trained=delayed, target_updates=delayed),
            Workload(first, rows, 2 + delayed, backward=1 + delayed, trained=1, target_updates=delayed),
            Workload(second, rows, 2, backward=1, trained=1, target_updates=delayed),
        ]

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self._steps,
            "policy_updates": self.policy_updates,
            "noise": self._noise.bit_generator.state,
            "trainees": {name: trainee.state_dict() for name, trainee in self.trainees.items()},
            "replay": self.replay.state_dict(),
            "moments": self._moments.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps, self.policy_updates = state["steps"], state["policy_updates"]
        self._noise.bit_generator.state = state["noise"]
        for name, trainee in self.trainees.items():
            trainee.load_state_dict(state["trainees"][name])
        self.replay.load_state_dict(state["replay"])
        self._moments.load_state_dict(state["moments"])
        if self.actor.normalizer is not None:
            self._moments.write_to(self.actor.normalizer)
