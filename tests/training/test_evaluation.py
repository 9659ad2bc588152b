"""The best policy, the success rate, and scoring on a changed task."""

import dataclasses
import itertools
import json
import shutil

import gymnasium
import pytest

from gst_cli import load_policy
from gst_cli.algos.td3.learner import TD3
from gst_cli.base.errors import InputError, RunError
from gst_cli.cli import evaluate
from gst_cli.training.scoring import Scores
from gst_cli.training.setups.control import ControlSetup
from gst_cli.training.workers.local import Workers
from harness import TESTS, resume, rows, summary, toy, train
from toys import Counter

WORDS = "steps=150", "eval.every_steps=25", "checkpoint.every_steps=60", "eval.episodes=1"


class Goal(Counter):
    """Of every four episodes one succeeds at its end, one only on the way, one fails and one does not say."""

    def __init__(self):
        super().__init__()
        self.kinds = itertools.cycle([{5: True}, {2: True, 5: False}, {5: 0.0}, {}])

    def reset(self, **options):
        self.says = next(self.kinds)
        return super().reset(**options)

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"is_success": self.says[step]} if (step := self.state[1]) in self.says else {}


class Peak(Counter):
    """Pays most for its middle action, which an untrained policy takes."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, -abs(reward - 4), *rest


for task in (Goal, Peak):
    gymnasium.register(f"{task.__name__}-v0", task, max_episode_steps=5, disable_env_checker=True)


def scored(capsys, path, *words):
    evaluate.main([f"path={path}", *words])
    return json.loads(capsys.readouterr().out.splitlines()[-1])


@pytest.fixture
def scores(monkeypatch):
    """What the evaluation at each step is to give, if not 0."""
    by_step = {}
    monkeypatch.setattr(ControlSetup, "evaluate", lambda _, progress: Scores([by_step.get(progress.step, 0.0)]))
    return by_step


def fail_at(patch, call):
    calls, collect = itertools.count(1), Workers.collect

    def collect_or_fail(workers):
        if next(calls) == call:
            raise RunError("it diverged")
        return collect(workers)

    patch.setattr(Workers, "collect", collect_or_fail)
    return pytest.raises(RunError, match="diverged")


def test_best_policy_scores_what_the_best_evaluation_did_also_after_the_episodes_change(tmp_path, capsys, monkeypatch):
    def update_and_spoil(learner, transition, update=TD3.update):
        if learner.policy_updates == 15:
            learner.actor.body.layers[-1].bias.data.fill_(3)
        return update(learner, transition)

    monkeypatch.setattr(TD3, "update", update_and_spoil)
    result = train(tmp_path, *WORDS, *toy("Peak"), "env.id=Peak-v0")
    logged = {int(row["step"]): float(row["eval_return"]) for row in rows(tmp_path) if row["eval_return"] != "nan"}
    assert result["best_return"] == logged[result["best_step"]] == max(logged.values()) > result["final_return"]
    best = scored(capsys, tmp_path / "best.gst")
    assert (best["mean_return"], best["trained_steps"]) == (result["best_return"], result["best_step"])
    assert (result["final_success_rate"], best["success_rate"]) == (None, None)
    candidates = [scored(capsys, tmp_path / name, "eval.episodes=3") for name in ("best.gst", "policy.gst")]
    assert resume(tmp_path, "eval.episodes=3")["best_return"] == max(own["mean_return"] for own in candidates)


def test_best_policy_outlives_a_failure_and_a_resume_takes_it_back_to_the_checkpoint(tmp_path, scores, monkeypatch):
    scores |= {50: 1.0, 100: 2.0}
    train(tmp_path / "unbroken", *WORDS)
    with monkeypatch.context() as patch, fail_at(patch, 110):
        train(run := tmp_path / "run", *WORDS)
    assert load_policy(run / "best.gst").origin.step == summary(run)["best_step"] == 100
    with monkeypatch.context() as patch, fail_at(patch, 1):
        resume(run)
    assert load_policy(run / "best.gst").origin.step == summary(run)["best_step"] == 50
    resume(run)
    assert (run / "best.gst").read_bytes() == (tmp_path / "unbroken/best.gst").read_bytes()


def test_finished_runs_best_policy_stays_until_its_extension_ends(tmp_path, scores, monkeypatch):
    scores |= {25: 1.0, 75: 2.0, 125: 2.0}
    train(tmp_path, *WORDS, "steps=50")
    with monkeypatch.context() as patch, fail_at(patch, 80):
        resume(tmp_path, "steps=150")
    assert load_policy(tmp_path / "best.gst").origin.step == summary(tmp_path)["best_step"] == 25
    assert resume(tmp_path)["best_step"] == load_policy(tmp_path / "best.gst").origin.step == 125


def test_users_own_best_policy_in_an_earlier_releases_run_is_not_overwritten(tmp_path):
    run = shutil.copytree(TESTS / "fixtures/run-v3", tmp_path / "run")
    (run / "best.gst").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"best\.gst would be overwritten"):
        resume(run, "steps=50")
    (run / "best.gst").unlink()
    assert resume(run, "steps=50")["best_step"] == load_policy(run / "best.gst").origin.step == 50


def test_success_is_what_an_episode_says_last(tmp_path, capsys):
    result = train(tmp_path, *toy("Goal"), "env.id=Goal-v0", "steps=5", "eval.episodes=8")
    assert result["final_success_rate"] == scored(capsys, tmp_path)["success_rate"] == 0.25
    assert [row["eval_success"] for row in rows(tmp_path)] == ["nan", "0.25"]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """Its episodes end at their third step, which pays 7."""
    words = *toy("Odd"), "+env.kwargs.terminate_at=3", "+env.kwargs.prize=7", "steps=1", "eval.episodes=1"
    train(folder := tmp_path_factory.mktemp("odd"), *words)
    return folder


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", 7),
        ("env.kwargs.prize=2", 2),
        ("+env.kwargs.slope=1", 7 + 6),
        ("env.kwargs={slope:1,terminate_at:2}", 7 + 3),
        ("env.max_episode_steps=2", 0),
    ],
)
def test_given_arguments_replace_the_policys_own_and_the_rest_stay(odd, capsys, words, expected):
    assert scored(capsys, odd, *words.split())["mean_return"] == expected


def test_given_wrappers_replace_the_policys_own_which_otherwise_stay(tmp_path, capsys):
    def capped(most):
        return f"env.wrappers=[{{gymnasium.wrappers.ClipReward:{{max_reward:{most}}}}}]"

    train(tmp_path, *toy("Odd"), "+env.kwargs.terminate_at=3", "+env.kwargs.prize=7", capped(4), "steps=1")
    expected = {"env.kwargs.prize=9": 4, capped(5): 5, "env.wrappers=[]": 7}
    assert {word: scored(capsys, tmp_path, word)["mean_return"] for word in expected} == expected


def test_another_task_keeps_the_wrappers_and_only_within_a_suite_the_arguments(odd, capsys):
    policy, wrapped = load_policy(odd), {"env.wrappers": ["gymnasium.wrappers.ClipAction"]}
    options = {"max_episode_steps": None, "distribution_mode": "hard", **wrapped}
    policy.origin = dataclasses.replace(policy.origin, env_id="procgen/maze", env_options=options)
    assert evaluate.trial_for(policy, {"env.id": "procgen/heist"}).env_options == options
    assert not capsys.readouterr().err
    assert evaluate.trial_for(policy, {"env.id": "ALE/Pong-v5"}).env_options == wrapped
    assert "does not inherit the distribution_mode of procgen/maze" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("env.kwargs.gravity=1", "unexpected keyword argument 'gravity'"),
        ("env.kwargs.prize=high", "fails at its first steps"),
        ("env.kwargs.bound=1", "but the policy is for"),
        ("env.kwargs=3", "env.kwargs=3 is not valid"),
        ("env.kwargs.prize.x=1", "prize is 7, which has no key x"),
        ("env.max_episode_steps=0", "env.max_episode_steps=0 is not valid"),
    ],
)
def test_arguments_that_cannot_work_are_refused(odd, capsys, word, message):
    with pytest.raises(InputError, match=message):
        scored(capsys, odd, word)
