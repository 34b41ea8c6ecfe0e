"""Intervals and power for paired differences, against SciPy's test and a simulation of it."""

import numpy as np
import pytest
from scipy import stats

from jaxrl.statistics import paired, runs


def rejected(mean, spread, count, level):
    draws = np.random.default_rng(0).normal(mean, spread, (40_000, count))
    return np.mean(stats.ttest_1samp(draws, 0, axis=1).pvalue < level)


@pytest.mark.parametrize("count", [2, 5, 30])
def test_the_interval_is_that_of_the_t_test(count):
    ours, theirs = np.random.default_rng(count).normal(size=(2, count))
    expected = stats.ttest_rel(ours, theirs).confidence_interval()
    assert paired.mean_interval(ours - theirs) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("count", "level"), [(2, 0.002), (3, 0.05), (5, 0.05 / 12), (40, 0.01)])
def test_the_detectable_effect_is_seen_four_times_in_five(count, level):
    gaps = np.random.default_rng(count).normal(0, 3, count)
    effect = paired.detectable_effect(gaps, level)
    assert rejected(effect, gaps.std(ddof=1), count, level) == pytest.approx(0.8, abs=0.01)


# The sizes that tables of power give for a paired t-test at 5%.
@pytest.mark.parametrize(("effect", "count"), [(0.2, 199), (0.5, 34), (-0.8, 15), (1, 10)])
def test_the_pairs_needed_are_those_of_the_tables(effect, count):
    assert paired.pairs_needed([effect - 1, effect, effect + 1], 0.05) == count


def test_the_pairs_needed_are_the_fewest_with_that_power():
    count = paired.pairs_needed([0.5, 1.5, 2.5], 0.002)
    assert rejected(1.5, 1, count - 1, 0.002) < 0.8 < rejected(1.5, 1, count, 0.002)


def test_differences_with_no_spread_or_no_mean():
    assert paired.mean_interval([1]) == (None, None)
    assert paired.detectable_effect([1], 0.05) is paired.detectable_effect([1, 1], 0.05) is None
    assert paired.pairs_needed([-1, 1], 0.05) is paired.pairs_needed([-1, 1.01], 0.05) is None
    assert paired.pairs_needed([1, 1 + 1e-9], 0.05) == 2
    count = paired.pairs_needed([1, 1], 0.05)
    assert runs.paired_p_value([1] * count) < 0.05 <= runs.paired_p_value([1] * (count - 1))
