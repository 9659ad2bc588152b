"""DQN's keys and networks."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from gst_cli.algos.budget import Budget
from gst_cli.algos.config import Context, ControlConfig
from gst_cli.algos.dqn.frames import Layout
from gst_cli.algos.dqn.replay import row_bytes
from gst_cli.base.errors import InputError
from gst_cli.base.fields import NUMBER, Count, Positive, Share, Whole, Widths, one_of, section
from gst_cli.base.spaces import Spaces, image_axes
from gst_cli.nets import catalogue
from gst_cli.nets.description import Description
from gst_cli.tasks import atari, doom, football

Steps = Annotated[int, Field(ge=1, le=10_000), NUMBER]
_STACKS = (atari.is_game, atari.STACK), (football.is_scenario, football.STACK), (doom.is_scenario, doom.STACK)


@section
class DQNConfig(ControlConfig):
    learner_name = "gst_cli.algos.dqn.learner:DQN"
    has_critic = False
    acts_on_values = True

    encoder: Annotated[str, one_of(*catalogue.ENCODERS)] = "nature"
    hidden_sizes: Widths = (256, 256)
    warmup_steps: Whole = 2000
    batch_size: Count = 64
    buffer_size: Annotated[int, Field(ge=2), NUMBER] = 100_000
    stacked_frames: Count | None = None
    gamma: Share = 0.99
    return_steps: Steps = 3
    learning_rate: Positive = 3e-4
    anneal_steps: Whole = 0
    max_grad_norm: Positive = 10.0
    update_every_steps: Count = 4
    target_every_updates: Count = 250
    epsilon: Share = 0.01
    epsilon_steps: Count = 50_000
    noise_hold_steps: Steps = 1
    normalize_observations: bool | None = None

    @property
    def idle_steps(self) -> int:
        return self.warmup_steps

    def steps_per_update(self, workers: int) -> int:
        return self.update_every_steps

    def random_share(self, step: int) -> float:
        """The chance of a random action. It falls evenly from 1 in the `epsilon_steps` after the warm-up."""
        left = 1 - (step - self.warmup_steps) / self.epsilon_steps
        return self.epsilon + (1 - self.epsilon) * min(max(left, 0), 1)

    def q_network(self, spaces: Spaces) -> Description:
        return catalogue.for_task(spaces, self.hidden_sizes, spaces.action_size, self.encoder)

    def normalizes(self, spaces: Spaces) -> bool:
        """Unless told otherwise only numbers beside an image, whose features they would drown."""
        return bool(spaces.encoded) if self.normalize_observations is None else self.normalize_observations

    def layout(self, spaces: Spaces, env_id: str) -> Layout:
        shape = spaces.observation_shape
        channels = shape[image_axes(shape)[0]] if spaces.images else 1
        if self.stacked_frames is None:
            usual = next((frames for is_its_task, frames in _STACKS if is_its_task(env_id)), 1)
            return Layout(spaces, 1 if channels % usual else usual)
        if channels % self.stacked_frames:
            has = f"shows images of {channels} channels" if spaces.images else "does not show a single image"
            raise InputError(
                f"algo.stacked_frames={self.stacked_frames} must divide an image's channels, but {env_id} {has}; "
                "use algo.stacked_frames=1"
            )
        return Layout(spaces, self.stacked_frames)

    def notices(self, context: Context) -> Iterator[str]:
        if context.steps < self.warmup_steps + self.update_every_steps:
            yield f"steps={context.steps} leaves no update after algo.warmup_steps={self.warmup_steps}"

    def check_fit(self, spaces: Spaces, context: Context, budget: Budget) -> None:
        if not spaces.discrete or spaces.low.ndim:
            raise InputError(
                f"algo=dqn needs one Discrete choice, but {context.env_id} has other actions; use algo=ppo"
            )
        network, layout, workers = self.q_network(spaces), self.layout(spaces, context.env_id), context.workers
        # A stack is written over as many rounds as it has frames, and in each a worker may write two whole stacks.
        if self.buffer_size < (least := 2 * layout.depth**2 * workers):
            raise InputError(f"algo.buffer_size={self.buffer_size} must be at least {least} with workers={workers}")
        copies = 5 + 2 * 4  # with a target, two moments and a gradient; a checkpoint copies four of those twice
        budget.spend_on_weights(network, context.actor_plan, copies, self.hidden_sizes)
        budget.spend_on_workers(network, context.actor_plan, workers, self.hidden_sizes)
        budget.spend_on_batch(network, self.batch_size, f"algo.batch_size={self.batch_size}", "choose a smaller batch")
        budget.spend_on_replay(self.buffer_size, row_bytes(layout), least)
