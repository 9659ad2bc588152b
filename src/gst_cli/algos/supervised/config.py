"""The classifier's keys and facts."""

from typing import Annotated

from gst_cli.algos.budget import Budget
from gst_cli.algos.config import ActorConfig, Context
from gst_cli.base.errors import InputError
from gst_cli.base.fields import Amount, Count, Counts, Fraction, Positive, Whole, one_of, section
from gst_cli.base.spaces import Spaces
from gst_cli.nets import catalogue
from gst_cli.nets.description import Description


@section
class SupervisedConfig(ActorConfig):
    learner_name = "gst_cli.algos.supervised.learner:Supervised"
    task_kind = "images"
    has_critic = False

    network: Annotated[str, one_of("resnet32", "alexnet")] = "resnet32"
    hidden_sizes: Counts = ()
    batch_size: Count = 128
    learning_rate: Positive = 0.1
    decay_steps: Counts = (32_000, 48_000)
    anneal_steps: Whole = 0
    momentum: Fraction = 0.9
    weight_decay: Amount = 1e-4

    @property
    def title(self) -> str:
        return self.network

    def rounds_ahead(self, blocking: bool) -> int:
        """Its batches need no weights."""
        return 1

    def classifier(self, spaces: Spaces) -> Description:
        return catalogue.FOR_IMAGES[self.network](spaces.observation_shape, self.hidden_sizes, spaces.action_size)

    def check(self, context: Context) -> None:
        if self.network == "alexnet" and context.env_id != "imagenet":
            raise InputError(f"algo.network=alexnet needs larger images than {context.env_id} has; use env=imagenet")

    def check_fit(self, spaces: Spaces, context: Context, budget: Budget) -> None:
        network = self.classifier(spaces)
        budget.spend_on_weights(network, context.actor_plan, 8, self.hidden_sizes)
        budget.spend_on_workers(network, context.actor_plan, context.workers, self.hidden_sizes)
        budget.spend_on_batch(network, self.batch_size, f"algo.batch_size={self.batch_size}", "choose a smaller batch")
