"""Atari games, preprocessed as in Mnih et al. (2015). An episode depends on its seed and its actions alone."""

import functools
import re
from typing import Any

import gymnasium
import numpy as np

from gst_cli.base.errors import InputError, require, suggest
from gst_cli.kernels.jit import kernel
from gst_cli.tasks.signals import LEARNING_REWARD, LIFE_LOST

SIDE = 84
STACK = 4
FRAME_SKIP = 4
MAX_NOOPS = 30
MAX_STEPS = 27_000  # half an hour of play
NOOP, FIRE = 0, 1  # the emulator's codes

_OLD_ID = re.compile(r"(\w+?)(NoFrameskip|Deterministic)?-v[04]")


@functools.cache
def _roms() -> dict[str, str]:
    """{"MsPacman": "ms_pacman", ...}. Importing ale_py registers those games that one player can play."""
    require("ale_py", "Atari", "ale-py")
    specs = gymnasium.registry.values()
    return {spec.name: spec.kwargs["game"] for spec in specs if spec.namespace == "ALE" and "game" in spec.kwargs}


def is_game(env_id: str) -> bool:
    if env_id.startswith(("ALE/", "ale_py:")):
        return True
    if env_id.isalnum():  # a bare name, such as Pong
        namesakes = [spec for spec in gymnasium.registry.values() if spec.name == env_id]
        return all(str(spec.entry_point).startswith("ale_py") for spec in namesakes) and env_id in _roms()
    old = _OLD_ID.fullmatch(env_id)
    if not old:
        return False
    if spec := gymnasium.registry.get(env_id):  # such as Ant-v4
        return str(spec.entry_point).startswith("ale_py")
    try:
        return bool(old[2]) or old[1] in _roms()
    except InputError:
        return False


def _rom(env_id: str) -> str:
    """An id only names the game: its version changes neither the frame skip nor the sticky actions."""
    given = re.sub(r"^(ale_py:)?(ALE/)?|(NoFrameskip|Deterministic)?(-v[045])?$", "", env_id)
    if given in _roms():
        return _roms()[given]
    ids = {name.lower(): f"ALE/{name}-v5" for name in _roms()}  # `suggest` compares in lower case
    advice = re.sub(r"\w+", lambda word: ids.get(word[0], word[0]), suggest(given, ids))
    raise InputError(f"env.id={env_id} is not an Atari game; {advice}")


def _overlaps(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The three or four pixels under each of SIDE cells, and how much of each is covered, in 1/SIDE: [SIDE, 4]."""
    start = np.arange(SIDE)[:, None] * size
    pixels = start // SIDE + np.arange(4)
    covered = np.minimum((pixels + 1) * SIDE, start + size) - np.maximum(pixels * SIDE, start)
    return pixels.clip(max=size - 1).astype(np.uint32), covered.clip(min=0).astype(np.uint16)


@kernel()
def _shrink(
    screens: np.ndarray, rows: np.ndarray, heights: np.ndarray, columns: np.ndarray, widths: np.ndarray, out: np.ndarray
) -> None:
    """The area average of the brighter of two screens, in integers, so that every processor gives the same."""
    _, height, width = screens.shape
    area = height * width
    line, above = np.empty(width, np.uint32), np.zeros(width, np.uint32)
    for y in range(SIDE):
        line[:] = 0
        for k in range(4):
            first, second, weight = screens[0, rows[y, k]], screens[1, rows[y, k]], heights[y, k]
            for x in range(width):
                line[x] += weight * max(first[x], second[x])
        differs = y == 0
        for x in range(width):
            differs |= line[x] != above[x]
            above[x] = line[x]
        if not differs:  # as most lines of a game do not
            for x in range(SIDE):
                out[y, x] = out[y - 1, x]
            continue
        for x in range(SIDE):
            total = area // 2
            for k in range(4):
                total += widths[x, k] * line[columns[x, k]]
            out[y, x] = np.uint32(total) // np.uint32(area)


class Atari(gymnasium.Env):
    """Observations are the last four grey screens, oldest first: uint8 [4, 84, 84]."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // FRAME_SKIP}  # noqa: RUF012

    def __init__(
        self,
        env_id: str,
        *,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        sticky_actions: float = 0.0,
    ) -> None:
        """`sticky_actions` is the chance, at each frame, that the console keeps the action of the frame before."""
        if not isinstance(sticky_actions, int | float) or not 0 <= sticky_actions < 1:
            raise InputError(f"sticky_actions must be a chance from 0 to below 1, such as 0.25, got {sticky_actions!r}")
        if max_episode_steps is not None and max_episode_steps < 1:
            raise InputError(f"max_episode_steps must be at least 1, got {max_episode_steps}")
        rom = _rom(env_id)
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale = ale_py.ALEInterface()
        self.ale.setInt("random_seed", 0)
        self.ale.setFloat("repeat_action_probability", 0.0)  # its own sticky actions escape a snapshot
        self.ale.loadROM(str(ale_py.roms.get_rom_path(rom)))
        self._start = self.ale.cloneState(include_rng=True)
        self._codes = [action.value for action in self.ale.getMinimalActionSet()]
        height, width = self.ale.getScreenDims()
        self._screens = np.zeros((2, height, width), np.uint8)
        self._cells = (*_overlaps(height), *_overlaps(width))
        self._stack = np.zeros((STACK, SIDE, SIDE), np.uint8)
        self._sticky_actions = sticky_actions
        self._held = NOOP
        self._steps = self._points = 0  # the points that no step has reported yet
        self.max_episode_steps = max_episode_steps or MAX_STEPS
        self.render_mode = render_mode
        self.action_space = gymnasium.spaces.Discrete(len(self._codes))
        self.observation_space = gymnasium.spaces.Box(0, 255, self._stack.shape, np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._begin()
        while self.ale.game_over():
            self._begin()
        _shrink(self._screens, *self._cells, self._stack[-1])
        self._stack[:-1] = self._stack[-1]
        return self._stack.copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        lives = self.ale.lives()
        self._play(self._codes[action], self._sticky_actions)
        life_lost = self.ale.lives() < lives
        if life_lost:
            self._serve()
        self._stack[:-1] = self._stack[1:]
        _shrink(self._screens, *self._cells, self._stack[-1])
        self._steps += 1
        points, self._points = self._points, 0
        over = self.ale.game_over()
        info = {LEARNING_REWARD: float((points > 0) - (points < 0)), LIFE_LOST: life_lost and not over}
        return self._stack.copy(), float(points), over, self._steps >= self.max_episode_steps and not over, info

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def _begin(self) -> None:
        # Either alone keeps traces of earlier games: a snapshot omits part of the video chip, a reset the generators.
        self.ale.restoreState(self._start)
        self.ale.reset_game()
        self._held, self._steps = NOOP, 0
        self._points = sum(self.ale.act(NOOP) for _ in range(self.np_random.integers(1, MAX_NOOPS + 1)))
        self.ale.getScreenGrayscale(self._screens[0])
        self._screens[1] = self._screens[0]
        self._serve()

    def _serve(self) -> None:
        """Games such as Breakout wait for FIRE, which a greedy policy may never press."""
        if FIRE in self._codes:
            self._play(FIRE)

    def _play(self, code: int, sticky: float = 0.0) -> None:
        """Keeps the last two screens, since many games draw an object on every other frame only."""
        for frame in range(-FRAME_SKIP, 0):
            if not sticky or self.np_random.random() >= sticky:
                self._held = code
            self._points += self.ale.act(self._held)  # which does nothing once the game is over
            if frame >= -2:
                self.ale.getScreenGrayscale(self._screens[frame])
