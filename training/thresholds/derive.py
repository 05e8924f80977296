"""Operating points A, B and C from study scores and their truth, and the ROC curves that go with them."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc, expit, logit

from mmga.training.thresholds.intervals import (
    auc_score_interval,
    design_effect,
    effective_count,
    exact_interval,
    resampled_weights,
    widened,
)
from mmga.weights.manifest import Curve, Estimate, HeldOut, HeldOutPoint, Thresholds

B_SPECIFICITY = 0.98
C_SENSITIVITY = 0.95
CONFIDENCE = 0.8
"""How sure it must be that B, or C, meets its target on unseen cases."""
_LEAST_GAP_LOGITS = 0.5
_HARD_SHARE = 0.2
"""Errors are too few to show whether they gather in some patients, so the worst-scored fifth stands in for them."""

_Floats = NDArray[np.float64]
_Source = Literal["simulated lesions", "site data"]


def derive_thresholds(
    scores: ArrayLike,
    abnormal: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    patients: ArrayLike | None = None,
    fallback: Thresholds | None = None,
) -> Thresholds:
    """Return A, B and C from each case's score, whether it is abnormal, and how many cases it stands for.

    A is nearest the ROC curve's top-left corner. B and C make no more errors than :func:`allowed_errors` gives, at
    the least cost to the other rate. Every threshold between two neighbouring scores does the same, so each point
    takes the middle of its interval. B is at least half a logit above A, and C as far below it.

    ``patients`` has a label for each case. If the cases are too few to support B or C, that point makes no error on
    them, and is no less cautious than it is in ``fallback``.
    """
    allowed = allowed_errors(scores, abnormal, weights, patients=patients)
    scores, abnormal, weights = _arrays(scores, abnormal, weights)
    edges = np.unique([0, *scores, 1])
    sensitivity, specificity = _rates(scores, abnormal, weights, (edges[:-1] + edges[1:]) / 2)

    def middle_of_best(merit: _Floats) -> float:
        best = np.flatnonzero(np.isclose(merit, merit.max(), rtol=0, atol=1e-12))
        gaps = np.flatnonzero(np.diff(best) > 1) + 1
        first_run = np.split(best, gaps)[0]
        return float(edges[first_run[0]] + edges[first_run[-1] + 1]) / 2

    def meeting(rate: _Floats, other_rate: _Floats, errors: float | None) -> float:
        # A threshold that meets the target beats all that miss it. Then the other rate decides, and then this one.
        meets = rate >= 1 - (errors or 0) - 1e-9
        return middle_of_best(np.where(meets, 1 + other_rate + rate * 1e-9, rate))

    a = middle_of_best(-np.hypot(1 - sensitivity, 1 - specificity))
    b = max(meeting(specificity, sensitivity, allowed["B"]), float(expit(logit(a) + _LEAST_GAP_LOGITS)))
    c = min(meeting(sensitivity, specificity, allowed["C"]), float(expit(logit(a) - _LEAST_GAP_LOGITS)))
    if fallback and allowed["B"] is None:
        b = max(b, fallback.B)
    if fallback and allowed["C"] is None:
        c = min(c, fallback.C)
    return Thresholds(A=a, B=b, C=c)


def allowed_errors(
    scores: ArrayLike, abnormal: ArrayLike, weights: ArrayLike | None = None, *, patients: ArrayLike | None = None
) -> dict[str, float | None]:
    """Return the share of these normal cases that "B" may flag, and of the abnormal ones that "C" may miss.

    It is the most that leaves a chance of ``CONFIDENCE`` that the point meets its target on unseen cases, or None if
    even no error would not. Uneven weights, and cases that share a patient, make the sample count as a smaller one.
    """
    scores, abnormal, weights = _arrays(scores, abnormal, weights)
    patients = np.arange(len(scores)) if patients is None else np.asarray(patients)

    def allowed(members: NDArray[np.bool_], badness: _Floats, target: float) -> float | None:
        is_hard = badness[members] > np.quantile(badness[members], 1 - _HARD_SHARE)
        count = effective_count(weights[members]) / design_effect(is_hard, patients[members])
        return _tolerance_bound(count, target)

    return {"B": allowed(~abnormal, scores, B_SPECIFICITY), "C": allowed(abnormal, -scores, C_SENSITIVITY)}


def cases_needed(target: float) -> int:
    """Return the fewest independent cases that can support ``target``, if there is no error among them.

    >>> cases_needed(B_SPECIFICITY), cases_needed(C_SENSITIVITY)
    (80, 32)
    """
    return int(np.ceil(np.log(1 - CONFIDENCE) / np.log(target)))


def _tolerance_bound(count: float, target: float) -> float | None:
    """A threshold that leaves k errors in n cases has a true error rate of at most Beta(k + 1, n - k)."""
    errors = np.arange(0, count * (1 - target), 0.125)
    sure = errors[betainc(errors + 1, count - errors, 1 - target) >= CONFIDENCE]
    return float(sure[-1] / count) if len(sure) else None


def rank_auc(scores: ArrayLike, abnormal: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The chance that an abnormal case outscores a normal one, a tie counting half.

    scikit-learn's checks its input at a cost that tells in a bootstrap.
    """
    scores, abnormal, weights = _arrays(scores, abnormal, weights)
    below = _share_below(scores[~abnormal], weights[~abnormal], scores[abnormal], "left")
    up_to = _share_below(scores[~abnormal], weights[~abnormal], scores[abnormal], "right")
    return float(np.average(below + up_to, weights=weights[abnormal])) / 2


def trace_curve(
    scores: ArrayLike, abnormal: ArrayLike, thresholds: Thresholds, source: _Source, weights: ArrayLike | None = None
) -> Curve:
    """Return the ROC curve at every hundredth, and at ``thresholds``."""
    scores, abnormal, weights = _arrays(scores, abnormal, weights)
    at = _curve_thresholds(thresholds)
    sensitivity, specificity = _rates(scores, abnormal, weights, at)
    points = zip(at.tolist(), sensitivity.round(4).tolist(), specificity.round(4).tolist(), strict=True)
    return Curve(source=source, abnormal=int(abnormal.sum()), normal=int((~abnormal).sum()), points=tuple(points))


def held_out_curve(
    scores: ArrayLike, abnormal: ArrayLike, patients: ArrayLike, thresholds: Thresholds, source: _Source
) -> HeldOut:
    """Return the ROC curve at every hundredth and at ``thresholds``, and its AUC, with 95% intervals.

    ``patients`` has a label for each case. The intervals come from resampling the patients. That gives no width where
    there is no error, so each is widened to the interval that independent cases would have. Raises ValueError unless
    there are both normal and abnormal cases.
    """
    order = np.argsort(scores)  # Sorted once, the scores are quick to rank in each resample.
    scores, abnormal, ones = _arrays(np.asarray(scores)[order], np.asarray(abnormal)[order], None)
    abnormal_count = int(abnormal.sum())
    normal_count = len(scores) - abnormal_count
    if not (abnormal_count and normal_count):
        raise ValueError(f"a curve needs both classes, and has {abnormal_count} abnormal and {normal_count} normal")
    at = _curve_thresholds(thresholds)
    rates = []
    aucs = []
    for weights in resampled_weights(np.asarray(patients)[order]):
        if weights[abnormal].any() and weights[~abnormal].any():
            rates.append(_rates(scores, abnormal, weights, at))
            aucs.append(rank_auc(scores, abnormal, weights))
    sensitivity, specificity = _rates(scores, abnormal, ones, at)
    sensitivities = _estimates(sensitivity, [resampled for resampled, _ in rates], abnormal_count)
    specificities = _estimates(specificity, [resampled for _, resampled in rates], normal_count)
    auc = rank_auc(scores, abnormal)
    return HeldOut(
        source=source,
        patients=len(np.unique(patients)),
        abnormal=abnormal_count,
        normal=normal_count,
        auc=_estimate(auc, *widened(aucs, auc_score_interval(auc, abnormal_count, normal_count))),
        points=tuple(
            HeldOutPoint(threshold=threshold, sensitivity=sensitivities[index], specificity=specificities[index])
            for index, threshold in enumerate(at.tolist())
        ),
    )


def _estimates(rates: _Floats, resampled: list[_Floats], count: int) -> list[Estimate]:
    low, high = widened(resampled, exact_interval(np.rint(rates * count), count))
    return [_estimate(*figures) for figures in zip(rates, low, high, strict=True)]


def _estimate(*figures: ArrayLike) -> Estimate:
    value, low, high = np.asarray(figures, np.float64).round(4).tolist()
    return Estimate(value=value, low=low, high=high)


def _curve_thresholds(thresholds: Thresholds) -> _Floats:
    return np.unique([*np.arange(101) / 100, thresholds.A, thresholds.B, thresholds.C])


def _arrays(
    scores: ArrayLike, abnormal: ArrayLike, weights: ArrayLike | None
) -> tuple[_Floats, NDArray[np.bool_], _Floats]:
    """A weight is how many cases one stands for."""
    scores = np.asarray(scores, np.float64)
    weights = np.ones(len(scores)) if weights is None else np.asarray(weights, np.float64)
    return scores, np.asarray(abnormal, np.bool_), weights


def _share_below(scores: _Floats, weights: _Floats, at: _Floats, side: Literal["left", "right"] = "left") -> _Floats:
    order = np.argsort(scores, kind="stable")
    sums = np.concatenate([[0], weights[order].cumsum()])
    return np.asarray(sums[np.searchsorted(scores[order], at, side)] / sums[-1])


def _rates(scores: _Floats, abnormal: NDArray[np.bool_], weights: _Floats, at: _Floats) -> tuple[_Floats, _Floats]:
    """Sensitivity and specificity."""
    missed = _share_below(scores[abnormal], weights[abnormal], at)
    cleared = _share_below(scores[~abnormal], weights[~abnormal], at)
    return 1 - missed, cleared
