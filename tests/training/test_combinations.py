"""Where DQN, IMPALA, nested observations, `init=` and reports meet."""

import shutil

import numpy as np
import pytest

import suites
from gst_cli.base.errors import InputError
from gst_cli.base.spaces import Spaces
from gst_cli.config import checks, compose
from gst_cli.report import results
from gst_cli.training.finetuning import source
from harness import advance, experiment, outcome, resume, small, train
from suites import own

DQN = "algo=dqn", "algo.warmup_steps=20", "algo.batch_size=4"
WHISPER = *own("Whisper"), "algo.encoder=small", "gst=dense", "eval.episodes=1"
OLDER = "+env.is_before_number_encoders=true"
TIMED = "env.wrappers=[gymnasium.wrappers.TimeAwareObservation]"
SYNCS = ("dense", "none", "topk", "layerwise", "threshold", "adaptive", "sign", "quantize")


@pytest.fixture(scope="module")
def whispers(tmp_path_factory):
    root = tmp_path_factory.mktemp("whispers")
    train(root / "new", *WHISPER, *DQN, "steps=8")
    train(root / "old", *WHISPER, *DQN, "steps=8", OLDER)
    return root


def test_dqn_uses_a_large_number_beside_an_image():
    quick = "algo.batch_size=16", "algo.gamma=0", "algo.learning_rate=0.003", "algo.update_every_steps=2"
    trial = advance(experiment(*WHISPER, *DQN, *quick, "sync=none", "eval.episodes=6"), 100)
    assert np.mean(trial.setup.evaluate(trial.progress).returns) == 5  # chance is 2.5


@pytest.mark.parametrize(
    "words",
    [
        ("env=cartpole", TIMED, *DQN, "algo.normalize_observations=true"),
        (*own("Dials"), "algo=impala", "workers=2", "algo.rollout_steps=4"),
    ],
    ids=["dqn", "impala"],
)
def test_run_that_ties_a_dense_source_resumes_exactly(tmp_path, words):
    train(tmp_path / "dense", *words, "gst=dense", "steps=30")
    fitting = "finetune.examples=20", "finetune.imitation_updates=2", "finetune.ease_steps=40"
    words = *words, *fitting, *suites.PRUNED, f"init={tmp_path / 'dense'}", "checkpoint.every_steps=41"
    train(folder := tmp_path / "tied", *words, "steps=60", "eval.every_steps=20")
    unbroken = outcome(folder)
    shutil.rmtree(folder / "checkpoint" / "step-000000000060")
    resume(folder)
    assert outcome(folder) == unbroken


@pytest.mark.parametrize("mode", SYNCS)
def test_dqns_worker_follows_the_learner_under_every_sync(mode):
    trial = experiment("env=cartpole", *DQN, f"sync={mode}", "sync.link.mbit_per_s=10", "algo.learning_rate=0.01")

    def values(actor):
        return actor.outputs(np.eye(4, dtype=np.float32)).copy()

    first = values(trial.workers.members[0].actor)
    learnt = values(advance(trial, 80).learner.actor)
    assert np.abs(values(trial.workers.members[0].actor) - learnt).mean() < np.abs(first - learnt).mean()


@pytest.mark.parametrize(
    ("run", "words", "advice"),
    [
        ("new", ["algo.encoder=nature"], "algo.encoder=small"),
        ("new", ["algo.normalize_observations=false"], "algo.normalize_observations=true"),
        ("new", ["env.encode_images=false"], "env.encode_images=true"),
        ("old", [], OLDER),
    ],
)
def test_refusal_of_a_source_names_a_setting_that_works(whispers, run, words, advice):
    words = *WHISPER, *DQN, f"init={whispers / run}", *words
    with pytest.raises(InputError) as refusal:
        source.read(compose.load(*small(*words)))
    assert advice in str(refusal.value).partition("its run had")[2].split()
    assert source.read(compose.load(*small(*words, advice))).steps == 8


def test_ppo_is_told_that_dqns_values_are_no_logits(whispers, capsys):
    experiment(*WHISPER, "algo=ppo", f"init={whispers / 'new'}")
    assert "DQN's outputs are values" in capsys.readouterr().err


def test_report_keeps_runs_with_other_encoders_apart(whispers):
    groups = [result.group for result in results.analyse(whispers).results]
    assert [[run.name for run in group.runs] for group in groups] == [["old"], ["new"]]
    assert all(group.label == f"dense parameters={group.runs[0].summary['parameters_dense']}" for group in groups)


def test_dqn_stores_vizdooms_frames_once_and_notes_that_it_has_no_critic():
    config = compose.load("env=vizdoom", "algo=dqn", "gst.critic.block=2")
    assert config.algo.layout(Spaces.of_choices((4, 60, 80), 4, 0, True), config.env.id).frame_bytes == 60 * 80
    assert "algo=dqn has no critic, so it ignores gst.critic" in checks.notices(config)
