"""Every experiment at its smallest budget."""

import csv
import shlex
import sys

import pytest

import tiny_model
from gst_cli import cli
from gst_cli.base.errors import InputError, RunError
from gst_cli.base.signals import StopRequest
from gst_cli.cli import resume
from gst_cli.config import compose
from gst_cli.papers import catalogue, claims, jobs
from gst_cli.runs import folder
from gst_cli.sweep.job import Job
from gst_cli.training import run
from harness import contents, gst_run, needs_football, shaded_images, summary

pytestmark = pytest.mark.slow


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def command(monkeypatch, tmp_path):
    """The jobs train in this process, which spares each its start-up."""
    monkeypatch.setattr(Job, "_train", lambda _, directory, *__: resume.main([f"resume={directory}"]))
    monkeypatch.setattr("gst_cli.report.plots.SUFFIXES", ("png",))  # the real command below draws both
    monkeypatch.setattr(sys, "argv", ["gst-run"])
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    # Hydra would close every log handler, and that of Football's absl would close pytest's stream with it.
    monkeypatch.setattr("logging.shutdown", lambda *_: None)
    fixed = "budget=smoke", "hydra/hydra_logging=none", f"hydra.sweep.dir={tmp_path / 'sweep'}"
    return lambda *words: cli._dispatch(["-m", *words, *fixed])


def own_inputs(name, folder):
    if name.startswith("pulse"):
        return [f"algo.model={tiny_model.save(folder / 'model')}"]
    return [shaded_images(folder / "images")] if name in ("cifar10", "imagenet") else []


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[needs_football] * (name == "football")) for name in catalogue.names()]
)
def test_smoke_budget_starts_with_its_cost_and_ends_in_a_report(command, tmp_path, capsys, name):
    words, sweep = [f"experiment={name}", *own_inputs(name, tmp_path)], tmp_path / "sweep"
    command(*words)
    assert "Estimated cost: " in capsys.readouterr().out.splitlines()[0]
    scores = {"{env}/{arm}/{seed}".format(**row): row for row in read(sweep / "report/scores.csv")}
    assert list(scores) == list(jobs.plan(compose.Composer(), [*words, "budget=smoke"]).jobs)
    for job, row in scores.items():
        assert float(row["final_return"]) == summary(sweep / job)["final_return"]
        assert str(tmp_path) not in row["command"]
    if name != "pulse_bandwidth":  # whose arms must be the same
        figures = {(row["weights_sha256"], row["sync_bytes"]) for row in scores.values()}
        assert len(figures) == len(scores) or name == "pulse_sparsity"  # a random model earns no reward to learn from
    page, verdicts = (sweep / "report/report.md").read_text(), read(sweep / "report/claims.csv")
    assert [row["the paper"] for row in verdicts] == [
        claim.paper for claim in claims.CLAIMS if claim.experiment == name
    ]
    for row in verdicts:
        assert (row["verdict"], row["the paper"] in page) == (claims.NOT_RUN, True)
        assert row["ours"] != "none"
    assert (sweep / "report/learning_curves.png").stat().st_size > 10_000


def test_real_command_runs_in_parallel_and_each_rows_command_repeats_its_run(tmp_path):
    words = "-m", "experiment=Conversions", "budget=smoke", "arms=projection", "seed=3,4", "hydra.sweep.dir=a (b)"
    result, sweep = gst_run(*words, "hydra/launcher=joblib", cwd=tmp_path), tmp_path / "a (b)"
    assert result.returncode == 0, result.stderr
    assert "pruned" not in result.stdout  # as the embedding of fonts would log
    *_, row = read(sweep / "report/scores.csv")
    assert (row["arm"], row["seed"], summary(sweep / "halfcheetah/projection/4")["block"]) == ("projection", "4", 2)
    run.train(compose.load(*shlex.split(row["command"])[1:]), tmp_path, StopRequest())
    assert summary(tmp_path)["weights_sha256"] == row["weights_sha256"]


def test_failed_job_is_listed_and_a_second_call_runs_only_that(command, tmp_path, monkeypatch, capsys):
    words, sweep, train = ("experiment=sync_baselines", "arms=pulse,sign"), tmp_path / "sweep", Job._train

    def fail_on_signs(job, directory, *rest):
        if directory.parent.name == "sign":
            raise RunError("out of luck")
        train(job, directory, *rest)

    with monkeypatch.context() as patched:
        patched.setattr(Job, "_train", fail_on_signs)
        with pytest.raises(RunError, match="1 of the sweep's jobs did not finish: halfcheetah/sign/0"):
            command(*words)
    assert [row["status"] for row in read(sweep / "report/scores.csv")] == ["finished", "unfinished"]
    assert "| halfcheetah/sign/0 | unfinished |" in (sweep / "report/report.md").read_text()

    capsys.readouterr()
    before = contents(sweep / "halfcheetah/pulse")
    command(*words)
    assert "2 jobs, 1 of them done" in capsys.readouterr().out
    assert contents(sweep / "halfcheetah/pulse") == before
    assert [row["status"] for row in read(sweep / "report/scores.csv")] == ["finished", "finished"]


def test_arm_on_a_timetable_is_not_lengthened(command, tmp_path):
    words = "experiment=conversions", "arms=iterative"
    first = jobs.plan(compose.Composer(), [*words, "budget=smoke"]).jobs["halfcheetah/iterative/0"]
    folder.claim(tmp_path / "sweep/halfcheetah/iterative/0", first.config)
    with pytest.raises(InputError, match=r"with gst\.prune\.start_step=60 gst\.prune\.end_step=240"):
        command(*words, "steps=1000")


def test_dry_run_prints_the_commands_and_makes_nothing(command, tmp_path, capsys):
    command("experiment=imagenet", "dry_run=true", "steps=1100")
    cost, *commands = capsys.readouterr().out.splitlines()
    assert "5.1 h of one CPU core" in cost  # 1,100 steps at 0.1 and at 0.15 a second
    assert [compose.load(*shlex.split(line)[1:]).gst.method for line in commands] == ["dense", "gst"]
    assert not list(tmp_path.iterdir())
