import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from mmga.training.thresholds.rates import cases_for_width, share_rate


@given(st.integers(0, 60), st.integers(0, 60), st.floats(1, 9))
def test_equal_weights_give_the_exact_interval(hits, misses, weight):
    count = hits + misses
    rate = share_rate([True] * hits + [False] * misses, [weight] * count, range(count))
    expected = tuple(binomtest(hits, count).proportion_ci()) if count else (None, None)
    assert (rate.low, rate.high) == pytest.approx(expected, abs=1e-8)


def test_the_interval_holds_the_sensitivity_when_few_unflagged_studies_are_read():
    rng = np.random.default_rng(0)
    held = []
    for _ in range(300):
        flagged = rng.binomial(50, 0.8)
        seen_misses = rng.binomial(50 - flagged, 1 / 10)
        hits = np.arange(flagged + seen_misses) < flagged
        rate = share_rate(hits, np.where(hits, 1, 10), range(len(hits)), heaviest=10)
        held.append(rate.low <= 0.8 <= rate.high)
    assert np.mean(held) >= 0.95


def test_the_cases_that_are_asked_for_give_the_width():
    count = cases_for_width(share_rate([True] * 80 + [False] * 20, [1] * 100, range(100)), 0.1)
    interval = binomtest(round(0.8 * count), count).proportion_ci()
    assert interval.high - interval.low == pytest.approx(0.1, abs=0.004)
