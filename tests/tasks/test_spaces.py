"""Several choices at once, and nested observations."""

import shutil

import numpy as np
import pytest
import torch
from torch.distributions import Categorical
from torch.nn import functional

import suites
from gst_cli.algos.distributions import MultiCategorical
from gst_cli.base.errors import InputError
from gst_cli.cli import export
from gst_cli.config import compose
from gst_cli.nets import catalogue
from gst_cli.nets.network import Network
from gst_cli.runs.checkpoint import documents
from gst_cli.tasks.control import ControlTask, try_out
from harness import advance, experiment, resume, toy, train
from suites import own, score


def test_several_choices_have_pytorchs_probabilities_and_gradients():
    random, counts = np.random.default_rng(0), (2, 4, 1, 3)
    logits, weights = random.standard_normal((7, 10), np.float32), random.standard_normal(7, np.float32)
    ours, leaf = MultiCategorical(logits, counts), torch.tensor(logits, requires_grad=True)
    actions, parts = ours.sample(random), [Categorical(logits=own) for own in leaf.split(counts, dim=1)]
    log_prob = sum(part.log_prob(torch.tensor(taken)) for part, taken in zip(parts, actions.T, strict=True))
    entropy = sum(part.entropy() for part in parts).mean()
    ((torch.tensor(weights) * log_prob).sum() - 0.3 * entropy).backward()
    np.testing.assert_allclose(ours.log_prob(actions), log_prob.detach(), rtol=1e-5)
    found, gradient, _ = ours.pull_back(actions, weights, 0.3)
    assert found == pytest.approx(entropy.item())
    np.testing.assert_allclose(gradient, leaf.grad, atol=1e-6)


def test_choices_are_drawn_independently():
    logits = np.tile(np.log([0.2, 0.8, 0.1, 0.3, 0.6]), (20_000, 1))
    drawn = MultiCategorical(logits, (2, 3)).sample(np.random.default_rng(0))
    assert np.bincount(drawn @ [3, 1]) / 20_000 == pytest.approx(np.kron([0.2, 0.8], [0.1, 0.3, 0.6]), abs=0.01)


@pytest.mark.parametrize("task", [suites.Dials, suites.Buttons])
def test_best_of_several_choices_is_learnt_in_the_tasks_own_terms(task):
    trial = advance(experiment(*own(task.__name__), "algo=ppo", "algo.learning_rate=0.01", "algo.gamma=0"), 240)
    action = trial.setup.spaces.to_bounds(trial.workers.members[0].actor.act(np.float32([[0.5, 0]]))[0])
    assert action.tolist() == task.best.tolist()


def test_several_choices_resume_and_every_export_plays_them(tmp_path, capsys):
    policy = suites.assert_resumes_scores_and_exports(tmp_path, capsys, *own("Dials"), "algo=a2c")
    assert policy(np.zeros((0, 2))).shape == (0, 2, 2)
    if shutil.which("cc"):
        export.main([f"path={tmp_path}", "format=c"])
        assert score(capsys, tmp_path / "policy.c") == score(capsys, tmp_path)
    for sample in ("eval.sample=false", "eval.sample=true"):
        assert score(capsys, tmp_path / "policy.onnx", sample) == score(capsys, tmp_path, sample)


def test_several_choices_pick_ppo_and_mixed_actions_are_refused():
    assert compose.load(*own("Buttons")).algo.name == "ppo"
    with pytest.raises(InputError, match="MultiBinary or a Box of floats"):
        ControlTask("suites:Levers-v0", {})


def test_ppo_uses_a_lone_number_beside_an_image():
    quick = "algo.envs=4", "algo.batch_size=32", "algo.epochs=10", "algo.gamma=0", "algo.hidden_sizes=[128]"
    trial = advance(experiment(*own("Whisper"), "algo=ppo", *quick, "sync=none", "eval.episodes=8", "seed=1"), 256)
    assert np.mean(trial.setup.evaluate(trial.progress).returns) == 5  # chance is 2.5


def test_each_key_has_an_encoder_whose_first_layer_is_spared(tmp_path, capsys):
    policy = suites.assert_resumes_scores_and_exports(tmp_path, capsys, *toy("Signpost"), "algo=ppo")
    encoders = policy.architecture.network.encoders
    assert [(own.start, own.end) for own in encoders] == [(1297, 1297 + 4320), (1296, 1297), (0, 1296)]
    assert {own.operations[0].structure for own in encoders} == {"dense"}
    assert encoders[0].operations[2].structure != "dense"


def test_run_that_is_older_than_the_encoders_of_numbers_goes_on_without(tmp_path):
    train(tmp_path, *own("Whisper"), "algo=ppo", "+env.is_before_number_encoders=true", "steps=24")
    saved = documents.read(path := tmp_path / "checkpoint" / "config.json")
    del saved["env"]["is_before_number_encoders"], saved["env"]["wrappers"], saved["algo"]["encoder"]
    documents.write(path, saved)
    assert resume(tmp_path, "steps=48")["steps"] == 48


def test_image_that_a_wrapper_has_spoilt_is_noted(capsys):
    try_out(ControlTask("toys:Lamps-v0", {"env.wrappers": ["gymnasium.wrappers.GrayscaleObservation"]}))
    assert "shape (36, 40) gets no convolutions" in capsys.readouterr().err


def test_impala_network_is_that_of_its_paper():
    network = Network(catalogue.for_image((64, 64, 3), [256], 15, "impala"), generator=torch.Generator())
    pixels = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
    layers, x = iter(network.layers), torch.tensor(pixels).movedim(-1, 1) / 255

    def conv(images):
        layer = next(layers)
        return functional.conv2d(images, layer.weight, layer.bias, padding=1)

    for _ in range(3):
        x = functional.max_pool2d(conv(x), 3, 2, 1)
        for _ in range(2):
            x = x + conv(conv(x.relu()).relu())
    logits = next(layers)(x.relu().movedim(1, -1).flatten(1)).relu()
    np.testing.assert_allclose(network.infer(pixels.reshape(2, -1)), next(layers)(logits).detach(), atol=1e-5)
    assert sum(weight.numel() for weight in network.parameters()) == 97_600 + 2049 * 256 + 257 * 15
