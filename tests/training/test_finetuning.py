"""`init=`. The sources are trained once, and no test changes them."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny_model
from gst_cli import cli, load_policy
from gst_cli.base.errors import InputError
from gst_cli.base.signals import StopRequest
from gst_cli.config import checks, compose, overrides
from gst_cli.kernels.structures import STRUCTURES
from gst_cli.report import results
from gst_cli.runs import folder, identity, resuming, start
from gst_cli.training import run
from gst_cli.training.experiment import Experiment
from gst_cli.training.finetuning import transfer
from gst_cli.training.summary import weights_sha256
from harness import (
    SHIFTING,
    TESTS,
    advance,
    experiment,
    mlp,
    outcome,
    resume,
    rows,
    shaded_images,
    small,
    summary,
    toy,
    train,
)

SHORT = "steps=130", "eval.episodes=1"
DENSE = "gst=dense", "algo.normalize_observations=true"
FITTING = "finetune.examples=400", "finetune.imitation_updates=150"
OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (50, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder of a run with these words."""
    made = {}

    def folder_of(*words):
        if words not in made:
            train(made.setdefault(words, tmp_path_factory.mktemp("source")), *SHORT, *words)
        return made[words]

    return folder_of


def weights(trial):
    return {name: trainee.network.state_dict() for name, trainee in trial.learner.trainees.items()}


def test_run_from_a_solved_cartpole_scores_above_400_at_once_and_stays_there_though_it_is_tied(tmp_path):
    def cartpole(name, *words):
        (tmp_path / name).mkdir()
        config = compose.load("env=cartpole", "algo=ppo", "eval.episodes=2", *words)
        run.train(checks.check_feasible(config), tmp_path / name, StopRequest())
        return [float(row["eval_return"]) for row in rows(tmp_path / name) if row["eval_return"] != "nan"]

    assert max(cartpole("dense", "gst=dense", "steps=16000", "eval.every_steps=4000")) > 475
    source = f"init={tmp_path / 'dense/best.gst'}", "seed=1", "steps=1024"
    scores = cartpole("tied", *source, "finetune.examples=4000", "finetune.imitation_updates=1000")
    assert (len(scores), min(scores) > 400, summary(tmp_path / "tied")["compression_avg"] > 0.6) == (2, True, True)


@pytest.mark.parametrize(
    "words",
    [" ".join(DENSE), "algo=sac recipe=modern", "algo=ppo"],
)
def test_every_network_and_its_target_start_as_the_sources_ended(trained, words):
    ended = advance(experiment(*SHORT, *words.split()), 130)
    trial = experiment(*words.split(), "seed=1", f"init={trained(*words.split())}")
    torch.testing.assert_close(weights(trial), weights(ended), rtol=0, atol=0)
    torch.testing.assert_close(trial.learner.actor.weights(), ended.learner.actor.weights(), rtol=0, atol=0)
    for trainee in trial.learner.trainees.values():
        torch.testing.assert_close(trainee.target.state_dict(), trainee.network.state_dict(), rtol=0, atol=0)


def test_reward_scale_is_kept_for_the_same_task_alone(trained):
    words = "algo=sac", "recipe=modern"
    unit, source = advance(experiment(*SHORT, *words), 130).learner._values.unit, f"init={trained(*words)}"
    assert experiment(*words, source).learner._values.unit == unit != 1
    assert experiment(*words, source, "+env.kwargs.g=3").learner._values.unit == 1


def test_policy_alone_keeps_its_normaliser_and_acts_for_half_of_the_warm_up(trained):
    policy = load_policy(path := trained(*DENSE) / "policy.gst")
    trial = advance(experiment(*DENSE, f"init={path}", "algo.exploration_noise=0", "+env.kwargs.g=3"), 1)
    np.testing.assert_allclose(trial.learner.actor.normalizer.scale, policy.weights["normalizer.scale"], rtol=1e-3)
    np.testing.assert_allclose(trial.learner.actor.normalizer.mean, policy.weights["normalizer.mean"], atol=1e-3)
    steps = [trial.workers.collect() for _ in range(99)]
    is_its_own = [np.allclose(step.action, policy.act(step.observation[None]), atol=1e-5) for step in steps]
    assert is_its_own == [False] * 49 + [True] * 50


def test_actor_keeps_a_rising_share_of_each_update_while_the_critics_keep_all(trained):
    def first_update(steps):
        """The actor's comes at the second step after the warm-up."""
        trial = experiment(*DENSE, f"init={trained(*DENSE)}", f"finetune.ease_steps={steps}")
        layers = [trial.learner.trainees[name].network.layers[1].values for name in ("actor", "critic1")]
        before = [layer.detach().clone() for layer in layers]
        for _ in range(102):
            trial.easing.update(trial.workers.collect())
        return [layer.detach() - old for layer, old in zip(layers, before, strict=True)]

    (actor, critic), (eased_actor, eased_critic) = first_update(0), first_update(4)
    assert actor.abs().max() > 1e-4
    torch.testing.assert_close(eased_actor, actor * (2 / 4) ** 3, atol=1e-7, rtol=0)
    assert torch.equal(eased_critic, critic)


@given(
    *[st.sampled_from(["dense", "circulant2", "circulant4", "block2_friendly_block4", "xor8"])] * 2, st.integers(1, 11)
)
def test_a_stored_value_becomes_the_mean_of_its_entries(old, new, width):
    source, network = (mlp([9, width, 2], [STRUCTURES[name], None], fast_path=False) for name in (old, new))
    layer, entries = network.layers[0], source.layers[0].weight.detach()
    owners = layer.expand(torch.arange(layer.values.numel()).view_as(layer.values))
    is_exact = transfer.take(network, source)
    for owner in owners.unique():
        torch.testing.assert_close(layer.weight[owners == owner][0], entries[owners == owner].mean())
    assert is_exact == torch.equal(layer.weight, entries)
    assert is_exact or new not in (old, "dense")
    assert torch.equal(layer.bias, source.layers[0].bias)


def test_newly_tied_networks_are_fitted_to_their_sources(trained):
    def errors(*words):
        tied = experiment(DENSE[1], f"init={trained(*DENSE)}", *FITTING, *words).learner.trainees
        inputs = np.hstack([dense.actor.normalize(seen), dense.actor.act(seen)])
        return np.array(
            [
                np.abs(tied[name].network.infer(inputs) - own.network.infer(inputs)).mean()
                for name, own in dense.trainees.items()
            ]
        )

    source = experiment(*DENSE, f"init={trained(*DENSE)}", "seed=5")
    dense, seen = source.learner, np.array([source.workers.collect().observation for _ in range(100)])
    assert (errors() < errors("finetune.imitation_updates=0") / 3).all()


def test_pruned_source_stays_pruned_up_to_the_ceiling_and_a_dense_run_frees_it(trained):
    source = trained("gst.prune.schedule=cubic", "gst.prune.end_step=120", "gst.prune.max_sparsity=0.5")
    expected, init = load_policy(source).act(OBSERVATIONS), f"init={source}"
    for words, sparsity in ([], 0.5), (["gst.prune.max_sparsity=0.2"], 0.2), (["gst=dense"], 0):
        trial = experiment(init, *words)
        assert trial.compression.metrics()["sparsity"] == pytest.approx(sparsity, abs=0.01)
        np.testing.assert_allclose(trial.workers.members[0].actor.act(OBSERVATIONS), expected, atol=1e-5)
    trial = experiment(init)
    while trial.compression.changes == 0:
        advance(trial, 20)
    assert trial.compression.metrics()["sparsity"] == pytest.approx(0.6, abs=0.01)


def test_source_past_its_phase_shift_is_not_tied_again_and_its_run_resumes(trained, tmp_path):
    source = trained(*SHIFTING, "steps=160")
    result = train(tmp_path, *SHORT, "gst.s_shift=0.3", f"init={source}", "steps=10")
    assert (result["phase_shift_step"], result["block"]) == (0, 2)
    assert np.array_equal(load_policy(tmp_path)(OBSERVATIONS), load_policy(source)(OBSERVATIONS))
    assert resume(tmp_path, "steps=110")["block"] == 2


def test_resume_is_exact_and_needs_the_source_no_more(trained, tmp_path):
    source = shutil.copytree(trained(*DENSE), tmp_path / "source")
    words = DENSE[1], f"init={source}", *FITTING, "finetune.ease_steps=200", "eval.every_steps=50"
    train(tmp_path / "long", *words, "steps=200")
    train(tmp_path / "short", *words, "steps=150")
    shutil.rmtree(source)
    resume(tmp_path / "short", "steps=200", f"init={source}")
    assert outcome(tmp_path / "short") == outcome(tmp_path / "long")
    with pytest.raises(InputError, match="would change the experiment"):
        resume(tmp_path / "short", "init=null")


def test_sweeps_job_knows_its_source_by_its_weights(trained, tmp_path):
    path = shutil.copy(trained(*DENSE) / "policy.gst", tmp_path)
    config = compose.load(*small("algo=td3", *DENSE, f"init={path}"))
    folder.claim(job := tmp_path / "job", start.recorded(config))
    assert resuming.changes_to(job, config) == {}
    with pytest.raises(InputError, match="holds another job, with init="):
        resuming.changes_to(job, compose.load(*small("algo=td3", *DENSE)))
    shutil.copy(trained(*DENSE, "seed=1") / "policy.gst", tmp_path)
    with pytest.raises(InputError, match="began from other weights"):
        resuming.changes_to(job, config)
    with pytest.raises(InputError, match="changed before the run could take them"):
        resume(job)
    (tmp_path / "policy.gst").unlink()
    assert resuming.changes_to(job, config) == {}


def test_report_groups_the_runs_that_start_from_the_seeds_of_one_experiment(trained, tmp_path):
    sources = {"a/0": (), "a/1": ("seed=1",), "b/0": ("algo.gamma=0.5",)}
    for number, (name, words) in enumerate(sources.items()):
        source = shutil.copytree(trained(*DENSE, *words), tmp_path / "from" / name)
        train(tmp_path / f"runs/{number}", *DENSE, "steps=1", f"init={source}")
    train(tmp_path / "runs/new", *DENSE, "steps=1")
    groups = {result.group.label: len(result.group.runs) for result in results.analyse(tmp_path / "runs").results}
    assert groups == {"dense": 1, "dense init=from/a": 2, "dense init=b/0": 1}


def test_source_of_an_earlier_release_gives_its_offset(tmp_path):
    source = TESTS / "fixtures/run-v3"
    saved = resuming.saved_config(source)
    config = compose.load(
        *small(
            *toy("Sign"),
            "algo=ppo",
            f"algo.hidden_sizes={list(saved.algo.hidden_sizes)}",
            "steps=1",
            "gst=dense",
            f"init={source}",
        )
    )
    run.train(checks.check_feasible(config), tmp_path, StopRequest())
    assert load_policy(tmp_path)(1.7e9 * np.eye(2)[0] + [[-0.5, 1], [0.5, 1]]).tolist() == [0, 1]


def test_classifier_is_taken_and_fitted(tmp_path):
    words = "algo=supervised", shaded_images(tmp_path / "images", 2), "steps=1", "algo.learning_rate=1e-12"
    train(tmp_path / "dense", *words, "gst=dense")
    fitting = "finetune.examples=4", "finetune.imitation_updates=1"
    train(tmp_path / "tied", *words, *fitting, "seed=1", f"init={tmp_path / 'dense'}")
    dense, tied = (list(load_policy(tmp_path / name).matrices.values()) for name in ("dense", "tied"))
    assert tied[1].structure.block == 2
    assert 0 < np.abs(tied[-1].values - dense[-1].values).max() < 1e-3


def test_language_model_starts_from_a_checkpoints_exact_weights_or_a_files_rounded_ones(tmp_path):
    words = "env=arithmetic", f"algo.model={tiny_model.save(tmp_path / 'model')}", "steps=1", "eval.episodes=1"
    config = compose.load(*words, "algo=grpo", "algo.learning_rate=0.1", "algo.weight_decay=0.5")
    (source := tmp_path / "run").mkdir()
    run.train(config, source, StopRequest())
    whole, rounded = (
        Experiment(identity.changed(config, {"init": str(source / name)})).learner
        for name in ("", "policy.safetensors")
    )
    assert weights_sha256(whole) == summary(source)["weights_sha256"] != weights_sha256(rounded)
    for exact, near in zip(whole.actor.parameters(), rounded.actor.parameters(), strict=True):
        assert torch.equal(exact.bfloat16(), near.bfloat16())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("init=.", "holds no policy.gst"),
        ("init=SOURCE env=cartpole algo=ppo", "is for Pendulum-v1, with observations of shape .*but CartPole-v1 has"),
        ("init=SOURCE algo.hidden_sizes=[8]", r"its run had algo.hidden_sizes=\[32,30\]"),
        ("init=SOURCE algo=sac", "its run had algo=td3"),
        ("-m init=SOURCE,nowhere", "nowhere does not exist"),
    ],
)
def test_source_that_cannot_work_is_refused_before_a_folder_is_made(trained, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        cli._dispatch(small(*DENSE, *words.replace("SOURCE", str(trained(*DENSE))).split()))
    assert not list(tmp_path.iterdir())


def test_paths_need_no_quotes_and_may_be_swept(tmp_path):
    (odd := tmp_path / "a,b (é)=1").mkdir()
    assert overrides.parse(f"init={odd}").value() == str(odd)
    assert list(overrides.parse("init=null,a b,7").sweep_string_iterator()) == ["null", "'a b'", "'7'"]
    assert compose.load("algo=td3", "seed=3", f"init={tmp_path}/${{seed}}").init == str(tmp_path / "3")
