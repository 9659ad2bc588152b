"""IMPALA (Espeholt et al., 2018): one step on each batch of chunks, with V-trace for the lag of whoever made them."""

import dataclasses
import functools

import numpy as np
from torch import nn

from gst_cli.algos import returns
from gst_cli.algos.config import Context, share_left
from gst_cli.algos.impala.config import IMPALAConfig
from gst_cli.algos.on_policy.learner import ActorCritic
from gst_cli.algos.on_policy.rollout import Rollout
from gst_cli.base.spaces import Spaces
from gst_cli.compress.accounting import Workload
from gst_cli.compress.optim import RMSprop


def _rmsprop(network: nn.Module, config: IMPALAConfig, fast_path: bool) -> RMSprop:
    """The steps that ε = 0.01 and a first accumulator of 1 give on a batch's summed loss, taken on its mean.

    It has no momentum, with which a policy overshoots for as long as it learns from its own past.
    """
    unit = config.steps_per_update(1) ** -2.0
    optimizer = RMSprop(network, config.learning_rate, epsilon=0.01 * unit, fast_path=fast_path)
    for slot in optimizer.slots.values():
        slot.moments["square"].fill_(unit)
    return optimizer


class IMPALA(ActorCritic):
    loss_names = (*ActorCritic.loss_names, "importance_weight")

    def __init__(self, config: IMPALAConfig, spaces: Spaces, context: Context) -> None:
        optimizer = functools.partial(_rmsprop, config=config, fast_path=context.fast_path)
        super().__init__(config, spaces, dataclasses.replace(context, workers=1), optimizer)  # a chunk is one worker's
        self.rollout = Rollout(config.rollout_steps, config.envs, spaces, config.batch_chunks)
        self._config = config

    def _learn(self, observations: np.ndarray) -> list[float]:
        config, rollout, trace = self._config, self.rollout, self._trace(observations)
        log_probs = trace.policy.log_prob(rollout.actions)
        log_ratios = (log_probs - rollout.log_probs).reshape(rollout.shape)
        errors, ends = self._td_errors(trace.values)
        ends_chunk = np.arange(1, len(ends) + 1)[:, None] % config.rollout_steps == 0
        advantages = returns.vtrace(errors, ends | ends_chunk, log_ratios, config.gamma, config.gae_lambda).ravel()
        rate = config.learning_rate * share_left(self.policy_updates * len(advantages), config.anneal_steps)
        for trainee in self.trainees.values():
            trainee.optimizer.learning_rate = rate
        losses = self._descend(trace, rollout.actions, advantages, trace.values + advantages)
        return [-float((advantages * log_probs).mean()), *losses, float(np.exp(np.minimum(log_ratios, 0)).mean())]

    def workloads(self) -> list[Workload]:
        return self._workloads(len(self.rollout.ends), steps=1, valued=1 / self._config.rollout_steps)
