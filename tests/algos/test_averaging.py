"""`algo.average_steps`: the workers act on a running mean of the actor."""

import copy

import numpy as np
import pytest
import torch

from gst_cli import load_policy
from gst_cli.compress.layers import covered_layers
from harness import SHIFTING, advance, experiment, needs_cuda, train

AVERAGED = "recipe=modern", "algo.average_steps=10"


def numbers(actor):
    return {name: tensor.detach().cpu().double() for name, tensor in actor.weights().items()}


@pytest.mark.parametrize("engine", ["fast_path=true", "fast_path=false", pytest.param("device=cuda", marks=needs_cuda)])
@pytest.mark.parametrize("algo", ["td3", "sac"])
def test_workers_get_the_mean_of_weights_and_statistics_and_the_updates_do_not_use_it(algo, engine):
    words = f"algo={algo}", engine, "gst=circulant", "sync.dtype=fp32"
    trial, plain = (advance(experiment(*words, *AVERAGED, f"algo.average_steps={steps}"), 100) for steps in (10, 0))
    mean = numbers(trial.learner.actor)
    for number in range(1, 13):
        experience = trial.workers.collect()
        assert trial.learner.update(experience) == plain.learner.update(copy.deepcopy(experience))
        if number % 2 == 0:
            mean = {name: 0.8 * mean[name] + 0.2 * now for name, now in numbers(plain.learner.actor).items()}
    assert any(name.endswith("running_var") for name in mean)
    trial.syncing.after_update(trial.progress, {})
    torch.testing.assert_close(numbers(trial.workers.members[0].actor), mean, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("sync", ["pulse", "none"])
def test_mean_is_pruned_and_converted_with_the_actor(sync):
    trial = advance(experiment(*AVERAGED, *SHIFTING, f"sync={sync}"), 250)
    acting = dict(trial.workers.members[0].actor.named_modules())
    layers = covered_layers(trial.learner.actor)
    assert trial.compression.shift_step == 180
    for name, layer in layers.items():
        assert not layer.mask.all()
        assert torch.equal(acting[name].values != 0, layer.mask)
        assert not torch.allclose(acting[name].values, layer.values, rtol=0.01)


def test_policy_file_holds_the_mean_and_a_run_from_it_starts_there(tmp_path):
    words = *AVERAGED, "gst=circulant", "sync.dtype=fp32", "steps=130"
    train(tmp_path, *words)
    observations = np.random.default_rng(0).uniform(-1, 1, (20, 3)).astype(np.float32)
    ended, saved = advance(experiment(*words), 130).learner, load_policy(tmp_path).actor.outputs(observations)
    assert np.abs(saved - ended.actor.outputs(observations)).max() > 1e-3
    started = experiment(*words, f"init={tmp_path}").learner
    for actor in (ended.acting, started.acting, started.actor):
        np.testing.assert_allclose(actor.outputs(observations), saved, atol=1e-5)


def test_mean_eases_in_with_the_actor(tmp_path):
    words = *AVERAGED, "gst=circulant", "steps=130"
    train(tmp_path, *words)
    trial = experiment(*words, f"init={tmp_path}", "finetune.ease_steps=10000")
    before = numbers(trial.learner.acting)
    for _ in range(110):
        trial.easing.update(trial.workers.collect())
    assert trial.learner.policy_updates == 5
    torch.testing.assert_close(numbers(trial.learner.acting), before, rtol=0, atol=1e-6)
