"""What the learners whose policy is an `Actor` have in common."""

import abc

from torch import Tensor

from gst_cli.algos.base import Learner
from gst_cli.policy.actor import Actor


class ActorLearner(Learner, abc.ABC):
    actor: Actor

    def published(self) -> tuple[dict[str, Tensor], bytes]:
        return self.actor.weights(), self.actor.architecture.encode()
