"""GRPO's keys and facts."""

from typing import Annotated

from pydantic import AfterValidator, Field

from gst_cli.algos.budget import Budget
from gst_cli.algos.config import AlgoConfig
from gst_cli.base.errors import InputError
from gst_cli.base.fields import NUMBER, Amount, Count, Positive, Rate, absolute, section
from gst_cli.base.files import home_path
from gst_cli.tasks import arithmetic


def _absolute_if_folder(name: str) -> str:
    return absolute(name) if home_path(name).is_dir() else name


@section
class GRPOConfig(AlgoConfig):
    task_kind = "text"
    has_critic = False

    model: Annotated[str, Field(min_length=1), AfterValidator(_absolute_if_folder)] = (
        "HuggingFaceTB/SmolLM2-135M-Instruct"
    )
    prompts: Count = 4
    group_size: Annotated[int, Field(ge=2), NUMBER] = 8
    new_tokens: Count = 2
    learning_rate: Positive = 3e-6
    weight_decay: Amount = 0.0
    clip: Rate = 0.2
    dither: bool = True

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
