"""Gymnasium tasks, Atari and Football among them, as the workers see them."""

import contextlib
import sys
from typing import Any, NamedTuple

import gymnasium
import mujoco
import numpy as np

from gst_cli.base.errors import InputError
from gst_cli.base.files import import_from_current_folder
from gst_cli.base.spaces import Spaces, is_image
from gst_cli.tasks import atari, football, signals

_NO_BOUND = 1e19  # tasks give the largest float where they mean none; from here on, a square overflows float32


class Outcome(NamedTuple):
    observation: np.ndarray
    reward: float
    terminated: bool
    truncated: bool
    learning_reward: float
    life_lost: bool


def _mujoco_warning(message: str) -> None:
    """Gymnasium's own HalfCheetah uses a deprecated attribute, about which a user can do nothing."""
    if "deprecated" not in message:
        print(f"MuJoCo: {message}", file=sys.stderr)


def _reason(error: Exception, options: dict[str, Any]) -> str:
    advice = "; check env.kwargs" if options.keys() - {"max_episode_steps"} else ""
    return " ".join(f"{type(error).__name__}: {error}{advice}".split())


def _make(env_id: str, options: dict[str, Any]) -> gymnasium.Env:
    if ":" in env_id:
        import_from_current_folder()
    if mujoco.get_mju_user_warning() is None:  # MuJoCo's own handler leaves a log file in the current folder
        mujoco.set_mju_user_warning(_mujoco_warning)
    try:
        if atari.is_game(env_id):
            return atari.Atari(env_id, **options)
        if football.is_scenario(env_id):
            return football.Football(env_id, **options)
        return gymnasium.make(env_id, **options)
    except InputError:
        raise
    except Exception as error:  # whatever the task makes of bad arguments
        raise InputError(f"env.id={env_id} cannot be made: {_reason(error, options)}") from error


def _spaces(env_id: str, env: gymnasium.Env) -> Spaces:
    actions, observations = env.action_space, env.observation_space
    if not observations.is_np_flattenable:
        raise InputError(f"{env_id} has observations of no fixed size, {observations}; wrap it to give an array")
    is_array = isinstance(observations, gymnasium.spaces.Box)
    shape = tuple(observations.shape or ()) if is_array else (int(gymnasium.spaces.flatdim(observations)),)
    images = is_image(shape, observations.dtype)
    if isinstance(actions, gymnasium.spaces.Discrete):
        return Spaces.of_choices(shape, int(actions.n), int(actions.start), images)
    if not isinstance(actions, gymnasium.spaces.Box) or not np.issubdtype(actions.low.dtype, np.floating):
        raise InputError(f"{env_id} has the actions {actions}; wrap it to take a Discrete choice or a Box of floats")
    if not np.all(np.abs([actions.low, actions.high], dtype=float) < _NO_BOUND):
        raise InputError(f"training needs bounded actions, but {env_id} has {actions}; give the task finite bounds")
    return Spaces(shape, actions.low, actions.high, images)


def suits_td3(env_id: str, options: dict[str, Any]) -> bool:
    """It needs continuous actions, and has no convolutions."""
    with contextlib.closing(ControlTask(env_id, options)) as task:
        return not (task.spaces.discrete or task.spaces.images)


def task_bytes(env_id: str) -> int:
    """Roughly the memory that one copy of a task takes, where that is known to be much."""
    return 100_000_000 if football.is_scenario(env_id) else 2_000_000 * atari.is_game(env_id)


def try_out(env_id: str, options: dict[str, Any]) -> Spaces:
    """Make the task and take one step, since some bad arguments show only then."""
    with contextlib.closing(ControlTask(env_id, options)) as task:
        try:
            task.reset(0)
            task.step(np.array(0) if task.spaces.discrete else np.zeros(task.spaces.action_size, np.float32))
        except Exception as error:
            raise InputError(f"env.id={env_id} fails at its first step: {_reason(error, options)}") from error
        return task.spaces


class ControlTask:
    """Gives flat observations, as float32 or an image's bytes, and takes what `Spaces.to_bounds` does.

    It never resets by itself.
    """

    def __init__(self, env_id: str, options: dict[str, Any]) -> None:
        self.env = _make(env_id, options)
        try:
            self.spaces = _spaces(env_id, self.env)
        except InputError:
            self.env.close()
            raise
        self._observation_space = self.env.observation_space
        self._dtype = np.uint8 if self.spaces.images else np.float32

    @property
    def time_limit(self) -> int | None:
        return self.env.spec.max_episode_steps if self.env.spec else getattr(self.env, "max_episode_steps", None)

    def reset(self, seed: int) -> np.ndarray:
        return self._flat(self.env.reset(seed=seed)[0])

    def step(self, unit_action: np.ndarray) -> Outcome:
        observation, reward, terminated, truncated, info = self.env.step(self.spaces.to_bounds(unit_action))
        score = np.asarray(reward, float).item()
        for_learner = float(info.get(signals.LEARNING_REWARD, score)), bool(info.get(signals.LIFE_LOST))
        return Outcome(self._flat(observation), score, bool(terminated), bool(truncated), *for_learner)

    def close(self) -> None:
        self.env.close()

    def _flat(self, observation: Any) -> np.ndarray:
        if not isinstance(self._observation_space, gymnasium.spaces.Box):
            observation = gymnasium.spaces.flatten(self._observation_space, observation)
        return np.array(observation, self._dtype).ravel()  # a copy: some tasks reuse their array
