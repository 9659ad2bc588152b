"""The keys and facts that A2C and PPO share. The defaults are PPO's."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from gst_cli.algos.budget import Budget
from gst_cli.algos.config import Context, ControlConfig
from gst_cli.algos.on_policy import rollout
from gst_cli.base.fields import NUMBER, Amount, Count, Positive, Share, Widths, one_of, section
from gst_cli.base.spaces import Spaces
from gst_cli.nets import catalogue
from gst_cli.nets.description import Description
from gst_cli.tasks import atari, control

Envs = Annotated[int, Field(ge=1, le=4096), NUMBER]


@section
class OnPolicyConfig(ControlConfig):
    is_stochastic = True

    hidden_sizes: Widths = (256, 256)
    encoder: Annotated[str, one_of(*catalogue.ENCODERS)] = "nature"
    envs: Envs = 8
    rollout_steps: Count = 256
    gamma: Share = 0.99
    gae_lambda: Share = 0.95
    learning_rate: Positive = 3e-4
    entropy_weight: Amount = 0.0
    value_weight: Amount = 0.5
    max_grad_norm: Positive = 0.5
    initial_log_std: Annotated[float, Field(ge=-10, le=10), NUMBER] = -0.5
    normalize_observations: bool = True
    normalize_rewards: bool = True

    @property
    def envs_per_worker(self) -> int:
        return self.envs

    def steps_per_update(self, workers: int) -> int:
        return self.rollout_steps * self.envs * workers

    def rounds_ahead(self, blocking: bool) -> int:
        return 0 if blocking else self.rollout_steps

    def batch_rows(self, workers: int) -> int:
        """Of one optimiser step."""
        return self.steps_per_update(workers)

    def network(self, spaces: Spaces, outputs: int) -> Description:
        return catalogue.for_task(spaces, self.hidden_sizes, outputs, self.encoder)

    def notices(self, context: Context) -> Iterator[str]:
        if context.steps < (rows := self.steps_per_update(context.workers)):
            yield f"steps={context.steps} ends within the first rollout of {rows}, so nothing is learnt"
        if self.normalize_rewards and atari.is_game(context.env_id):
            yield f"these are not the usual settings for Atari, which env=breakout env.id={context.env_id} gives"

    def check_fit(self, spaces: Spaces, context: Context, budget: Budget) -> None:
        actor, workers = self.network(spaces, spaces.action_size), context.workers
        networks = [(actor, context.actor_plan)]
        if not spaces.shows_images:  # whose critic is one layer on the actor's features
            networks.append((self.network(spaces, 1), context.critic_plan))
        for network, plan in networks:
            budget.spend_on_weights(network, plan, 4 + 2 * 3, self.hidden_sizes)  # a checkpoint copies three, twice
        budget.spend_on_workers(actor, context.actor_plan, workers, self.hidden_sizes)
        tasks = self.envs * workers * control.task_bytes(context.env_id)
        budget.spend(tasks, f"algo.envs={self.envs} with workers={workers}", "choose fewer")
        setting = f"algo.rollout_steps={self.rollout_steps} with algo.envs={self.envs}"
        # The rollout, and two copies of it while a checkpoint is written.
        budget.spend(3 * self.steps_per_update(workers) * rollout.row_bytes(spaces), setting, "choose fewer")
        for network, _ in networks:
            budget.spend_on_batch(network, self.batch_rows(workers), setting, "choose fewer")
