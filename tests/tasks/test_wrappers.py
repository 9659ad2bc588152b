"""`env.wrappers`, and what a stranger's policy or run may have imported."""

import dataclasses
import re
import sys

import numpy as np
import pytest

import policies
import suites
from gst_cli.base.errors import InputError
from gst_cli.base.fields import Effect
from gst_cli.cli import export
from gst_cli.config import checks, compose
from gst_cli.nets import catalogue
from gst_cli.runs import folder, identity
from harness import gst_run, resume, small, summary, toy
from suites import score

STACKED = "{gymnasium.wrappers.FrameStackObservation:{stack_size:3}}"
MARKER = """
import pathlib, gymnasium
pathlib.Path("ran").touch()
class Plain(gymnasium.Wrapper): ...
"""


def wrapped(entries):
    return compose.load(*toy("Constant"), "algo=td3", f"env.wrappers={entries}")


def test_wrappers_get_their_arguments_and_apply_from_the_first_outwards():
    reshaped = "{gymnasium.wrappers.ReshapeObservation:{shape:[2,3]}}"
    task = wrapped(f"[{{suites.Affine:{{plus:2}}}},{{suites.Affine:{{times:10}}}},{STACKED},{reshaped}]").env.make()
    task.reset(0)
    assert task.step(np.zeros(1, np.float32)).reward == (1 + 2) * 10
    assert (task.spaces.observation_shape, task.time_limit) == ((2, 3), 5)
    assert task.remade().spaces.observation_shape == (2, 3)


def test_wrapped_run_resumes_and_is_scored_with_its_wrappers(tmp_path, capsys):
    words = *toy("Doors"), "algo=ppo", f"env.wrappers=[{STACKED},{{suites.Affine:{{plus:100}}}}]"
    policy = suites.assert_resumes_scores_and_exports(tmp_path, capsys, *words)
    assert policy.spaces.observation_shape == (3, 2)
    assert score(capsys, tmp_path / "policy.onnx") > 500
    with pytest.raises(InputError, match="would change the experiment"):
        resume(tmp_path, "env.wrappers=[]")


def test_wrappers_and_their_arguments_are_part_of_a_runs_identity_but_their_spelling_is_not():
    def differ(first, second):
        return identity.differences(wrapped(first), wrapped(second), Effect.METHOD) == ["env.wrappers"]

    assert differ("[]", "[suites.Affine]")
    assert differ("[{suites.Affine:{plus:1}}]", "[{suites.Affine:{plus:2}}]")
    assert not differ("[suites:Affine]", "[{suites.Affine:{}}]")
    assert not differ("[{suites.Affine:{plus:1,times:2}}]", "[{suites.Affine:{times:2,plus:1}}]")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("suites.Affine", "must be a list"),
        ("[Affine]", "no wrapper's import path"),
        ("[{name:suites.Affine,plus:1}]", "no wrapper's import path"),
        ("[suites.Afine]", "did you mean Affine"),
        ("[no_such_module.Affine]", "No module named 'no_such_module'"),
        ("[{suites.Affine:{minus:1}}]", "unexpected keyword argument 'minus'"),
        ("[{suites.Affine:{plus:much}}]", "check env.wrappers"),
        ("[suites.own]", "no subclass of gymnasium.Wrapper"),
        ("[gymnasium.wrappers.NormalizeObservation]", "use algo.normalize_observations=true"),
    ],
)
def test_bad_wrapper_is_named_before_any_work(entries, message):
    with pytest.raises(InputError, match=re.escape(message)):
        checks.check_feasible(wrapped(entries))


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Writes `gift/run/policy.gst` for a task and a wrapper. Each marker.py leaves a file if it is imported."""
    (tmp_path / "gift" / "run").mkdir(parents=True)
    for place in (".", "gift", "gift/run"):
        (tmp_path / place / "marker.py").write_text(MARKER)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])

    def write(env_id, *entries):
        origin = dataclasses.replace(policies.ORIGIN, env_id=env_id, env_options={"env.wrappers": list(entries)})
        sample = policies.sample(catalogue.mlp(2, [4], 3), "categorical", origin=origin)
        (path := tmp_path / "gift/run/policy.gst").write_bytes(sample.data)
        return path

    yield write
    sys.modules.pop("marker", None)


gifts = pytest.mark.parametrize(
    ("within", "env_id", "wrapper", "message"),
    [
        ("gift/run", "toys:Doors-v0", "marker.Plain", "may have come with it"),
        ("gift/run", "marker:Doors-v0", "suites.Affine", "may have come with it"),
        (".", "toys:Doors-v0", "gift.marker.Plain", "may have come with it"),
        (".", "toys:Doors-v0", "gift.run.marker.Plain", "may have come with it"),
        (".", "toys:Doors-v0", "this.Plain", "holds no task or wrapper"),
        (".", "gst_cli.__main__:Doors-v0", "suites.Affine", "holds no task or wrapper"),
    ],
)


@gifts
def test_policy_cannot_have_code_imported_that_came_with_it(
    tmp_path, monkeypatch, capsys, download, within, env_id, wrapper, message
):
    path = download(env_id, wrapper)
    monkeypatch.chdir(tmp_path / within)
    with pytest.raises(InputError, match=message):
        score(capsys, path)
    with pytest.raises(InputError, match=message):
        export.main([f"path={path}", "format=c", "dtype=int8"])
    assert not list(tmp_path.rglob("ran"))


@gifts
@pytest.mark.usefixtures("download")
def test_run_cannot_have_code_imported_that_came_with_it(tmp_path, monkeypatch, within, env_id, wrapper, message):
    config = compose.load(*small(*toy("Doors"), f"env.id={env_id}", "algo=ppo", f"env.wrappers=[{wrapper}]"))
    folder.claim(tmp_path / "gift/run", config)
    monkeypatch.chdir(tmp_path / within)
    with pytest.raises(InputError, match=message):
        resume(tmp_path / "gift/run")
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.usefixtures("download")
def test_sweep_may_lie_in_the_package_that_its_user_names(tmp_path):
    words = small(*toy("Counter"), "env.wrappers=[gift.marker.Plain]", "hydra.sweep.dir=gift/sweep")
    result = gst_run("-m", *words, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert summary(tmp_path / "gift/sweep/0")["status"] == "finished"


def test_policy_may_name_the_users_own_module_or_one_that_they_trust(tmp_path, monkeypatch, capsys, download):
    path = download("toys:Doors-v0", "marker.Plain")
    monkeypatch.chdir(tmp_path)
    assert score(capsys, path) >= 15
    del sys.modules["marker"]
    monkeypatch.chdir(path.parent)
    monkeypatch.syspath_prepend(path.parent)  # as PYTHONPATH would
    assert score(capsys, path) >= 15
    assert (path.parent / "ran").exists()
