"""DeepMind Control's tasks (Tunyasuvunakool et al., 2020), as Shimmy registers them."""

import functools
import os
from typing import Any
from unittest import mock

import gymnasium
import mujoco
from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

from gst_cli.base.errors import InputError, require, suggest

PREFIX = "dm_control/"


def is_task(env_id: str) -> bool:
    return env_id.startswith(PREFIX)


@functools.cache
def _ids() -> list[str]:
    """On import dm_control chooses an OpenGL for good. Left to itself it takes one that needs a display, and warns."""
    on_warning = mujoco.get_mju_user_warning()  # which it also replaces
    with mock.patch.dict(os.environ, MUJOCO_GL=os.environ.get("MUJOCO_GL", "disable")):
        for module in ("dm_control", "shimmy"):
            require(module, "env=dmc", "shimmy[dm-control]")
    mujoco.set_mju_user_warning(on_warning)
    return [name for name in gymnasium.registry if is_task(name) and "compatibility" not in name]


class _Drawn(gymnasium.Wrapper):
    """By Gymnasium's renderer, which chooses its OpenGL only when it first draws, from the task's first camera."""

    def __init__(self, env: gymnasium.Env, width: int = 320, height: int = 240, camera_id: int = 0) -> None:
        super().__init__(env)
        physics = env.get_wrapper_attr("physics")
        self._renderer = MujocoRenderer(physics.model.ptr, physics.data.ptr, None, width, height, camera_id=camera_id)

    def render(self) -> Any:
        return self._renderer.render("rgb_array")

    def close(self) -> None:
        self._renderer.close()
        super().close()


def make(env_id: str, **options: Any) -> gymnasium.Env:
    if env_id not in _ids():
        meant = f"{env_id.removesuffix('-v0')}-v0"
        raise InputError(f"env.id={env_id} is not a DeepMind Control task; {suggest(meant, _ids())}")
    env = gymnasium.make(env_id, **{"disable_env_checker": True} | options)
    # Shimmy gives the milliseconds of a step as the rate, and all of its tasks share that mapping.
    env.unwrapped.metadata = env.unwrapped.metadata | {"render_fps": 1 / env.get_wrapper_attr("dt")}
    return _Drawn(env, **options.get("render_kwargs", {})) if options.get("render_mode") == "rgb_array" else env
