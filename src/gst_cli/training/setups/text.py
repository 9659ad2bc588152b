"""GRPO on sums, as a run's setup."""

import contextlib
import copy
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from gst_cli.algos.base import Learner
from gst_cli.algos.grpo import language
from gst_cli.algos.grpo.config import GRPOConfig
from gst_cli.algos.grpo.learner import GRPO, Samples
from gst_cli.base import seeding
from gst_cli.base.seeding import Source
from gst_cli.config.schema import Config
from gst_cli.sync.protocol import published_dtype
from gst_cli.tasks import arithmetic
from gst_cli.tasks.arithmetic import Problem
from gst_cli.training.progress import Progress
from gst_cli.training.scoring import Scores
from gst_cli.training.setups.base import Setup, acting_dtype
from gst_cli.training.workers.local import Worker, Workers
from gst_cli.training.workers.remote import RayWorkers

FORMAT_VERSION = 1
_EVALUATION_BATCH = 64


class TextWorker(Worker):
    """Holds the published values, and computes with them in fp32."""

    saved = ("_problems", "_sampling")

    def __init__(self, number: int, model: Any, tokenizer: Any, config: GRPOConfig, seed: int) -> None:
        self.actor = model
        self._number = number
        self._tokenizer = tokenizer
        self._config = config
        self._problems = seeding.generator(seed, Source.ENVIRONMENT, number)
        self._sampling = seeding.generator(seed, Source.EXPLORATION, number)

    @torch.no_grad()
    def adopt(self, weights: Mapping[str, Tensor], description: bytes) -> None:
        for name, parameter in self.actor.named_parameters():
            parameter.copy_(weights[name])

    def attempt(self, problems: list[Problem], sampling: np.random.Generator | None) -> Samples:
        prompts = language.encode(self._tokenizer, [problem.prompt for problem in problems])
        tokens, log_probs = language.generate(self.actor, prompts, self._config.new_tokens, sampling)
        completions = self._tokenizer.batch_decode(tokens[:, prompts.shape[1] :].tolist())
        rewards = np.array(list(map(arithmetic.reward, problems, completions)), np.float32)
        return Samples(tokens, log_probs, rewards, self._number)

    def collect(self) -> list[Samples]:
        group = self._config.group_size
        problems = arithmetic.draw(self._problems, self._config.prompts)
        samples = self.attempt([problem for problem in problems for _ in range(group)], self._sampling)
        return [samples._replace(rewards=samples.rewards.reshape(-1, group))]


def _load_worker(config: Config, number: int) -> TextWorker:
    """In a process of its own."""
    algo = config.algo
    assert isinstance(algo, GRPOConfig)
    return TextWorker(
        number, language.load_model(algo.model), language.load("AutoTokenizer", algo.model), algo, config.seed
    )


class TextSetup(Setup):
    policy_name = "policy.safetensors"

    def __init__(self, config: Config) -> None:
        algo = config.algo
        assert isinstance(algo, GRPOConfig)
        self._config = config
        self.learner: Learner = GRPO(algo, device=config.device, fast_path=config.fast_path)
        tokenizer, master = language.load("AutoTokenizer", algo.model), self.learner.actor
        self._tokenizer = tokenizer
        if algo.dither and acting_dtype(config.sync) == torch.bfloat16:
            language.dither(master, seeding.generator(config.seed, Source.INITIALISATION))
        here = config.workers if config.runtime == "local" else 1
        models = [copy.deepcopy(master) if config.sync.sends else master for _ in range(here)]
        self._members = [TextWorker(number, model, tokenizer, algo, config.seed) for number, model in enumerate(models)]
        self.workers = Workers(self._members, Samples)
        if config.runtime == "ray":
            self.workers = RayWorkers(config, _load_worker, Samples, self._members[0])

    def evaluate(self, progress: Progress, actor: object = None) -> Scores:
        problems = arithmetic.draw(seeding.generator(self._config.seed, Source.EVALUATION), self._config.eval.episodes)
        batches = (problems[first : first + _EVALUATION_BATCH] for first in range(0, len(problems), _EVALUATION_BATCH))
        attempts = (self._members[0].attempt(batch, None) for batch in batches)
        return Scores([reward for attempt in attempts for reward in attempt.rewards.tolist()])

    def encode_policy(self, progress: Progress) -> bytes:
        dtype, parameters = acting_dtype(self._config.sync), self._members[0].actor.named_parameters()
        weights = {name: parameter.detach().to("cpu", dtype).contiguous() for name, parameter in parameters}
        return safetensors.torch.save(weights, {"format_version": str(FORMAT_VERSION)})

    def policy_for_store(self, progress: Progress) -> tuple[dict[str, Tensor], bytes]:
        """Cast here, because the run's publisher casts nothing. A tied embedding stays one tensor."""
        state, dtype = self._members[0].actor.state_dict(keep_vars=True), acting_dtype(self._config.sync)
        cast = {tensor: tensor.detach().to(published_dtype(tensor.dtype, dtype)) for tensor in set(state.values())}
        return {name: cast[tensor] for name, tensor in state.items()}, b""

    @contextlib.contextmanager
    def files_for_store(self) -> Iterator[str]:
        model = self._members[0].actor
        with tempfile.TemporaryDirectory() as folder:
            for part in (model.config, model.generation_config, self._tokenizer):
                part.save_pretrained(folder)
            yield folder
