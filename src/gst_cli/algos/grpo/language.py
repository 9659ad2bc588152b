"""A Hugging Face causal language model, as a policy over tokens."""

import inspect
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gst_cli.base.errors import InputError, require

PADDING = -1


def load(kind: str, name: str, **options: Any) -> Any:
    """transformers.<kind>.from_pretrained, for a name on the hub or a folder. The model's own code is never run."""
    transformers = require("transformers", "algo=grpo")
    transformers.utils.logging.disable_progress_bar()
    try:
        return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # the hub's client and each model's loader have errors of their own
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"algo.model={name} cannot be loaded as a causal language model: {reason}") from error


def load_model(name: str) -> Any:
    """In fp32. transformers only warns of a model that would be partly random, or that sees later tokens."""
    model, report = load("AutoModelForCausalLM", name, dtype=torch.float32, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"algo.model={name} has no weights for {missing[0]}; name a whole causal language model")
    with torch.no_grad():
        first, second = (model.eval()(input_ids=torch.tensor([[1, last]])).logits[0, 0] for last in (1, 2))
    if (first - second).norm() > 1e-4 * first.norm():
        raise InputError(f"algo.model={name} reads ahead, so it is not a causal language model")
    return model


class Dimensions(NamedTuple):
    parameters: int
    vocabulary: int
    prompt_tokens: int
    max_tokens: float


def dimensions(name: str, prompts: Sequence[str]) -> Dimensions:
    """From the model's config and tokenizer, without its weights."""
    config, transformers = load("AutoConfig", name), require("transformers", "algo=grpo")
    try:
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except ValueError as error:
        if "AutoModelForCausalLM" in getattr(config, "auto_map", ()):
            raise InputError(f"algo.model={name} needs code of its own, which gst-run never runs") from error
        raise InputError(f"algo.model={name} is a {config.model_type}, not a causal language model") from error
    rows = load("AutoTokenizer", name)(list(prompts))["input_ids"]
    vocabulary = model.get_input_embeddings().num_embeddings
    if not all(rows):
        raise InputError(f"algo.model={name} has no tokenizer that can write a sum")
    if (highest := max(map(max, rows))) >= vocabulary:
        raise InputError(f"algo.model={name} has {vocabulary} embeddings, but its tokenizer gives the id {highest}")
    limit = getattr(config, "max_position_embeddings", None) or math.inf
    return Dimensions(model.num_parameters(), vocabulary, max(map(len, rows)), limit)


@torch.no_grad()
def dither(model: Any, generator: np.random.Generator) -> None:
    """Give fp32 weights that were stored in bf16 random low bits, which leaves their bf16 rounding as it was.

    Otherwise each starts half a unit from its next bf16 value, and small steps reach almost none of them for hundreds
    of updates. With random low bits, the rounded weights follow the exact ones without bias from the first step.
    """
    for parameter in model.parameters():
        bits = parameter.view(torch.int32)
        if not (bits & 0xFFFF).any():
            low_bits = torch.from_numpy(generator.integers(-0x7FFF, 0x8000, parameter.shape, np.int32))
            bits += low_bits.to(bits.device) * (parameter != 0)


def encode(tokenizer: Any, prompts: Sequence[str]) -> np.ndarray:
    """[prompts, tokens], padded on the left."""
    rows = tokenizer(list(prompts))["input_ids"]
    return np.array([[PADDING] * (max(map(len, rows)) - len(row)) + row for row in rows], np.int64)


def next_token_log_probs(model: Any, tokens: np.ndarray, positions: int) -> Tensor:
    """After each of the last `positions` tokens: [rows, positions, vocabulary]. Equal rows are computed once."""
    distinct, rows = np.unique(tokens, axis=0, return_inverse=True)
    ids = torch.from_numpy(distinct).to(model.device)
    present = (ids != PADDING).long()
    optional = {"position_ids": (present.cumsum(1) - 1).clamp(min=0), "logits_to_keep": positions, "use_cache": False}
    taken = {name: value for name, value in optional.items() if name in inspect.signature(model.forward).parameters}
    logits = model(input_ids=ids.clamp(min=0), attention_mask=present, **taken).logits[:, -positions:]
    # A product, because the gradient of indexing would be summed in an order that varies between threads.
    copies = torch.eye(len(distinct), device=logits.device)[rows.ravel()]
    return (copies @ logits.flatten(1)).unflatten(1, logits.shape[1:]).log_softmax(-1)


@torch.no_grad()
def generate(
    model: Any, prompts: np.ndarray, new_tokens: int, generator: np.random.Generator | None
) -> tuple[np.ndarray, np.ndarray]:
    """The prompts with sampled tokens appended, and those tokens' log-probabilities. No generator: the likeliest."""
    tokens, log_probs = prompts, []
    for _ in range(new_tokens):
        options = next_token_log_probs(model, tokens, 1)[:, 0].numpy(force=True)
        chosen = (options if generator is None else options + generator.gumbel(size=options.shape)).argmax(axis=1)
        tokens = np.column_stack((tokens, chosen))
        log_probs.append(options[np.arange(len(chosen)), chosen])
    return tokens, np.column_stack(log_probs)
