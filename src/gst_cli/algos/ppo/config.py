"""PPO's own keys."""

from gst_cli.algos.on_policy.config import OnPolicyConfig
from gst_cli.base.fields import Count, Rate, Whole, section


@section
class PPOConfig(OnPolicyConfig):
    learner_name = "gst_cli.algos.ppo.learner:PPO"

    batch_size: Count = 64
    epochs: Count = 10
    clip: Rate = 0.2
    anneal_steps: Whole = 0

    def share_left(self, step: int) -> float:
        """Of the rate and the clip. It never reaches 0, so that a longer run still learns."""
        return max(1 - step / self.anneal_steps, 0.01) if self.anneal_steps else 1.0

    def batch_rows(self, workers: int) -> int:
        return min(self.batch_size, self.steps_per_update(workers))
