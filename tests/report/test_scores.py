import csv
import io

import pytest

from gst_cli.base.errors import InputError
from gst_cli.report import plots, results, tables
from gst_cli.report.formats import comma_separated
from gst_cli.report.scores import Score
from report.samples import DENSE, HEADER, by_label, write_group, write_run


def evaluated(directory, evaluations, changes=None, **options):
    last = max(evaluations)
    write_run(directory, changes, score=evaluations[last], steps=last, **options)
    (directory / "metrics.csv").write_text(
        HEADER + "".join(f"{step},0,{own},0.5,1\n" for step, own in evaluations.items())
    )


@pytest.mark.parametrize(
    ("name", "expected"), [("last", 8), ("last2", 5), ("LAST9", 14 / 3), ("auc", (4 * 10 + 2 * 10 + 8 * 5) / 25)]
)
def test_scores_are_those_worked_out_by_hand_and_the_difference_follows_them(tmp_path, name, expected):
    evaluated(tmp_path / "gst", {0: 1000, 10: 4, 20: 2, 25: 8})
    evaluated(tmp_path / "dense", {10: 1, 20: 1, 25: 1}, DENSE)
    report = results.analyse(tmp_path, score=Score.parse(name))
    assert (report.results[1].mean.value, report.results[1].difference.value) == pytest.approx((expected, expected - 1))
    assert report.unevenly_scored == []


def test_every_evaluation_of_a_long_run_counts(tmp_path):
    evaluated(tmp_path, {step: step for step in range(1, 3001)})
    assert by_label(tmp_path, score=Score(3))["gst"].mean.value == 2999


def test_run_without_its_curve_is_left_out_and_other_timetables_are_noted(tmp_path):
    for seed, steps in enumerate([(10, 20), (20,), (20,)]):
        evaluated(tmp_path / str(seed), dict.fromkeys(steps, 1), seed=seed)
    (tmp_path / "2/metrics.csv").unlink()
    report = results.analyse(tmp_path, score=Score(None))
    assert [run.status for run in report.runs] == ["finished", "finished", "no curve"]
    assert report.unevenly_scored == ["HalfCheetah-v5"]


@pytest.mark.parametrize("name", ["best", "last0", "last-1", 5, None])
def test_unknown_score_is_refused(name):
    with pytest.raises(InputError, match="choose last, auc, or lastN"):
        Score.parse(name)


def test_success_has_a_column_only_where_a_task_reports_it(tmp_path):
    write_run(tmp_path / "0")
    assert "success" not in tables.readable(results.analyse(tmp_path))[0]
    write_run(tmp_path / "1", seed=1, final_success_rate=0.5)
    assert [row[-1] for row in tables.readable(results.analyse(tmp_path))] == ["success", "25%"]


def test_front_holds_the_groups_that_none_beats_in_both_return_and_cr(tmp_path):
    points = {1: (0.0, 100), 2: (0.5, 80), 4: (0.7, 90), 8: (0.9, 30), 16: (0.9, 20)}
    for block, (ratio, score) in points.items():
        write_group(tmp_path, {"gst.block": block}, [score], compression_avg=ratio)
    report = results.analyse(tmp_path)
    table = csv.DictReader(io.StringIO(comma_separated(tables.of_groups(report))))
    assert [row["gst.block"] for row in table if row["on_front"] == "true"] == ["1", "4", "8"]
    (axes,) = plots.figure_of(plots.PLOTS["return_vs_compression"][1], report.tasks).axes
    (line,) = (line for line in axes.lines if line.get_gid() == "front")
    assert line.get_xydata().tolist() == [[0, 100], [0.7, 90], [0.9, 30]]
