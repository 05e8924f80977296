import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import binom, binomtest, norm

from mmga.training.thresholds.derive import allowed_errors, derive_thresholds, held_out_curve, rank_auc, trace_curve
from mmga.weights.manifest import Thresholds

OLD = Thresholds(A=0.339, B=0.817, C=0.125)


def test_separate_classes_give_the_middle_of_the_gap_and_distinct_points():
    thresholds = derive_thresholds([0.1, 0.2, 0.8, 0.9], [False, False, True, True])
    assert dict(thresholds) == pytest.approx({"A": 0.5, "B": expit(0.5), "C": expit(-0.5)})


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

    assert min(np.diff(logit([thresholds.C, thresholds.A, thresholds.B]))) > 0.499
    assert distance(thresholds.A) == pytest.approx(min(map(distance, scores)))
    assert (scores[~abnormal] < thresholds.B).mean() >= 0.98
    assert (scores[abnormal] >= thresholds.C).mean() >= 0.95


@given(st.integers(0, 2**32))
def test_a_weight_counts_as_that_many_cases(seed):
    rng = np.random.default_rng(seed)
    scores, abnormal, weights = rng.random(40).round(1), np.arange(40) % 3 == 0, rng.integers(1, 5, 40)
    repeated = scores.repeat(weights), abnormal.repeat(weights)

    assert derive_thresholds(scores, abnormal, weights).A == derive_thresholds(*repeated).A
    assert rank_auc(scores, abnormal, weights) == pytest.approx(rank_auc(*repeated))
    assert rank_auc([0.1, 0.5, 0.5, 0.9], [0, 0, 1, 1]) == 0.875


@pytest.mark.parametrize("count", [20, 31, 32, 79, 80, 150, 1000])
def test_the_errors_allowed_are_the_binomial_tolerance_bound(count):
    allowed = allowed_errors(np.linspace(0, 1, 2 * count), np.arange(2 * count) % 2)
    for point, target in (("B", 0.98), ("C", 0.95)):
        most = sum(binom.cdf(np.arange(count), count, 1 - target) <= 0.2) - 1
        assert (-1 if allowed[point] is None else int(allowed[point] * count + 1e-9)) == most


@pytest.mark.parametrize(("lesions", "keeps_old"), [(20, True), (32, False)])
def test_a_small_sample_makes_no_point_less_cautious(lesions, keeps_old):
    normal = lesions * 5 // 2
    new = derive_thresholds([0.02] * normal + [0.96] * lesions, [0] * normal + [1] * lesions, fallback=OLD)
    assert (new.B == OLD.B, new.C == OLD.C) == (keeps_old, keeps_old)


@pytest.mark.parametrize("shared", [0, 0.5])
def test_targets_hold_on_unseen_cases_about_four_times_in_five(shared):
    rng = np.random.default_rng(0)
    patients = np.arange(1200) // 16
    abnormal = np.arange(1200) % 2
    met = []
    for _ in range(200):
        noise = shared**0.5 * rng.normal(size=75)[patients] + (1 - shared) ** 0.5 * rng.normal(size=1200)
        new = derive_thresholds(expit(noise + abnormal), abnormal, patients=patients)
        met.append([norm.cdf(logit(new.B)) >= 0.98, norm.sf(logit(new.C) - 1) >= 0.95])
    assert all(0.74 < share < 0.95 for share in np.mean(met, axis=0))


def test_copies_of_a_patient_add_nothing():
    scores = np.linspace(0.1, 0.9, 40).repeat(30)
    assert allowed_errors(scores, scores > 0.5, patients=scores) == {"B": None, "C": None}
    assert None not in allowed_errors(scores, scores > 0.5).values()


def test_a_curve_has_the_given_thresholds():
    assert (0.339, 1, 0.5) in trace_curve([0.1, 0.4, 0.9], [0, 0, 1], OLD, "site data").points


def test_held_out_intervals_have_a_width_where_there_is_no_error():
    curve = held_out_curve([0.1] * 30 + [0.9] * 20, [0] * 30 + [1] * 20, range(50), OLD, "site data")
    (point,) = (point for point in curve.points if point.threshold == OLD.A)
    assert point.sensitivity.low == pytest.approx(binomtest(20, 20).proportion_ci().low, abs=1e-4)
    assert (curve.patients, curve.abnormal, curve.normal, curve.auc.value) == (50, 20, 30, 1)
    assert 0.85 < curve.auc.low < 0.99


def test_held_out_intervals_do_not_narrow_with_copies_of_a_patient():
    abnormal = np.arange(40) % 2
    scores = expit(np.random.default_rng(0).normal(abnormal))
    columns = [column.repeat(20) for column in (scores, abnormal)]
    copies = held_out_curve(*columns, np.arange(800) // 20, OLD, "simulated lesions")
    independent = held_out_curve(*columns, np.arange(800), OLD, "simulated lesions")
    assert copies.auc.value == independent.auc.value == round(rank_auc(scores, abnormal), 4)
    for wide, narrow in (
        (copies.auc, independent.auc),
        (copies.points[60].sensitivity, independent.points[60].sensitivity),
    ):
        assert wide.high - wide.low > 3 * (narrow.high - narrow.low)
