"""Film a task without a display, as MP4 through the system's ffmpeg or as GIF."""

import contextlib
import filecmp
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from PIL import Image

from gst_cli.base import files
from gst_cli.base.errors import InputError, RunError, require
from gst_cli.base.files import home_path
from gst_cli.tasks import dmc
from gst_cli.tasks.control import ControlTask

_MAX_FPS = 30
_MAX_GIF_FRAMES = 1500  # a GIF is put together in memory
# What ends each of our films, and no player shows: a GIF's comment before its trailer, and an MP4's free box.
_MARKS = {".gif": b"!\xfe\x07gst-run\x00;", ".mp4": b"\x00\x00\x00\x0ffreegst-run"}
_OPENINGS = {".gif": b"GIF89a", ".mp4": b"\x00\x00\x00\x20ftypisom"}
_ADVICE = "move it away, or give eval.video another name"
_PROBE = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 50)
"""


class Destination(NamedTuple):
    path: Path
    is_named: bool  # by the user. Otherwise the film steps aside for a file of theirs, to video-2 and so on


def _is_marked(path: Path) -> bool:
    mark = _MARKS[path.suffix.lower()]
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(mark), 0))
        return file.read() == mark


def _could_be_ours(path: Path) -> bool:
    return _is_marked(path) or files.head(path, 16).startswith(_OPENINGS[path.suffix.lower()])


def destination(setting: str, folder: Path) -> Destination | None:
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
    if is_named := setting.lower() != "true":
        files.require_ours(path, _could_be_ours, _ADVICE)
    return Destination(path, is_named)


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
    """Makes a rendering twin of a task. The file appears at `path` when the recorder is left without an error."""

    def __init__(self, like: ControlTask, target: Destination) -> None:
        env, env_id = like.env.unwrapped, like.id
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise InputError(f"{env_id} cannot be filmed: it has no rgb_array render mode")
        if isinstance(env, MujocoEnv) or dmc.is_task(env_id):
            _choose_opengl()
        elif type(env).__module__.startswith("gymnasium.envs"):
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
            os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
            os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
            require("pygame", f"filming {env_id}", package="pygame-ce")
        self.task = like.remade(render_mode="rgb_array")
        if isinstance(twin := self.task.env.unwrapped, MujocoEnv) and twin.mujoco_renderer.camera_id == -1:
            # Gymnasium's own choice stands still, and a policy that moves soon leaves the picture.
            twin.mujoco_renderer.camera_id = mujoco.mj_name2id(twin.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
        rate = env.metadata.get("render_fps") or _MAX_FPS
        self._stride = int(-(-rate // _MAX_FPS))
        self._fps = rate / self._stride
        self.path, self._is_named = target
        self._draft = files.temporary_name(self.path)
        self._steps = 0
        self._frames: list[Image.Image] = []
        self._ffmpeg: subprocess.Popen[bytes] | None = None

    def capture(self) -> None:
        """Call it after each step."""
        self._steps += 1
        if (self._steps - 1) % self._stride or len(self._frames) == _MAX_GIF_FRAMES:
            return
        frame = np.asarray(self.task.env.render(), np.uint8)
        if self.path.suffix.lower() == ".gif":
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

    def _publish(self) -> None:
        def is_ours(path: Path) -> bool:
            """A film without the mark is ours if filming has just given the same bytes."""
            return _is_marked(path) or filecmp.cmp(path, self._draft, shallow=False)

        if self._is_named:
            files.require_ours(self.path, is_ours, _ADVICE)
        first, suffix = self.path, self.path.suffix.lower()
        numbered = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
        self.path = next(path for path in itertools.chain([first], numbered) if files.may_replace(path, is_ours))
        with self._draft.open("r+b") as file:
            file.seek(-1 if suffix == ".gif" else 0, os.SEEK_END)
            file.write(_MARKS[suffix])
        files.rename_durably(self._draft, self.path)

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            complaint = self._ffmpeg.communicate()[1].decode(errors="replace") if self._ffmpeg else ""
            if failure:
                return
            if self._ffmpeg and self._ffmpeg.returncode:
                raise RunError(f"ffmpeg could not write {self.path}: {' '.join(complaint.split())}")
            if self._frames:
                first, *rest = self._frames
                first.save(self._draft, "GIF", save_all=True, append_images=rest, duration=1000 / self._fps, loop=0)
            self._publish()
        finally:
            self._draft.unlink(missing_ok=True)
            self.task.close()
