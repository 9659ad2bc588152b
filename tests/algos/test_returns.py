import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gst_cli.algos import returns
from gst_cli.algos.base import Transition
from gst_cli.algos.on_policy.rollout import Rollout
from gst_cli.algos.ppo.learner import clipped_objective
from gst_cli.base.spaces import Spaces

NEVER = np.zeros((3, 1), bool)


def column(*values):
    return np.array(values)[:, None]


def test_n_step_returns_by_hand():
    values, following = column(7.0, 8.0, 9.0), column(8.0, 9.0, 16.0)
    errors = returns.td_errors(column(1.0, 2.0, 4.0), values, following, NEVER, gamma=0.5)
    assert (values + returns.gae(errors, NEVER, 0.5, 1)).ravel().tolist() == [5, 8, 12]


def test_gae_by_hand_stops_at_the_end_of_an_episode():
    errors = column(1.0, 2.0, 4.0)
    assert returns.gae(errors, NEVER, 0.5, 0.5).ravel().tolist() == [1.75, 3, 4]
    assert returns.gae(errors, column(False, True, False), 0.5, 0.5).ravel().tolist() == [1.5, 2, 4]


def test_vtrace_by_hand_truncates_the_ratio_at_one():
    log_ratios = np.log(column(0.5, 3.0, 0.25))
    assert returns.vtrace(column(1.0, 2.0, 4.0), NEVER, log_ratios, 0.5, 1).ravel() == pytest.approx([1.125, 2.5, 1])


@given(seed=st.integers(0, 1000), steps=st.integers(1, 9), gamma=st.floats(0, 1), smoothing=st.floats(0, 1))
def test_vtrace_is_the_sum_in_its_paper_and_gae_on_policy(seed, steps, gamma, smoothing):
    random = np.random.default_rng(seed)
    (errors, log_ratios), ends = random.standard_normal((2, steps, 1)), random.random((steps, 1)) < 0.2
    rho = np.minimum(np.exp(log_ratios), 1)
    expected = [
        sum(gamma ** (t - s) * np.prod(smoothing * rho[s:t] * ~ends[s:t]) * rho[t] * errors[t] for t in range(s, steps))
        for s in range(steps)
    ]
    np.testing.assert_allclose(returns.vtrace(errors, ends, log_ratios, gamma, smoothing), expected, atol=1e-12)
    on_policy = returns.vtrace(errors, ends, 0 * log_ratios, gamma, smoothing)
    np.testing.assert_allclose(on_policy, returns.gae(errors, ends, gamma, smoothing))


def test_clipped_objective_by_hand_has_no_slope_where_it_is_clipped():
    ratios, advantages = np.array([1.5, 0.5, 1.5, 0.5, 1.1]), np.array([2.0, 2, -2, -2, 2])
    objective, slopes = clipped_objective(np.log(ratios), advantages, clip=0.2)
    assert objective == pytest.approx([2.4, 1, -3, -1.6, 2.2])
    assert slopes == pytest.approx([0, 1, -3, 0, 2.2])


def errors_of(*steps):
    """One stream of (observation, next observation, flags), in which V(s) = s, γ = 1 and no step pays."""
    rollout = Rollout(len(steps), 1, Spaces.of_choices((1,), 2, 0, images=False))
    for now, following, flags in steps:
        flags = {"terminated": False, "truncated": False, "starts_episode": False} | dict.fromkeys(flags, True)
        rollout.add(Transition(np.array([now]), 0, 99.0, np.array([following]), log_prob=0, learning_reward=0, **flags))
    values = rollout.observations[:, 0]
    following = rollout.next_values(values, np.ravel(list(rollout.tails.values())))
    return returns.td_errors(rollout.rewards, values, following, rollout.terminated, 1).tolist(), rollout.ends.tolist()


@pytest.mark.parametrize(
    ("flags", "error"),
    [(["truncated"], 4), (["terminated"], -1), (["life_lost"], -1), (["terminated", "truncated"], -1)],
)
def test_only_a_time_limit_bootstraps_and_from_the_true_last_observation(flags, error):
    assert errors_of((1, 5, flags), (100, 130, ["starts_episode"])) == ([error, 30], [True, False])


def test_episode_that_a_resume_restarted_is_not_linked_to_the_next():
    assert errors_of((1, 5, []), (100, 130, ["starts_episode"])) == ([0, 30], [True, False])
