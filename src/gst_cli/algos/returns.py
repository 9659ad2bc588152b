"""Targets, returns and advantages. Over a rollout, every array is [time, streams]."""

import numpy as np


def _sum_backwards(terms: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """xₜ = termsₜ + carriedₜ·xₜ₊₁, with nothing after the last step."""
    sums = terms.copy()
    for step in reversed(range(len(terms) - 1)):
        sums[step] += carried[step] * sums[step + 1]
    return sums


def td_target(reward: np.ndarray, next_value: np.ndarray, terminated: np.ndarray, gamma: float) -> np.ndarray:
    """r + γ·V(s′), all of one shape. Only termination cuts the value off; a time limit does not."""
    return np.where(terminated, reward, reward + gamma * next_value)


def double_q_target(rewards: np.ndarray, discounts: np.ndarray, online: np.ndarray, target: np.ndarray) -> np.ndarray:
    """R + discount·Q̄(s′, argmax Q(s′)) (van Hasselt et al., 2016). Both networks' values are [batch, actions]."""
    return rewards + discounts * target[np.arange(len(target)), online.argmax(axis=1)]


def td_errors(
    rewards: np.ndarray, values: np.ndarray, next_values: np.ndarray, terminated: np.ndarray, gamma: float
) -> np.ndarray:
    """δ = r + γ·V(s′) − V(s). At a time limit s′ is the true last observation."""
    return td_target(rewards, next_values, terminated, gamma) - values


def gae(errors: np.ndarray, ends: np.ndarray, gamma: float, smoothing: float) -> np.ndarray:
    """Aₜ = δₜ + γλ·Aₜ₊₁ within an episode (Schulman et al., 2016). With λ = 1, A + V is the n-step return."""
    return _sum_backwards(errors, ~ends * errors.dtype.type(gamma * smoothing))


def vtrace(errors: np.ndarray, ends: np.ndarray, log_ratios: np.ndarray, gamma: float, smoothing: float) -> np.ndarray:
    """vₜ − Vₜ = ρₜ·(δₜ + γλ·(vₜ₊₁ − Vₜ₊₁)) with ρ = min(1, π/μ) (Espeholt et al., 2018). On policy it is GAE.

    With both of the paper's truncation levels at 1, this is also its advantage for the policy.
    """
    weights = np.exp(np.minimum(log_ratios, 0))
    return _sum_backwards(weights * errors, ~ends * (gamma * smoothing * weights))
