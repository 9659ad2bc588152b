"""IMPALA's own keys and defaults."""

from typing import Annotated

from pydantic import Field

from gst_cli.algos.budget import Budget
from gst_cli.algos.config import Chunking, Context
from gst_cli.algos.on_policy import rollout
from gst_cli.algos.on_policy.config import OnPolicyConfig
from gst_cli.base.fields import NUMBER, Amount, Count, Positive, Share, UsedIf, Whole, section
from gst_cli.base.spaces import Spaces

_STEP_BYTES = 1000  # of a waiting step's Python objects


@section
class IMPALAConfig(OnPolicyConfig):
    learner_name = "gst_cli.algos.impala.learner:IMPALA"

    rollout_steps: Count = 20
    gae_lambda: Share = 1.0
    learning_rate: Positive = 6e-4
    value_weight: Amount = 0.25
    entropy_weight: Amount = 0.01
    anneal_steps: Whole = 0
    batch_chunks: Count = 1
    queue_chunks: Annotated[int, Field(ge=1, le=1024), NUMBER] = 2
    acting_time: Annotated[Annotated[float, Field(gt=0, le=1e6), NUMBER] | None, UsedIf("runtime", ("local",))] = None

    def steps_per_update(self, workers: int) -> int:
        return self.rollout_steps * self.envs * self.batch_chunks

    def chunking(self, workers: int) -> Chunking:
        """Unless told otherwise, the workers together are just as fast as the learner."""
        return Chunking(self.rollout_steps, self.queue_chunks, self.acting_time or workers)

    def check_fit(self, spaces: Spaces, context: Context, budget: Budget) -> None:
        super().check_fit(spaces, context, budget)
        steps = (self.queue_chunks * context.workers + 1) * self.rollout_steps * self.envs
        # A checkpoint copies both observations of each step three times.
        size = steps * (7 * rollout.row_bytes(spaces) + _STEP_BYTES)
        setting = f"algo.queue_chunks={self.queue_chunks} with workers={context.workers}"
        budget.spend(size, setting, "choose fewer, or fewer algo.envs or algo.rollout_steps")
