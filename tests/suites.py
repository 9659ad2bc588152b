"""What the tests of tasks share: toys with nested spaces, wrappers, and a run's whole life."""

import importlib.util
import json
import shutil

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import toys
from gst_cli import load_policy
from gst_cli.cli import evaluate, export
from harness import outcome, resume, train

PRUNED = ("gst.prune.schedule=cubic", "gst.prune.start_step=0", "gst.prune.end_step=30", "gst.s_shift=0.3")


def needs(module, extra):
    return pytest.mark.skipif(importlib.util.find_spec(module) is None, reason=f"needs the {extra} extra")


class Dials(toys.Counter):
    """Pays 1 for each of four dials that is at its place."""

    action_space = spaces.MultiDiscrete([[2, 4], [1, 3]], np.int32, start=[[0, -2], [7, 1]])
    best = np.array([[1, -1], [7, 3]])

    def step(self, action):
        assert self.action_space.contains(action)
        return self.state, float((action == self.best).sum()), False, False, {}


class Buttons(Dials):
    action_space = spaces.MultiBinary(3)
    best = np.array([1, 0, 1])


class Levers(toys.Counter):
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)])


class Whisper(toys.Lamps):
    """The image is a distraction. Repeating the number pays 1."""

    observation_space = spaces.Dict(lamps=toys.Lamps.observation_space, word=spaces.Box(500, 501))

    def reset(self, *, seed=None, options=None):
        image, _ = super().reset(seed=seed)
        self.lit = self.np_random.integers(2)
        return {"lamps": image, "word": np.float32([500 + self.lit])}, {}


class Affine(gymnasium.RewardWrapper):
    def __init__(self, env, times=1, plus=0):
        super().__init__(env)
        self.times, self.plus = times, plus

    def reward(self, reward):
        return self.times * reward + self.plus


for task in (Dials, Buttons, Levers, Whisper):
    gymnasium.register(f"{task.__name__}-v0", task, max_episode_steps=5, disable_env_checker=True)


def own(name):
    return "env=gym", f"env.id=suites:{name}-v0", "env.max_episode_steps=null"


def score(capsys, path, *words):
    evaluate.main([f"path={path}", *words])
    return json.loads(capsys.readouterr().out.splitlines()[-1])["mean_return"]


def assert_resumes_scores_and_exports(folder, capsys, *words):
    """It is pruned, shifts phase and is resumed within an episode. Gives its policy."""
    result = train(folder, *words, *PRUNED, "steps=50", "checkpoint.every_steps=41", "eval.episodes=1")
    assert 0 < result["phase_shift_step"] < 41
    unbroken = outcome(folder)
    shutil.rmtree(folder / "checkpoint" / "step-000000000050")
    assert resume(folder)["episodes_restarted"] == 0
    assert "resuming from step 41" in capsys.readouterr().out
    assert outcome(folder) == unbroken
    assert score(capsys, folder) == result["final_return"]

    export.main([f"path={folder}"])
    policy = load_policy(folder)
    seen = np.random.default_rng(0).integers(0, 256, (3, *policy.spaces.observation_shape)).astype("f4")
    actions, *logits = onnxruntime.InferenceSession(folder / "policy.onnx").run(None, {"observation": seen})
    np.testing.assert_allclose(actions, policy(seen), atol=1e-4)
    for exported in logits:
        trained = policy.actor.outputs(seen.reshape(3, -1))
        np.testing.assert_allclose(exported, trained, atol=1e-3 * np.abs(trained).max())
    return policy
