"""A task's numbers arrive as it meant them, or are refused by name."""

import json

import gymnasium
import numpy as np
import pytest
import safetensors.torch
import torch

import toys
from gst_cli import load_policy
from gst_cli.base.errors import InputError, RunError
from gst_cli.base.spaces import Spaces
from gst_cli.cli import evaluate
from gst_cli.compress.schedules import RewardSchedule, Score
from gst_cli.config import checks, compose
from gst_cli.runs.checkpoint import documents
from gst_cli.training import scoring
from harness import TESTS, advance, experiment, outcome, resume, small, toy, train

ODD = (*toy("Odd"), "eval.episodes=1")


@pytest.fixture(autouse=True)
def _short_cap(monkeypatch):
    monkeypatch.setattr(scoring, "STEP_CAP", 50)


@pytest.mark.parametrize("algo", ["td3", "ppo"])
@pytest.mark.parametrize(("shown", "named"), [("'nan'", "nan"), ("-1e300", "-inf")])
@pytest.mark.filterwarnings("ignore:overflow")
def test_observation_that_is_not_finite_is_named_at_its_step(tmp_path, algo, shown, named):
    words = [
        *ODD,
        f"algo={algo}",
        f"+env.kwargs.shows={shown}",
        "+env.kwargs.at=50",
        *["algo.envs=1"] * (algo == "ppo"),
    ]
    with pytest.raises(RunError, match=rf"observation\[1\] is {named} at step 50;"):
        train(tmp_path, *words)


def test_evaluation_names_it_too(tmp_path):
    with pytest.raises(RunError, match=r"observation\[1\] is nan at step 30 of an evaluation"):
        train(tmp_path, *ODD, "+env.kwargs.shows='nan'", "+env.kwargs.at=30", "steps=10")


@pytest.mark.parametrize("fixture", ["run-v1", "run-ppo-v1"])
def test_loaded_policy_refuses_an_observation_that_is_not_finite(fixture):
    policy = load_policy(TESTS / "fixtures" / fixture)
    batch = np.zeros((3, *policy.spaces.observation_shape))
    batch[2, 1] = np.nan
    with pytest.raises(ValueError, match=r"observation\[2, 1\] is nan"):
        policy(batch)


@pytest.mark.parametrize("bound", [3.4e38, 1e30])
def test_bounds_that_stand_for_none_are_refused(bound):
    with pytest.raises(InputError, match="needs bounded actions"):
        checks.check_feasible(compose.load(*small(*ODD, f"+env.kwargs.bound={bound}")))


_QUICK_PPO = "algo=ppo", "algo.envs=4", "algo.batch_size=32", "algo.learning_rate=3e-3", "algo.gamma=0", "gst=dense"


@pytest.mark.parametrize(
    ("offset", "scale", "dtype"), [(1.7e9, 1, "float64"), (48.85, 2e-5, "float64"), (1.7e18, 100, "int64")]
)
def test_small_changes_of_a_large_number_are_learnt_from_and_reach_a_loaded_policy(
    tmp_path, capsys, offset, scale, dtype
):
    task = *toy("Sign"), f"+env.kwargs={{offset:{offset},scale:{scale},dtype:{dtype}}}", "eval.episodes=20"
    train(tmp_path, *task, *_QUICK_PPO, "steps=640")
    assert (result := resume(tmp_path, "steps=1280")["final_return"]) > 4.5  # of 5, where chance is 2.5
    observations = np.array([offset, 1], dtype) + np.array([[scale * x, 0] for x in (-0.9, -0.3, 0.3, 0.9)], dtype)
    assert load_policy(tmp_path)(observations).tolist() == [0, 0, 1, 1]
    evaluate.main([f"path={tmp_path}"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["mean_return"] == result


@pytest.mark.parametrize("env", ["humanoid", "ant", "hopper", "walker2d", "halfcheetah", "pendulum", "cartpole"])
def test_built_in_tasks_get_no_offset(env):
    assert checks.check_feasible(compose.load(f"env={env}")).env.offset == ()


@pytest.mark.parametrize("kwargs", ["{offset:1e6,dtype:float32}", "{offset:100,scale:0}"])
def test_number_that_float32_holds_gets_no_offset(kwargs):
    assert checks.check_feasible(compose.load(*toy("Sign"), f"+env.kwargs={kwargs}")).env.offset == ()


def test_images_within_a_nested_observation_get_encoders_and_its_numbers_a_normaliser(tmp_path):
    train(tmp_path, *toy("Signpost"), *_QUICK_PPO, "algo.learning_rate=3e-4", "algo.hidden_sizes=[128]", "steps=384")
    task, policy = toys.Signpost(), load_policy(tmp_path)
    stored = {name: tensor.float() for name, tensor in safetensors.torch.load_file(tmp_path / "policy.gst").items()}
    assert stored["normalizer.mean"].tolist() == [pytest.approx(530, abs=10)]

    def linear(name, inputs):
        return inputs @ stored[f"{name}.values"].view(len(inputs), -1) + stored[f"{name}.bias"]

    def features(name, image):
        for place, kernel, stride in ((0, 8, 4), (2, 4, 2), (4, 3, 1)):
            weight = stored[f"{name}.{place}.values"].view(kernel, kernel, len(image), -1).permute(3, 2, 0, 1)
            image = torch.nn.functional.conv2d(image, weight, stored[f"{name}.{place}.bias"], stride).relu()
        return linear(f"{name}.7", image.movedim(0, -1).flatten()).relu()

    for seed in range(8):
        seen = task.reset(seed=seed)[0]
        hint = (torch.tensor(seen["hint"]) - stored["normalizer.mean"]) * stored["normalizer.scale"]
        blank, lamps = torch.tensor(seen["blank"]) / 255, torch.tensor(seen["lamps"]).movedim(-1, 0) / 255
        encoded = features("2", blank), linear("1.0", hint).relu(), features("0", lamps)
        logits = linear("5", linear("3", torch.cat(encoded)).relu())
        assert policy(gymnasium.spaces.flatten(task.observation_space, seen)) == logits.argmax()
        assert task.lit in (logits.argmax(), 2)  # it has learnt to read the image


def test_run_that_is_older_than_the_encoders_goes_on_without(tmp_path):
    train(tmp_path, *toy("Signpost"), "algo=ppo", "env.encode_images=false", "steps=24")
    saved = documents.read(path := tmp_path / "checkpoint" / "config.json")
    del saved["env"]["encode_images"], saved["env"]["is_before_encoders"], saved["env"]["offset"]
    documents.write(path, saved)
    assert resume(tmp_path, "steps=48")["steps"] == 48


def test_widest_bounds_of_a_short_type_do_not_overflow():
    spaces = Spaces((1,), np.float16([-60_000]), np.float16([60_000]))
    assert spaces.to_bounds(np.float32([[-1], [0], [0.5]])).tolist() == [[-60_000], [0], [30_000]]


@pytest.mark.parametrize(("steps", "expected"), [(81, [1, 0, None]), (79, [0, 1, 50])])
def test_long_episode_is_evaluated_whole_once_one_has_ended_and_else_reported_as_cut(tmp_path, capsys, steps, expected):
    result = train(tmp_path, *ODD, "+env.kwargs.terminate_at=80", "+env.kwargs.prize=1", f"steps={steps}")
    assert [result[key] for key in ("final_return", "final_episodes_cut", "final_cut_at_steps")] == expected
    evaluate.main([f"path={tmp_path}"])
    scored = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert [scored[key] for key in ("mean_return", "episodes_cut", "cut_at_steps")] == expected


@pytest.mark.parametrize(("slope", "raises"), [(1, 3), (0, 0), (-1, 0)])
def test_task_that_never_ends_is_pruned_while_its_reward_per_step_rises(slope, raises):
    """The checks come at steps 100, 120, 140 and 160."""
    trial = advance(experiment(*ODD, f"+env.kwargs.slope={slope}"), 170)
    assert trial.compression.metrics()["sparsity"] == pytest.approx(0.1 * raises, abs=0.01)


def test_first_return_is_not_compared_with_a_reward_per_step():
    schedule = RewardSchedule(0, 1, 0.25, 1)
    scores = [Score(1, 1, True), Score(2, 2, True), Score(900, 2), Score(800, 3), Score(950, 4)]
    assert [schedule.decide(step, score) for step, score in enumerate(scores)] == [None, 0.25, None, None, 0.5]


def test_run_of_a_task_that_never_ends_resumes_exactly(tmp_path):
    words = *toy("Endless"), "eval.episodes=1", "eval.every_steps=150"
    train(tmp_path / "long", *words, "steps=300")
    train(tmp_path / "short", *words, "steps=150")
    resume(tmp_path / "short", "steps=300")
    assert outcome(tmp_path / "short") == outcome(tmp_path / "long")


@pytest.mark.parametrize(
    ("words", "samples"),
    [
        (("env=breakout", "algo=a2c", "algo.envs=1"), True),
        (("env=breakout", "algo=a2c", "algo.envs=1", "eval.sample=false"), False),
        (("env=cartpole", "algo=ppo"), False),
        (("env=cartpole", "algo=ppo", "eval.sample=true"), True),
        (("algo=sac", "eval.sample=true"), True),
    ],
)
def test_evaluation_samples_on_atari_or_when_asked_and_repeats_itself(monkeypatch, words, samples):
    trial, taken = experiment(*words, "sync=none", "eval.episodes=1"), []
    last = trial.learner.actor.body.layers[-1]
    last.values.data.zero_()  # the outputs no longer depend on the observation
    step = trial.setup._evaluation_task.step
    monkeypatch.setattr(
        trial.setup._evaluation_task, "step", lambda action: taken.append(action.item()) or step(action)
    )
    for _ in range(2):
        trial.setup.evaluate(trial.progress)
    assert taken[: len(taken) // 2] == taken[len(taken) // 2 :]
    assert (len(set(taken)) > 1) == samples
