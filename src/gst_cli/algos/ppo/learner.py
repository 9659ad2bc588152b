"""PPO (Schulman et al., 2017): several epochs of Adam on each rollout, with the probability ratio clipped."""

import functools

import numpy as np

from gst_cli.algos import returns
from gst_cli.algos.config import Context
from gst_cli.algos.on_policy.learner import ActorCritic
from gst_cli.algos.ppo.config import PPOConfig
from gst_cli.base.spaces import Spaces
from gst_cli.compress.accounting import Workload
from gst_cli.compress.optim import Adam

_MAX_LOG_RATIO = 20  # a badly stale worker must not overflow the ratio


def clipped_objective(log_ratios: np.ndarray, advantages: np.ndarray, clip: float) -> tuple[np.ndarray, np.ndarray]:
    """min(r·A, clip(r, 1 ± ε)·A), and its derivative by log r, which is zero where the clipped term is the less."""
    ratios = np.exp(np.minimum(log_ratios, _MAX_LOG_RATIO))
    plain = ratios * advantages
    objective = np.minimum(plain, np.minimum(np.maximum(ratios, 1 - clip), 1 + clip) * advantages)
    return objective, plain * (plain == objective)


def standardized(advantages: np.ndarray) -> np.ndarray:
    if len(advantages) == 1:
        return advantages
    centred = advantages - advantages.sum() / len(advantages)
    return centred / (float(np.square(centred).sum() / (len(advantages) - 1)) ** 0.5 + 1e-8)


class PPO(ActorCritic):
    loss_names = (*ActorCritic.loss_names, "clip_fraction")

    def __init__(self, config: PPOConfig, spaces: Spaces, context: Context) -> None:
        adam = functools.partial(Adam, learning_rate=config.learning_rate, epsilon=1e-5, fast_path=context.fast_path)
        super().__init__(config, spaces, context, adam)
        self._config = config

    def _learn(self, observations: np.ndarray) -> list[float]:
        config, values = self._config, self._values(observations)
        advantages = returns.gae(*self._td_errors(values), config.gamma, config.gae_lambda).ravel()
        share = config.share_left(self.policy_updates * len(values))
        for trainee in self.trainees.values():
            trainee.optimizer.learning_rate = share * config.learning_rate
        targets, losses = values + advantages, []
        for _ in range(config.epochs):
            order = self._order.permutation(len(values))
            for rows in np.split(order, range(config.batch_size, len(order), config.batch_size)):
                losses.append(
                    self._step(rows, observations[rows], advantages[rows], targets[rows], share * config.clip)
                )
        return np.mean(losses, axis=0).tolist()

    def _step(
        self, rows: np.ndarray, observations: np.ndarray, advantages: np.ndarray, targets: np.ndarray, clip: float
    ) -> list[float]:
        trace, actions = self._trace(observations), self.rollout.actions[rows]
        log_ratios = trace.policy.log_prob(actions) - self.rollout.log_probs[rows]
        objective, slopes = clipped_objective(log_ratios, standardized(advantages), clip)
        clipped = np.count_nonzero((slopes == 0) & (objective != 0)) / len(rows)
        return [-float(objective.sum()) / len(rows), *self._descend(trace, actions, slopes, targets), clipped]

    def workloads(self) -> list[Workload]:
        config, total = self._config, len(self.rollout.ends)
        batches = total / (rows := min(config.batch_size, total))
        return self._workloads(rows, steps=config.epochs * batches, valued=batches * (1 + 1 / config.rollout_steps))
