"""`gst-run command=eval path=RUN_DIR_OR_POLICY`: score a policy, and print the result as one line of JSON."""

import contextlib
import json
import statistics
from collections.abc import Sequence

from pydantic.dataclasses import dataclass

from gst_cli import load_policy, machine
from gst_cli.commands import options
from gst_cli.config import checks
from gst_cli.config.schema import Count, Whole
from gst_cli.envs import video
from gst_cli.envs.control import ControlTask
from gst_cli.errors import InputError

_KEYS = ("path", "seed", "eval.episodes", "eval.video", "env.id")


@dataclass(frozen=True)
class _Episodes:
    episodes: Count


@dataclass(frozen=True)
class _Settings:
    seed: Whole
    eval: _Episodes


def main(words: Sequence[str]) -> None:
    given = options.read(words, "command=eval", _KEYS)
    path = options.existing_path(given, "path", "command=eval")
    film = video.destination(given.get("eval.video", "false"), path if path.is_dir() else path.parent)
    policy = load_policy(path)
    from gst_cli.training.evaluation import play

    origin = policy.origin
    wanted = {
        "seed": given.get("seed", origin.seed),
        "eval": {"episodes": given.get("eval.episodes", origin.eval_episodes)},
    }
    settings = checks.validate(_Settings, wanted)
    env_id = str(given.get("env.id", origin.env_id))
    env_options = origin.env_options if env_id == origin.env_id else {}
    machine.use_threads(1)
    with contextlib.closing(ControlTask(env_id, env_options)) as task:
        if (needs := task.spaces.describe()) != (has := policy.spaces.describe()):
            raise InputError(f"{env_id} has {needs}, but the policy is for {has}")
        if film:
            with video.Recorder(task, env_id, env_options, film) as recorder:
                play(policy.actor, recorder.task, 1, settings.seed, recorder.capture)
        returns = play(policy.actor, task, settings.eval.episodes, settings.seed)
    result = {
        "mean_return": statistics.fmean(returns),
        "std_return": statistics.pstdev(returns),
        "returns": returns,
        "env_id": env_id,
        "seed": settings.seed,
        "trained_steps": origin.step,
        "video": film and str(film),
    }
    print(json.dumps(result))
