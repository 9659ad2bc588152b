"""Searches with several seeds and two objectives. A stand-in trains, whose figures follow from its settings."""

import csv
import json
import signal
import sys

import pytest
import yaml

from gst_cli import cli
from gst_cli.base.errors import InputError, Interrupted, RunError
from gst_cli.report import plots
from gst_cli.runs import identity
from gst_cli.sweep import job, trial

WORDS = "-m", "env=pendulum", "algo=td3", "hydra.sweep.dir=.", "hydra/hydra_logging=none"
FRONT = "tune=front", "tune.seeds=2", "seed=10", "hydra.sweeper.n_jobs=1"


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """The runs so far, each as its folder and config. `endings` has those that do not finish, by their turn."""

    class Runs(list):
        endings = {}  # noqa: RUF012

    def train(self, directory, cwd, config, changes):
        status = runs.endings.get(len(runs), "finished")
        runs.append((directory.relative_to(tmp_path).as_posix(), config))
        figures = {"final_return": config.seed - config.gst.block, "compression_avg": config.gst.prune.max_sparsity}
        (directory / "summary.json").write_text(json.dumps({"format_version": 1, "status": status, **figures}))
        if status == "interrupted":
            signal.raise_signal(signal.SIGTERM)

    runs = Runs()
    monkeypatch.setattr(job.Job, "_train", train)
    monkeypatch.setattr(plots, "draw", lambda _: {})
    monkeypatch.setattr(sys, "argv", ["gst-run"])
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    monkeypatch.chdir(tmp_path)
    return runs


def test_search_gets_the_means_over_seeds_and_its_report_has_the_same_front(trained, tmp_path):
    trained.endings[6] = "failed"
    with pytest.raises(RunError, match="1 of the sweep's jobs did not finish: 3"):
        cli._dispatch([*WORDS, *FRONT, "hydra.sweeper.n_trials=4"])
    assert [name for name, _ in trained] == [f"{number}/seed-{seed}" for number in range(4) for seed in (10, 11)][:7]
    points = {(10.5 - config.gst.block, config.gst.prune.max_sparsity) for _, config in trained[:6]}
    front = {(x, y) for x, y in points if not any(a >= x and b >= y for a, b in points - {(x, y)})}
    solutions = yaml.safe_load((tmp_path / "optimization_results.yaml").read_text())["solutions"]
    assert {tuple(solution["values"]) for solution in solutions} == front
    with (tmp_path / "report/table.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["on_front"] == "true"]
    assert {(float(row["return_mean"]), float(row["compression_avg"])) for row in rows} == front
    assert {row["seeds"] for row in rows} == {"2"}


def test_stored_search_goes_on_at_the_seed_where_it_was_stopped(trained, tmp_path):
    storage = f"hydra.sweeper.storage='sqlite:///{tmp_path}/study.db'", "hydra.sweeper.study_name=s"
    words = [*WORDS, *FRONT, "hydra.sweeper.n_trials=2", *storage]
    trained.endings[3] = "interrupted"
    with pytest.raises(Interrupted):
        cli._dispatch(words)
    with pytest.raises(InputError, match=r"is no run of seed=10 with tune\.seeds=1"):
        trial.planned(tmp_path / "0", identity.changed(trained[0][1], {"tune.seeds": 1}))
    cli._dispatch(words)
    assert [name for name, _ in trained] == ["0/seed-10", "0/seed-11", "1/seed-10", "1/seed-11", "1/seed-11"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("tune.seeds=2", "gst.block=2,4"), "is for a search"),
        (("tune=front", "hydra.sweeper.direction=[maximize,maximize,minimize]"), "has 3 entries"),
    ],
)
def test_settings_that_no_search_can_have_are_refused(trained, tmp_path, words, message):
    with pytest.raises(InputError, match=message):
        cli._dispatch([*WORDS, *words])
    assert not list(tmp_path.iterdir())
