"""How a worker chooses its actions for an off-policy learner."""

import abc

import numpy as np

from gst_cli.algos.base import Explorer
from gst_cli.algos.config import Context
from gst_cli.algos.off_policy.config import OffPolicyConfig
from gst_cli.base import seeding
from gst_cli.base.seeding import Source
from gst_cli.base.spaces import Spaces
from gst_cli.policy.actor import Actor


class NoisyExplorer(Explorer):
    """Uniform actions during the warm-up, then the actor's with Gaussian noise.

    A draw of the noise is held for n steps with a chance that falls as 1/n², so that it sometimes leads far.
    """

    saved = ("_steps", "_generator", "_held_until", "_noise")

    def __init__(self, config: OffPolicyConfig, spaces: Spaces, context: Context, worker: int) -> None:
        self._generator = seeding.generator(context.seed, Source.EXPLORATION, worker)
        self._warmup_steps = len(range(worker, config.warmup_steps, context.workers))  # this worker's share
        chances = np.arange(1, config.noise_hold_steps + 1) ** -2.0
        self._chances = chances / chances.sum()
        self._noise = np.zeros((1, spaces.action_size))
        self._steps = self._held_until = 0

    @abc.abstractmethod
    def _perturbed(self, outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Actions in [−1, 1], from the actor's outputs and standard normal noise."""

    def act(self, actor: Actor, observations: np.ndarray) -> tuple[np.ndarray, None]:
        self._steps += 1
        if self._steps <= self._warmup_steps:
            return self._generator.uniform(-1, 1, self._noise.shape).astype(np.float32), None
        if self._steps > self._held_until:
            self._noise = self._generator.standard_normal(self._noise.shape)
            if len(self._chances) > 1:
                self._held_until = self._steps + int(self._generator.choice(len(self._chances), p=self._chances))
        return self._perturbed(actor.outputs(observations), self._noise).astype(np.float32), None
