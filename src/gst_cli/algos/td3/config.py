"""TD3's own keys."""

from typing import Annotated

from pydantic import Field

from gst_cli.algos.config import Context
from gst_cli.algos.off_policy.config import OffPolicyConfig
from gst_cli.base.errors import InputError
from gst_cli.base.fields import NUMBER, Amount, Count, Positive, section


@section
class TD3Config(OffPolicyConfig):
    learner_name = "gst_cli.algos.td3.learner:TD3"

    exploration_noise: Amount = 0.1
    target_noise: Amount = 0.2
    target_noise_clip: Amount = 0.5
    target_actor: bool = True
    actor_noise: Amount = 0.0
    actor_critics: Annotated[int, Field(ge=1, le=2), NUMBER] = 1
    saturation_penalty: Amount = 0.0
    initial_noise_scale: Positive = 1.0
    settle_steps: Count = 30_000

    def noise_scale(self, step: int) -> float:
        """Of every noise. It goes evenly to 1 in the `settle_steps` after the warm-up.

        Much noise at first does what SAC's entropy does: it keeps the actor from chasing a young critic's errors.
        """
        return 1 + (self.initial_noise_scale - 1) * max(1 - (step - self.warmup_steps) / self.settle_steps, 0)

    def check(self, context: Context) -> None:
        super().check(context)
        if self.is_normalised and self.target_actor:
            raise InputError(
                "algo.network=residual needs algo.target_actor=false: a target actor gathers no statistics"
            )
        if self.average_steps and self.target_actor:
            raise InputError("the actor has only one slow copy, so algo.target_actor=true needs algo.average_steps=0")
