"""An image classifier: cross-entropy, SGD with momentum, and a learning rate that falls tenfold at set steps."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gst_cli import seeding
from gst_cli.algos.base import Losses
from gst_cli.algos.distributions import Categorical
from gst_cli.compress.accounting import Workload
from gst_cli.compress.convnet import ConvNet
from gst_cli.compress.mlp import Coverage
from gst_cli.compress.optim import SGD
from gst_cli.compress.trainee import Trainee
from gst_cli.config.schema import SupervisedConfig
from gst_cli.policy.actor import Actor
from gst_cli.seeding import Source
from gst_cli.spaces import Spaces


class Examples(NamedTuple):
    """One optimiser step's worth. It ends no episode: its score is known only once the learner has seen it."""

    pixels: np.ndarray  # [batch, height × width × 3]
    labels: np.ndarray
    stream: int
    reward: float = 0.0
    starts_episode: bool = True
    terminated: bool = False
    truncated: bool = False

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + self.labels.nbytes


class Supervised:
    loss_names: tuple[str, ...] = ("loss", "accuracy")

    def __init__(
        self, config: SupervisedConfig, spaces: Spaces, coverage: Coverage, seed: int, *, device: str, fast_path: bool
    ) -> None:
        self._config = config
        initial = torch.Generator().manual_seed(seeding.for_weights(seed))
        layout = config.network, spaces.observation_shape, (*config.hidden_sizes, spaces.action_size)
        self._network = ConvNet.covering(coverage, *layout, fast_path=fast_path, generator=initial).to(device)
        rule = {"momentum": config.momentum, "weight_decay": config.weight_decay}
        self._optimizer = SGD(self._network, config.learning_rate, fast_path=fast_path, **rule)
        self.trainees: dict[str, Trainee] = {"classifier": Trainee(self._network, self._optimizer)}
        self.actor = Actor(self._network, None, "categorical")
        self._noise = seeding.generator(seed, Source.UPDATE)
        self.policy_updates = 0

    def published(self) -> tuple[dict[str, Tensor], bytes]:
        return self.actor.weights(), self.actor.architecture.encode()

    def update(self, examples: Examples) -> Losses:
        config, labels = self._config, examples.labels
        self._network.noise.manual_seed(seeding.draw_seed(self._noise))
        logits, pullback = self._network.trace(examples.pixels)
        guess = Categorical(logits)
        _, by_logits, _ = guess.pull_back(labels, np.full(len(labels), -1 / len(labels), np.float32), bonus=0)
        falls = sum(self.policy_updates >= step for step in config.decay_steps)
        self._optimizer.learning_rate = config.learning_rate * 0.1**falls
        self._optimizer.step(pullback.to_weights(by_logits))
        self.policy_updates += 1
        return {"loss": -float(guess.log_prob(labels).mean()), "accuracy": float((logits.argmax(1) == labels).mean())}

    def workloads(self) -> list[Workload]:
        return [Workload(self._network, self._config.batch_size, forward=1, backward=1, trained=1, target_updates=0)]

    def state_dict(self) -> dict[str, Any]:
        return {
            "policy_updates": self.policy_updates,
            "noise": self._noise.bit_generator.state,
            "classifier": self.trainees["classifier"].state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy_updates, self._noise.bit_generator.state = state["policy_updates"], state["noise"]
        self.trainees["classifier"].load_state_dict(state["classifier"])
