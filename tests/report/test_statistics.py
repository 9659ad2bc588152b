import math

import numpy as np
import pytest
from scipy import stats

from gst_cli.report import statistics
from gst_cli.report.statistics import Verdict


@pytest.mark.parametrize(
    ("values", "expected"), [([5], 5), ([1, 2, 9], 4), ([100, 2, 1, 4], 3), ([-90, 1, 2, 3, 4, 5, 6, 900], 3.5)]
)
def test_interquartile_mean_drops_the_outer_quarters(values, expected):
    assert (
        statistics.bootstrap(values, statistics.interquartile_mean).value == expected == stats.trim_mean(values, 0.25)
    )


def test_bootstrap_of_coin_flips_gives_the_binomial_quantiles():
    assert statistics.bootstrap([0, 1] * 10) == pytest.approx((0.5, *stats.binom.ppf([0.025, 0.975], 20, 0.5) / 20))


def test_bootstrap_of_the_interquartile_mean_agrees_with_scipy():
    values = np.random.default_rng(1).exponential(size=40)
    theirs = stats.bootstrap([values], lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=0)
    ours = statistics.bootstrap(values, statistics.interquartile_mean)
    assert ours[1:] == pytest.approx(tuple(theirs.confidence_interval), abs=0.02)


def test_pooled_share_agrees_with_scipy_drawing_every_sample_apart():
    def share(a, base_a, b, base_b, axis):
        shares = a / base_a.mean(axis, keepdims=True), b / base_b.mean(axis, keepdims=True)
        return stats.trim_mean(np.concatenate(shares, axis), 0.25, axis)

    random = np.random.default_rng(1)
    samples = [random.normal(mean, mean / 5, 5) for mean in (8, 10, 900, 1000)]
    theirs = stats.bootstrap(samples, share, method="percentile", rng=0).confidence_interval
    assert statistics.pooled_share([samples[:2], samples[2:]]) == pytest.approx((share(*samples, 0), *theirs), abs=0.01)


def test_bootstrap_does_not_depend_on_the_order_of_seeds():
    values = np.random.default_rng(1).normal(size=9)
    assert statistics.bootstrap(values) == statistics.bootstrap(values[::-1])


def test_a_band_is_the_interval_at_each_point():
    flips = np.array([0.0, 1.0] * 10)
    assert statistics.band(np.stack([flips, 10 * flips - 5], 1)) == pytest.approx(np.array([[0.3, -2], [0.7, 2]]))


def test_one_seed_has_no_interval():
    for estimate in (statistics.bootstrap([3.0]), statistics.difference([5.0], [1.0, 2.0, 3.0])):
        assert estimate == pytest.approx((3, math.nan, math.nan), nan_ok=True)


def test_difference_matches_the_t_table():
    reach = 2.776445 * math.sqrt(2 / 3)  # 4 degrees of freedom
    assert statistics.difference([4, 5, 6], [1, 2, 3]) == pytest.approx((3, 3 - reach, 3 + reach))


def test_difference_of_unequal_groups_is_welchs():
    sides = [1.0, 9.0, 4.0], [3.0, 3.5, 2.0, 2.5, 4.0]
    expected = stats.ttest_ind(*sides, equal_var=False).confidence_interval()
    assert statistics.difference(*sides)[1:] == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("values", "dense", "margin", "expected"),
    [
        ([97, 98, 99], [99, 100, 101], 0.05, Verdict.NO_DROP),
        ([97, 98, 99], [99, 100, 101], 0.01, Verdict.UNDECIDED),
        ([89, 90, 91], [99, 100, 101], 0.05, Verdict.DROP),
        ([60, 100, 140], [99, 100, 101], 0.05, Verdict.UNDECIDED),
        ([-103, -102, -101], [-101, -100, -99], 0.05, Verdict.NO_DROP),
        ([-111, -110, -109], [-101, -100, -99], 0.05, Verdict.DROP),
        ([500, 500, 500], [500, 500, 500], 0, Verdict.NO_DROP),
        ([200, 200], [99, 100, 101], 0.05, Verdict.UNDECIDED),
        ([1, 2, 3], [100, 100], 0.05, Verdict.UNDECIDED),
    ],
)
def test_verdict_follows_the_stated_rule(values, dense, margin, expected):
    assert statistics.verdict(values, dense, margin) == expected


@pytest.mark.parametrize(("dense", "seeds", "spread"), [(100, 3, 10), (-100, 3, 10), (100, 3, 30), (100, 10, 3)])
def test_a_group_at_the_margin_seldom_gets_either_verdict(dense, seeds, spread):
    random, trials = np.random.default_rng(0), 2000
    pairs = random.normal([[dense - 5], [dense]], [[spread], [10]], (trials, 2, seeds))
    verdicts = [statistics.verdict(*pair) for pair in pairs]
    for wrong in (Verdict.NO_DROP, Verdict.DROP):
        assert 0.01 < verdicts.count(wrong) / trials < 0.04
