import copy
import json

import numpy as np
import pytest
import torch
from PIL import Image

from gst_cli import load_policy
from gst_cli.base.errors import InputError, RunError
from gst_cli.cli import evaluate
from gst_cli.compress.layers import covered_layers
from harness import advance, experiment, resume, rows, shaded_images, summary, train


@pytest.fixture
def words(tmp_path):
    return "algo=supervised", shaded_images(tmp_path / "images")


def test_updates_match_pytorchs_sgd_and_step_schedule(words):
    trial = experiment(*words, "algo.decay_steps=[1,2]", "algo.weight_decay=0.01", "algo.learning_rate=1e-3")
    network = copy.deepcopy(body := trial.learner.actor.body).train()
    sgd = torch.optim.SGD(network.parameters(), 1e-3, momentum=0.9, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.MultiStepLR(sgd, [1, 2])
    for _ in range(3):
        examples = trial.workers.collect()
        pixels = torch.tensor(examples.pixels).view(4, 32, 32, 3) / 255
        images = (pixels - torch.tensor([0.4914, 0.4822, 0.4465])) / torch.tensor([0.2470, 0.2435, 0.2616])
        loss = torch.nn.functional.cross_entropy(network(images.movedim(-1, 1)), torch.tensor(examples.labels))
        sgd.zero_grad()
        loss.backward()
        sgd.step()
        schedule.step()
        assert trial.learner.update(examples)["loss"] == pytest.approx(loss.item(), rel=5e-3, abs=1e-3)
    torch.testing.assert_close(body.state_dict(), network.state_dict(), rtol=1e-2, atol=1e-3)
    assert trial.learner.trainees["classifier"].optimizer.learning_rate == pytest.approx(1e-5)


def test_annealed_rate_falls_evenly_to_a_hundredth(words):
    trial = experiment(*words, "algo.decay_steps=[]", "algo.anneal_steps=4", "algo.learning_rate=0.02")
    rates = []
    for _ in range(6):
        trial.learner.update(trial.workers.collect())
        rates.append(trial.learner.trainees["classifier"].optimizer.learning_rate)
    assert rates == pytest.approx([0.02, 0.015, 0.01, 0.005, 0.0002, 0.0002])


@pytest.mark.parametrize("fast_path", [True, False])
def test_weight_decay_takes_its_share_of_each_weight_off_the_first_step(words, fast_path):
    """Both runs have the same gradient, so they differ by rate × decay × weight."""
    after = {}
    for decay in (0, 0.5):
        trial = experiment(*words, f"algo.weight_decay={decay}", "algo.learning_rate=0.1", f"fast_path={fast_path}")
        before = copy.deepcopy(dict(trial.learner.actor.body.named_parameters()))
        trial.learner.update(trial.workers.collect())
        after[decay] = dict(trial.learner.actor.body.named_parameters())
    taken = {name: after[0][name] - after[0.5][name] for name in before}
    torch.testing.assert_close(taken, {name: 0.05 * weight for name, weight in before.items()}, rtol=1e-3, atol=1e-6)


def test_classifier_learns_and_its_file_names_the_classes(tmp_path, words, capsys):
    pruning = "gst.prune.every_steps=2", "gst.prune.window_episodes=2", "gst.prune.step=0.1"
    result = train(
        tmp_path, *words, *pruning, "steps=40", "algo.batch_size=6", "algo.learning_rate=0.01", "eval.episodes=99"
    )
    assert result["final_return"] == 1
    assert (result["sync_bytes"], result["parameters_dense"]) == (0, 464_154 - 7 * 65)  # the paper's, with 3 classes

    table = rows(tmp_path)[1:]
    accuracies = [float(row["accuracy"]) for row in table]
    checks = np.reshape(accuracies, (-1, 2)).mean(axis=1)
    records = sum(checks[n] > max(checks[:n]) for n in range(1, len(checks)))
    assert result["sparsity"] == pytest.approx(0.1 * records, abs=1e-3) != 0

    policy = load_policy(tmp_path)
    assert policy.origin.classes[policy(np.asarray(Image.open(tmp_path / "images/val/b/0.png")))] == "b"
    moved = (tmp_path / "images").rename(tmp_path / "moved")
    evaluate.main([f"path={tmp_path}", f"env.data_dir={moved}"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["mean_return"] == 1
    (moved / "train/c").rename(moved / "train/d")
    (moved / "val/c").rename(moved / "val/d")
    for command in (lambda word: evaluate.main([f"path={tmp_path}", word]), lambda word: resume(tmp_path, word)):
        with pytest.raises(InputError, match="class"):
            command(f"env.data_dir={moved}")


@pytest.mark.parametrize("steps", [2, 6])
def test_weights_that_overflow_are_never_saved(tmp_path, words, steps):
    with pytest.raises(RunError, match="not finite"):
        train(tmp_path, *words, f"steps={steps}", "algo.learning_rate=1e15", "checkpoint.every_steps=1")
    assert load_policy(tmp_path).origin.step == 1


def test_dense_classifier_has_no_compression(words):
    assert experiment(*words, "gst=dense").compression.ratio == 0


def test_acting_copy_gets_the_batch_norm_statistics_unrounded(words):
    trial = advance(experiment(*words, "sync=sign", "sync.dtype=bf16"), 2)
    ours, theirs = trial.learner.actor.weights(), trial.workers.members[0].actor.weights()
    assert torch.equal(ours["1.running_var"], theirs["1.running_var"])
    assert (ours["1.running_var"] != 1).all()


def test_image_that_breaks_in_mid_run_is_named_and_no_step_is_lost(tmp_path, words, monkeypatch):
    monkeypatch.setattr("gst_cli.tasks.images.data.ImageData.check", lambda _: None)  # as if its sample missed it
    train(tmp_path / "unbroken", *words)
    path = tmp_path / "images/val/a/0.png"
    whole = path.read_bytes()
    path.write_bytes(whole[:100])
    with pytest.raises(InputError, match=r"val/a/0\.png"):
        train(tmp_path / "run", *words)
    assert summary(tmp_path / "run")["status"] == "failed"
    path.write_bytes(whole)
    resumed = resume(tmp_path / "run", "env.fingerprint=null")
    assert resumed["weights_sha256"] == summary(tmp_path / "unbroken")["weights_sha256"]
    assert [row["step"] for row in rows(tmp_path / "run")] == list("0123456")


def test_alexnet_has_its_full_size_and_repeats_its_dropout(words):
    trials = [experiment(*words, "env=imagenet", "algo.batch_size=2", "gst.block=4") for _ in range(2)]
    network = trials[0].learner.actor.body
    entries = sum(layer.entries + layer.out_features for layer in network.layers)
    assert (entries, len(covered_layers(network))) == (61_100_840 - 997 * 4097, 6)
    losses = [trial.learner.update(trial.workers.collect())["loss"] for trial in trials]
    assert losses[0] == losses[1] == pytest.approx(np.log(3), abs=0.5)
