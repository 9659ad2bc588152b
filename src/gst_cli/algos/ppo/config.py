"""PPO's own keys."""

from gst_cli.algos.config import share_left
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
        """Of the rate and the clip."""
        return share_left(step, self.anneal_steps)

    def batch_rows(self, workers: int) -> int:
        return min(self.batch_size, self.steps_per_update(workers))
