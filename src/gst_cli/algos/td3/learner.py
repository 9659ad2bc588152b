"""TD3 (Fujimoto et al., 2018): twin critics, a smoothed target policy and delayed actor updates."""

import numpy as np

from gst_cli.algos.config import Context
from gst_cli.algos.off_policy.exploration import NoisyExplorer
from gst_cli.algos.off_policy.learner import OffPolicy
from gst_cli.algos.td3.config import TD3Config
from gst_cli.base.arrays import Array, namespace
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

    def _smoothed(self, action: Array, deviation: float) -> Array:
        shape, most = tuple(action.shape), self._config.target_noise_clip

        def noise() -> np.ndarray:
            drawn = deviation * self._noise.standard_normal(shape, np.float32)
            return self._config.noise_scale(self._steps) * drawn.clip(-most, most)

        return (action + self._engine.feed(noise)).clip(-1, 1)

    def _next_action(self, outputs: Array) -> tuple[Array, None]:
        return self._smoothed(namespace(outputs).tanh(outputs), self._config.target_noise), None

    def _actor_loss(self, outputs: Array, inputs: Array) -> tuple[dict[str, Array], Array]:
        """mean(−Q(s, tanh(u) + noise) + penalty·|u|²). The gradient passes through the clipping, as in DrQ-v2."""
        config, action, rows = self._config, namespace(outputs).tanh(outputs), len(outputs)
        judged = self._smoothed(action, config.actor_noise) if config.actor_noise else action
        loss, by_action = self._judge(inputs, judged)
        penalty = self._engine.feed(lambda: config.saturation_penalty * config.noise_scale(self._steps) ** 2 / rows)
        losses = {"actor_loss": loss + penalty * (outputs * outputs).sum()}
        return losses, by_action * (1 - action * action) + 2 * penalty * outputs
