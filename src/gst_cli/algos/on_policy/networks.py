"""A policy and its value function: two MLPs for vectors, or two heads on one Nature CNN for images."""

from collections.abc import Callable

import numpy as np
import torch

from gst_cli.algos.config import Context
from gst_cli.algos.learner import build
from gst_cli.algos.on_policy.config import OnPolicyConfig
from gst_cli.base.spaces import Spaces
from gst_cli.compress.layers import TiedLinear
from gst_cli.compress.optim import Gradients

# From a loss's gradients by the policy's outputs and by the values, to those by the actor's and the critic's weights.
Pullback = Callable[[np.ndarray, np.ndarray], tuple[Gradients, Gradients]]


class Separate:
    def __init__(self, config: OnPolicyConfig, spaces: Spaces, context: Context, generator: torch.Generator) -> None:
        self.actor = build(config.network(spaces, spaces.action_size), context.actor_plan, context, generator)
        self.critic = build(config.network(spaces, 1), context.critic_plan, context, generator)

    def values(self, observations: np.ndarray) -> np.ndarray:
        return self.critic.infer(observations)[:, 0]

    def trace(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray, Pullback]:
        outputs, through_actor = self.actor.trace(observations)
        values, through_critic = self.critic.trace(observations)

        def pull_back(by_outputs: np.ndarray, by_values: np.ndarray) -> tuple[Gradients, Gradients]:
            return through_actor.to_weights(by_outputs), through_critic.to_weights(by_values[:, None])

        return outputs, values[:, 0], pull_back


class Shared:
    """The critic is one spared layer on the actor's last features."""

    def __init__(self, config: OnPolicyConfig, spaces: Spaces, context: Context, generator: torch.Generator) -> None:
        self.actor = build(config.network(spaces, spaces.action_size), context.actor_plan, context, generator)
        head = TiedLinear(config.hidden_sizes[-1], 1, covered=False, gain=1.0, generator=generator)
        self.critic = torch.nn.Sequential(head)

    @torch.no_grad()
    def values(self, observations: np.ndarray) -> np.ndarray:
        return self.critic(self.actor.features(observations, training=False))[:, 0].numpy(force=True)

    def trace(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray, Pullback]:
        features = self.actor.features(observations, training=True)
        outputs, values = self.actor.layers[-1](features), self.critic(features)[:, 0]

        def pull_back(by_outputs: np.ndarray, by_values: np.ndarray) -> tuple[Gradients, Gradients]:
            # Given gradients by the outputs instead of a scalar, autograd takes half a second to import SymPy.
            total = (outputs * outputs.new_tensor(by_outputs)).sum() + (values * values.new_tensor(by_values)).sum()
            own = list(self.actor.parameters())
            gradients = torch.autograd.grad(total, [*own, *self.critic.parameters()])
            return gradients[: len(own)], gradients[len(own) :]

        return outputs.numpy(force=True), values.numpy(force=True), pull_back
