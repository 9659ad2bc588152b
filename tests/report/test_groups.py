from itertools import product

import pytest

from gst_cli.report import results
from report.samples import DENSE, by_label, config, write_group, write_run


def test_a_sweep_over_methods_and_blocks_has_one_dense_group(tmp_path):
    for method, block in product(("gst", "dense"), (4, 2)):
        write_group(tmp_path, {"gst.method": method, "gst.block": block}, [1.0, 2.0, 3.0])
    report = results.analyse(tmp_path)
    seeds = [(result.group.label, len(result.group.runs), result.group.seeds_started) for result in report.results]
    assert seeds == [("dense", 3, 3), ("gst block=2", 3, 3), ("gst block=4", 3, 3)]
    repeats = [run for run in report.runs if run.status == "repeat"]
    assert [run.name for run in repeats] == ["9", "10", "11"]
    assert "of 6, which counts once" in repeats[0].note


def test_a_failed_attempt_does_not_hide_its_rerun(tmp_path):
    write_run(tmp_path / "a", status="failed")
    write_run(tmp_path / "b", score=3.0)
    assert by_label(tmp_path)["gst"].mean.value == 3


@pytest.mark.parametrize(
    ("method", "changes", "groups"),
    [
        ("gst", {"log.every_steps": 7, "checkpoint.every_steps": 7, "eval.every_steps": 7, "ray.address": "auto"}, 1),
        ("gst", {"sync.keep": 0.5, "gst.prune.end_step": 9}, 1),
        ("dense", {"gst.block": 2, "gst.s_shift": 0.5, "gst.layers.last": True, "gst.prune.step": 0.5}, 1),
        ("iterative", {"gst.block": 2, "gst.s_shift": 0.5, "gst.conversion": "release"}, 1),
        ("circulant", {"gst.prune.max_sparsity": 0.5, "gst.s_shift": 0.5}, 1),
        ("circulant", {"gst.conversion": "release"}, 2),
        ("iterative", {"gst.prune.max_sparsity": 0.5}, 2),
        ("dense", {"sync.link.mbit_per_s": 1.0}, 2),
        ("gst", {"eval.episodes": 3}, 2),
    ],
)
def test_only_settings_that_bear_on_the_result_split_a_group(tmp_path, method, changes, groups):
    write_run(tmp_path / "a", {"gst.method": method})
    write_run(tmp_path / "b", {"gst.method": method, **changes}, seed=1)
    assert len(by_label(tmp_path)) == groups


def test_a_key_that_an_older_config_lacks_equals_null(tmp_path):
    older = config()
    del older["env"]["max_episode_steps"], older["ray"]
    write_run(tmp_path / "old", values=older)
    write_run(tmp_path / "new", seed=1)
    assert len(by_label(tmp_path)["gst"].group.runs) == 2


def test_labels_leave_out_what_follows_from_a_preset(tmp_path):
    for words in (["env=cartpole"], ["env=cartpole", "algo=a2c"], ["gst=plain"], ["gst=iterative"]):
        write_group(tmp_path, words=words)
    assert [(result.group.task, result.group.label) for result in results.analyse(tmp_path).results] == [
        ("CartPole-v1", "a2c gst"),
        ("CartPole-v1", "ppo gst"),
        ("HalfCheetah-v5", "iterative"),
        ("HalfCheetah-v5", "gst"),
    ]


def test_tuned_gst_is_held_against_dense_and_its_label_shows_the_weight_decay(tmp_path):
    for words in (["gst=dense"], ["gst=gst"]):
        write_group(tmp_path, words=[*words, "recipe=classic"])
    assert by_label(tmp_path)["gst weight_decay=0.02"].baseline.label == "dense weight_decay=0"


def test_recipes_are_told_apart_by_name_alone(tmp_path):
    for recipe in ("modern", "classic"):
        write_group(tmp_path, words=[f"recipe={recipe}"])
    assert list(by_label(tmp_path)) == ["gst recipe=classic", "gst recipe=modern"]


@pytest.mark.parametrize(("words", "groups"), [(["recipe=classic"], 1), (["env=breakout"], 2)])
def test_run_of_version_1_is_pooled_with_a_new_one_unless_they_were_scored_differently(tmp_path, words, groups):
    old = config(words=words)
    del old["recipe"], old["eval"]["sample"], old["gst"]["actor"], old["gst"]["critic"], old["gst"]["prune"]["regrow"]
    for key in ("network", "bins", "target_actor", "settle_steps"):
        old["algo"].pop(key, None)
    write_run(tmp_path / "old", values=old, seed=1)
    write_run(tmp_path / "new", words=words)
    assert len(results.analyse(tmp_path).results) == groups


def test_labels_round_only_as_far_as_they_stay_distinct(tmp_path):
    for rate in (0.123412345678, 0.123423456789):
        write_group(tmp_path, {"algo.tau": rate})
    assert list(by_label(tmp_path)) == ["gst tau=0.12341", "gst tau=0.12342"]


def test_a_baseline_agrees_in_all_but_compression_or_is_the_only_one(tmp_path):
    write_group(tmp_path, DENSE)
    write_group(tmp_path, {"workers": 2})
    assert by_label(tmp_path)["gst workers=2"].baseline.label == "dense workers=1"
    write_group(tmp_path, DENSE | {"workers": 3}, [10.0])
    write_group(tmp_path, {"workers": 3}, [7.0])
    found = by_label(tmp_path)
    assert (found["gst workers=3"].baseline.label, found["gst workers=3"].difference.value) == ("dense workers=3", -3)
    assert (found["gst workers=2"].baseline, found["gst workers=2"].verdict) == (None, "no single dense group")


@pytest.mark.parametrize(
    "other", [{"env.id": "Ant-v5"}, {"env.kwargs": {"g": 3.7}}, {"algo.name": "ppo"}, {"steps": 9}]
)
def test_another_task_algorithm_or_length_is_no_baseline(tmp_path, other):
    write_group(tmp_path, DENSE | other)
    write_group(tmp_path)
    assert {result.verdict for result in results.analyse(tmp_path).results} == {"baseline", "no dense group"}


def test_run_from_before_a_key_existed_joins_those_with_its_old_value(tmp_path):
    old = config(words=["gst=plain"])
    del old["gst"]["s_shift"], old["env"]["encode_images"]
    write_run(tmp_path / "old", values=old)
    write_run(tmp_path / "new", words=["gst=plain"], seed=1)
    assert len(by_label(tmp_path)["gst"].group.runs) == 2
