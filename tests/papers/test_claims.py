"""On made-up figures whose verdicts are worked out by hand."""

import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gst_cli.base.errors import InputError
from gst_cli.papers import catalogue, claims, comparison, page, records
from gst_cli.papers.claims import NOT_REPRODUCED, NOT_RUN, REPRODUCED
from gst_cli.report import plots
from gst_cli.report.curves import Curve
from gst_cli.report.runs import Run
from harness import TESTS, train


def arm(name, returns=(100, 101, 99), curves=(), **figures):
    settings = {"env.id": "Task", "algo.name": "td3", "gst.method": "gst"}
    summary = {
        "steps": 10**7,
        "compression_avg": 0,
        "covered_share": 0.9,
        "parameters_dense": 1000,
        "altered": "",
    } | figures
    return [
        Run(f"{name}/{seed}", "finished", "", seed, settings, summary | {"final_return": score}, dict(own))
        for seed, (score, own) in enumerate(zip(returns, curves or [{}] * len(returns), strict=True))
    ]


def compare(name, *arms):
    return comparison.compare(catalogue.load(name), [run for runs in arms for run in runs])


def findings(name, *arms):
    return [(ours, verdict) for _, _, ours, _, verdict in claims.rows(name, compare(name, *arms))]


@pytest.mark.parametrize(
    ("figures", "verdict"),
    [
        ({}, REPRODUCED),
        ({"compression_avg": 0.73}, NOT_REPRODUCED),
        ({"returns": (80, 81, 79)}, NOT_REPRODUCED),
        ({"returns": (80, 100, 120)}, NOT_REPRODUCED),  # too few seeds to tell
        ({"returns": (100, 100)}, NOT_RUN),
        ({"steps": 1000}, NOT_RUN),
        ({"altered": "gst.block"}, NOT_RUN),
    ],
)
def test_claim_needs_its_ratio_no_drop_and_enough_steps(figures, verdict):
    gst = arm("football/gst", **{"compression_avg": 0.74} | figures)
    assert findings("football", arm("football/dense", steps=gst[0].figure("steps")), gst)[0][1] == verdict
    assert findings("football", gst) == [("none", NOT_RUN)]


@pytest.mark.parametrize(("dense", "seeds"), [((100, 101, 99), "3 seeds"), ((100,), "3 seeds against 1")])
def test_budget_names_the_baselines_seeds_where_they_differ(dense, seeds):
    tasks = compare("football", arm("football/dense", dense), arm("football/gst"))
    assert [budget for *_, budget, _ in claims.rows("football", tasks)] == [f"10,000,000 steps, {seeds}"]


@pytest.mark.parametrize(("status", "verdict"), [("failed", NOT_REPRODUCED), ("interrupted", NOT_RUN)])
def test_seed_that_did_not_finish_is_kept_in_the_files_and_spoils_the_claim(tmp_path, status, verdict):
    lost = Run("football/gst/3", status, seed=3)
    for name, data in records.encode([*arm("football/dense"), *arm("football/gst", compression_avg=0.8), lost]).items():
        (tmp_path / name).write_bytes(data)
    (row,) = claims.rows("football", compare("football", records.read(tmp_path)))
    assert row[-2:] == ["10,000,000 steps, 3 of 4 seeds against 3", verdict]


def test_runs_of_different_lengths_are_not_compared():
    with pytest.raises(InputError, match="differ in length"):
        compare("football", arm("football/dense", steps=400), arm("football/gst"))


def test_weights_that_stand_still_for_want_of_a_reward_show_nothing():
    assert findings("pulse_sparsity", arm("arithmetic/smollm2_135m_1e-6", [0], unchanged_after_1=1))[0][1] == NOT_RUN


def test_lead_is_over_the_iterative_run_or_else_its_timetable():
    arms = arm("halfcheetah/dense"), arm("halfcheetah/gst", compression_avg=0.75)
    ours, verdict = findings("td3_mujoco", *arms)[0]
    assert (ours.split()[0], verdict) == ("28.2", REPRODUCED)  # 75 − 0.9 × 52
    ours, verdict = findings("td3_mujoco", *arms, arm("halfcheetah/iterative", compression_avg=0.51))[0]
    assert (ours.split()[0], verdict) == ("24.0", NOT_REPRODUCED)


@pytest.mark.parametrize(("steps", "verdict"), [(500_000, REPRODUCED), (200_000, NOT_RUN)])
def test_modern_recipe_is_held_to_the_same_claim_task_by_task(steps, verdict):
    arms = arm("humanoid/dense", steps=steps), arm("humanoid/gst", compression_avg=0.75, steps=steps)
    halfcheetah, (ours, humanoid), _ = findings("modern", *arms)
    assert (halfcheetah, ours.split()[0], humanoid) == (("none", NOT_RUN), "28.2", verdict)


def test_standard_timetables_ratio_is_that_of_a_real_run(tmp_path):
    result = train(tmp_path, "gst=iterative", "gst.prune.every_steps=1", "algo.warmup_steps=400")
    assert result["compression_avg"] == pytest.approx(claims.STANDARD_SPARSITY * result["covered_share"], abs=0.003)


@pytest.mark.parametrize(
    ("score", "ratio", "covered", "met"),
    [(95.5, 0.76, 0.9, True), (94.5, 0.76, 0.9, False), (99, 0.74, 0.9, False), (99, 0.76, 1, False)],
)
def test_target_needs_all_three_figures(score, ratio, covered, met):
    gst = arm("humanoid/gst", [score], compression_avg=ratio, covered_share=covered)
    assert page.target_table(compare("td3_mujoco", arm("humanoid/dense"), gst))[1][-1] == ("met" if met else "missed")


@pytest.mark.parametrize(
    ("returns", "cells"),
    [  # Both sides have a variance of 1, so the interval is ±2.776 × √(2/3) = ±2.27.
        ((80, 81, 79), "+25.0% [+22.2, +27.8] | gst"),
        ((125, 126, 124), "-20.0% [-21.8, -18.2] | narrow\\_57"),
        ((98, 99, 97), "+2.0% [-0.3, +4.4] | too few seeds to tell"),
        ((50, 50), "+100.0% [+95.0, +105.0] | too few seeds to tell"),  # ±4.303 × √(1/3)
    ],
)
def test_gst_is_held_against_narrow_dense_also_without_the_wide_one(returns, cells):
    tasks = compare("modern", arm("halfcheetah/gst"), arm("halfcheetah/narrow_57", returns))
    assert f"| Task | narrow\\_57 | {cells} |" in "\n".join(page.paragraphs(catalogue.load("modern"), tasks))


@pytest.mark.parametrize("others", [[], arm("halfcheetah/dense")])
def test_narrow_network_is_small_but_not_compressed_whatever_else_has_run(others):
    header, *_, row = page.table(compare("td3_mujoco", others, arm("halfcheetah/narrow_116", parameters_dense=230)))
    assert [row[header.index(name)] for name in ("average CR", "stored values")] == ["0.0%", "230"]


@pytest.mark.parametrize(
    ("accuracy", "parameters", "verdict"),
    [(0.56, 61_100_840, REPRODUCED), (0.557, 61_100_840, NOT_REPRODUCED), (0.9, 57_000_000, NOT_RUN)],
)
def test_imagenet_claim_needs_its_accuracy_and_its_thousand_classes(accuracy, parameters, verdict):
    dense = arm("imagenet/dense", [0.56], parameters_dense=parameters)
    gst = arm("imagenet/gst", [accuracy], compression_avg=0.63, parameters_dense=parameters)
    assert findings("imagenet", dense, gst)[0][1] == verdict


@pytest.mark.parametrize(
    ("dense", "gst", "epochs", "verdicts"),
    [
        (0.89, 0.883, 40, [REPRODUCED, NOT_RUN]),
        (0.89, 0.881, 40, [NOT_REPRODUCED, NOT_RUN]),
        (0.87, 0.87, 40, [NOT_RUN, NOT_RUN]),
        (0.89, 0.89, 29, [NOT_RUN, NOT_RUN]),
        (0.91, 0.91, 164, [REPRODUCED, NOT_REPRODUCED]),
        (0.92, 0.915, 164, [REPRODUCED, REPRODUCED]),
    ],
)
def test_short_schedule_tests_resnets_gap_to_a_dense_network_that_learned(dense, gst, epochs, verdicts):
    figures = {"steps": 391 * epochs, "parameters_dense": 464_154}
    arms = arm("cifar10/dense", [dense], **figures), arm("cifar10/gst", [gst], compression_avg=0.69, **figures)
    assert [verdict for _, verdict in findings("cifar10", *arms)] == verdicts


def test_another_model_gives_a_figure_but_no_verdict():
    shares = dict(zip(records.UNCHANGED, (0.993, 0.988, 0.983), strict=True))
    arms = (arm(f"arithmetic/{name}_3e-6", [1], **shares) for name in ("smollm2_135m", "qwen2.5_0.5b", "qwen2.5_1.5b"))
    found = findings("pulse_sparsity", *arms)
    assert [verdict for _, verdict in found] == [REPRODUCED, REPRODUCED, NOT_REPRODUCED, NOT_RUN, NOT_RUN]
    assert found[-1][0] == "on SmolLM2-135M instead: 99.30%, 98.80%, 98.30%"


@pytest.mark.parametrize(("scale", "verdict"), [(1, REPRODUCED), (0.01, NOT_RUN)])
def test_bandwidth_is_the_papers_for_the_papers_bytes(scale, verdict):
    arms = (
        arm(f"arithmetic/{name}", [1], parameters_dense=7e9 * scale, bytes_per_sync=size * scale, weights_sha256=name)
        for name, size in (("dense", 14e9), ("pulse", 108e6))
    )
    lossless, size, bandwidth = findings("pulse_bandwidth", *arms)
    assert lossless == ("the same final weights for 0 of 1 seeds", NOT_REPRODUCED)
    assert (size[0].split(",")[0], size[1]) == ("14.0 GB to 108.0 MB", verdict)
    assert (bandwidth[0].split(",")[0], bandwidth[1]) == ("20 Gbit/s to 0.16 Gbit/s", verdict)


def curves(*returns):
    steps = 10.0 * np.arange(len(returns) + 1)
    return {"eval_return": Curve(steps[1:], np.array(returns, float)), "wall_seconds": Curve(steps, steps / 2)}


def test_tasks_are_pooled_as_shares_of_their_own_dense_mean():
    """The shares are 0.1, 0.8, 0.9 and 5, and the outer two drop out. `narrow` has run on one task only."""
    dense = arm("hopper/dense", (90, 110)), arm("ant/dense", (1500, 2500))
    gst = arm("hopper/gst", (10, 90), compression_avg=0.7), arm("ant/gst", (1600, 10_000), compression_avg=0.8)
    _, (name, share, ratio) = page._pooled_table(compare("mujoco", *dense, *gst, arm("ant/narrow")))
    assert (name, share.split()[0], ratio) == ("gst", "85.0%", "75.0%")
    assert not page._pooled_table(compare("mujoco", dense[0], arm("ant/dense", (-5, 1)), *gst))
    assert not page._pooled_table(compare("mujoco", *dense, gst[0], arm("ant/gst", (1, 2, 3))))  # Ant would outweigh


def test_published_returns_stand_beside_the_mean_evaluation_of_the_same_step():
    tasks = compare("mujoco", arm("ant/gst", (6, 9), [curves(1, 5, 6), curves(3, 7, 9)], steps=30))
    header, *rows = page._published_table(tasks, {"ant": {"Other": {20: 50, 25: 60, 40: 70}}})
    assert header[2:] == ["20 steps", "25 steps"]
    assert rows == [["Task", "gst", "6", "n/a"], ["Task", "Other, published", "50", "60"]]


def test_cost_plots_place_returns_by_minutes_and_by_stored_values():
    runs = arm("ant/gst", (5, 7), [curves(1, 5), curves(3, 7)], compression_avg=0.75, stored_values_avg=250)
    panels = {"Task": list(compare("mujoco", runs)["ant"].values())}
    over_time, by_size = (plots.figure_of(panel, panels).axes[0].lines[0] for _, panel in plots.COST_PLOTS.values())
    np.testing.assert_allclose(over_time.get_xydata(), [[5 / 60, 2], [10 / 60, 6]])
    assert by_size.get_xydata().tolist() == [[250, 6]]


def test_time_to_a_return_is_the_median_over_all_seeds_of_its_first_evaluation():
    seeds = [curves(1, 5, 2), curves(1, 2, 6), curves(1, 2, 3)]
    result = compare("breakout", arm("breakout/gst", curves=seeds))["breakout"]["gst"]
    assert comparison.time_to_reach(result, 5) == (2, 30, 15)
    assert comparison.time_to_reach(result, 6) == (1, math.inf, math.inf)


def test_patches_are_counted_without_the_anchor_and_spans_once_each():
    shares, steps = np.array([np.nan] * 8 + [0.5] * 8 + [0.7] * 2), np.arange(18)
    columns = {"step": steps, "sync_bytes": 1000 + 10 * steps, "syncs": 1 + steps, "unchanged_after_8": shares}
    assert records._from_metrics(columns) == pytest.approx({"bytes_per_sync": 10, "unchanged_after_8": 0.6})


@given(st.lists(st.floats(-1e99, 1e99), min_size=1, max_size=4), st.text(st.characters(categories=["L", "P", "Zs"])))
def test_scores_and_curves_come_back_from_their_files(tmp_path_factory, returns, text):
    folder = tmp_path_factory.mktemp("scores")
    (run,) = arm("a/b", returns[-1:], [curves(*returns)], command=f"gst-run {text}")
    for name, data in records.encode([run]).items():
        (folder / name).write_bytes(data)
    (back,) = records.read(folder)
    assert (back.name, back.settings, {key: back.summary[key] for key in run.summary}) == (
        run.name,
        run.settings,
        run.summary,
    )
    np.testing.assert_equal(back.curves, run.curves)


def test_first_format_of_the_scores_still_opens():
    dense, gst, _ = records.read(TESTS / "fixtures" / "scores-v1")
    assert (dense.name, gst.figure("parameters_dense")) == ("halfcheetah/dense/0", 216_328)
    assert dense.curves["eval_return"].values[-1] == dense.figure("final_return") == -7.047720217490162


def test_docs_show_the_committed_results():
    script = TESTS.parent / "scripts" / "build_results.py"
    result = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
