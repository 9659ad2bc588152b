"""Estimates over seeds, and the rule for "no reward drop". Every interval is two-sided."""

import math
import warnings
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

CONFIDENCE = 0.95
MARGIN = 0.05
MIN_SEEDS = 3
_RESAMPLES, _BAND_RESAMPLES = 5000, 1000
_TAILS = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2
Array = NDArray[np.float64]


class Estimate(NamedTuple):
    """What cannot be estimated is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


class Verdict(StrEnum):
    NO_DROP = "no drop"
    DROP = "drop"
    UNDECIDED = "too few seeds to tell"


def mean(values: Array) -> Array:
    """[…, seeds] → […]"""
    return values.mean(axis=-1)


def interquartile_mean(values: Array) -> Array:
    """[…, seeds] → […], without the lowest and the highest ⌊seeds / 4⌋."""
    return stats.trim_mean(values, 0.25, axis=-1)


def bootstrap(values: ArrayLike, statistic: Callable[[Array], Array] = mean) -> Estimate:
    """With a percentile interval, which depends on nothing but the values, not even on their order."""
    sample = np.sort(np.asarray(values, float))
    if len(sample) < 2:
        return Estimate(float(statistic(sample)))
    resamples = np.random.default_rng(0).choice(sample, (_RESAMPLES, len(sample)))
    low, high = np.quantile(statistic(resamples), _TAILS)
    return Estimate(float(statistic(sample)), float(low), float(high))


def pooled_share(tasks: Sequence[tuple[Array, Array]]) -> Estimate:
    """The IQM of all values, each divided by the mean of its task's baseline (Agarwal et al., 2021).

    The bootstrap draws each task's seeds apart, the baseline's too.
    """

    def pooled(draw: Callable[[Array], Array]) -> Array:
        shares = [draw(values) / draw(baseline).mean(axis=-1, keepdims=True) for values, baseline in tasks]
        return interquartile_mean(np.concatenate(shares, axis=-1))

    value, random = float(pooled(np.sort)), np.random.default_rng(0)
    if min(len(side) for task in tasks for side in task) < 2:
        return Estimate(value)
    resampled = pooled(lambda sample: random.choice(np.sort(sample), (_RESAMPLES, len(sample))))
    return Estimate(value, *map(float, np.quantile(resampled, _TAILS)))


def band(curves: Array) -> Array:
    """[seeds, points] → [2, points]: the bootstrap interval of the mean at each point."""
    seeds = len(curves)
    counts = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), _BAND_RESAMPLES)
    means = np.einsum("sp,rs->pr", curves, counts / seeds)  # not @, whose threads crawl beside a running sweep
    return np.quantile(means, _TAILS, axis=1)


def difference(values: ArrayLike, baseline: ArrayLike) -> Estimate:
    """Of the means, with Welch's t interval: a bootstrap over a few seeds is far too narrow to decide by."""
    sides = np.asarray(values, float), np.asarray(baseline, float)
    gap = float(sides[0].mean() - sides[1].mean())
    if min(map(len, sides)) < 2:
        return Estimate(gap)
    if not any(map(np.ptp, sides)):
        return Estimate(gap, gap, gap)
    with warnings.catch_warnings(action="ignore"):  # of a side whose seeds all score the same
        return Estimate(gap, *map(float, stats.ttest_ind(*sides, equal_var=False).confidence_interval(CONFIDENCE)))


def verdict(values: ArrayLike, baseline: ArrayLike, margin: float = MARGIN) -> Verdict:
    """On which side of −margin × |the baseline's mean| the whole interval of the difference lies."""
    if min(np.size(values), np.size(baseline)) < MIN_SEEDS:
        return Verdict.UNDECIDED
    gap, limit = difference(values, baseline), -margin * abs(np.asarray(baseline, float).mean())
    return Verdict.NO_DROP if gap.low >= limit else Verdict.DROP if gap.high < limit else Verdict.UNDECIDED
