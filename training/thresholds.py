"""Operating points A, B and C from study scores and their truth."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mmga.weights.manifest import Curve, Thresholds

B_SPECIFICITY = 0.98
C_SENSITIVITY = 0.95


def rank_auc(scores: ArrayLike, abnormal: ArrayLike) -> float:
    """The chance that an abnormal case outscores a normal one, a tie counting half.

    scikit-learn's checks its input at a cost that tells in a bootstrap.
    """
    scores, abnormal = np.asarray(scores, np.float64), np.asarray(abnormal, np.bool_)
    normal = np.sort(scores[~abnormal])
    below = np.searchsorted(normal, scores[abnormal], "left") + np.searchsorted(normal, scores[abnormal], "right")
    return float(below.mean()) / (2 * len(normal))


def trace_curve(scores: ArrayLike, abnormal: ArrayLike, source: Literal["simulated lesions", "site data"]) -> Curve:
    """The ROC curve at every hundredth, and at A, B and C."""
    scores, abnormal = np.asarray(scores, np.float64), np.asarray(abnormal, np.bool_)
    at = np.unique([*np.arange(101) / 100, *dict(derive_thresholds(scores, abnormal)).values()])
    points = zip(at.tolist(), *(rates.round(4).tolist() for rates in _rates(scores, abnormal, at)), strict=True)
    return Curve(source=source, abnormal=int(abnormal.sum()), normal=int((~abnormal).sum()), points=tuple(points))


def _rates(
    scores: NDArray[np.float64], abnormal: NDArray[np.bool_], thresholds: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Sensitivity and specificity."""
    missed, cleared = (
        np.searchsorted(np.sort(scores[each]), thresholds) / each.sum() for each in (abnormal, ~abnormal)
    )
    return 1 - missed, cleared


def derive_thresholds(scores: ArrayLike, abnormal: ArrayLike) -> Thresholds:
    """A is nearest the ROC curve's top-left corner; B and C meet their targets at the least cost to the other rate.

    Every threshold between two neighbouring scores does the same, so each point takes the middle of its interval.
    B is never below A, nor C above it.
    """
    scores, abnormal = np.asarray(scores, np.float64), np.asarray(abnormal, np.bool_)
    edges = np.unique([0, *scores, 1])
    sensitivity, specificity = _rates(scores, abnormal, (edges[:-1] + edges[1:]) / 2)

    def middle_of_best(merit: NDArray[np.float64]) -> float:
        best = np.flatnonzero(np.isclose(merit, merit.max(), rtol=0, atol=1e-12))
        run = np.split(best, np.flatnonzero(np.diff(best) > 1) + 1)[0]
        return float(edges[run[0]] + edges[run[-1] + 1]) / 2

    a = middle_of_best(-np.hypot(1 - sensitivity, 1 - specificity))
    b = middle_of_best(np.where(specificity >= B_SPECIFICITY, 1 + sensitivity + specificity * 1e-9, specificity))
    c = middle_of_best(np.where(sensitivity >= C_SENSITIVITY, 1 + specificity + sensitivity * 1e-9, sensitivity))
    return Thresholds(A=a, B=max(a, b), C=min(a, c))
