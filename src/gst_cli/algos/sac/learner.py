"""SAC (Haarnoja et al., 2018): a squashed Gaussian policy, whose entropy earns a bonus at a learnt temperature."""

import math

import numpy as np
import torch
from torch import nn

from gst_cli.algos.base import Losses
from gst_cli.algos.config import Context
from gst_cli.algos.distributions import Draw
from gst_cli.algos.off_policy.exploration import NoisyExplorer
from gst_cli.algos.off_policy.learner import OffPolicy
from gst_cli.algos.sac.config import SACConfig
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

    @property
    def value(self) -> float:
        return math.exp(self.logarithm.item())


class SAC(OffPolicy):
    explorer = SACExplorer
    loss_names = (*OffPolicy.loss_names, "entropy", "temperature")

    def __init__(self, config: SACConfig, spaces: Spaces, context: Context) -> None:
        super().__init__(config, spaces, context, head="squashed", target_actor=False, judges=2)
        self._size = spaces.action_size
        self._wanted_entropy = config.entropy_per_action * spaces.action_size
        self._temperature = Temperature(config.initial_temperature)
        adam = Adam(self._temperature, config.learning_rate, fast_path=context.fast_path)
        self.trainees["temperature"] = Trainee(self._temperature, adam)

    def _draw(self, outputs: np.ndarray) -> Draw:
        return Draw.of(outputs, self._noise.standard_normal((len(outputs), self._size), np.float32))

    def _next_action(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        draw = self._draw(outputs)
        return draw.action, -self._temperature.value * draw.log_prob

    def _actor_loss(self, outputs: np.ndarray, inputs: np.ndarray) -> tuple[Losses, np.ndarray]:
        """mean(temperature·log π − min Q). The temperature falls while the entropy is above the one wanted."""
        draw, temperature = self._draw(outputs), self._temperature.value
        loss, by_action = self._judge(inputs, draw.action)
        entropy = -float(draw.log_prob.mean())
        self.trainees["temperature"].optimizer.step([np.array([entropy - self._wanted_entropy], np.float32)])
        losses = {"actor_loss": loss - temperature * entropy, "entropy": entropy, "temperature": temperature}
        return losses, draw.pull_back(by_action, temperature / len(outputs))
