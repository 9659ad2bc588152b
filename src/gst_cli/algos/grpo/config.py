"""GRPO's keys and facts."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field
from pydantic.dataclasses import dataclass

from gst_cli.algos.budget import Budget
from gst_cli.algos.config import AlgoConfig, TaskKind
from gst_cli.base.errors import InputError
from gst_cli.base.fields import NUMBER, STRICT, Amount, Count, Positive, Rate, absolute
from gst_cli.base.files import home_path
from gst_cli.tasks import arithmetic


def _absolute_if_folder(name: str) -> str:
    return absolute(name) if home_path(name).is_dir() else name


@dataclass(frozen=True, config=STRICT)
class GRPOConfig(AlgoConfig):
    task_kind: ClassVar[TaskKind] = "text"

    name: Literal["grpo"]
    model: Annotated[str, Field(min_length=1), AfterValidator(_absolute_if_folder)]
    prompts: Count
    group_size: Annotated[int, Field(ge=2), NUMBER]
    new_tokens: Count
    learning_rate: Positive
    weight_decay: Amount
    clip: Rate
    dither: bool

    def check_model(self, workers: int, budget: Budget) -> None:
        from gst_cli.algos.grpo import language

        model = language.dimensions(self.model, arithmetic.all_prompts())
        if self.new_tokens > (room := model.max_tokens - model.prompt_tokens):
            raise InputError(f"algo.new_tokens={self.new_tokens} does not fit the model's context, which leaves {room}")
        # The master copy, its gradient and moments and the published copies; a checkpoint of those; each worker's two.
        weights = model.parameters * (26 + 40 + 10 * workers)
        setting = f"algo.model={self.model} with workers={workers}"
        budget.spend(weights, setting, "choose a smaller model or fewer workers")
        logits = 16 * self.prompts * self.group_size * self.new_tokens * model.vocabulary
        budget.spend(logits, "algo.prompts × algo.group_size × algo.new_tokens", "choose a smaller batch")
