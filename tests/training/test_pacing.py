import copy

import numpy as np
import pytest

from gst_cli.algos.distributions import distribution
from gst_cli.base.errors import RunError
from gst_cli.sync.lossy import METHODS
from gst_cli.training.summary import weights_sha256
from harness import FAULTS, SHIFTING, advance, experiment, toy

IMPALA = "algo=impala", "env=cartpole", "workers=1"  # a chunk is 24 steps, and so 120 ms of the learner's


@pytest.mark.parametrize(
    ("words", "lags", "utilisation"),
    [
        ([], [0] + [1] * 9, 1),
        (["algo.acting_time=3.01"], [0] + [1] * 9, 10 / (1 + 10 * 3.01 - 1)),
        (["algo.acting_time=0.01", "algo.queue_chunks=3"], [0, 1, 2] + [3] * 7, 1),
        (["workers=2"], [0, 1, 2, 3] + [2, 3] * 3, 1),
        (["sync.link.latency_ms=10"], [0, 1] + [2] * 8, 1),
        (["sync.link.latency_ms=30", "sync.blocking=true", "algo.acting_time=0.01"], [0, 1] + [2] * 8, 120 / 180),
    ],
)
def test_lag_and_utilisation_are_those_of_the_timeline_worked_out_by_hand(words, lags, utilisation):
    figures = advance(experiment(*IMPALA, "gst=dense", *words), 240).syncing.metrics()
    assert (figures["policy_lag"], figures["policy_lag_max"]) == (pytest.approx(np.mean(lags)), max(lags))
    assert figures["utilisation"] == pytest.approx(utilisation)


def test_logged_lag_is_the_age_of_the_weights_that_chose_the_actions(monkeypatch):
    link = "sync.link.latency_ms=100", "sync.every_updates=2", "sync.dtype=fp32", *FAULTS
    trial = experiment(*IMPALA, "workers=3", "algo.acting_time=1.7", "gst=dense", *link)
    learner, history, lags = trial.learner, [], []
    update = learner.update

    def watch(step):
        if len(history) == learner.policy_updates:
            history.append(copy.deepcopy(learner.actor))
        chances = [distribution(old, old.outputs(step.observation[None])).log_prob([step.action]) for old in history]
        lags.append(np.abs(np.ravel(chances[::-1]) - step.log_prob).argmin())
        return update(step)

    monkeypatch.setattr(learner, "update", watch)
    figures = advance(trial, 360).syncing.metrics()
    assert (figures["policy_lag"], figures["policy_lag_max"]) == (pytest.approx(np.mean(lags)), max(lags))
    assert max(lags) > 6


def test_lossless_syncs_train_alike_and_lossy_ones_follow_a_phase_shift():
    trials = {
        mode: advance(experiment(*IMPALA, *SHIFTING, "workers=2", "sync.dtype=fp32", f"sync={mode}"), 200)
        for mode in ("pulse", "dense", "none", *METHODS)
    }
    assert len({weights_sha256(trials[mode].learner) for mode in ("pulse", "dense", "none")}) == 1
    for trial in trials.values():
        assert trial.compression.shift_step
        assert trial.workers.members[0].actor.architecture == trial.learner.actor.architecture


def test_link_that_goes_down_while_the_learner_waits_ends_the_run():
    trial = experiment(*IMPALA, "sync.blocking=true", "sync.link.loss=0.3", "sync.max_attempts=4", "steps=4000")
    with pytest.raises(RunError, match=r"the link is down at step [1-9]"):
        advance(trial, 4000)


def test_observation_that_is_nan_is_named_before_the_task_is_given_an_action_for_it():
    trial = experiment("algo=impala", *toy("Odd"), "+env.kwargs.shows='nan'", "+env.kwargs.at=11")
    with pytest.raises(RunError, match=r"observation\[1\] is nan at step 31"):
        advance(trial, 100)
