"""What a run needs from a kind of task and its algorithm."""

import abc
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from gst_cli.algos.base import Experience, Learner
from gst_cli.base.spaces import Spaces
from gst_cli.config.schema import Config, SyncConfig
from gst_cli.policy import file as policy_file
from gst_cli.policy import following, writing
from gst_cli.policy.actor import Actor
from gst_cli.training.progress import Progress
from gst_cli.training.scoring import Scores
from gst_cli.training.workers.free import ClockedWorkers
from gst_cli.training.workers.free_remote import FreeRayWorkers
from gst_cli.training.workers.local import ActingCopy, Build, Workers
from gst_cli.training.workers.remote import RayWorkers

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


class Setup(abc.ABC):
    learner: Learner
    workers: Workers
    policy_name = policy_file.FILE_NAME
    is_open_ended = False  # whether an episode may go on for ever

    @abc.abstractmethod
    def evaluate(self, progress: Progress, actor: Actor | None = None) -> Scores:
        """The first worker's policy, or another, on the same episodes every time."""

    @abc.abstractmethod
    def encode_policy(self, progress: Progress) -> bytes:
        """The first worker's policy, as the file `policy_name`."""

    def policy_for_store(self, progress: Progress) -> tuple[dict[str, torch.Tensor], bytes]:
        """The same policy, as a store's tensors and description."""
        return following.unpacked(self.encode_policy(progress), self.workers.members[0].actor.weights())

    @contextlib.contextmanager
    def files_for_store(self) -> Iterator[str | None]:
        """A folder of the files that go with those tensors, if any do."""
        yield None

    def close(self) -> None:  # noqa: B027
        """Of a task that was kept for evaluation."""


def hire(config: Config, build: Build, rebuild: Callable[..., Experience], copy: ActingCopy) -> Workers:
    """The workers, here or on Ray. In the second case `copy` holds the first one's weights here."""
    if chunking := config.algo.chunking(config.workers):
        if config.runtime == "ray":
            return FreeRayWorkers(config, chunking, build, rebuild, copy)
        return ClockedWorkers(config, chunking, build, rebuild)
    if config.runtime == "ray":
        return RayWorkers(config, build, rebuild, copy)
    return Workers([build(config, number) for number in range(config.workers)], rebuild)


def origin(config: Config, step: int, **more: Any) -> policy_file.Origin:
    evaluation = {"eval_episodes": config.eval.episodes, "eval_sample": bool(config.eval.sample)}
    fields: dict[str, Any] = {"env_options": config.env.options, **evaluation, **more}
    return policy_file.Origin(env_id=config.env.id, step=step, seed=config.seed, **fields)


def policy_bytes(config: Config, actor: Actor, spaces: Spaces, origin: policy_file.Origin) -> bytes:
    return writing.encode(actor, spaces, origin, acting_dtype(config.sync))


def acting_dtype(sync: SyncConfig) -> torch.dtype:
    return _DTYPES[sync.dtype] if sync.sends else torch.float32
