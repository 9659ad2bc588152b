"""Gymnasium tasks, Atari and Football among them, as the workers see them."""

import dataclasses
import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import mujoco
import numpy as np

from gst_cli.base.errors import InputError
from gst_cli.base.files import import_from_current_folder
from gst_cli.base.spaces import Picture, Spaces, is_image
from gst_cli.tasks import atari, football, signals

_NO_BOUND = 1e19  # tasks give the largest float where they mean none; from here on, a square overflows float32
_FAR, _FAR_IF_STILL = 16, 2**16  # a smaller number gets no offset
_TRIED_EPISODES, _TRIED_STEPS = 2, 3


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


def _pictures(space: gymnasium.Space, start: int = 0) -> Iterator[Picture]:
    """Where `gymnasium.spaces.flatten` puts the images of a nested observation."""
    if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        for member in space.spaces.values() if isinstance(space, gymnasium.spaces.Dict) else space.spaces:
            if isinstance(member, gymnasium.spaces.Box) and is_image(member.shape, member.dtype):
                yield Picture(start, member.shape)
            yield from _pictures(member, start)
            start += int(gymnasium.spaces.flatdim(member))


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


def task_bytes(env_id: str) -> int:
    """Roughly the memory that one copy of a task takes, where that is known to be much."""
    return 100_000_000 if football.is_scenario(env_id) else 2_000_000 * atari.is_game(env_id)


def try_out(task: "ControlTask") -> tuple[float, ...]:
    """Take a few steps, since some bad arguments show only then. Gives the observations' offset, if they need one.

    A large number of a wider type needs one if its changes would get fewer than half of a float32's 24 bits.
    """
    spaces, seen = task.spaces, []
    action = spaces.to_bounds(np.array(0) if spaces.discrete else np.zeros(spaces.action_size, np.float32))
    try:
        for seed in range(1 if spaces.images else _TRIED_EPISODES):
            seen.append(task.flat(task.env.reset(seed=seed)[0]).copy())
            for _ in range(_TRIED_STEPS):
                observation, reward, terminated, truncated, _ = task.env.step(action)
                seen.append(task.flat(observation).copy())
                np.asarray(reward, float).item()
                if terminated or truncated:
                    break
    except Exception as error:
        raise InputError(f"env.id={task.id} fails at its first steps: {_reason(error, task.options)}") from error
    if np.can_cast(np.result_type(*seen), np.float32):
        return ()
    values = np.array(seen, float)
    with np.errstate(all="ignore"):  # what is not finite is named at the step where training meets it
        size, change = abs(values[0]), np.ptp(values, axis=0)
        is_far = (size >= np.where(change > 0, _FAR, _FAR_IF_STILL)) & (change < size / 2**12)
    for start, shape in spaces.pictures:
        is_far[start : start + math.prod(shape)] = False
    return tuple(np.where(is_far, values[0], 0).tolist()) if is_far.any() else ()


class ControlTask:
    """Gives flat observations, as centred float32 or an image's bytes, and takes what `Spaces.to_bounds` does.

    It never resets by itself.
    """

    def __init__(
        self, env_id: str, options: dict[str, Any], *, offset: np.ndarray | None = None, encode_images: bool = True
    ) -> None:
        self.id, self.options = env_id, options
        self.env = _make(env_id, options)
        try:
            spaces = _spaces(env_id, self.env)
            if offset is not None and len(offset) != spaces.observation_size:
                raise InputError(f"{env_id} has {spaces.describe()}, but the run's had {len(offset)} numbers")
        except InputError:
            self.env.close()
            raise
        self._observation_space = self.env.observation_space
        pictures = tuple(_pictures(self._observation_space)) if encode_images else ()
        self.spaces = dataclasses.replace(spaces, pictures=pictures, offset=offset)

    @property
    def time_limit(self) -> int | None:
        return self.env.spec.max_episode_steps if self.env.spec else getattr(self.env, "max_episode_steps", None)

    def reset(self, seed: int) -> np.ndarray:
        return self._for_network(self.env.reset(seed=seed)[0])

    def step(self, unit_action: np.ndarray) -> Outcome:
        observation, reward, terminated, truncated, info = self.env.step(self.spaces.to_bounds(unit_action))
        score = np.asarray(reward, float).item()
        for_learner = float(info.get(signals.LEARNING_REWARD, score)), bool(info.get(signals.LIFE_LOST))
        return Outcome(self._for_network(observation), score, bool(terminated), bool(truncated), *for_learner)

    def remade(self, **more: Any) -> "ControlTask":
        """The same task, with more arguments."""
        return ControlTask(self.id, self.options | more, offset=self.spaces.offset)

    def close(self) -> None:
        self.env.close()

    def flat(self, observation: Any) -> np.ndarray:
        """In the task's own type. Copy it to keep it, since some tasks reuse their array."""
        if not isinstance(self._observation_space, gymnasium.spaces.Box):
            observation = gymnasium.spaces.flatten(self._observation_space, observation)
        return np.ravel(observation)

    def _for_network(self, observation: Any) -> np.ndarray:
        flat = self.flat(observation)
        return flat.astype(np.uint8) if self.spaces.images else self.spaces.centred(flat)
