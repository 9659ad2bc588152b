"""Each kind of task trains, resumes bit for bit, is scored again and exports."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy

from gst_cli import load_policy
from gst_cli.cli import evaluate, export
from gst_cli.training.workers.local import Workers
from harness import FAULTS, TESTS, needs_football, outcome, resume, shaded_images, summary, toy, train

CUBIC = ("gst.prune.schedule=cubic", "gst.prune.start_step=0", "gst.s_shift=0.5", "gst.prune.max_sparsity=0.6")
# The checkpoint falls within a round of the environments and within a rollout, after the phase shift.
STEPS = ("steps=150", "checkpoint.every_steps=91", "gst.prune.end_step=120", "eval.episodes=1")
BATCHES = ("steps=5", "checkpoint.every_steps=3", "gst.prune.end_step=4", "gst.prune.every_steps=1")
DQN = ("algo=dqn", "algo.warmup_steps=60", "algo.buffer_size=70", "algo.batch_size=4", "algo.target_every_updates=5")
IMPALA = ("algo=impala", "workers=3", "algo.rollout_steps=3", "algo.batch_chunks=2")
TASKS = [
    pytest.param(("env=cartpole", *DQN, "workers=2", "algo.noise_hold_steps=9"), id="cartpole-dqn"),
    pytest.param(("env=breakout", *DQN, "algo.update_every_steps=8"), id="breakout-dqn"),
    pytest.param(("env=cartpole", *IMPALA, "sync=topk", "sync.link.latency_ms=30", *FAULTS), id="cartpole-impala"),
    pytest.param(("env=pendulum", *IMPALA, "sync=none", "algo.acting_time=4.5"), id="pendulum-impala"),
    pytest.param(("env=cartpole", "algo=ppo"), id="cartpole-ppo"),
    pytest.param(("env=cartpole", "algo=a2c", "workers=2", "sync.blocking=false", *FAULTS), id="cartpole-a2c"),
    pytest.param(("env=hopper", "algo=ppo", "sync=none", "env.max_episode_steps=7"), id="hopper"),
    pytest.param((*toy("Doors"), "algo=ppo"), id="doors"),
    pytest.param(("env=breakout", "algo=a2c", "env.max_episode_steps=40"), id="breakout"),
    pytest.param(("env=football", "algo=ppo"), id="football", marks=needs_football),
    pytest.param(("env=football", "algo=ppo", "env.kwargs.observation=minimap"), id="minimap", marks=needs_football),
    pytest.param(("env=cifar10", "algo=supervised"), id="cifar10"),
    pytest.param(("env=cifar10", "algo=supervised", "sync=pulse", "workers=2", "gst.block=4"), id="cifar10-pulse"),
    pytest.param(("env=imagenet", "algo=supervised", "algo.hidden_sizes=[64,64]", "algo.batch_size=2"), id="imagenet"),
]


class Killed(BaseException):
    pass


def observations_for(policy):
    random, shape = np.random.default_rng(0), (5, *policy.spaces.observation_shape)
    return (random.integers(0, 256, shape) if policy.spaces.images else random.standard_normal(shape)).astype("f4")


def assert_onnx_agrees(policy, path):
    session, observations = onnxruntime.InferenceSession(path), observations_for(policy)
    actions, *logits = session.run(None, {"observation": observations})
    assert (actions.dtype, actions.shape) == (policy(observations).dtype, (5, *policy.spaces.low.shape))
    np.testing.assert_allclose(actions, policy(observations), atol=1e-5)
    assert len(logits) == policy.spaces.discrete
    if logits:
        ours = policy.actor.outputs(observations.reshape(5, -1))
        np.testing.assert_allclose(logits[0], ours, atol=1e-3 * np.abs(ours).max())


@pytest.mark.parametrize("words", TASKS)
def test_task_trains_resumes_and_exports(tmp_path, monkeypatch, capsys, words):
    is_classifier = "algo=supervised" in words
    words = (*words, *CUBIC, *((*BATCHES, shaded_images(tmp_path / "images")) if is_classifier else STEPS))
    result, folder = train(tmp_path / "unbroken", *words), tmp_path / "run"
    saved_at, collect, calls = 3 if is_classifier else 91, Workers.collect, []
    assert 0 < result["phase_shift_step"] <= saved_at

    def collect_until_killed(workers):
        calls.append(workers)
        if len(calls) > saved_at + 1:
            raise Killed
        return collect(workers)

    with monkeypatch.context() as patch:
        patch.setattr(Workers, "collect", collect_until_killed)
        with pytest.raises(Killed):
            train(folder, *words)
    resume(folder, *words[:2])
    assert f"resuming from step {saved_at}" in capsys.readouterr().out
    assert outcome(folder) == outcome(tmp_path / "unbroken")

    evaluate.main([f"path={folder}"])
    assert json.loads(capsys.readouterr().out)["mean_return"] == pytest.approx(result["final_return"])
    export.main([f"path={folder}"])
    policy = load_policy(folder)
    assert_onnx_agrees(policy, folder / "policy.onnx")
    first = policy.actor.body.layers[0]
    plain = safetensors.numpy.load_file(folder / "policy.safetensors")
    assert plain["layers.0.weight"].shape == (first.out_features, first.in_features, *first.positions)


def test_ppo_run_of_version_1_still_resumes(tmp_path):
    original = TESTS / "fixtures" / "run-ppo-v1"
    folder = shutil.copytree(original, tmp_path / "run")
    assert resume(folder)["weights_sha256"] == summary(original)["weights_sha256"]
    assert resume(folder, "steps=80")["episodes_restarted"] == 0
    assert_onnx_agrees(load_policy(original), original / "policy.onnx")


@pytest.mark.parametrize("body", ["nature", "resnet32"])
def test_image_policy_of_version_1_gives_the_logits_that_it_did(body):
    policy = load_policy(TESTS / "fixtures" / f"{body}-v1.gst")
    expected = json.loads((TESTS / "fixtures" / "logits-v1.json").read_text())[body]
    pixels = np.arange(policy.spaces.observation_size)[None] * 7 % 256
    for player in (policy, policy.actor):
        np.testing.assert_allclose(player.outputs(pixels.astype(np.uint8))[0], expected, rtol=1e-3)
