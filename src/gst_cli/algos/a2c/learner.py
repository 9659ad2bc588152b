"""A2C (Mnih et al., 2016): one step of RMSprop on each rollout, with V-trace for workers whose weights are stale."""

import functools

import numpy as np

from gst_cli.algos import returns
from gst_cli.algos.a2c.config import A2CConfig
from gst_cli.algos.config import Context
from gst_cli.algos.on_policy.learner import ActorCritic
from gst_cli.base.spaces import Spaces
from gst_cli.compress.accounting import Workload
from gst_cli.compress.optim import RMSprop


class A2C(ActorCritic):
    def __init__(self, config: A2CConfig, spaces: Spaces, context: Context) -> None:
        optimizer = functools.partial(RMSprop, learning_rate=config.learning_rate, fast_path=context.fast_path)
        super().__init__(config, spaces, context, optimizer)
        self._config = config

    def _learn(self, observations: np.ndarray) -> list[float]:
        config, rollout, trace = self._config, self.rollout, self._trace(observations)
        log_probs = trace.policy.log_prob(rollout.actions)
        log_ratios = (log_probs - rollout.log_probs).reshape(rollout.shape)
        advantages = returns.vtrace(*self._td_errors(trace.values), log_ratios, config.gamma, config.gae_lambda).ravel()
        policy_loss = -float((advantages * log_probs).mean())
        return [policy_loss, *self._descend(trace, rollout.actions, advantages, trace.values + advantages)]

    def workloads(self) -> list[Workload]:
        return self._workloads(len(self.rollout.ends), steps=1, valued=1 / self._config.rollout_steps)
