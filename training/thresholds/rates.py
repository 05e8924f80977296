"""A share or an AUC with its 95% interval, for a sample of any size."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mmga.training.thresholds.derive import rank_auc
from mmga.training.thresholds.intervals import (
    auc_score_interval,
    design_effect,
    effective_count,
    exact_interval,
    resampled_weights,
    weighted_interval,
    widened,
)


@dataclass(frozen=True)
class Rate:
    """A figure from 0 to 1, and the count of cases behind it. The figure is None when those cannot give it."""

    value: float | None
    low: float | None
    high: float | None
    count: int

    def __str__(self) -> str:
        return "unknown" if self.value is None else f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


def share_rate(hits: ArrayLike, weights: ArrayLike, patients: ArrayLike, *, heaviest: float = 1) -> Rate:
    """Return the weighted share of ``hits`` that are true.

    The interval is the exact one, for as many cases as these are worth when some share a patient. ``heaviest`` is the
    most that a case which was not drawn could have weighed.

    >>> str(share_rate([True] * 19 + [False], [1] * 20, range(20)))
    '0.950 (0.751 to 0.999)'
    """
    hits = np.asarray(hits, np.bool_)
    if not len(hits):
        return Rate(None, None, None, 0)
    weights = np.asarray(weights, np.float64)
    heaviest = max(heaviest, weights.max())
    inflation = design_effect(hits, patients)
    low, high = weighted_interval(weights[hits], weights[~hits], heaviest=heaviest, inflation=inflation)
    return Rate(float(np.average(hits, weights=weights)), low, high, len(hits))


def auc_rate(scores: ArrayLike, abnormal: ArrayLike, weights: ArrayLike, patients: ArrayLike) -> Rate:
    """Return the AUC. Its interval comes from resampling patients, and is no narrower than that of the formula."""
    order = np.argsort(scores)  # Sorted once, the scores are quick to rank in each resample.
    scores, weights, patients = (np.asarray(column)[order] for column in (scores, weights, patients))
    abnormal = np.asarray(abnormal, np.bool_)[order]
    if abnormal.all() or not abnormal.any():
        return Rate(None, None, None, len(order))
    auc = rank_auc(scores, abnormal, weights)
    resamples = (times for times in resampled_weights(patients) if times[abnormal].any() and times[~abnormal].any())
    aucs = [rank_auc(scores, abnormal, times * weights) for times in resamples]
    counts = effective_count(weights[abnormal]), effective_count(weights[~abnormal])
    low, high = widened(aucs, auc_score_interval(auc, *counts))
    return Rate(auc, float(low), float(high), len(order))


def cases_for_width(rate: Rate, width: float) -> int:
    """Return about how many independent cases in all give an exact interval no wider than ``width``.

    The true rate is taken to be a little nearer to one half than ``rate``: a small sample with no error proves little.

    >>> cases_for_width(Rate(0.9, 0.68, 0.99, 20), 0.1)
    201
    """
    expected = ((rate.value or 0) * rate.count + 1) / (rate.count + 2)
    counts = np.unique(np.geomspace(1, 100_000, 1000).round())
    low, high = exact_interval(expected * counts, counts)
    return int(counts[np.argmax(high - low <= width)])
