"""Film a task without a display, as MP4 through the system's ffmpeg or as GIF."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from PIL import Image

from gst_cli import files
from gst_cli.envs.control import ControlTask
from gst_cli.errors import InputError, RunError, require
from gst_cli.files import home_path

_MAX_FPS = 30
_MAX_GIF_FRAMES = 1500  # a GIF is put together in memory
_PROBE = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 50)
"""


def destination(setting: str, folder: Path) -> Path | None:
    """The file that `eval.video` asks for."""
    if setting.lower() in ("false", "null"):
        return None
    has_ffmpeg = shutil.which("ffmpeg") is not None
    path = folder / f"video.{'mp4' if has_ffmpeg else 'gif'}" if setting.lower() == "true" else home_path(setting)
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise InputError(f"eval.video={setting} must be true, or a file that ends in .mp4 or .gif")
    if path.suffix.lower() == ".mp4" and not has_ffmpeg:
        raise InputError("an MP4 needs ffmpeg: install it (apt-get install ffmpeg), or name a .gif")
    if not path.parent.is_dir():
        raise InputError(f"eval.video={setting} is in a folder that does not exist")
    return path


def _choose_opengl() -> None:
    """A backend that is not there can crash the process, so each is tried in a process of its own."""
    if sys.platform != "linux":
        return
    for backend in filter(None, (os.environ.get("MUJOCO_GL"), "egl", "osmesa", os.environ.get("DISPLAY") and "glfw")):
        environment = os.environ | {"MUJOCO_GL": backend}
        if subprocess.run([sys.executable, "-c", _PROBE], env=environment, capture_output=True).returncode == 0:
            os.environ["MUJOCO_GL"] = backend
            return
    raise InputError("filming MuJoCo without a display needs OSMesa or EGL: apt-get install libosmesa6")


class Recorder:
    """Makes a rendering twin of a task. The file appears when the recorder is left without an error."""

    def __init__(self, like: ControlTask, env_id: str, options: dict[str, Any], path: Path) -> None:
        env = like.env.unwrapped
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise InputError(f"{env_id} cannot be filmed: it has no rgb_array render mode")
        if isinstance(env, MujocoEnv):
            _choose_opengl()
        elif type(env).__module__.startswith("gymnasium.envs"):
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
            os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
            os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
            require("pygame", f"filming {env_id}", package="pygame-ce")
        self.task = ControlTask(env_id, options | {"render_mode": "rgb_array"})
        rate = env.metadata.get("render_fps") or _MAX_FPS
        self._stride = int(-(-rate // _MAX_FPS))
        self._fps = rate / self._stride
        self._path, self._draft = path, files.temporary_name(path)
        self._steps = 0
        self._frames: list[Image.Image] = []
        self._ffmpeg: subprocess.Popen[bytes] | None = None

    def capture(self) -> None:
        """Call it after each step."""
        self._steps += 1
        if (self._steps - 1) % self._stride or len(self._frames) == _MAX_GIF_FRAMES:
            return
        frame = np.asarray(self.task.env.render(), np.uint8)
        if self._path.suffix.lower() == ".gif":
            self._frames.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))
            return
        self._ffmpeg = self._ffmpeg or self._start_ffmpeg(*frame.shape[:2])
        assert self._ffmpeg.stdin
        with contextlib.suppress(BrokenPipeError):  # its own message is reported at the end
            self._ffmpeg.stdin.write(frame.tobytes())

    def _start_ffmpeg(self, height: int, width: int) -> "subprocess.Popen[bytes]":
        source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self._fps} -i pipe:"
        target = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -f mp4"
        command = ["ffmpeg", "-y", "-loglevel", "error", *source.split(), *target.split(), f"file:{self._draft}"]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            complaint = self._ffmpeg.communicate()[1].decode(errors="replace") if self._ffmpeg else ""
            if failure:
                return
            if self._ffmpeg and self._ffmpeg.returncode:
                raise RunError(f"ffmpeg could not write {self._path}: {' '.join(complaint.split())}")
            if self._frames:
                first, *rest = self._frames
                first.save(self._draft, "GIF", save_all=True, append_images=rest, duration=1000 / self._fps, loop=0)
            files.rename_durably(self._draft, self._path)
        finally:
            self._draft.unlink(missing_ok=True)
            self.task.close()
