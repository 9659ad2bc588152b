"""`gst-run command=eval path=RUN_DIR_OR_POLICY`: score a policy, and print the result as one line of JSON."""

import contextlib
import dataclasses
import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic.dataclasses import dataclass

from gst_cli import load_policy
from gst_cli.base import bucket, machine
from gst_cli.base.errors import InputError, notify
from gst_cli.base.fields import Count, Whole
from gst_cli.base.spaces import Spaces
from gst_cli.config import checks, keys, options, overrides
from gst_cli.config.env import EnvConfig
from gst_cli.policy import exported
from gst_cli.policy.architecture import Player
from gst_cli.policy.runtime import Origin, Policy
from gst_cli.tasks import control, video
from gst_cli.tasks.control import ControlTask
from gst_cli.tasks.images.data import ImageData
from gst_cli.training.scoring import Scores, accuracy, play

TRIAL_KEYS = ("seed", "eval.episodes", "eval.sample", "env.id", "env.data_dir")
_KWARGS, _WRAPPERS = "env.kwargs", "env.wrappers"
_TASK_KEYS = (_KWARGS, _WRAPPERS, "env.max_episode_steps")


@dataclass(frozen=True)
class _Episodes:
    episodes: Count
    sample: bool


@dataclass(frozen=True)
class _Settings:
    seed: Whole
    eval: _Episodes


def _options_on(env_id: str, origin: Origin) -> dict[str, Any]:
    """The policy needs its wrappers anywhere, but a task outside its suite would not take the same arguments."""
    if env_id == origin.env_id or control.share_a_suite(env_id, origin.env_id):
        return origin.env_options
    if dropped := [key for key, value in origin.env_options.items() if key != _WRAPPERS and value is not None]:
        notify(f"{env_id} does not inherit the {', '.join(dropped)} of {origin.env_id}")
    return {key: value for key, value in origin.env_options.items() if key == _WRAPPERS}


def trial_for(policy: Policy | exported.Exported, given: Mapping[str, Any]) -> Origin:
    """Where and how the policy is to be scored: as its run did, but for the options given."""
    origin = policy.origin
    episodes = {
        "episodes": given.get("eval.episodes", origin.eval_episodes),
        "sample": given.get("eval.sample", origin.eval_sample),
    }
    settings = checks.validate(_Settings, {"seed": given.get("seed", origin.seed), "eval": episodes})
    env_id = str(given.get("env.id", origin.env_id))
    env_options = origin.env_options if origin.classes else _options_on(env_id, origin)
    if origin.classes and (settings.eval.sample or env_id != origin.env_id):
        raise InputError("a classifier takes neither eval.sample nor env.id; name other images with env.data_dir")
    if "env.data_dir" in given:
        if not origin.classes:
            raise InputError(f"env.data_dir is for a classifier, but this policy is for {origin.env_id}")
        env_options = {"data_dir": given["env.data_dir"]}
    if settings.eval.sample and policy.head == "tanh":
        raise InputError("eval.sample=true needs a policy that samples, which TD3 does not train")
    asked = {"seed": settings.seed, "eval_episodes": settings.eval.episodes, "eval_sample": settings.eval.sample}
    return dataclasses.replace(origin, env_id=env_id, env_options=env_options, **asked)  # type: ignore[arg-type]


def _with_arguments(trial: Origin, given: Mapping[str, Any], spaces: Spaces) -> Origin:
    """The task's arguments that are given, over those that it had. Wrappers replace all of its own."""
    named = {key: value for key, value in given.items() if key in _TASK_KEYS or key.startswith(f"{_KWARGS}.")}
    if not named:
        return trial
    if trial.classes:
        raise InputError(f"a classifier takes no {next(iter(named))}; name other images with env.data_dir")
    had = dict(trial.env_options)
    env = {"id": trial.env_id, "max_episode_steps": had.pop("max_episode_steps", None), "kwargs": had}
    env["wrappers"] = had.pop(_WRAPPERS, ())
    values = keys.updated({"env": env}, keys.flatten(named))["env"]
    trial = dataclasses.replace(trial, env_options=checks.validate(EnvConfig, values, "env").options)
    with task_for(trial, spaces) as task:
        control.try_out(task)
    return trial


def task_for(trial: Origin, spaces: Spaces) -> contextlib.closing[ControlTask]:
    task = ControlTask(trial.env_id, trial.env_options, offset=spaces.offset)
    if (needs := task.spaces.describe()) != (has := spaces.describe()):
        task.close()
        raise InputError(f"{trial.env_id} has {needs}, but the policy is for {has}")
    return contextlib.closing(task)


def images_for(trial: Origin, spaces: Spaces) -> ImageData:
    data_dir = trial.env_options.get("data_dir")
    data = ImageData(trial.env_id, None if data_dir is None else str(data_dir))
    if (data.classes, data.shape) != (trial.classes, spaces.observation_shape):
        raise InputError(f"the images in {data_dir} are not of the {len(trial.classes)} classes that were learnt")
    return data


def score(player: Player, trial: Origin, spaces: Spaces) -> Scores:
    if trial.classes:
        return Scores([accuracy(player, images_for(trial, spaces), trial.eval_episodes)])
    with task_for(trial, spaces) as task:
        return play(player, task, trial)


def _film(player: Player, trial: Origin, spaces: Spaces, destination: video.Destination) -> Path:
    if trial.classes:
        raise InputError("a classifier takes no eval.video")
    with task_for(trial, spaces) as task, video.Recorder(task, destination) as recorder:
        play(player, recorder.task, dataclasses.replace(trial, eval_episodes=1), recorder.capture)
    return recorder.path


def main(words: Sequence[str]) -> None:
    arguments = [key for word in words if (key := overrides.parse(word).key_or_group).startswith(f"{_KWARGS}.")]
    given = options.read(words, "command=eval", ("path", *TRIAL_KEYS, "eval.video", *_TASK_KEYS, *arguments))
    url = given["path"] if bucket.is_url(str(given.get("path"))) else None
    path = Path() if url else options.existing_path(given, "path", "command=eval")
    film = video.destination(given.get("eval.video", "false"), path if path.is_dir() else path.parent)
    kind = exported.BY_SUFFIX.get(path.suffix.lower()) if path.is_file() else None
    policy = kind(path) if kind else load_policy(url or path)
    control.require_trusted(policy.origin.env_id, policy.origin.env_options, None if url else path, given)
    trial = trial_for(policy, given)
    trial = _with_arguments(trial, given, policy.spaces)
    if isinstance(policy, Policy):
        machine.use_threads(1)
    player: Player = policy.actor if isinstance(policy, Policy) else policy  # the run's own bits need its own kernels
    filmed = _film(player, trial, policy.spaces, film) if film else None
    scores = score(player, trial, policy.spaces)
    result = {
        "mean_return": scores.mean,
        "std_return": statistics.pstdev(scores.returns),
        "returns": scores.returns,
        "success_rate": scores.success_rate,
        "episodes_cut": scores.cut,
        "cut_at_steps": scores.cut_at,
        "env_id": trial.env_id,
        "env_options": trial.env_options,
        "seed": trial.seed,
        "trained_steps": trial.step,
        "video": filmed and str(filmed),
    }
    print(json.dumps(result))
