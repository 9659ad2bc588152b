"""A run is taken for another only if it is the same run."""

import shutil

import pytest

from gst_cli.base.errors import InputError
from gst_cli.config import checks, compose
from gst_cli.report import results
from gst_cli.runs import folder, resuming
from gst_cli.runs.checkpoint import documents
from harness import TESTS, gst_run, resume, shaded_images, small, summary, toy, train

TIMED = "gst=iterative", "steps=150"


def held(directory, *words):
    folder.claim(directory, checks.check_feasible(compose.load(*small(*words))))
    return lambda *others: resuming.changes_to(directory, checks.with_data(compose.load(*small(*others))))


def groups(root):
    return {(result.group.task, result.group.label): len(result.group.runs) for result in results.analyse(root).results}


@pytest.fixture
def images(tmp_path):
    """Two copies of one set, and a set with the same names in which two classes have swapped their images."""
    shaded_images(tmp_path / "first", per_class=2)
    for name in ("copy", "other"):
        shutil.copytree(tmp_path / "first", tmp_path / name)
    for old, new in ("at", "ba", "tb"):
        (tmp_path / "other/val" / old).rename(tmp_path / "other/val" / new)
    return {
        name: ("algo=supervised", "steps=1", f"env.data_dir={tmp_path / name}") for name in ("first", "copy", "other")
    }


def test_other_images_make_another_run_and_the_same_in_a_new_place_do_not(tmp_path, images):
    changes_to = held(tmp_path / "job", *images["first"])
    assert changes_to(*images["copy"]) == {"env.data_dir": str(tmp_path / "copy")}
    with pytest.raises(InputError, match="another job, of other images"):
        changes_to(*images["other"])
    with pytest.raises(InputError, match=r"images in .*other are not those"):
        resume(tmp_path / "job", images["other"][-1])
    shutil.copyfile(tmp_path / "first/train/a/0.png", tmp_path / "first/train/b/0.png")
    with pytest.raises(InputError, match="another job, of other images"):
        changes_to(*images["first"])


@pytest.mark.parametrize("is_older", [False, True])
def test_run_goes_on_with_changed_images_only_when_told_to(tmp_path, images, is_older, capsys):
    train(run := tmp_path / "run", *images["first"])
    if is_older:
        saved = documents.read(path := run / "checkpoint/config.json")
        del saved["env"]["fingerprint"]
        documents.write(path, saved)
    (tmp_path / "first/train/a/0.png").unlink()
    with pytest.raises(InputError, match=r"env\.fingerprint=null"):
        resume(run, "steps=2")
    with pytest.raises(InputError, match="the run has ended"):
        resume(run, "env.fingerprint=null")
    assert resume(run, "steps=2", "env.fingerprint=null")["steps"] == 2
    assert "will differ from an unbroken one" in capsys.readouterr().err


def test_report_groups_classifiers_by_their_images(tmp_path, images):
    for seed, words in enumerate(images.values()):
        train(tmp_path / f"runs/{seed}", *words, f"seed={seed}")
    expected = {(f"cifar10 data_dir={tmp_path / name}", "gst"): seeds for name, seeds in (("first", 2), ("other", 1))}
    assert groups(tmp_path / "runs") == expected


def test_timetable_is_part_of_a_run_whether_it_is_named_or_follows_the_steps(tmp_path):
    changes_to = held(tmp_path / "named", *TIMED, "gst.prune.start_step=140", "gst.prune.end_step=5000")
    with pytest.raises(InputError, match=r"with gst\.prune\.start_step=140 gst\.prune\.end_step=5000;"):
        changes_to(*TIMED)
    changes_to, usual = held(tmp_path / "usual", *TIMED), ("gst.prune.start_step=30", "gst.prune.end_step=120")
    assert changes_to(*TIMED, *usual) == {}
    assert changes_to(*TIMED, *usual, "steps=300") == {"steps": 300}
    assert changes_to(*TIMED, "steps=300") == {"steps": 300}
    folder.save_config(tmp_path / "usual", compose.load(*small(*TIMED, *usual, "steps=300")))
    assert changes_to(*TIMED, "steps=300") == {}


def test_resuming_to_the_same_length_keeps_a_run_in_its_group_and_lengthening_does_not(tmp_path):
    for seed, steps in enumerate((150, 150, 120)):
        train(tmp_path / str(seed), *TIMED, f"seed={seed}", f"steps={steps}")
        resume(tmp_path / str(seed), *["steps=150"] * bool(seed))
    assert sorted(groups(tmp_path).values()) == [1, 2]


def test_run_of_an_earlier_release_is_the_run_that_its_command_gives_today():
    released = TESTS / "fixtures/run-v2"
    words = (
        "env=gym env.id=toys:Counter-v0 algo=sac recipe=modern steps=42 algo.hidden_sizes=[8,16] algo.bins=5 "
        "algo.warmup_steps=10 algo.batch_size=8 algo.buffer_size=40 gst.s_shift=0.5 gst.prune.schedule=cubic "
        "gst.prune.every_steps=5 gst.prune.regrow=0.2 gst.critic.block=[4,2] eval.episodes=2 log.every_steps=10 "
        "checkpoint.every_steps=0"
    )
    assert resuming.changes_to(released, compose.load(*words.split())) == {}


def test_null_argument_makes_another_task(tmp_path):
    for seed, words in enumerate(([], ["+env.kwargs.terminate_at=null"])):
        train(tmp_path / str(seed), *toy("Counter"), "steps=20", f"seed={seed}", *words)
    assert [task for task, _ in groups(tmp_path)] == ["toys:Counter-v0", "toys:Counter-v0 terminate_at=None"]


def test_sweep_trains_once_what_differs_only_in_an_ignored_key(tmp_path):
    words = "-m", *small("gst=dense", "steps=20"), "gst.block=2,4", "hydra.sweep.dir=up/../sweep"
    (tmp_path / "up").mkdir()
    result = gst_run(*words, cwd=tmp_path)
    assert (result.returncode, result.stdout.count("20 steps in")) == (0, 1)
    assert "(the same run as 0)" in result.stdout
    assert summary(tmp_path / "sweep/1") == summary(tmp_path / "sweep/0")
    assert list(groups(tmp_path).values()) == [1]
    assert gst_run("-m", *small("gst=dense", "steps=20,30"), words[-1], cwd=tmp_path).returncode == 0
    assert [summary(tmp_path / "sweep" / job)["steps"] for job in "01"] == [20, 30]
