"""Gymnasium tasks, Atari and Football among them, as the workers see them."""

import dataclasses
import math
import sys
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import mujoco
import numpy as np

from gst_cli.base.errors import InputError, notify
from gst_cli.base.spaces import MIN_IMAGE_SIDE, Member, Spaces, is_image
from gst_cli.tasks import atari, dmc, doom, football, imports, procgen, signals, wrappers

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
    suspects = {key if key == wrappers.KEY else "env.kwargs" for key in options if key != "max_episode_steps"}
    advice = f"; check {' and '.join(sorted(suspects))}" if suspects else ""
    return " ".join(f"{type(error).__name__}: {error}{advice}".split())


def _make(env_id: str, options: dict[str, Any]) -> gymnasium.Env:
    if ":" in env_id:
        imports.make_findable(env_id.partition(":")[0])
    if mujoco.get_mju_user_warning() is None:  # MuJoCo's own handler leaves a log file in the current folder
        mujoco.set_mju_user_warning(_mujoco_warning)
    try:
        if procgen.is_game(env_id):
            return procgen.ProcGen(env_id, **options)
        if doom.is_scenario(env_id):
            return doom.Doom(env_id, **options)
        if dmc.is_task(env_id):
            return dmc.make(env_id, **options)
        if atari.is_game(env_id):
            return atari.Atari(env_id, **options)
        if football.is_scenario(env_id):
            return football.Football(env_id, **options)
        return gymnasium.make(env_id, **options)
    except InputError:
        raise
    except Exception as error:  # whatever the task makes of bad arguments
        raise InputError(f"env.id={env_id} cannot be made: {_reason(error, options)}") from error


def _leaves(space: gymnasium.Space) -> Iterator[gymnasium.Space]:
    """In the order of `gymnasium.spaces.flatten`."""
    if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        for member in space.spaces.values() if isinstance(space, gymnasium.spaces.Dict) else space.spaces:
            yield from _leaves(member)
    else:
        yield space


def _encoded(space: gymnasium.Space, with_numbers: bool) -> tuple[Member, ...]:
    """The members of a nested observation that has an image among them."""
    members, start = [], 0
    for leaf in () if isinstance(space, gymnasium.spaces.Box) else _leaves(space):
        size = int(gymnasium.spaces.flatdim(leaf))
        if isinstance(leaf, gymnasium.spaces.Box) and is_image(leaf.shape, leaf.dtype):
            members.append(Member(start, leaf.shape))
        elif with_numbers and size:
            members.append(Member(start, (size,)))
        start += size
    return tuple(members) if any(member.is_image for member in members) else ()


def _note_near_images(space: gymnasium.Space) -> None:
    """Gymnasium's wrappers easily make these of an image."""
    for leaf in _leaves(space):
        shape = leaf.shape or ()
        if sum(side >= MIN_IMAGE_SIDE for side in shape) >= 2 and not is_image(shape, leaf.dtype):
            notify(f"a {leaf.dtype} observation of shape {shape} gets no convolutions; an image is uint8, with 3 axes")


def _spaces(env_id: str, env: gymnasium.Env) -> Spaces:
    actions, observations = env.action_space, env.observation_space
    if not observations.is_np_flattenable:
        raise InputError(f"{env_id} has observations of no fixed size, {observations}; wrap it to give an array")
    is_array = isinstance(observations, gymnasium.spaces.Box)
    shape = tuple(observations.shape or ()) if is_array else (int(gymnasium.spaces.flatdim(observations)),)
    images = is_image(shape, observations.dtype)
    if isinstance(actions, gymnasium.spaces.Discrete):
        return Spaces.of_choices(shape, int(actions.n), int(actions.start), images)
    if isinstance(actions, gymnasium.spaces.MultiBinary):
        return Spaces(shape, np.zeros(actions.shape, np.int64), np.ones(actions.shape, np.int64), images)
    if isinstance(actions, gymnasium.spaces.MultiDiscrete):
        first = actions.start.astype(np.int64)
        return Spaces(shape, first, first + actions.nvec.astype(np.int64) - 1, images)
    if not isinstance(actions, gymnasium.spaces.Box) or not np.issubdtype(actions.low.dtype, np.floating):
        kinds = "Discrete, MultiDiscrete, MultiBinary or a Box of floats"
        raise InputError(f"{env_id} has the actions {actions}; wrap it, with env.wrappers, to take {kinds}")
    if not np.all(np.abs([actions.low, actions.high], dtype=float) < _NO_BOUND):
        raise InputError(f"training needs bounded actions, but {env_id} has {actions}; give the task finite bounds")
    return Spaces(shape, actions.low, actions.high, images)


def share_a_suite(*env_ids: str) -> bool:
    """One whose tasks all take the same arguments."""
    return any(
        all(map(has, env_ids)) for has in (atari.is_game, procgen.is_game, football.is_scenario, doom.is_scenario)
    )


def require_trusted(env_id: str, options: dict[str, Any], source: Path | None, given: Container[str] = ()) -> None:
    """Of a task that was read from `source`, before it is made. The keys in `given` are the user's own words."""
    if ":" in env_id and "env.id" not in given:
        imports.require_trusted([env_id.partition(":")[0]], source)
    if wrappers.KEY not in given:
        imports.require_trusted(wrappers.modules(options.get(wrappers.KEY, ())), source)


def task_bytes(env_id: str) -> int:
    """Roughly the memory that one copy of a task takes, where that is known to be much."""
    if doom.is_scenario(env_id):
        return 25_000_000
    return 100_000_000 if football.is_scenario(env_id) else 2_000_000 * atari.is_game(env_id)


def try_out(task: "ControlTask") -> tuple[float, ...]:
    """Take a few steps, since some bad arguments show only then. Gives the observations' offset, if they need one.

    A large number of a wider type needs one if its changes would get fewer than half of a float32's 24 bits.
    """
    spaces, seen = task.spaces, []
    _note_near_images(task.env.observation_space)
    try:
        for seed in range(1 if spaces.images else _TRIED_EPISODES):
            seen.append(task.flat(task.env.reset(seed=seed)[0]).copy())
            for _ in range(_TRIED_STEPS):
                observation, reward, terminated, truncated, _ = task.env.step(task.own_action(spaces.blank_actions()))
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

    It never resets by itself. `options` are the task's arguments and, under `wrappers.KEY`, its wrappers.
    """

    def __init__(
        self,
        env_id: str,
        options: dict[str, Any],
        *,
        offset: np.ndarray | None = None,
        encode_images: bool = True,
        encode_numbers: bool = True,
    ) -> None:
        self.id, self.options = env_id, options
        self.env = _make(env_id, {key: value for key, value in options.items() if key != wrappers.KEY})
        try:
            self.env = wrappers.apply(self.env, options.get(wrappers.KEY, ()))
            spaces = _spaces(env_id, self.env)
            if offset is not None and len(offset) != spaces.observation_size:
                raise InputError(f"{env_id} has {spaces.describe()}, but the run's had {len(offset)} numbers")
        except InputError:
            self.env.close()
            raise
        self._observation_space = self.env.observation_space
        encoded = _encoded(self._observation_space, encode_numbers) if encode_images else ()
        self.spaces = dataclasses.replace(spaces, encoded=encoded, offset=offset)

    @property
    def time_limit(self) -> int | None:
        spec = self.env.spec
        return spec.max_episode_steps if spec else getattr(self.env.unwrapped, "max_episode_steps", None)

    def reset(self, seed: int) -> np.ndarray:
        return self._for_network(self.env.reset(seed=seed)[0])

    def step(self, unit_action: np.ndarray) -> Outcome:
        observation, reward, terminated, truncated, info = self.env.step(self.own_action(unit_action))
        score = np.asarray(reward, float).item()
        for_learner = float(info.get(signals.LEARNING_REWARD, score)), bool(info.get(signals.LIFE_LOST))
        self.info: dict[str, Any] = info  # of the latest step
        return Outcome(self._for_network(observation), score, bool(terminated), bool(truncated), *for_learner)

    def remade(self, **more: Any) -> "ControlTask":
        """The same task, with more arguments."""
        return ControlTask(self.id, self.options | more, offset=self.spaces.offset)

    def close(self) -> None:
        self.env.close()

    def own_action(self, unit_action: np.ndarray) -> np.ndarray:
        action = self.spaces.to_bounds(unit_action)
        return action.astype(self.env.action_space.dtype) if self.spaces.choices else action

    def flat(self, observation: Any) -> np.ndarray:
        """In the task's own type. Copy it to keep it, since some tasks reuse their array."""
        if not isinstance(self._observation_space, gymnasium.spaces.Box):
            observation = gymnasium.spaces.flatten(self._observation_space, observation)
        return np.ravel(observation)

    def _for_network(self, observation: Any) -> np.ndarray:
        flat = self.flat(observation)
        return flat.astype(np.uint8) if self.spaces.images else self.spaces.centred(flat)
