import pytest

from gst_cli.base.errors import InputError
from gst_cli.config import compose
from gst_cli.papers import catalogue, cost, jobs


def plan(words):
    return jobs.plan(compose.Composer(), words.split())


@pytest.mark.parametrize("name", catalogue.names())
@pytest.mark.slow
def test_every_budget_composes_and_costs_more_than_the_one_before(tmp_path, name):
    plans = [plan(f"experiment={name} budget={budget}") for budget in ("smoke", "desk", "paper")]
    smoke, desk, paper = (sum(cost.seconds(own, tmp_path)) for own in plans)
    assert 0 < smoke < 120 < desk < paper
    for own in plans:
        assert len({repr(job.config) for job in own.jobs.values()}) == len(own.jobs)
    if name not in ("modern", "mujoco", "ablation"):
        assert {job.config.recipe for own in plans for job in own.jobs.values()} == {"classic"}
    assert {job.split("/")[1] for own in plans for job in own.jobs} == set(catalogue.load(name).arms)


@pytest.mark.parametrize(("arm", "hours"), [("dense", 3.6), ("gst", 1.5), ("narrow_51", 1.1), ("xor16", 2.5)])
def test_estimate_follows_the_width_and_the_block_size(tmp_path, arm, hours):
    """The hours are those of docs/results.md and docs/benchmarks.md."""
    (seconds,) = cost.seconds(plan(f"experiment=modern env=humanoid arms={arm} seed=0"), tmp_path)
    assert seconds / 3600 == pytest.approx(hours, rel=0.2)


def test_jobs_are_chosen_by_task_arm_and_seed_and_the_users_settings_win():
    chosen = plan("experiment=td3_mujoco env=Humanoid arms=[gst,dense] seed=range(7,9) steps=1e3 hydra/launcher=joblib")
    assert list(chosen.jobs) == ["humanoid/dense/7", "humanoid/gst/7", "humanoid/dense/8", "humanoid/gst/8"]
    words, config = chosen.jobs["humanoid/gst/8"]
    assert (
        config
        == compose.load(*words)
        == compose.load("env=humanoid", "algo=td3", "recipe=classic", "steps=1000", "seed=8")
    )
    assert chosen.for_hydra == ["hydra/launcher=joblib"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("experiment=td3_mujoko", "did you mean td3_mujoco"),
        ("experiment=breakout,football", "several values"),
        ("experiment=breakout budget=desc", "did you mean desk"),
        ("experiment=breakout env=football", "choose from breakout"),
        ("experiment=td3_mujoco env=humanoid arms=iterative", "not in td3_mujoco at budget=desk"),
        ("experiment=breakout arms=[]", "one or more"),
        ("experiment=breakout seed=-1", "whole number"),
        ("experiment=breakout seed=interval(0,3)", "one or more"),
        ("experiment=breakout arms=glob(*)", "one or more"),
        ("experiment=breakout seed=range(0,1,0)", "step of 0"),
        ("experiment=breakout +hydra.sweeper.params={steps:5}", "lists its own jobs"),
        ("experiment=breakout steps=1,2", "sweeps only over"),
        ("experiment=breakout gst=iterative", "what the arms"),
        ("experiment=breakout gst.method=dense", "what the arms"),
        ("experiment=conversions gst.s_shift=0", "what the arms"),
        ("experiment=breakout stepz=5", "did you mean steps"),
        ("experiment=breakout dry_run=maybe", "true or false"),
        ("experiment=breakout hydra.sweep.subdir=x", "ENV/ARM/SEED"),
    ],
)
def test_bad_choice_is_refused_by_name(words, message):
    with pytest.raises(InputError, match=message):
        plan(words)


def test_users_own_experiment_file_is_left_to_hydra(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/breakout.yaml").touch()
    words = "experiment=breakout", "+experiment=breakout", "+experiment=football", "experiment=nope", "env=breakout"
    assert [catalogue.is_chosen([word], str(tmp_path)) for word in words] == [False, False, True, True, False]


def test_settings_that_change_an_arm_are_noted_however_they_come(tmp_path):
    job = "experiment=breakout arms=gst seed=0"
    assert plan(f"{job} steps=5 threads=2 eval.episodes=1").altered == {"breakout/gst/0": []}
    assert plan(f"{job} gst.prune={{step:0.5}}").altered == {"breakout/gst/0": ["gst.prune.step"]}
    (tmp_path / "own.yaml").write_text("defaults: [config, _self_]\nworkers: 2\n")
    own = jobs.plan(compose.Composer("own", str(tmp_path)), job.split())
    assert (own.altered, own.flags) == (
        {"breakout/gst/0": ["workers"]},
        ["--config-name=own", f"--config-dir={tmp_path}"],
    )
