"""The code blocks of docs/extending.md, docs/own-task.md and CONTRIBUTING.md, run as they stand."""

import csv
import inspect
import json
import re
import shlex
import shutil
import sys

import gymnasium
import pytest
import torch

from gst_cli.base.signals import StopRequest
from gst_cli.cli import report
from gst_cli.compress import GST
from gst_cli.config import checks, compose, loader
from gst_cli.training import run as training
from harness import TESTS, gst_run, outcome, resume, rows, summary


def sections(name):
    page = (TESTS.parent / name).read_text(encoding="utf-8")
    return dict(section.split("\n", 1) for section in page.split("\n## ")[1:])


SECTIONS = sections("docs/extending.md")


def as_a_process(words, folder):
    result = gst_run(*words, cwd=folder)
    assert result.returncode == 0, result.stderr


def in_this_process(words, _):
    """A sweep or a report. The real sweep would start Python for each job, which takes longer than these jobs do."""
    args = loader.argument_parser().parse_intermixed_args(words)
    if not args.multirun:
        assert args.overrides[0] == "command=report"
        report.main(args.overrides[1:])
        return
    composer = compose.Composer(user_dir=args.config_dir)
    parsed = composer.with_algorithm(composer.tidy(args.overrides))
    composed = composer.compose([override.input_line for override in parsed], sweep=True)
    for name, config in composer.jobs(parsed, composed).items():
        (directory := compose.output_dir(composed, sweep=True) / name).mkdir(parents=True)
        training.train(checks.check_feasible(config), directory, StopRequest())


def follow(title, folder, *shorter, page=SECTIONS, command=as_a_process):
    """Save each block whose lead-in names a file, run each command with `shorter` added, and run the other Python."""
    names = {}
    for lead, language, code in re.findall(r"(.*?)```(\w+)\n(.*?)```", page[title], re.DOTALL):
        if files := re.findall(r"`([\w/]+\.(?:py|yaml))`", lead):
            (folder / files[-1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / files[-1]).write_text(code)
        elif language == "sh":
            program, *words = shlex.split(code)
            assert program == "gst-run"
            command([*words, *shorter], folder)
        else:
            exec(code, names)
    return names


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("homing", None)
    sys.modules.pop("copycat", None)
    sys.modules.pop("sorting", None)
    gymnasium.registry.pop("Homing-v0", None)
    gymnasium.registry.pop("Sorting-v0", None)


def test_every_section_of_the_page_has_a_test():
    assert list(SECTIONS) == ["Your config folder", "Your environment", "Your model"]


def test_own_config_folder_gives_the_task_and_its_preset(folder):
    follow("Your config folder", folder, "steps=1010", "eval.episodes=1")
    run = folder / "outputs" / "moon"
    config = json.loads((run / "checkpoint" / "config.json").read_text())["content"]
    assert (config["env"]["id"], config["env"]["kwargs"]) == ("Pendulum-v1", {"g": 1.62})
    assert (config["algo"]["hidden_sizes"], config["algo"]["gamma"]) == ([64, 64], 0.95)
    assert (summary(run)["status"], summary(run)["steps"]) == ("finished", 1010)
    assert float(rows(run)[-1]["block"]) == 2


def test_own_environment_is_learnt_and_its_policy_loads(folder, capsys):
    follow("Your environment", folder, "steps=1200", "algo.batch_size=32", "eval.episodes=2")
    assert summary(folder / "outputs" / "homing")["steps"] == 1200
    assert float(capsys.readouterr().out.split()[-1]) < 0.15  # it starts at 0.27, and a constant action ends at 1


def test_own_model_learns_while_compressed_and_is_restored(folder, capsys):
    names = follow("Your model", folder)
    model, restored, points = names["model"], names["restored"], names["points"]
    assert (model(points).argmax(dim=1) == names["labels"]).float().mean() > 0.95
    assert torch.equal(restored(points), model(points))
    assert model[2].values.numel() == 64 * 64 // 2  # after the shift
    stored = 3 * 64 + 64 + 2 * 65 + 0.2 * 64 * 64 / 2
    assert capsys.readouterr().out == f"CR {1 - stored / (3 * 64 + 65 * 64 + 2 * 65):.0%}, sparsity 80%\n"


def test_algorithm_from_outside_the_package_learns_compressed_and_resumes_exactly(folder):
    follow("Adding an algorithm", folder, "checkpoint.every_steps=9000", page=sections("CONTRIBUTING.md"))
    run = folder / "outputs" / "copycat"
    unbroken, result = outcome(run), summary(run)
    assert result["final_return"] > 60  # a random policy gets about 22
    assert result["parameters_dense"] == 5 * 64 + 65 * 64 + 65 * 2
    assert result["compression_avg"] > 0.65
    shutil.rmtree(run / "checkpoint" / "step-000000010000")
    resume(run)
    assert outcome(run) == unbroken


def test_guide_goes_from_a_task_to_a_table_with_intervals(folder, capsys):
    page = sections("docs/own-task.md")
    shorter = {"The runs": ("steps=64", "algo.rollout_steps=4", "eval.episodes=2", "algo.hidden_sizes=[16]")}
    for title in page:
        names = follow(title, folder, *shorter.get(title, ()), page=page, command=in_this_process)
    with (folder / "outputs/sorting/report/table.csv").open(newline="") as file:
        dense, tied = csv.DictReader(file)
    assert [(row["group"], row["seeds"]) for row in (dense, tied)] == [("dense", "3"), ("gst", "3")]
    assert float(tied["difference_low"]) < float(tied["difference"]) < float(tied["difference_high"])
    assert float(tied["compression_avg"]) > 0.6
    assert names["policy"].origin.env_options["env.wrappers"] == [{"sorting.ShakyScale": {"grams": 10}}]
    assert re.fullmatch(r"lane [012], (heavy|light)", capsys.readouterr().out.splitlines()[-1])


def test_tables_name_every_argument_and_member():
    cells = re.findall(r"^\| (`.*?) \|", SECTIONS["Your model"], re.MULTILINE)
    members = dir(GST(torch.nn.Sequential(torch.nn.Linear(4, 4)), None, layers=["0"]))
    public = {*inspect.signature(GST).parameters, *(name for name in members if not name.startswith("_"))}
    assert set(re.findall(r"`(\w+)[`(]", " ".join(cells))) == public
