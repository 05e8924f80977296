"""How sure a figure is: 95% intervals, and what a sample is worth when its cases are not independent."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv

_Floats = NDArray[np.float64]
_RESAMPLES = 1000
_TAIL = 0.025
_Z = 1.96


def exact_interval(hits: ArrayLike, total: ArrayLike) -> tuple[_Floats, _Floats]:
    """Give the low and high ends of the Clopper-Pearson interval for ``hits`` out of ``total``.

    >>> [round(float(end), 3) for end in exact_interval(19, 20)]
    [0.751, 0.999]
    """
    hits = np.asarray(hits, np.float64)
    misses = np.asarray(total, np.float64) - hits
    low = np.where(hits > 0, betaincinv(hits, misses + 1, _TAIL), 0)
    high = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - _TAIL), 1)
    return low, high


def weighted_interval(hits: _Floats, misses: _Floats, *, heaviest: float, inflation: float) -> tuple[float, float]:
    """Give the interval for the share of hits, from the weight of each hit and each miss.

    Clopper-Pearson's low end is that of one more miss, and its high end that of one more hit. Here that case weighs
    ``heaviest``, and each sum has a gamma distribution whose variance is ``inflation`` times its own. With equal
    weights and no inflation, this is :func:`exact_interval`.
    """

    def low_end(ours: _Floats, others: _Floats) -> float:
        if not len(ours):
            return 0
        sums = np.array([ours.sum(), others.sum() + heaviest * inflation])
        variances = inflation * np.array([(ours**2).sum(), (others**2).sum() + heaviest**2 * inflation])
        share = betaincinv(*(sums**2 / variances), _TAIL)
        scaled = np.array([share, 1 - share]) * variances / sums
        return float(scaled[0] / scaled.sum())

    return low_end(hits, misses), 1 - low_end(misses, hits)


def auc_score_interval(auc: float, abnormal: float, normal: float) -> tuple[float, float]:
    """Give the AUCs that are within 1.96 of their own standard errors of ``auc``, for independent cases.

    The variance is Hanley and McNeil's, with the mean of the two counts in place of each. Unlike a resampled
    interval, this one has a width when the classes do not overlap.
    """
    candidates = np.union1d(np.linspace(0, 1, 10_001), [auc])
    rest = 1 - candidates
    shared = ((abnormal + normal) / 2 - 1) * (rest / (1 + rest) + candidates / (1 + candidates))
    variance = candidates * rest * (1 + shared) / (abnormal * normal)
    inside = candidates[(candidates - auc) ** 2 <= _Z**2 * variance]
    return max(0, float(inside[0]) - 1e-4), min(1, float(inside[-1]) + 1e-4)


def numbered(patients: Iterable[Hashable]) -> list[int]:
    """Give each case its patient as a number, the same for equal ones."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(patient, len(numbers)) for patient in patients]


def resampled_weights(patients: ArrayLike) -> Iterator[_Floats]:
    """Draw the patients with replacement many times, and yield how often each case was drawn. The draws are seeded."""
    names, patient_of_case = np.unique(patients, return_inverse=True)
    rng = np.random.default_rng(0)
    for _ in range(_RESAMPLES):
        times = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))
        yield times[patient_of_case].astype(np.float64)


def widened(resampled: ArrayLike, at_least: tuple[ArrayLike, ArrayLike]) -> tuple[_Floats, _Floats]:
    """Give the middle 95% of each column of ``resampled``, widened to take in the interval ``at_least``."""
    low, high = np.asarray(at_least, np.float64)
    if not np.size(resampled):
        return low, high
    resampled_low, resampled_high = np.quantile(np.asarray(resampled, np.float64), (_TAIL, 1 - _TAIL), axis=0)
    return np.minimum(low, resampled_low), np.maximum(high, resampled_high)


def effective_count(weights: ArrayLike) -> float:
    """Give how many unweighted cases would tell as much as these: (sum of weights)² / sum of squares."""
    weights = np.asarray(weights, np.float64)
    return float(weights.sum() ** 2 / (weights**2).sum()) if len(weights) else 0


def design_effect(values: ArrayLike, patients: ArrayLike) -> float:
    """Give how many times the variance of the mean of ``values`` grows because cases share patients.

    It is at least 1. If the values cannot tell, the cases of one patient count as one.
    """
    values = np.asarray(values, np.float64)
    names, patient_of_case, sizes = np.unique(patients, return_inverse=True, return_counts=True)
    all_alike = float((sizes**2).sum() / len(values))
    if len(names) == 1 or np.ptp(values) == 0:
        return all_alike
    residuals = values - values.mean()
    by_patient = (np.bincount(patient_of_case, residuals) ** 2).sum() * len(names) / (len(names) - 1)
    by_case = (residuals**2).sum() * len(values) / (len(values) - 1)
    return float(np.clip(by_patient / by_case, 1, all_alike))
