"""A2C's own defaults."""

from gst_cli.algos.on_policy.config import Envs, OnPolicyConfig
from gst_cli.base.fields import Amount, Count, Positive, Share, section


@section
class A2CConfig(OnPolicyConfig):
    learner_name = "gst_cli.algos.a2c.learner:A2C"

    envs: Envs = 16
    rollout_steps: Count = 5
    gae_lambda: Share = 1.0
    learning_rate: Positive = 7e-4
    value_weight: Amount = 0.25
