"""SAC's own keys."""

from typing import Annotated, ClassVar

from pydantic import Field

from gst_cli.algos.base import Explorer, Learner
from gst_cli.algos.config import Context
from gst_cli.algos.off_policy.config import OffPolicyConfig
from gst_cli.base.fields import NUMBER, Positive, section
from gst_cli.base.spaces import Spaces


@section
class SACConfig(OffPolicyConfig):
    is_stochastic: ClassVar[bool] = True

    initial_temperature: Positive = 1.0
    entropy_per_action: Annotated[float, Field(ge=-10, lt=0.69), NUMBER] = -1.0  # a uniform action has log 2

    @property
    def outputs_per_action(self) -> int:
        return 2

    def learner(self, spaces: Spaces, context: Context) -> Learner:
        from gst_cli.algos.sac.learner import SAC

        return SAC(self, spaces, context)

    def explorer(self, spaces: Spaces, context: Context, worker: int) -> Explorer:
        from gst_cli.algos.sac.learner import SACExplorer

        return SACExplorer(self, spaces, context, worker)
