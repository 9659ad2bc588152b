import copy
import time

import numpy as np
import pytest
import torch
from matplotlib.image import imread
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gst_cli.base.errors import RunError
from gst_cli.training import scoring
from harness import SHIFTING, advance, experiment, rows, summary, toy, train


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    train(path, *SHIFTING)
    return path


@pytest.mark.parametrize(
    "change", ["seed=0", "sync=dense", "eval.every_steps=30", "eval.episodes=1", "log.every_steps=7"]
)
def test_weights_depend_on_neither_sync_mode_nor_evaluation(folder, tmp_path, change):
    assert train(tmp_path, *SHIFTING, change)["weights_sha256"] == summary(folder)["weights_sha256"]


@pytest.mark.parametrize("change", ["seed=1", "sync=none", "sync.dtype=fp16", "sync.every_updates=5"])
def test_weights_depend_on_the_seed_and_on_what_the_worker_holds(folder, tmp_path, change):
    assert train(tmp_path, *SHIFTING, change)["weights_sha256"] != summary(folder)["weights_sha256"]


def test_fp32_sync_is_the_same_as_the_learner_acting(tmp_path):
    synced, direct = train(tmp_path / "a", *SHIFTING, "sync.dtype=fp32"), train(tmp_path / "b", *SHIFTING, "sync=none")
    assert synced["weights_sha256"] == direct["weights_sha256"]
    assert direct["sync_bytes"] == 0


def test_two_threads_repeat_too(tmp_path):
    words = "threads=2", "algo.hidden_sizes=[128,128]", "algo.batch_size=128"
    assert train(tmp_path / "a", *words)["weights_sha256"] == train(tmp_path / "b", *words)["weights_sha256"]


def test_rows_come_at_the_start_each_interval_and_the_shift(folder):
    blocks = {int(row["step"]): int(row["block"]) for row in rows(folder)}
    assert blocks == {0: 4, 50: 4, 100: 4, 140: 2} | dict.fromkeys(range(150, 401, 50), 2)
    assert summary(folder)["phase_shift_step"] == 140


def test_tensorboard_and_the_plot_show_the_run(folder):
    events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("compression_ratio")
    logged = {int(row["step"]): float(row["compression_ratio"]) for row in rows(folder)}
    assert {event.step: event.value for event in events} == pytest.approx(logged)
    assert imread(folder / "curves.png").std() > 0.05


def test_average_ratio_is_the_mean_over_every_step(tmp_path):
    result = train(tmp_path, *SHIFTING, "log.every_steps=1")
    ratios = [float(row["compression_ratio"]) for row in rows(tmp_path)]
    assert result["compression_avg"] == pytest.approx(np.mean(ratios[:-1]))
    assert result["compression_final"] == ratios[-1] == 1 - result["parameters_stored"] / result["parameters_dense"]


@pytest.mark.parametrize(
    ("words", "block", "sparsity"),
    [
        (["gst=dense", "gst.block=2"], 1, 0),
        (["gst=circulant", "gst.s_shift=0"], 4, 0),
        (["gst=iterative"], 1, 0.8),
        ([*SHIFTING, "gst.block=8"], 1, 0.8),
        ([*SHIFTING, "gst.conversion=projection"], 2, 0.8),
        ([*SHIFTING, "gst.s_shift=1", "gst.block=2"], 2, 0.8),
    ],
)
def test_each_method_ends_at_its_own_ratio(tmp_path, words, block, sparsity):
    result = train(tmp_path, "algo.hidden_sizes=[64,64]", *words)
    assert (result["status"], result["block"]) == ("finished", block)
    assert result["sparsity"] == pytest.approx(sparsity, abs=1e-3)
    covered = 3 * 64 * 64 / result["parameters_dense"]
    assert result["compression_final"] == pytest.approx(covered * (1 - (1 - sparsity) / block), abs=1e-3)


def test_worker_acts_on_decoded_bytes_and_a_patch_covers_every_skipped_update():
    trial = experiment("sync.every_updates=5", "gst=circulant")
    (receiver,), sent = trial.syncing.simulation.receivers, [trial.syncing.metrics()["sync_bytes"]]
    receive = receiver.receive

    def spy(message):
        answer = receive(message)
        sent.append(len(message) + len(answer))
        return answer

    receiver.receive = spy
    published = copy.deepcopy(advance(trial, 120).learner.actor).bfloat16().float().weights()
    advance(trial, 9)
    torch.testing.assert_close(trial.workers.members[0].actor.weights(), published, rtol=0, atol=0)
    dense, stored, summed = 4 * 32 + 33 * 30 + 31, 32 + 32 + 256 + 30 + 31, trial.syncing.summary()
    assert (summed["syncs"], summed["sync_bytes"], summed["sync_bytes_dense"]) == (3, sum(sent), 3 * 4 * dense)
    factors = {"structure": dense / stored, "precision": 2, "patching": 3 * 2 * stored / sum(sent)}
    assert summed["sync_factors"] == pytest.approx(factors)


def test_worker_converts_in_the_same_step_as_the_learner():
    trial = advance(experiment(*SHIFTING, "sync.every_updates=1000"), 140)
    assert trial.workers.members[0].actor.architecture.network.operations[1].structure == "circulant2_quadrants"


def test_logged_return_is_the_episodes_sum(tmp_path):
    result = train(tmp_path, *toy("Constant"))
    assert (result["final_return"], result["episodes"], rows(tmp_path)[-1]["episode_return"]) == (5, 80, "5.0")


def test_compilation_is_not_on_the_clock(tmp_path, monkeypatch):
    skipped, clock = [], time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(skipped))
    monkeypatch.setattr("gst_cli.nets.warmup.compile_kernels", lambda _: skipped.append(1e6))
    assert 0 < train(tmp_path, "steps=20")["wall_seconds"] < 1e6 == sum(skipped)


def test_evaluation_of_an_endless_task_ends(tmp_path):
    result = train(tmp_path, *toy("Endless"), "eval.episodes=1")
    assert 2 * scoring.STEP_CAP <= result["final_return"] <= 6 * scoring.STEP_CAP


def test_nan_loss_stops_the_run_and_names_the_step(tmp_path):
    with pytest.raises(RunError, match=r"critic_loss is (nan|inf) at step 1\d\d") as error:
        train(tmp_path, "algo.learning_rate=1e30", "sync=none")
    result = summary(tmp_path)
    assert (result["status"], result["error"]) == ("failed", str(error.value))
    assert f"step {result['steps']}" in result["error"]


def test_speed_leaves_out_warm_up_and_evaluation(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    trial = experiment()

    class Work:
        def after_update(self, progress, losses):
            now[0] += 0.01 if losses else 5
            with progress.off_the_clock():
                now[0] += 7

    assert advance(trial, 150, Work()).progress.steps_per_second == pytest.approx(100)
