"""Files in --config-dir, as people name and save them."""

import sys

import pytest
import yaml

from gst_cli import cli
from gst_cli.base.errors import InputError
from gst_cli.config import compose

PRESET = "# @package _global_\nsteps: 1234\n"


def load(folder, files, *words):
    for name, content in {"env/moon.yaml": "id: Pendulum-v1\n", **files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return compose.Composer("config", str(folder)).load(["algo=td3", *(words or ["env=moon"])])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("moon_td3.yml", "\ufeff" + PRESET.replace("\n", "\r\n")),
        ("Moon_TD3.YAML", f"---\n{PRESET}"),
        ("moon_td3.yaml", "# mine\nsteps: 1234"),
    ],
)
def test_preset_is_used_however_it_is_named_and_saved(tmp_path, name, content):
    assert load(tmp_path, {f"preset/{name}": content}).steps == 1234


def test_package_line_is_found_below_other_comments(tmp_path):
    files = {"env/mars.yml": "\ufeff---\n# Mars\n# @package _global_\nenv: {id: Pendulum-v1}\nseed: 7\n"}
    assert load(tmp_path, files, "env=Mars").seed == 7


def test_users_preset_wins_over_every_built_in_one_but_not_over_the_command(tmp_path):
    files = {"preset/halfcheetah_td3.yaml": "seed: 5\nsteps: 1234\ngst: {prune: {step: 0.123}}\n"}
    config = load(tmp_path, files, "env=halfcheetah", "seed=6")
    assert (config.steps, config.gst.prune.step, config.seed) == (1234, 0.123, 6)


def test_hydra_composes_what_was_checked(tmp_path, monkeypatch, capsys):
    load(tmp_path, {"preset/pendulum_td3.yml": "steps: 1234\n"})
    monkeypatch.setattr(sys, "argv", ["gst-run"])
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    cli._dispatch(["--config-dir", str(tmp_path), "env=pendulum", "--cfg", "job"])
    assert yaml.safe_load(capsys.readouterr().out)["steps"] == 1234


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"preset/moon_td3.yaml": PRESET.encode("utf-16")}, "moon_td3.yaml is not UTF-8"),
        ({"preset/moon_td3.yaml": "algo:\n\tgamma: 1\n"}, "moon_td3.yaml cannot be read as YAML.*line 2"),
        ({"preset/moon_td3.yaml": "steps=1234\n"}, "moon_td3.yaml must hold settings"),
        ({"preset/moon_td3.yaml": PRESET, "preset/moon_td3.yml": PRESET}, "moon_td3.yml are both"),
        ({"preset/moon_td3.yaml.txt": PRESET}, "yaml.txt would be ignored; move it to .*preset/moon_td3.yaml"),
        ({"presets/moon-td3.yaml": PRESET}, "moon-td3.yaml would be ignored"),
        ({"moon_td3.yaml": PRESET}, "moon_td3.yaml would be ignored"),
        ({"config.yaml": "steps: 1234\n"}, "config.yaml would hide the built-in config"),
    ],
)
def test_file_that_cannot_be_used_is_refused_by_name(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, files)


def test_recipe_is_chosen_as_a_group_and_refused_as_a_bare_key(tmp_path):
    chosen = "# @package _global_\ndefaults:\n  - override /recipe: modern\nenv:\n  id: Pendulum-v1\n"
    assert load(tmp_path, {"env/moon.yaml": chosen}).algo.network == "residual"
    with pytest.raises(InputError, match="override /recipe: modern"):
        load(tmp_path, {"preset/moon_td3.yaml": "recipe: modern\n"})
