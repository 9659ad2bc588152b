"""SAC's own keys."""

from typing import Annotated

from pydantic import Field

from gst_cli.algos.off_policy.config import OffPolicyConfig
from gst_cli.base.fields import NUMBER, Count, Positive, section


@section
class SACConfig(OffPolicyConfig):
    learner_name = "gst_cli.algos.sac.learner:SAC"
    is_stochastic = True

    policy_delay: Count = 1
    initial_temperature: Positive = 1.0
    entropy_per_action: Annotated[float, Field(ge=-10, lt=0.69), NUMBER] = -1.0  # a uniform action has log 2

    @property
    def outputs_per_action(self) -> int:
        return 2
