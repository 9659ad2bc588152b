"""ViZDoom's scenarios for one player (Kempka et al., 2016). An episode depends on its seed and its actions alone."""

import contextlib
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil
from PIL import Image

from gst_cli.base.errors import InputError, require, suggest

PREFIX = "vizdoom/"
SCENARIOS = (
    *("basic", "deadly_corridor", "defend_the_center", "defend_the_line", "health_gathering"),
    *("health_gathering_supreme", "my_way_home", "predict_position", "take_cover"),
)
STACK, HEIGHT, WIDTH = 4, 60, 80
FRAME_SKIP = 4
# Waits for its input to close, and then clears away an engine, its folder and its shared memory.
_WATCH = 'trap "" INT TERM; read line; kill -9 "$1"; rm -rf "$2" /dev/shm/ViZDoom*"$3"'


def is_scenario(env_id: str) -> bool:
    return env_id.startswith(PREFIX)


@contextlib.contextmanager
def _running(game: Any) -> Iterator[None]:
    """The engine is a process of its own, which reads and leaves files in the folder where it starts.

    Left alone it would die of Ctrl-C before the run had saved, and go on for ever after the run was killed.
    """
    others = psutil.Process().children()
    with tempfile.TemporaryDirectory(prefix="gst-doom-") as folder, contextlib.closing(game):
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})  # which it inherits
        try:
            with contextlib.chdir(folder):
                game.init()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        engine = next(own for own in psutil.Process().children() if own not in others and own.name() == "vizdoom")
        words = engine.cmdline()
        command = ["sh", "-c", _WATCH, "sh", str(engine.pid), folder, words[words.index("+viz_instance_id") + 1]]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watch:
            try:
                yield
            finally:
                watch.kill()


class Doom(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 35 / FRAME_SKIP}  # noqa: RUF012

    def __init__(
        self, env_id: str, max_episode_steps: int | None = None, render_mode: str | None = None, buttons: str = "one"
    ) -> None:
        if (scenario := env_id.removeprefix(PREFIX)) not in SCENARIOS:
            advice = suggest(env_id, (PREFIX + name for name in SCENARIOS))
            raise InputError(f"env.id={env_id} is not a ViZDoom scenario; {advice}")
        if buttons not in ("one", "any"):
            raise InputError(f"env.kwargs.buttons={buttons} is not valid; choose one or any")
        vizdoom = require("vizdoom", "env=vizdoom")
        game = self._game = vizdoom.DoomGame()
        game.load_config(str(Path(vizdoom.scenarios_path, f"{scenario}.cfg")))
        game.set_window_visible(False)
        game.add_game_args("+movebob 0")  # the engine carries the sway of the weapon over to the next episode
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        count, own_limit = game.get_available_buttons_size(), -(-game.get_episode_timeout() // FRAME_SKIP)
        self._presses = np.eye(count + 1, count, -1) if buttons == "one" else None  # the first choice is none
        self.action_space = (
            gymnasium.spaces.Discrete(count + 1) if buttons == "one" else gymnasium.spaces.MultiBinary(count)
        )
        self.observation_space = gymnasium.spaces.Box(0, 255, (STACK, HEIGHT, WIDTH), np.uint8)
        self.max_episode_steps = min(filter(None, (max_episode_steps, own_limit)), default=None)
        self.render_mode = render_mode
        self._open = contextlib.ExitStack()
        self._open.enter_context(_running(game))

    def _look(self) -> np.ndarray:
        """After an episode's end the engine shows nothing, so the last screen stays."""
        if (state := self._game.get_state()) is not None:
            self._screen = state.screen_buffer
        return np.asarray(Image.fromarray(self._screen).convert("L").reduce(2))[None]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._game.set_seed(int(self.np_random.integers(2**31)))
        self._game.new_episode()
        self._frames, self._steps = self._look().repeat(STACK, axis=0), 0
        return self._frames, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        game, pressed = self._game, action if self._presses is None else self._presses[action]
        reward = game.make_action(np.asarray(pressed, float).tolist(), FRAME_SKIP)
        self._frames, self._steps = np.concatenate((self._frames[1:], self._look())), self._steps + 1
        is_late = game.is_episode_timeout_reached()
        terminated = game.is_player_dead() or (game.is_episode_finished() and not is_late)
        return (
            self._frames,
            reward,
            terminated,
            not terminated and (is_late or self._steps == self.max_episode_steps),
            {},
        )

    def render(self) -> Any:
        return self._screen

    def close(self) -> None:
        self._open.close()
