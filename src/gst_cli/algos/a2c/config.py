"""A2C's own keys."""

from typing import Literal

from pydantic.dataclasses import dataclass

from gst_cli.algos.base import Learner
from gst_cli.algos.config import Context
from gst_cli.algos.on_policy.config import OnPolicyConfig
from gst_cli.base.fields import STRICT
from gst_cli.base.spaces import Spaces


@dataclass(frozen=True, config=STRICT)
class A2CConfig(OnPolicyConfig):
    name: Literal["a2c"]

    def learner(self, spaces: Spaces, context: Context) -> Learner:
        from gst_cli.algos.a2c.learner import A2C

        return A2C(self, spaces, context)
