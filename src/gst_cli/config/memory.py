"""Refuse a run that cannot fit in this machine's memory, and name the key to change."""

from itertools import pairwise

from gst_cli import machine
from gst_cli.algos import replay, rollout
from gst_cli.config.schema import Config, GRPOConfig, OnPolicyConfig, PPOConfig, SupervisedConfig, TD3Config
from gst_cli.envs import arithmetic
from gst_cli.errors import InputError
from gst_cli.spaces import Spaces

# For each network: the bytes that one pixel takes in training, and the inputs of its first linear layer.
_CLASSIFIERS = {"resnet32": (5000, 64), "alexnet": (150, 9216)}


class _Budget:
    def __init__(self) -> None:
        self.limit, self.used = machine.memory_limit(), 0.0

    def spend(self, size: float, setting: str, advice: str) -> None:
        self.used += size
        if self.used > self.limit:
            sizes = f"needs {self.used / 1e9:,.1f} GB of memory, but there is {self.limit / 1e9:.1f} GB"
            raise InputError(f"{setting} {sizes}; {advice}")

    def spend_on_layers(self, config: Config, inputs: int, hidden: tuple[int, ...], outputs: int, copies: int) -> None:
        entries = sum(before * after for before, after in pairwise((inputs, *hidden, outputs)))
        size = 4 * copies * entries // (config.gst.block if config.gst.ties else 1)
        self.spend(size, f"algo.hidden_sizes={list(hidden)}", "choose narrower layers")


def check_td3(config: Config, algo: TD3Config, spaces: Spaces) -> None:
    budget, row, inputs = _Budget(), replay.row_bytes(spaces), spaces.observation_size + spaces.action_size
    # Three networks, each with a target, a gradient and two moments.
    budget.spend_on_layers(config, inputs, algo.hidden_sizes, spaces.action_size, copies=3 * 5)
    batch = algo.batch_size * 4 * 4 * (inputs + sum(algo.hidden_sizes) + spaces.action_size)
    budget.spend(batch, f"algo.batch_size={algo.batch_size}", "choose a smaller batch")
    advice = f"set algo.buffer_size to {max(int(budget.limit - budget.used) * 4 // 5 // row, 2)} or less"
    budget.spend(algo.buffer_size * row, f"algo.buffer_size={algo.buffer_size}", advice)


def check_on_policy(config: Config, algo: OnPolicyConfig, spaces: Spaces, task_bytes: int) -> None:
    budget, streams = _Budget(), algo.envs * config.workers
    budget.spend_on_layers(config, spaces.observation_size, algo.hidden_sizes, spaces.action_size, copies=2 * 4)
    budget.spend(streams * task_bytes, f"algo.envs={algo.envs} with workers={config.workers}", "choose fewer")
    rows = config.steps_per_update
    batch = min(algo.batch_size, rows) if isinstance(algo, PPOConfig) else rows
    # The rollout, and two copies of it while a checkpoint is written; a batch's activations and their gradients.
    size = 3 * rows * rollout.row_bytes(spaces) + 16 * batch * (spaces.observation_size + sum(algo.hidden_sizes))
    budget.spend(size, f"algo.rollout_steps={algo.rollout_steps} with algo.envs={algo.envs}", "choose fewer")


def check_supervised(config: Config, algo: SupervisedConfig, shape: tuple[int, ...], classes: int) -> None:
    budget, (pixel, features) = _Budget(), _CLASSIFIERS[algo.network]
    budget.spend_on_layers(config, features, algo.hidden_sizes, classes, copies=8)
    budget.spend(
        algo.batch_size * shape[0] * shape[1] * pixel, f"algo.batch_size={algo.batch_size}", "choose a smaller batch"
    )


def check_grpo(config: Config, algo: GRPOConfig) -> None:
    from gst_cli.algos import language

    model, budget = language.dimensions(algo.model, arithmetic.all_prompts()), _Budget()
    if algo.new_tokens > (room := model.max_tokens - model.prompt_tokens):
        raise InputError(f"algo.new_tokens={algo.new_tokens} does not fit the model's context, which leaves {room}")
    # The master copy, its gradient and moments and the published copies; a checkpoint of those; each worker's two.
    weights = model.parameters * (26 + 40 + 10 * config.workers)
    budget.spend(
        weights, f"algo.model={algo.model} with workers={config.workers}", "choose a smaller model or fewer workers"
    )
    logits = 16 * algo.prompts * algo.group_size * algo.new_tokens * model.vocabulary
    budget.spend(logits, "algo.prompts × algo.group_size × algo.new_tokens", "choose a smaller batch")
