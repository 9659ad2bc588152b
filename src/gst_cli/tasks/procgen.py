"""ProcGen's 16 games (Cobbe et al., 2020), through envpool. An episode depends on its seed and its actions alone."""

import functools
import importlib
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from gst_cli.base.errors import InputError, require, suggest

PREFIX = "procgen/"
GAMES = (
    *("bigfish", "bossfight", "caveflyer", "chaser", "climber", "coinrun", "dodgeball", "fruitbot"),
    *("heist", "jumper", "leaper", "maze", "miner", "ninja", "plunder", "starpilot"),
)
FOR_TRAINING = {"split": "train"}
FIRST_TEST_LEVEL, _LAST_LEVEL = 2**30, 2**31 - 2
_MODES = ("easy", "hard", "extreme", "memory")
_LOOKS = ("center_agent", "paint_vel_info", "restrict_themes", "use_backgrounds", "use_monochrome_assets")


def is_game(env_id: str) -> bool:
    return env_id.startswith(PREFIX)


@functools.cache
def load_engine() -> ModuleType:
    envpool = require("envpool", "env=procgen")
    try:
        importlib.import_module("envpool.procgen.procgen_envpool")
    except ImportError as error:
        raise InputError(f"env=procgen needs Qt 5's libraries (apt-get install libqt5gui5): {error}") from error
    return envpool


def _levels(split: str, start_level: int, num_levels: int) -> range:
    if split not in ("train", "test"):
        raise InputError(f"env.kwargs.split={split} is not valid; choose train or test")
    are_whole = all(type(number) is int and number >= 0 for number in (start_level, num_levels))
    if not are_whole or start_level + max(num_levels, 1) > FIRST_TEST_LEVEL:
        raise InputError(
            f"env.kwargs.start_level={start_level} and num_levels={num_levels} must be whole numbers from 0, and keep "
            f"below level {FIRST_TEST_LEVEL}, where the test levels begin"
        )
    if split == "test":
        return range(FIRST_TEST_LEVEL, _LAST_LEVEL)
    return range(start_level, start_level + num_levels if num_levels else FIRST_TEST_LEVEL)


class ProcGen(gymnasium.Env):
    """envpool takes a seed only when it makes a pool, so each episode has a pool of its own, with one level."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        env_id: str,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        distribution_mode: str = "easy",
        num_levels: int = 200,
        start_level: int = 0,
        split: str = "test",
        **looks: bool,
    ) -> None:
        if (game := env_id.removeprefix(PREFIX)) not in GAMES:
            raise InputError(f"env.id={env_id} is not a ProcGen game; {suggest(env_id, (PREFIX + g for g in GAMES))}")
        for name, value in looks.items():
            if name not in _LOOKS:
                known = "distribution_mode", "num_levels", "start_level", "split", *_LOOKS
                raise InputError(f"ProcGen has no env.kwargs.{name}; {suggest(name, known)}")
            if not isinstance(value, bool):
                raise InputError(f"env.kwargs.{name}={value} must be true or false")
        self._levels, envpool = _levels(split, start_level, num_levels), load_engine()
        names, known_names = {mode: f"{game.title()}{mode.title()}-v0" for mode in _MODES}, envpool.list_all_envs()
        if names.get(distribution_mode) not in known_names:
            modes = ", ".join(mode for mode in _MODES if names[mode] in known_names)
            raise InputError(f"env.kwargs.distribution_mode={distribution_mode} is not valid; {game} has {modes}")
        name = names[distribution_mode]
        self._make = functools.partial(envpool.make_gymnasium, name, num_levels=1, channel_first=False, **looks)
        own_limit = envpool.make_spec(name).config.max_episode_steps
        self.max_episode_steps = min(max_episode_steps or own_limit, own_limit)
        self.observation_space = gymnasium.spaces.Box(0, 255, (64, 64, 3), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(15)
        self.render_mode = render_mode
        self._pool: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.close()
        self._pool = self._make(start_level=int(self.np_random.integers(self._levels.start, self._levels.stop)))
        frames, info = self._pool.reset()
        self._frame, self._steps = frames[0], 0
        return self._frame, {"level": int(info["level_seed"][0])}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        frames, rewards, is_over, is_late, info = self._pool.step(np.array([action], np.int32))
        self._steps += 1
        if not (is_over[0] or is_late[0]):  # at its end the game already shows a new start, so the last frame stays
            self._frame = frames[0]
        terminated = bool(is_over[0] or info["prev_level_complete"][0])
        truncated = not terminated and self._steps >= self.max_episode_steps
        return self._frame, float(rewards[0]), terminated, truncated, {}

    def render(self) -> Any:
        return self._frame.repeat(4, axis=0).repeat(4, axis=1)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None
