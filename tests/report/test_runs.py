import json
import math
import shutil

import numpy as np
import pytest
import yaml

from gst_cli.base.errors import InputError
from gst_cli.report import curves, results, runs
from harness import TESTS
from report.samples import HEADER, config, write_run

LATER = '{"format_version": 99, "status": "finished", "final_return": 1}'
CRASHED = '{"format_version": 1, "status": "failed", "error": "killed", "steps": null, "final_return": null}'


def finished_with(score):
    return json.dumps({"format_version": 1, "status": "finished", "final_return": score})


def test_runs_of_the_first_format_are_read():
    found = runs.find(TESTS / "fixtures")
    assert {(run.status, run.note) for run in found} == {("finished", "")}
    (run,) = runs.find(TESTS / "fixtures/run-v1")
    assert (run.name, run.figure("final_return")) == (".", 18.778539419174194)
    assert run.curves[curves.COMPRESSION].values[-1] == run.figure("compression_final")


@pytest.mark.parametrize(
    ("name", "content", "status", "reason"),
    [
        ("summary.json", None, "unfinished", "running"),
        ("summary.json", CRASHED, "failed", "killed"),
        ("summary.json", '{"format_version": 1, "status": "interrupted", "steps": 1200}', "interrupted", "1,200"),
        *(("summary.json", finished_with(bad), "not finite", "final_return") for bad in (None, math.inf, "1", 10**400)),
        *(("summary.json", bad, "unreadable", "summary.json") for bad in ("", "[]", '{"format_version": 1}')),
        ("summary.json", LATER, "later format", "upgrade"),
        ("checkpoint/config.json", LATER, "later format", "upgrade"),
        ("checkpoint/config.json", '{"format_version": 1}', "unreadable", "checksum"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_run_that_did_not_finish_well_is_listed_and_not_averaged(tmp_path, name, content, status, reason):
    write_run(tmp_path / "good", score=7.0)
    path = write_run(tmp_path / "bad", seed=1) / name
    path.unlink() if content is None else path.write_text(content)
    report = results.analyse(tmp_path)
    assert [result.mean.value for result in report.results] == [7]
    assert report.runs[0].status == status
    assert reason in report.runs[0].note
    assert str(tmp_path) not in report.runs[0].note


@pytest.mark.parametrize("content", [None, b"", b"[1", b"\xff\x00", b"1: 2", b"seed: ${nowhere}", b"seed: 1", b"${"])
def test_a_run_without_a_usable_config_is_unreadable(tmp_path, content):
    shutil.rmtree(write_run(tmp_path) / "checkpoint")
    path = tmp_path / ".hydra/config.yaml"
    path.unlink() if content is None else path.write_bytes(content)
    assert [run.status for run in runs.find(tmp_path)] == ["unreadable"]


def test_the_resolved_config_wins_over_the_composed_one(tmp_path):
    write_run(tmp_path, {"eval.episodes": 50})
    (tmp_path / ".hydra/config.yaml").write_text(yaml.safe_dump(config()))
    assert runs.find(tmp_path)[0].settings["eval.episodes"] == 50


def test_a_lengthened_run_without_its_checkpoint_stays_in_its_group(tmp_path):
    write_run(tmp_path / "whole")
    shutil.rmtree(write_run(tmp_path / "bare", seed=1) / "checkpoint")
    composed = config({"steps": 5e4, "gst.block": 4.0, "seed": "${workers}"})
    (tmp_path / "bare/.hydra/config.yaml").write_text(yaml.safe_dump(composed))
    (result,) = results.analyse(tmp_path).results
    assert [run.seed for run in result.group.runs] == [0, 1]


@pytest.mark.parametrize(
    "content",
    ["", HEADER, "a,b\n1,2\n", f"{HEADER}0,x,1,1,1\n", f"{HEADER}0,1,1,1,2\n", f"{HEADER}9,1,1,1,1\n0,1,1,1,1\n"],
)
def test_damaged_metrics_cost_a_run_only_its_curves(tmp_path, content):
    (write_run(tmp_path) / "metrics.csv").write_text(content)
    (run,) = runs.find(tmp_path)
    assert (run.status, run.curves) == ("finished", {})
    assert run.note.startswith("metrics.csv")


def test_a_row_cut_short_is_dropped(tmp_path):
    (tmp_path / "metrics.csv").write_text(f"{HEADER}0,nan,nan,0,1\n10,5,nan,0,1\n20,6")
    assert np.array(curves.read(tmp_path / "metrics.csv")[curves.TRAINING]).tolist() == [[10], [5]]


def test_seeds_are_aligned_on_the_steps_that_all_cover():
    seeds = [curves.Curve(*np.array(pair, float)) for pair in ([[0, 20, 40], [0, 2, 4]], [[10, 30], [5, 7]])]
    assert curves.align(seeds).steps.tolist() == [10, 20, 30]
    assert curves.align(seeds).values.tolist() == [[1, 2, 3], [5, 6, 7]]
    assert curves.align(seeds, hold=True).values.tolist() == [[0, 2, 2], [5, 5, 7]]


def test_each_run_is_found_once_under_its_own_name(tmp_path):
    root = tmp_path / "root"
    for name in ("root/10", "root/2", "root/2/inner", "root/deep/report", "linked", "unrelated"):
        write_run(tmp_path / name)
    links = {"0": root / "2", "deep/loop": root, "up": tmp_path, "far": tmp_path / "linked", "me": "me", "gone": "no"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    assert [run.name for run in runs.find(root)] == ["2", "10", "deep/report", "far"]


def test_a_folder_without_runs_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no runs"):
        results.analyse(tmp_path)
