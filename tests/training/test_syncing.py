import numpy as np
import pytest
import torch

from gst_cli.sync.lossy import METHODS
from gst_cli.training.callbacks.traffic import layer_of
from harness import FAULTS, SHIFTING, advance, experiment, gst_run, rows, small, summary, toy, train

SLOW = ("sync.link.mbit_per_s=0.1", "sync.link.latency_ms=20")


@pytest.mark.parametrize(
    "words", [["workers=1"], ["workers=3"], ["sync=dense"], ["sync=sign"], ["sync.encoding=paper"]]
)
def test_blocking_run_on_a_bad_link_ends_with_the_same_weights(tmp_path, words):
    good, bad = train(tmp_path / "a", *SHIFTING, *words), train(tmp_path / "b", *SHIFTING, *words, *FAULTS, *SLOW)
    assert bad["weights_sha256"] == good["weights_sha256"]
    assert (good["utilisation"], good["sync_timeouts"], good["sync_rejected"], bad["staleness"]) == (1, 0, 0, 0)
    assert min(bad["sync_timeouts"], bad["sync_rejected"], bad["sync_bytes"] - good["sync_bytes"]) > 0
    assert bad["utilisation"] < 0.2


def test_asynchronous_workers_act_on_stale_weights_that_the_learner_did_publish():
    trial = experiment(*SHIFTING, *FAULTS, *SLOW, "sync.blocking=false", "workers=2")
    history, ages = [], []

    def fingerprint(actor):
        return [weight.detach().bfloat16().tolist() for weight in actor.weights().values()]

    class Watch:
        def after_update(self, progress, losses):
            if len(history) < trial.syncing.metrics()["syncs"]:
                history.append(fingerprint(trial.learner.actor))
            ages.extend(history[::-1].index(fingerprint(worker.actor)) for worker in trial.workers.members)

    history.append(fingerprint(trial.learner.actor))
    advance(trial, 400, Watch())
    assert trial.syncing.metrics()["staleness"] == pytest.approx(np.mean(ages[2 * 100 :]), abs=0.1)
    assert np.mean(ages) > 3
    assert trial.syncing.metrics()["utilisation"] == 1
    assert all(worker.actor.architecture == trial.learner.actor.architecture for worker in trial.workers.members)


def test_asynchronous_run_on_a_perfect_link_equals_a_blocking_one(tmp_path):
    assert train(tmp_path / "a", "sync.blocking=false")["weights_sha256"] == train(tmp_path / "b")["weights_sha256"]


def test_utilisation_leaves_out_the_warm_up_and_the_first_anchor(tmp_path):
    """A sync takes two latencies, and comes every two steps of 5 ms."""
    assert train(tmp_path, "sync.link.latency_ms=15")["utilisation"] == pytest.approx(10 / (10 + 30))


def test_dead_link_ends_the_run_with_one_message(tmp_path):
    result = gst_run(*small("sync.link.loss=1"), "hydra.run.dir=.", cwd=tmp_path)
    assert (result.returncode, len(result.stderr.splitlines()), summary(tmp_path)["status"]) == (1, 1, "failed")
    assert "the link is down at step 0" in result.stderr


def test_each_worker_has_its_own_episodes(tmp_path):
    result = train(tmp_path, *toy("Constant"), "workers=4")
    assert (result["episodes"], rows(tmp_path)[-1]["episode_return"]) == (80, "5.0")
    assert result["experience_bytes"] == 400 * (8 + 4 + 5) + 80 * 8
    batch = advance(experiment(*toy("Counter"), "workers=4"), 20).learner.ring.sample(500)
    assert (batch.following[:, :2] == batch.now[:, :2] + (0, 1)).all()
    assert len(set(batch.now[:, 0])) == 4


def test_update_sparsity_is_the_share_of_published_values_that_stayed():
    trial = advance(experiment("gst=dense"), 110)
    before = {name: weight.clone() for name, weight in trial.workers.members[0].actor.weights().items()}
    after = advance(trial, 2).workers.members[0].actor.weights()
    same = {name: (before[name] == after[name]).flatten() for name in before}
    logged = trial.syncing.metrics()
    assert logged["update_sparsity"] == pytest.approx(torch.cat(list(same.values())).float().mean())
    assert logged["update_sparsity/1"] == pytest.approx(torch.cat((same["1.values"], same["1.bias"])).float().mean())


def test_tensors_are_grouped_by_layer():
    names = ["0.values", "model.layers.12.mlp.0.weight", "model.norm.weight", "fc1.bias", "scale"]
    assert list(map(layer_of, names)) == ["0", "model.layers.12", "model.norm", "fc1", "scale"]


@pytest.mark.parametrize("method", METHODS)
def test_lossy_sync_trains_through_a_phase_shift_and_shows_its_damage(method):
    trial = advance(experiment(*SHIFTING, f"sync={method}", "sync.error_feedback=false", "sync.dtype=fp32"), 400)
    acting, learning = trial.workers.members[0].actor, trial.learner.actor
    assert acting.architecture == learning.architecture
    assert not torch.equal(acting.weights()["1.values"], learning.weights()["1.values"])
    assert trial.syncing.metrics()["sync_timeouts"] == 0


def test_versions_that_a_slow_link_skips_do_not_count_as_compression(tmp_path):
    result = train(tmp_path, "gst=dense", "sync=dense", "sync.dtype=fp32", "sync.blocking=false", *SLOW)
    assert result["staleness"] > 10
    assert 0.9 < result["sync_bytes_dense"] / result["sync_bytes"] < 1
    assert result["sync_factors"]["patching"] == pytest.approx(result["sync_bytes_dense"] / result["sync_bytes"])


def test_adaptive_sync_under_an_impossible_budget_says_so_and_still_sends(capsys):
    trial = advance(experiment("sync=adaptive", "sync.link.mbit_per_s=0.001"), 300)
    before = trial.workers.members[0].actor.weights()["1.values"].clone()
    assert not torch.equal(advance(trial, 100).workers.members[0].actor.weights()["1.values"], before)
    assert capsys.readouterr().err.count("cannot meet its budget") == 1
