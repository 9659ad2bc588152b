"""What the learners whose policy is an `Actor` have in common."""

import torch
from torch import Tensor

from gst_cli.algos.base import Learner
from gst_cli.algos.config import Context
from gst_cli.compress.plan import Plan
from gst_cli.nets.description import Description
from gst_cli.nets.network import Network
from gst_cli.policy.actor import Actor


def build(description: Description, plan: Plan, context: Context, generator: torch.Generator) -> Network:
    """A network to train, tied as the plan says, on the run's device."""
    options = {"fast_path": context.fast_path, "regrows": plan.regrowth > 0}
    return Network(description, description.covered_by(plan), **options, generator=generator).to(context.device)


class ActorLearner(Learner):
    actor: Actor

    def published(self) -> tuple[dict[str, Tensor], bytes]:
        return self.acting.weights(), self.acting.architecture.encode()
