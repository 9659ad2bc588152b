"""Gymnasium tasks with continuous actions."""

import contextlib
import sys
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import mujoco
import numpy as np

from gst_cli.errors import InputError
from gst_cli.spaces import Spaces


class Outcome(NamedTuple):
    observation: np.ndarray
    reward: float
    terminated: bool
    truncated: bool


def _mujoco_warning(message: str) -> None:
    """Gymnasium's own HalfCheetah uses a deprecated attribute, about which a user can do nothing."""
    if "deprecated" not in message:
        print(f"MuJoCo: {message}", file=sys.stderr)


def _reason(error: Exception, options: dict[str, Any]) -> str:
    advice = "; check env.kwargs" if options.keys() - {"max_episode_steps"} else ""
    return " ".join(f"{type(error).__name__}: {error}{advice}".split())


def _make(env_id: str, options: dict[str, Any]) -> gymnasium.Env:
    if ":" in env_id and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # a console script does not look for modules in the current folder
    if mujoco.get_mju_user_warning() is None:  # MuJoCo's own handler leaves a log file in the current folder
        mujoco.set_mju_user_warning(_mujoco_warning)
    try:
        return gymnasium.make(env_id, **options)
    except Exception as error:  # whatever the task makes of bad arguments
        raise InputError(f"env.id={env_id} cannot be made: {_reason(error, options)}") from error


def _spaces(env_id: str, env: gymnasium.Env) -> Spaces:
    actions, observations = env.action_space, env.observation_space
    if not isinstance(actions, gymnasium.spaces.Box) or not np.issubdtype(actions.low.dtype, np.floating):
        raise InputError(
            f"algo=td3 needs continuous actions, but {env_id} has {actions}; choose a task such as env=pendulum"
        )
    if not actions.is_bounded():
        raise InputError(f"algo=td3 needs bounded actions, but {env_id} has {actions}; give the task finite bounds")
    if not observations.is_np_flattenable:
        raise InputError(f"{env_id} has observations of no fixed size, {observations}; wrap it to give an array")
    is_array = isinstance(observations, gymnasium.spaces.Box)
    shape = observations.shape if is_array else (gymnasium.spaces.flatdim(observations),)
    return Spaces(tuple(shape or ()), actions.low, actions.high)


def try_out(env_id: str, options: dict[str, Any]) -> Spaces:
    """Make the task and take one step, since some bad arguments show only then."""
    with contextlib.closing(ControlTask(env_id, options)) as task:
        try:
            task.reset(0)
            task.step(np.zeros(task.spaces.action_size, np.float32))
        except Exception as error:
            raise InputError(f"env.id={env_id} fails at its first step: {_reason(error, options)}") from error
        return task.spaces


class ControlTask:
    """Gives flat float32 observations and takes flat actions in [−1, 1]. It never resets by itself."""

    def __init__(self, env_id: str, options: dict[str, Any]) -> None:
        self.env = _make(env_id, options)
        try:
            self.spaces = _spaces(env_id, self.env)
        except InputError:
            self.env.close()
            raise
        self._observation_space = self.env.observation_space

    @property
    def time_limit(self) -> int | None:
        return self.env.spec.max_episode_steps if self.env.spec else None

    def reset(self, seed: int) -> np.ndarray:
        return self._flat(self.env.reset(seed=seed)[0])

    def step(self, unit_action: np.ndarray) -> Outcome:
        observation, reward, terminated, truncated, _ = self.env.step(self.spaces.to_bounds(unit_action))
        return Outcome(self._flat(observation), np.asarray(reward, float).item(), bool(terminated), bool(truncated))

    def close(self) -> None:
        self.env.close()

    def _flat(self, observation: Any) -> np.ndarray:
        if not isinstance(self._observation_space, gymnasium.spaces.Box):
            observation = gymnasium.spaces.flatten(self._observation_space, observation)
        return np.array(observation, np.float32).ravel()  # a copy: some tasks reuse their array
