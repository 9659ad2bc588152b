"""The keys and facts that TD3 and SAC share. The defaults are the classic recipe's."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from gst_cli.algos.budget import Budget
from gst_cli.algos.config import Context, ControlConfig
from gst_cli.algos.off_policy import replay
from gst_cli.base.errors import InputError
from gst_cli.base.fields import NUMBER, Amount, Count, Positive, Rate, Share, Whole, Widths, one_of, section
from gst_cli.base.spaces import Spaces
from gst_cli.nets import catalogue
from gst_cli.nets.description import Description


@section
class OffPolicyConfig(ControlConfig):
    network: Annotated[str, one_of(*catalogue.FOR_VECTORS)] = "mlp"
    hidden_sizes: Widths = (256, 256)
    actor_hidden_sizes: Widths | None = None
    bins: Annotated[int, Field(ge=1, le=4096), NUMBER] = 1
    warmup_steps: Whole = 10_000
    batch_size: Count = 256
    buffer_size: Annotated[int, Field(ge=2), NUMBER] = 1_000_000
    gamma: Share = 0.99
    learning_rate: Positive = 3e-4
    anneal_steps: Whole = 0
    weight_decay: Amount = 0.0
    tau: Rate = 0.005
    pessimistic: bool = True
    policy_delay: Count = 2
    average_steps: Whole = 0
    noise_hold_steps: Annotated[int, Field(ge=1, le=10_000), NUMBER] = 1
    normalize_observations: bool = False

    @property
    def idle_steps(self) -> int:
        return self.warmup_steps

    @property
    def outputs_per_action(self) -> int:
        return 1

    @property
    def is_normalised(self) -> bool:
        """Whether the networks have batch norm, and weights of a fixed length."""
        return self.network == "residual"

    def steps_per_update(self, workers: int) -> int:
        return self.policy_delay

    def actor(self, spaces: Spaces) -> Description:
        usual = self.hidden_sizes[:2] if self.is_normalised else self.hidden_sizes
        sizes = spaces.observation_size, self.actor_hidden_sizes or usual, self.outputs_per_action * spaces.action_size
        return catalogue.FOR_VECTORS[self.network](*sizes)

    def critic(self, spaces: Spaces) -> Description:
        inputs = spaces.observation_size + spaces.action_size
        return catalogue.FOR_VECTORS[self.network](inputs, self.hidden_sizes, self.bins)

    def check(self, context: Context) -> None:
        if self.buffer_size < 2 * context.workers:
            raise InputError(f"algo.buffer_size={self.buffer_size} must be at least twice workers={context.workers}")
        if not self.is_normalised:
            return
        for key, widths in (("hidden_sizes", self.hidden_sizes), ("actor_hidden_sizes", self.actor_hidden_sizes)):
            if widths and len(widths) < 2:
                raise InputError(
                    f"algo.{key}={list(widths)} gives a residual network no block; name the stream's width and then "
                    "each block's, as in [128,512], or use recipe=classic"
                )
        if self.bins == 1:
            raise InputError(
                "algo.network=residual bounds a critic's output, so it needs algo.bins above 1, such as 101"
            )

    def notices(self, context: Context) -> Iterator[str]:
        if context.steps <= self.warmup_steps:
            yield f"steps={context.steps} ends within algo.warmup_steps={self.warmup_steps}, so nothing is learnt"

    def check_fit(self, spaces: Spaces, context: Context, budget: Budget) -> None:
        algo, task, advice = f"algo={self.name}", context.env_id, "use algo=ppo or a2c"
        if spaces.discrete:
            raise InputError(f"{algo} needs continuous actions, but {task} has discrete ones; {advice}")
        if spaces.shows_images:
            raise InputError(f"{algo} has no convolutions for the images that {task} shows; {advice}")
        actor, critic = self.actor(spaces), self.critic(spaces)
        copies = 5 + 2 * 4  # with a target, two moments and a gradient; a checkpoint copies four of those twice
        budget.spend_on_weights(critic, context.critic_plan, 2 * copies, self.hidden_sizes)
        own = (self.actor_hidden_sizes, "algo.actor_hidden_sizes") if self.actor_hidden_sizes else (self.hidden_sizes,)
        budget.spend_on_weights(actor, context.actor_plan, copies, *own)
        budget.spend_on_workers(actor, context.actor_plan, context.workers, self.hidden_sizes)
        for network in (actor, critic, critic):
            setting = f"algo.batch_size={self.batch_size}"
            budget.spend_on_batch(
                network, self.batch_size * (1 + self.is_normalised), setting, "choose a smaller batch"
            )
        budget.spend_on_replay(self.buffer_size, replay.row_bytes(spaces), 2)
