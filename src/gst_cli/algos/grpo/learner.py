"""GRPO (Shao et al., 2024): a clipped policy gradient in which a prompt's other samples are the baseline."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gst_cli.algos.base import Learner, Losses
from gst_cli.algos.grpo import language
from gst_cli.algos.grpo.config import GRPOConfig
from gst_cli.compress.optim import Adam
from gst_cli.compress.trainee import Trainee


class Samples(NamedTuple):
    """One optimiser step's worth. To the loop it is an episode of one step, whose reward is the mean."""

    tokens: np.ndarray  # [prompts × group, prompt and new tokens]
    log_probs: np.ndarray  # [prompts × group, new tokens], under the weights that sampled them
    rewards: np.ndarray  # [prompts, group]
    stream: int
    starts_episode: bool = True
    terminated: bool = True
    truncated: bool = False

    @property
    def flaw(self) -> None:
        return None

    @property
    def reward(self) -> float:
        return float(self.rewards.mean())

    @property
    def nbytes(self) -> int:
        return self.tokens.nbytes + self.log_probs.nbytes + self.rewards.nbytes


def group_advantages(rewards: np.ndarray) -> np.ndarray:
    """(r − mean) / deviation within each row. A row of equal rewards has none, and so gives no gradient."""
    return (rewards - rewards.mean(axis=1, keepdims=True)) / (rewards.std(axis=1, keepdims=True) + 1e-6)


def clipped_objective(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """min(r·A, clip(r, 1 ± ε)·A)."""
    ratio = log_ratio.exp()
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


class GRPO(Learner):
    """Trains an fp32 master copy, with one update for each batch of samples and no KL term."""

    loss_names: tuple[str, ...] = ("policy_loss", "gradient_density")
    saved = ("policy_updates", "_model")

    def __init__(self, config: GRPOConfig, *, device: str, fast_path: bool) -> None:
        self._config = config
        self.actor = language.load_model(config.model).to(device)
        optimizer = Adam(self.actor, config.learning_rate, weight_decay=config.weight_decay, fast_path=fast_path)
        self._model = Trainee(self.actor, optimizer)
        self.trainees = {"model": self._model}
        self.policy_updates = 0

    def published(self) -> tuple[dict[str, Tensor], bytes]:
        return dict(self.actor.named_parameters()), b"causal language model"

    def update(self, samples: Samples) -> Losses:
        parameters, advantages = list(self.actor.parameters()), group_advantages(samples.rewards).ravel()
        if (useful := advantages != 0).any():
            tokens, new = samples.tokens[useful], self._config.new_tokens
            options = language.next_token_log_probs(self.actor, tokens[:, :-1], new)
            log_probs = options.gather(2, torch.tensor(tokens[:, -new:, None], device=options.device))[..., 0]
            behaviour, advantage = map(options.new_tensor, (samples.log_probs[useful], advantages[useful, None]))
            loss = (
                -clipped_objective(log_probs - behaviour, advantage, self._config.clip).sum() / samples.log_probs.size
            )
            gradients = list(torch.autograd.grad(loss, parameters, materialize_grads=True))
        else:
            loss, gradients = torch.zeros(()), [torch.zeros_like(parameter) for parameter in parameters]
        density = sum(int(gradient.count_nonzero()) for gradient in gradients) / sum(map(Tensor.numel, gradients))
        self._model.optimizer.step(gradients)
        self.policy_updates += 1
        return {"policy_loss": loss.item(), "gradient_density": density}
