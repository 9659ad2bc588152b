"""A2C's own keys."""

from gst_cli.algos.on_policy.config import OnPolicyConfig
from gst_cli.base.fields import section


@section
class A2CConfig(OnPolicyConfig):
    learner_name = "gst_cli.algos.a2c.learner:A2C"
