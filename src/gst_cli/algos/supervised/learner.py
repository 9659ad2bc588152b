"""An image classifier: cross-entropy, SGD with momentum, and a learning rate that falls tenfold at set steps."""

from typing import Any, NamedTuple

import numpy as np
import torch

from gst_cli.algos.base import Losses
from gst_cli.algos.config import Context
from gst_cli.algos.distributions import Categorical
from gst_cli.algos.learner import ActorLearner
from gst_cli.algos.supervised.config import SupervisedConfig
from gst_cli.base import seeding
from gst_cli.base.seeding import Source
from gst_cli.base.spaces import Spaces
from gst_cli.compress.accounting import Workload
from gst_cli.compress.optim import SGD
from gst_cli.compress.trainee import Trainee
from gst_cli.nets.network import Network
from gst_cli.policy.actor import Actor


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
    def flaw(self) -> None:
        return None

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + self.labels.nbytes


class Supervised(ActorLearner):
    loss_names: tuple[str, ...] = ("loss", "accuracy")

    def __init__(self, config: SupervisedConfig, spaces: Spaces, context: Context) -> None:
        self._config, seed, fast_path = config, context.seed, context.fast_path
        initial = torch.Generator().manual_seed(seeding.for_weights(seed))
        description = config.classifier(spaces)
        covered = description.covered_by(context.actor_plan)
        self._network = Network(description, covered, fast_path=fast_path, generator=initial).to(context.device)
        rule = {"momentum": config.momentum, "weight_decay": config.weight_decay}
        self._optimizer = SGD(self._network, config.learning_rate, fast_path=fast_path, **rule)
        self.trainees = {"classifier": Trainee(self._network, self._optimizer, context.actor_plan)}
        self.actor = Actor(self._network, None, "categorical")
        self._noise = seeding.generator(seed, Source.UPDATE)
        self.policy_updates = 0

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
