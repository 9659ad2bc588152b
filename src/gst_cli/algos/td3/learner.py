"""TD3 (Fujimoto et al., 2018): twin critics, a smoothed target policy and delayed actor updates."""

import numpy as np

from gst_cli.algos.base import Losses
from gst_cli.algos.config import Context
from gst_cli.algos.off_policy.exploration import NoisyExplorer
from gst_cli.algos.off_policy.learner import OffPolicy
from gst_cli.algos.td3.config import TD3Config
from gst_cli.base.spaces import Spaces


class TD3Explorer(NoisyExplorer):
    def __init__(self, config: TD3Config, spaces: Spaces, context: Context, worker: int) -> None:
        super().__init__(config, spaces, context, worker)
        self._config, self._workers = config, context.workers

    def _perturbed(self, outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        deviation = self._config.exploration_noise * self._config.noise_scale(self._steps * self._workers)
        return (np.tanh(outputs) + deviation * noise).clip(-1, 1)


class TD3(OffPolicy):
    explorer = TD3Explorer

    def __init__(self, config: TD3Config, spaces: Spaces, context: Context) -> None:
        super().__init__(
            config, spaces, context, head="tanh", target_actor=config.target_actor, judges=config.actor_critics
        )
        self._config = config

    def _smoothed(self, action: np.ndarray, deviation: float) -> np.ndarray:
        noise, most = deviation * self._noise.standard_normal(action.shape, np.float32), self._config.target_noise_clip
        return (action + self._config.noise_scale(self._steps) * noise.clip(-most, most)).clip(-1, 1)

    def _next_action(self, outputs: np.ndarray) -> tuple[np.ndarray, None]:
        return self._smoothed(np.tanh(outputs), self._config.target_noise), None

    def _actor_loss(self, outputs: np.ndarray, inputs: np.ndarray) -> tuple[Losses, np.ndarray]:
        """mean(−Q(s, tanh(u) + noise) + penalty·|u|²). The gradient passes through the clipping, as in DrQ-v2."""
        config, action = self._config, np.tanh(outputs)
        judged = self._smoothed(action, config.actor_noise) if config.actor_noise else action
        loss, by_action = self._judge(inputs, judged)
        penalty = config.saturation_penalty * config.noise_scale(self._steps) ** 2 / len(outputs)
        losses = {"actor_loss": loss + penalty * float(np.square(outputs).sum())}
        return losses, by_action * (1 - action * action) + 2 * penalty * outputs
