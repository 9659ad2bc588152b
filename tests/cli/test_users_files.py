"""Export and eval replace only what gst-run wrote."""

import json
import shutil

import gymnasium
import numpy as np
import onnx
import pytest
import safetensors.numpy
from gymnasium.envs.registration import EnvSpec
from PIL import Image

from gst_cli.base.errors import InputError
from gst_cli.cli import evaluate, export
from harness import TESTS, contents
from toys import Counter

RELEASED = TESTS / "fixtures/run-v1"
FILMS = ["gif", pytest.param("mp4", marks=pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg"))]


class Grey(Counter):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.full((8, 8, 3), 200, np.uint8)


@pytest.fixture
def policy(tmp_path):
    return shutil.copy(RELEASED / "policy.gst", tmp_path / "model.gst")


@pytest.fixture
def film(policy, monkeypatch, capsys):
    """Films the policy, and gives the name of the file."""
    monkeypatch.setitem(
        gymnasium.registry, "Grey-v0", EnvSpec("Grey-v0", Grey, max_episode_steps=3, disable_env_checker=True)
    )
    monkeypatch.chdir(policy.parent)

    def run(setting):
        evaluate.main(["path=model.gst", "env.id=Grey-v0", f"eval.video={setting}", "eval.episodes=1"])
        return json.loads(capsys.readouterr().out)["video"]

    return run


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("model.safetensors", safetensors.numpy.save({"weight": np.ones(2)}, {"format": "pt"})),
        ("model.safetensors", b""),
        ("model.onnx", onnx.ModelProto(ir_version=7, producer_name="pytorch").SerializeToString()),
    ],
    ids=["weights", "empty", "graph"],
)
def test_export_writes_nothing_if_a_users_file_is_in_the_way(policy, name, data):
    policy.with_name(name).write_bytes(data)
    before = contents(policy.parent)
    with pytest.raises(InputError, match=f"{name} would be overwritten"):
        export.main([f"path={policy}"])
    assert contents(policy.parent) == before


def test_export_replaces_the_files_of_version_1_and_then_its_own(policy):
    for suffix in (".onnx", ".safetensors"):
        shutil.copy(RELEASED / f"policy{suffix}", policy.with_suffix(suffix))
    for _ in range(2):
        export.main([f"path={policy}"])
    assert onnx.load(policy.with_suffix(".onnx")).producer_name == "gst-run"


def test_film_steps_aside_for_a_users_own_or_is_refused(film, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    frames = [Image.new("RGB", (8, 8), colour) for colour in ("red", "blue")]
    frames[0].save(tmp_path / "video.gif", save_all=True, append_images=frames[1:], loop=0)
    (tmp_path / "notes.gif").write_text("mine")
    before = contents(tmp_path)
    for name in ("video.gif", "notes.gif"):
        with pytest.raises(InputError, match=f"{name} would be overwritten"):
            film(name)
    assert contents(tmp_path) == before
    assert film("true") == film("true") == "video-2.gif"
    assert contents(tmp_path).items() > before.items()
    with Image.open(tmp_path / "video-2.gif") as image:
        assert image.convert("RGB").getpixel((0, 0)) == (200, 200, 200)


@pytest.mark.parametrize("suffix", FILMS)
def test_film_replaces_its_own_kind_with_or_without_the_mark(film, tmp_path, suffix):
    path = tmp_path / film(f"film.{suffix}")
    marked = path.read_bytes()
    unmarked = marked[:-12] + b";" if suffix == "gif" else marked[:-15]
    for earlier in (unmarked, b"another" + marked):
        path.write_bytes(earlier)
        assert (film(path.name), path.read_bytes()) == (path.name, marked)
