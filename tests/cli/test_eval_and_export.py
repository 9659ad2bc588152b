import ctypes.util
import json
import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageSequence

from gst_cli import load_policy
from gst_cli.base import seeding
from gst_cli.base.errors import InputError
from gst_cli.cli import evaluate, export
from gst_cli.tasks import video
from gst_cli.tasks.control import ControlTask
from harness import TESTS, gst_run, summary, train


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "a (b) = é, c"
    train(path, "seed=3")
    return path


@pytest.fixture
def _no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)


def last_line(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.parametrize(("name", "least"), [("humanoid", 5000), ("halfcheetah", 7000)])
def test_shipped_policy_runs_well(name, least, capsys):
    evaluate.main([f"path={TESTS.parent / 'policies' / name}", "eval.episodes=2"])
    assert max(json.loads(capsys.readouterr().out)["returns"]) > least


def test_eval_of_a_run_repeats_its_final_return(folder, tmp_path):
    result = last_line(gst_run("command=eval", f"path={folder}", cwd=tmp_path))
    assert result["mean_return"] == summary(folder)["final_return"]
    assert not list(tmp_path.iterdir())


def test_eval_of_a_lone_file_equals_a_hand_written_loop(folder, tmp_path, capsys):
    path = shutil.copy(folder / "policy.gst", tmp_path / "mine.gst")
    evaluate.main([f"path={path}", "seed=9", "eval.episodes=1"])
    env, policy, total = gymnasium.make("Pendulum-v1"), load_policy(path), 0
    observation, _ = env.reset(seed=seeding.draw_seed(seeding.generator(9, seeding.Source.EVALUATION)))
    for _ in range(20):
        observation, reward, *_ = env.step(policy(observation))
        total += reward
    assert json.loads(capsys.readouterr().out)["returns"] == [pytest.approx(total)]


def test_infinite_task_argument_reaches_eval(tmp_path, capsys):
    result = train(tmp_path, "env=hopper", "+env.kwargs.healthy_z_range=[0.7,inf]")
    evaluate.main([f"path={tmp_path}"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["mean_return"] == result["final_return"]


def test_export_writes_both_files(folder, tmp_path):
    assert gst_run("command=export", f"path={folder}", cwd=tmp_path).returncode == 0
    observations = np.eye(3, dtype=np.float32)
    (actions,) = onnxruntime.InferenceSession(folder / "policy.onnx").run(None, {"observation": observations})
    np.testing.assert_allclose(actions, load_policy(folder)(observations), atol=1e-5)
    assert (folder / "policy.safetensors").stat().st_size > 4 * 32 * 30


def test_missing_extra_gives_the_install_command(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match="-m pip install onnx"):
        export.main([f"path={folder}"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["eval.episodes=0"], "eval.episodes=0 is not valid"),
        (["eval.episode=1"], "did you mean eval.episodes"),
        (["seed=1,2"], "one value"),
        (["env.id=Hopper-v5"], "the policy is for"),
        (["eval.video=film.avi"], ".mp4 or .gif"),
    ],
)
def test_bad_eval_option_is_named(folder, words, message):
    with pytest.raises(InputError, match=message):
        evaluate.main([f"path={folder}", *words])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("command=evl", "did you mean eval"),
        ("command=eval", "needs path="),
        ("command=export path=nowhere", "does not exist"),
        ("command=eval path=.", "no policy"),
        ("resume=.", "not a run's folder"),
        ("-m resume=.", "only for starting"),
    ],
)
def test_bad_command_exits_2(tmp_path, words, message):
    result = gst_run(*words.split(), cwd=tmp_path)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert message in result.stderr


@pytest.mark.usefixtures("_no_display")
def test_pendulum_is_filmed_as_a_gif(folder, tmp_path):
    result = last_line(gst_run("command=eval", f"path={folder}", "eval.video=film.gif", cwd=tmp_path))
    with Image.open(tmp_path / result["video"]) as film:
        frames = {frame.convert("RGB").tobytes() for frame in ImageSequence.Iterator(film)}
    assert len(frames) > 10
    assert result["mean_return"] == summary(folder)["final_return"]


@pytest.mark.skipif(
    not (shutil.which("ffmpeg") and ctypes.util.find_library("OSMesa")), reason="needs ffmpeg and OSMesa"
)
@pytest.mark.usefixtures("_no_display")
def test_mujoco_is_filmed_as_an_mp4(tmp_path):
    train(tmp_path, "env=halfcheetah", "steps=1", "env.max_episode_steps=6")
    result = last_line(gst_run("command=eval", "path=.", "eval.video=true", cwd=tmp_path))
    decode = ["ffmpeg", "-v", "error", "-i", tmp_path / result["video"], "-f", "rawvideo", "-pix_fmt", "gray", "-"]
    frames = np.frombuffer(subprocess.check_output(decode), np.uint8).reshape(6, 480, 480)
    assert frames[0].std() > 10
    assert (frames[0] != frames[-1]).any()


def test_camera_follows_the_body(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "_choose_opengl", lambda: None)
    target = video.Destination(tmp_path / "film.gif", True)
    task = video.Recorder(ControlTask("Hopper-v5", {}), target).task
    env = task.env.unwrapped
    env.set_state(env.init_qpos + 50 * np.eye(6)[0], env.init_qvel)
    assert env.mujoco_renderer.camera_id >= 0
    assert env.data.cam_xpos[env.mujoco_renderer.camera_id, 0] == pytest.approx(50, abs=0.5)


def test_missing_opengl_or_ffmpeg_names_the_package(tmp_path, monkeypatch):
    train(tmp_path, "env=hopper", "steps=1")
    monkeypatch.setattr(video, "_PROBE", "raise SystemExit(1)")
    monkeypatch.setenv("PATH", "")
    for setting, package in (("true", "libosmesa6"), ("film.mp4", "ffmpeg")):
        with pytest.raises(InputError, match=f"apt-get install {package}"):
            evaluate.main([f"path={tmp_path}", f"eval.video={setting}"])
