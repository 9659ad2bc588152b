"""A2C's own keys."""

from gst_cli.algos.base import Learner
from gst_cli.algos.config import Context
from gst_cli.algos.on_policy.config import OnPolicyConfig
from gst_cli.base.fields import section
from gst_cli.base.spaces import Spaces


@section
class A2CConfig(OnPolicyConfig):
    def learner(self, spaces: Spaces, context: Context) -> Learner:
        from gst_cli.algos.a2c.learner import A2C

        return A2C(self, spaces, context)
