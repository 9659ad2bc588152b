"""PPO's own keys."""

from typing import Literal

from pydantic.dataclasses import dataclass

from gst_cli.algos.base import Learner
from gst_cli.algos.config import Context
from gst_cli.algos.on_policy.config import OnPolicyConfig
from gst_cli.base.fields import STRICT, Count, Rate
from gst_cli.base.spaces import Spaces


@dataclass(frozen=True, config=STRICT)
class PPOConfig(OnPolicyConfig):
    name: Literal["ppo"]
    batch_size: Count
    epochs: Count
    clip: Rate

    def batch_rows(self, workers: int) -> int:
        return min(self.batch_size, self.steps_per_update(workers))

    def learner(self, spaces: Spaces, context: Context) -> Learner:
        from gst_cli.algos.ppo.learner import PPO

        return PPO(self, spaces, context)
