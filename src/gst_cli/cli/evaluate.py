"""`gst-run command=eval path=RUN_DIR_OR_POLICY`: score a policy, and print the result as one line of JSON."""

import contextlib
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic.dataclasses import dataclass

from gst_cli import load_policy
from gst_cli.base import machine
from gst_cli.base.errors import InputError
from gst_cli.base.fields import Count, Whole
from gst_cli.config import checks, options
from gst_cli.tasks import video
from gst_cli.tasks.control import ControlTask
from gst_cli.tasks.images.data import ImageData

if TYPE_CHECKING:  # PyTorch is imported only once the options have been read
    from gst_cli.policy.file import Policy
    from gst_cli.training.scoring import Scores

_KEYS = ("path", "seed", "eval.episodes", "eval.sample", "eval.video", "env.id", "env.data_dir")


@dataclass(frozen=True)
class _Episodes:
    episodes: Count
    sample: bool


@dataclass(frozen=True)
class _Settings:
    seed: Whole
    eval: _Episodes


def _play(
    policy: "Policy", env_id: str, settings: _Settings, film: video.Destination | None
) -> tuple["Scores", Path | None]:
    """The scores, and where the film went."""
    from gst_cli.training.scoring import play

    env_options = policy.origin.env_options if env_id == policy.origin.env_id else {}
    if settings.eval.sample and policy.actor.head == "tanh":
        raise InputError("eval.sample=true needs a policy that samples, which TD3 does not train")
    asked = {"env_id": env_id, "seed": settings.seed, "eval_episodes": settings.eval.episodes}
    trial = policy.origin.model_copy(update=asked | {"eval_sample": settings.eval.sample})
    offset = () if policy.spaces.offset is None else policy.spaces.offset.tolist()
    with contextlib.closing(ControlTask(env_id, env_options, offset=offset)) as task:
        if (needs := task.spaces.describe()) != (has := policy.spaces.describe()):
            raise InputError(f"{env_id} has {needs}, but the policy is for {has}")
        if film:
            with video.Recorder(task, film) as recorder:
                play(policy.actor, recorder.task, trial.model_copy(update={"eval_episodes": 1}), recorder.capture)
        return play(policy.actor, task, trial), recorder.path if film else None


def _classify(policy: "Policy", data_dir: object, settings: _Settings) -> "Scores":
    from gst_cli.training.scoring import Scores, accuracy

    data = ImageData(policy.origin.env_id, None if data_dir is None else str(data_dir))
    if (data.classes, data.shape) != (policy.origin.classes, policy.spaces.observation_shape):
        raise InputError(
            f"the images in {data_dir} are not of the {len(policy.origin.classes)} classes that were learnt"
        )
    return Scores([accuracy(policy.actor, data, settings.eval.episodes)])


def main(words: Sequence[str]) -> None:
    given = options.read(words, "command=eval", _KEYS)
    path = options.existing_path(given, "path", "command=eval")
    film = video.destination(given.get("eval.video", "false"), path if path.is_dir() else path.parent)
    policy = load_policy(path)
    origin = policy.origin
    wanted = {
        "seed": given.get("seed", origin.seed),
        "eval": {
            "episodes": given.get("eval.episodes", origin.eval_episodes),
            "sample": given.get("eval.sample", origin.eval_sample),
        },
    }
    settings = checks.validate(_Settings, wanted)
    env_id = str(given.get("env.id", origin.env_id))
    machine.use_threads(1)
    filmed = None
    if origin.classes:
        if film or settings.eval.sample or env_id != origin.env_id:
            raise InputError(
                "a classifier takes none of eval.video, eval.sample and env.id; name other images with env.data_dir"
            )
        scores = _classify(policy, given.get("env.data_dir", origin.env_options.get("data_dir")), settings)
    elif "env.data_dir" in given:
        raise InputError(f"env.data_dir is for a classifier, but this policy is for {origin.env_id}")
    else:
        scores, filmed = _play(policy, env_id, settings, film)
    result = {
        "mean_return": statistics.fmean(scores.returns),
        "std_return": statistics.pstdev(scores.returns),
        "returns": scores.returns,
        "episodes_cut": scores.cut,
        "cut_at_steps": scores.cut_at,
        "env_id": env_id,
        "seed": settings.seed,
        "trained_steps": origin.step,
        "video": filmed and str(filmed),
    }
    print(json.dumps(result))
