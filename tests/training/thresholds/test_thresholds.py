import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmga.training.thresholds.derive import derive_thresholds, rank_auc


def test_separate_classes_give_the_middle_of_the_gap():
    thresholds = derive_thresholds([0.1, 0.2, 0.8, 0.9], [False, False, True, True])
    assert dict(thresholds) == pytest.approx({"A": 0.5, "B": 0.5, "C": 0.5})


def test_overlapping_classes():
    normal, abnormal = [0.1] * 8 + [0.3, 0.7], [0.2, 0.6] + [0.9] * 8
    thresholds = derive_thresholds(normal + abnormal, [False] * 10 + [True] * 10)
    assert dict(thresholds) == pytest.approx({"A": 0.45, "B": 0.8, "C": 0.15})


@given(st.integers(0, 2**32), st.floats(0, 3))
def test_each_point_meets_its_rule(seed, separation):
    rng = np.random.default_rng(seed)
    abnormal = np.arange(200) % 3 == 0
    scores = 1 / (1 + np.exp(-rng.normal(separation * abnormal)))
    thresholds = derive_thresholds(scores, abnormal)

    def distance(threshold):
        return np.hypot((scores[abnormal] < threshold).mean(), (scores[~abnormal] >= threshold).mean())

    assert thresholds.C <= thresholds.A <= thresholds.B
    assert distance(thresholds.A) == pytest.approx(min(map(distance, scores)))
    assert (scores[~abnormal] < thresholds.B).mean() >= 0.98
    assert (scores[abnormal] >= thresholds.C).mean() >= 0.95


@given(st.integers(0, 2**32))
def test_a_weight_counts_as_that_many_cases(seed):
    rng = np.random.default_rng(seed)
    scores, abnormal, weights = rng.random(40).round(1), np.arange(40) % 3 == 0, rng.integers(1, 5, 40)
    repeated = scores.repeat(weights), abnormal.repeat(weights)

    assert derive_thresholds(scores, abnormal, weights) == derive_thresholds(*repeated)
    assert rank_auc(scores, abnormal, weights) == pytest.approx(rank_auc(*repeated))
    assert rank_auc([0.1, 0.5, 0.5, 0.9], [0, 0, 1, 1]) == 0.875
