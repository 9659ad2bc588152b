import json
import sys
import threading

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import policies
import tiny_model
from gst_cli import load_policy
from gst_cli.base.bucket import Bucket
from gst_cli.base.errors import InputError
from gst_cli.base.signals import StopRequest
from gst_cli.cli import evaluate, export, inspect, pull
from gst_cli.config import checks, compose
from gst_cli.policy import following
from gst_cli.sync import Publisher, StoreBusyError, Subscriber
from gst_cli.training import run
from harness import SHIFTING, advance, experiment, resume, small, train
from stores import bits, index, objects

OBSERVATIONS = np.random.default_rng(0).normal(size=(16, 3))
SHORT = ("steps=160", "eval.episodes=1")


def test_run_publishes_the_policy_of_its_file_through_a_shift_and_a_resume(tmp_path):
    plain = train(tmp_path / "plain", *SHIFTING, *SHORT)
    figures = train(tmp_path / "run", *SHIFTING, *SHORT, f"sync.store={tmp_path}/a", "sync.store_every_seconds=0")
    assert (figures["weights_sha256"], figures["phase_shift_step"]) == (plain["weights_sha256"], 140)
    assert Subscriber(tmp_path / "a").newest() == 1 + 60 // 2
    assert "patch_bytes" in index(tmp_path / "a")["versions"][-1]  # though the last step pruned
    for store, steps in (("a", 160), ("b", 171)):
        if steps > 160:
            resume(tmp_path / "run", f"steps={steps}", f"sync.store={tmp_path}/b", "sync.store_every_seconds=1000")
        ours, files = load_policy(tmp_path / store), load_policy(tmp_path / "run")
        assert np.array_equal(ours(OBSERVATIONS), files(OBSERVATIONS))
        assert (ours.origin, ours.origin.step) == (files.origin, steps)
    assert Subscriber(tmp_path / "b").newest() == 2


def test_follower_keeps_up_and_acts_on_while_the_store_is_damaged(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(following, "_REFRESH_SECONDS", 0)
    trial = experiment(f"sync.store={tmp_path}", "sync.store_every_seconds=0")
    trial.publishing.start(trial.progress)
    follower = load_policy(tmp_path, follow=True)

    def act_and_wait():
        follower(OBSERVATIONS)
        for thread in threading.enumerate():
            if thread.name == "gst-policy":
                thread.join()
        return follower.policy(OBSERVATIONS)

    advance(trial, 110, trial.publishing)
    actions = act_and_wait()
    assert np.array_equal(actions, load_policy(trial.setup.encode_policy(trial.progress))(OBSERVATIONS))
    assert (follower.origin.step, follower.version) == (110, 6)
    advance(trial, 2, trial.publishing)
    for path in objects(tmp_path, f"{7:012}-*"):
        path.unlink()
    assert np.array_equal(act_and_wait(), actions)
    assert "the policy stays at version 6" in capsys.readouterr().err
    advance(trial, 2, trial.publishing)
    assert follower.refresh() == 8
    trial.close()


@pytest.mark.parametrize("kind", policies.KINDS)
def test_every_kind_of_policy_acts_the_same_from_a_store(tmp_path, kind):
    data, policy, observations, *_ = policies.KINDS[kind]()
    with Publisher(tmp_path, None) as publisher:
        publisher.publish(*following.unpacked(data, policy.actor.weights()))
    assert np.array_equal(load_policy(tmp_path)(observations), policy(observations))


def test_commands_take_a_policys_store_or_say_what_does(tmp_path, capsys):
    trial, url = experiment(f"sync.store={tmp_path}/store"), f"file://{tmp_path}/store"
    trial.publishing.start(trial.progress)
    expected = trial.setup.evaluate(trial.progress).returns
    trial.close()
    evaluate.main([f"path={url}"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["returns"] == expected
    with pytest.raises(InputError, match="is a URL, but an export needs"):
        export.main([f"path={url}", "format=c"])
    pull.main([f"store={url}", f"path={tmp_path}/copy"])
    assert "give the store itself to load_policy" in capsys.readouterr().err


def test_store_says_that_numpy_alone_is_not_enough(monkeypatch):
    monkeypatch.delitem(sys.modules, following.__name__)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ValueError, match="needs gst-run's full install"):
        load_policy("memory://run")


def test_training_goes_on_while_the_store_is_down(tmp_path, monkeypatch, capsys):
    trial = experiment(f"sync.store={tmp_path}", "sync.store_every_seconds=0")
    trial.publishing.start(trial.progress)

    def full(*_):
        raise OSError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(Bucket, "write", full)
        advance(trial, 120, trial.publishing)
    assert capsys.readouterr().err.count("was not published, and training goes on: the disk is full") == 1
    trial.publishing.bring_up_to_date(trial.progress)
    assert load_policy(tmp_path).origin.step == 120
    trial.close()


def test_language_model_of_a_run_is_pulled_as_a_folder(tmp_path):
    model = tiny_model.save(tmp_path / "model")
    words = (
        f"algo.model={model}",
        "steps=2",
        "eval.episodes=2",
        "algo.learning_rate=1e-2",
        f"sync.store={tmp_path}/store",
    )
    (tmp_path / "run").mkdir()
    run.train(compose.load("env=arithmetic", *words), tmp_path / "run", StopRequest())
    pull.main([f"store={tmp_path}/store", f"path={tmp_path}/copy"])
    pulled = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "copy", dtype=torch.bfloat16)
    assert bits(dict(pulled.named_parameters())) == bits(
        safetensors.torch.load_file(tmp_path / "run" / "policy.safetensors")
    )
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "copy")("1+")["input_ids"] == [1, 10]
    with pytest.raises(InputError, match="holds weights, but no policy"):
        load_policy(tmp_path / "store")
    with pytest.raises(InputError, match="a language model's run"):
        inspect.main([f"path={tmp_path}/run"])


def test_bad_store_is_refused_before_training(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="file cannot be used"):
        checks.check_feasible(compose.load(*small(f"sync.store={tmp_path}/file")))
    with pytest.raises(InputError, match="no credentials") as refusal:
        checks.parse({"env": {"id": "Pendulum-v1"}, "algo": {"name": "td3"}, "sync": {"store": "memory://a:hunter2@b"}})
    assert "hunter2" not in str(refusal.value)
    with Publisher(tmp_path / "store"), pytest.raises(StoreBusyError):
        train(tmp_path / "run", f"sync.store={tmp_path}/store")
