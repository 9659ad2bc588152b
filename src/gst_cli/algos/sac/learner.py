"""SAC (Haarnoja et al., 2018): a squashed Gaussian policy, whose entropy earns a bonus at a learnt temperature."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from gst_cli.algos.config import Context
from gst_cli.algos.off_policy.exploration import NoisyExplorer
from gst_cli.algos.off_policy.learner import OffPolicy
from gst_cli.algos.sac.config import SACConfig
from gst_cli.algos.squashed import Draw
from gst_cli.base.arrays import Array
from gst_cli.base.spaces import Spaces
from gst_cli.compress.optim import Adam
from gst_cli.compress.trainee import Trainee


class SACExplorer(NoisyExplorer):
    def _perturbed(self, outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return Draw.of(outputs, noise).action


class Temperature(nn.Module):
    def __init__(self, initial: float) -> None:
        super().__init__()
        self.logarithm = nn.Parameter(torch.tensor([math.log(initial)]))

    def value(self, like: Array) -> Array:
        return self.logarithm.detach()[0].exp() if isinstance(like, Tensor) else math.exp(self.logarithm.item())


class SAC(OffPolicy):
    explorer = SACExplorer
    loss_names = (*OffPolicy.loss_names, "entropy", "temperature")

    def __init__(self, config: SACConfig, spaces: Spaces, context: Context) -> None:
        super().__init__(config, spaces, context, head="squashed", target_actor=False, judges=2)
        self._size = spaces.action_size
        self._wanted_entropy = config.entropy_per_action * spaces.action_size
        self._temperature = Temperature(config.initial_temperature).to(context.device)
        adam = Adam(self._temperature, config.learning_rate, fast_path=context.fast_path)
        self.trainees["temperature"] = Trainee(self._temperature, adam)

    def _draw(self, outputs: Array) -> Draw:
        shape = len(outputs), self._size
        return Draw.of(outputs, self._engine.feed(lambda: self._noise.standard_normal(shape, np.float32)))

    def _next_action(self, outputs: Array) -> tuple[Array, Array]:
        draw = self._draw(outputs)
        return draw.action, -self._temperature.value(outputs) * draw.log_prob

    def _actor_loss(self, outputs: Array, inputs: Array) -> tuple[dict[str, Array], Array]:
        """mean(temperature·log π − min Q). The temperature falls while the entropy is above the one wanted."""
        draw, temperature = self._draw(outputs), self._temperature.value(outputs)
        loss, by_action = self._judge(inputs, draw.action)
        entropy = -draw.log_prob.mean()
        self.trainees["temperature"].optimizer.step([(entropy - self._wanted_entropy)[None]], feed=self._engine.feed)
        losses = {"actor_loss": loss - temperature * entropy, "entropy": entropy, "temperature": temperature}
        return losses, draw.pull_back(by_action, temperature / len(outputs))
