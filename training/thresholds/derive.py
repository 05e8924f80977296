"""Operating points A, B and C from study scores and their truth."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mmga.weights.manifest import Curve, Thresholds

B_SPECIFICITY = 0.98
C_SENSITIVITY = 0.95
_Floats = NDArray[np.float64]


def rank_auc(scores: ArrayLike, abnormal: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The chance that an abnormal case outscores a normal one, a tie counting half.

    scikit-learn's checks its input at a cost that tells in a bootstrap.
    """
    scores, abnormal, weights = _arrays(scores, abnormal, weights)
    below = _share_below(scores[~abnormal], weights[~abnormal], scores[abnormal], "left")
    up_to = _share_below(scores[~abnormal], weights[~abnormal], scores[abnormal], "right")
    return float(np.average(below + up_to, weights=weights[abnormal])) / 2


def trace_curve(
    scores: ArrayLike,
    abnormal: ArrayLike,
    source: Literal["simulated lesions", "site data"],
    weights: ArrayLike | None = None,
) -> Curve:
    """The ROC curve at every hundredth, and at A, B and C."""
    scores, abnormal, weights = _arrays(scores, abnormal, weights)
    named = derive_thresholds(scores, abnormal, weights)
    at = np.unique([*np.arange(101) / 100, named.A, named.B, named.C])
    sensitivity, specificity = _rates(scores, abnormal, weights, at)
    points = zip(at.tolist(), sensitivity.round(4).tolist(), specificity.round(4).tolist(), strict=True)
    return Curve(source=source, abnormal=int(abnormal.sum()), normal=int((~abnormal).sum()), points=tuple(points))


def _arrays(
    scores: ArrayLike, abnormal: ArrayLike, weights: ArrayLike | None
) -> tuple[_Floats, NDArray[np.bool_], _Floats]:
    """A weight is how many cases one stands for."""
    scores = np.asarray(scores, np.float64)
    weights = np.ones(len(scores)) if weights is None else np.asarray(weights, np.float64)
    return scores, np.asarray(abnormal, np.bool_), weights


def _share_below(scores: _Floats, weights: _Floats, at: _Floats, side: Literal["left", "right"] = "left") -> _Floats:
    order = np.argsort(scores)
    sums = np.concatenate([[0], weights[order].cumsum()])
    return np.asarray(sums[np.searchsorted(scores[order], at, side)] / sums[-1])


def _rates(scores: _Floats, abnormal: NDArray[np.bool_], weights: _Floats, at: _Floats) -> tuple[_Floats, _Floats]:
    """Sensitivity and specificity."""
    missed = _share_below(scores[abnormal], weights[abnormal], at)
    cleared = _share_below(scores[~abnormal], weights[~abnormal], at)
    return 1 - missed, cleared


def derive_thresholds(scores: ArrayLike, abnormal: ArrayLike, weights: ArrayLike | None = None) -> Thresholds:
    """Return A, B and C from each case's score, whether it is abnormal, and how many cases it stands for.

    A is nearest the ROC curve's top-left corner; B and C meet their targets at the least cost to the other rate.
    Every threshold between two neighbouring scores does the same, so each point takes the middle of its interval.
    B is never below A, nor C above it.
    """
    scores, abnormal, weights = _arrays(scores, abnormal, weights)
    edges = np.unique([0, *scores, 1])
    sensitivity, specificity = _rates(scores, abnormal, weights, (edges[:-1] + edges[1:]) / 2)

    def middle_of_best(merit: NDArray[np.float64]) -> float:
        best = np.flatnonzero(np.isclose(merit, merit.max(), rtol=0, atol=1e-12))
        gaps = np.flatnonzero(np.diff(best) > 1) + 1
        first_run = np.split(best, gaps)[0]
        return float(edges[first_run[0]] + edges[first_run[-1] + 1]) / 2

    a = middle_of_best(-np.hypot(1 - sensitivity, 1 - specificity))
    # A threshold that meets the target beats all that miss it. Then the other rate decides, and ties go to this one.
    b = middle_of_best(np.where(specificity >= B_SPECIFICITY, 1 + sensitivity + specificity * 1e-9, specificity))
    c = middle_of_best(np.where(sensitivity >= C_SENSITIVITY, 1 + specificity + sensitivity * 1e-9, sensitivity))
    return Thresholds(A=a, B=max(a, b), C=min(a, c))
