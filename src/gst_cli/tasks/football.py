"""The academy of Google Research Football. An episode depends on its seed and its actions alone."""

import contextlib
import functools
import importlib
import logging
import math
import os
import shlex
import sys
from collections import deque
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from PIL import Image, ImageDraw

from gst_cli.base.errors import InputError, suggest
from gst_cli.tasks.signals import LEARNING_REWARD

STACK = 4
CHECKPOINTS = np.linspace(0.99, 0.19, 10).tolist()  # carrying the ball this near to the goal earns 0.1, once each
ENDLESS = 2**31 - 1


def is_scenario(env_id: str) -> bool:
    return env_id.startswith("academy_")


@contextlib.contextmanager
def _restored(mapping: MutableMapping[str, Any], *keys: str) -> Iterator[None]:
    before = {key: mapping[key] for key in keys if key in mapping}
    try:
        yield
    finally:
        for key in keys:
            mapping.pop(key, None)
        mapping.update(before)


def _install_command() -> str:
    is_default = Path(sys.prefix).name == ".venv" and (Path(sys.prefix).parent / "scripts/install-football").exists()
    return shlex.join(["scripts/install-football", *([] if is_default else [sys.executable])])


@functools.cache
def load_engine() -> ModuleType:
    """Import `gfootball.env`, with Gymnasium standing in for the old gym."""
    stand_ins: dict[str, Any] = {
        "gym": gymnasium,
        "gym.envs.registration": SimpleNamespace(register=lambda **_: None),
    }
    # The engine pins OpenGL's version for the whole process, though we never let it draw.
    with (
        _restored(sys.modules, *stand_ins),
        _restored(os.environ, "MESA_GL_VERSION_OVERRIDE", "MESA_GLSL_VERSION_OVERRIDE"),
    ):
        sys.modules.update(stand_ins)
        try:
            engine = importlib.import_module("gfootball.env")
        except ImportError as error:
            raise InputError(
                f"Football needs gfootball ({error}); install it from a checkout with: {_install_command()}"
            ) from error
    silent = logging.Logger("gfootball", logging.WARNING)  # absl would set up the root logger, and log each episode
    engine.football_env_core.logging = engine.observation_processor.logging = silent
    return engine


class Football(gymnasium.Env):
    """The agent moves the left team's active player. Observations are float32 [115], or uint8 [72, 96, 16]."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        scenario: str,
        *,
        observation: str = "simple115",
        checkpoints: bool = True,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        """`max_episode_steps` replaces the scenario's own duration."""
        spaces: dict[str, gymnasium.Space] = {
            "simple115": gymnasium.spaces.Box(-np.inf, np.inf, (115,), np.float32),
            "minimap": gymnasium.spaces.Box(0, 255, (72, 96, 4 * STACK), np.uint8),
        }
        if str(observation) not in spaces:
            raise InputError(f"Football has no observation={observation}; {suggest(str(observation), spaces)}")
        if not isinstance(checkpoints, bool):
            raise InputError(
                f"Football has no checkpoints={checkpoints}; {suggest(str(checkpoints), ['true', 'false'])}"
            )
        if max_episode_steps is not None and max_episode_steps < 1:
            raise InputError(f"max_episode_steps must be at least 1, got {max_episode_steps}")
        self._engine = load_engine()
        scenarios = list(filter(is_scenario, self._engine.scenario_builder.all_scenarios()))
        if scenario not in scenarios:
            raise InputError(f"env.id={scenario} is not a Football scenario; {suggest(scenario, scenarios)}")
        self._config = self._engine.config.Config({"level": scenario, "game_engine_random_seed": 0})
        self._core = self._engine.football_env_core.FootballEnvCore(self._config)  # FootballEnv only adds deep copies
        self._state: dict[str, Any] = {}
        self._minimaps: deque[np.ndarray] | None = deque(maxlen=STACK) if observation == "minimap" else None
        self._checkpoints = checkpoints
        self._steps = self._passed = 0
        self.max_episode_steps: int = max_episode_steps or self._config.ScenarioConfig().game_duration
        self.render_mode = render_mode
        self.action_space = gymnasium.spaces.Discrete(19)
        self.observation_space = spaces[observation]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        drawn = int(self.np_random.integers(2**31))  # the engine takes 32 bits
        self._config.update(
            {"game_engine_random_seed": drawn, "reverse_team_processing": bool(drawn % 2), "episode_number": 0}
        )
        self._core.reset()
        self._core._env.config.game_duration = ENDLESS  # so that its `done` never stands for a time limit
        self._steps = self._passed = 0
        if self._minimaps is not None:
            self._minimaps.clear()
        return self._observe(self._core.observation()), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        state, goals, over, _ = self._core.step([int(action)])
        observation = self._observe(state)
        self._steps += 1
        info = {LEARNING_REWARD: goals + (self._checkpoint_reward(goals) if self._checkpoints else 0.0)}
        return observation, float(goals), over, self._steps >= self.max_episode_steps and not over, info

    def render(self) -> Any:
        return _draw(self._state)

    def close(self) -> None:
        self._core.close()

    def _observe(self, state: dict[str, Any]) -> np.ndarray:
        self._state = state | {"active": state["left_agent_controlled_player"][0]}
        if self._minimaps is None:
            return self._engine.wrappers.Simple115StateWrapper.convert_observation([self._state], True)[0]
        minimap = self._engine.observation_preprocessing.generate_smm([self._state])[0]
        self._minimaps.extend([minimap] * (1 if self._minimaps else STACK))
        return np.concatenate(self._minimaps, axis=-1)

    def _checkpoint_reward(self, goals: int) -> float:
        """As in Kurach et al. (2020): a goal collects all the checkpoints that are left."""
        state, before = self._state, self._passed
        if goals > 0:
            self._passed = len(CHECKPOINTS)
        elif state["ball_owned_team"] == 0 and state["ball_owned_player"] == state["active"]:
            distance = math.dist(state["ball"][:2], (1, 0))
            self._passed = max(before, sum(distance <= radius for radius in CHECKPOINTS))
        return (self._passed - before) / len(CHECKPOINTS)


def _draw(state: dict[str, Any]) -> np.ndarray:
    """The pitch from above. It spans ±1 by ±0.42, in units that differ between the axes."""
    image = Image.new("RGB", (640, 416), "seagreen")
    pen = ImageDraw.Draw(image)

    def pixel(x: float, y: float) -> tuple[float, float]:
        return 320 + 300 * x, 208 + 460 * y

    def dot(position: np.ndarray, radius: int, fill: str | None, outline: str) -> None:
        x, y = pixel(*position[:2])
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill, outline)

    for side in (-1, 1):
        for inner, half_width in ((0, 0.42), (0.7, 0.24), (1.03, 0.044)):  # a half, its penalty area, its goal
            left, right = sorted((side * inner, side))
            pen.rectangle((pixel(left, -half_width), pixel(right, half_width)), outline="white")
    dot(np.zeros(2), 50, None, "white")
    for team, colour in (("left_team", "gold"), ("right_team", "royalblue")):
        for position in state[team]:
            dot(position, 6, colour, "black")
    if state["active"] >= 0:
        dot(state["left_team"][state["active"]], 9, None, "white")
    dot(state["ball"], 4, "white", "black")
    return np.array(image)
