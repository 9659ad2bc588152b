"""An image classifier: cross-entropy, SGD with momentum, and a learning rate that falls at set steps or evenly."""

from typing import NamedTuple

import numpy as np
import torch

from gst_cli.algos.base import Losses
from gst_cli.algos.config import Context, share_left
from gst_cli.algos.distributions import Categorical
from gst_cli.algos.learner import ActorLearner, build
from gst_cli.algos.supervised.config import SupervisedConfig
from gst_cli.base import seeding
from gst_cli.base.seeding import Source
from gst_cli.base.spaces import Spaces
from gst_cli.compress.accounting import Workload
from gst_cli.compress.optim import SGD
from gst_cli.compress.trainee import Trainee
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
    saved = ("policy_updates", "_noise", "_classifier")

    def __init__(self, config: SupervisedConfig, spaces: Spaces, context: Context) -> None:
        self._config, seed, fast_path = config, context.seed, context.fast_path
        initial = torch.Generator().manual_seed(seeding.for_weights(seed))
        self._network = build(config.classifier(spaces), context.actor_plan, context, initial)
        rule = {"momentum": config.momentum, "weight_decay": config.weight_decay}
        self._optimizer = SGD(self._network, config.learning_rate, fast_path=fast_path, **rule)
        self._classifier = Trainee(self._network, self._optimizer, context.actor_plan)
        self.trainees = {"classifier": self._classifier}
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
        share = share_left(self.policy_updates, config.anneal_steps)
        self._optimizer.learning_rate = config.learning_rate * 0.1**falls * share
        self._optimizer.step(pullback.to_weights(by_logits))
        self.policy_updates += 1
        return {"loss": -float(guess.log_prob(labels).mean()), "accuracy": float((logits.argmax(1) == labels).mean())}

    def workloads(self) -> list[Workload]:
        return [Workload(self._network, self._config.batch_size, forward=1, backward=1, trained=1, target_updates=0)]
