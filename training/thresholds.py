"""Operating points A, B and C from study scores and their truth."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mmga.weights.manifest import Thresholds

B_SPECIFICITY = 0.98
C_SENSITIVITY = 0.95


def derive_thresholds(scores: ArrayLike, abnormal: ArrayLike) -> Thresholds:
    """A is nearest the ROC curve's top-left corner; B and C meet their targets at the least cost to the other rate.

    Every threshold between two neighbouring scores does the same, so each point takes the middle of its interval.
    B is never below A, nor C above it.
    """
    scores, abnormal = np.asarray(scores, np.float64), np.asarray(abnormal, np.bool_)
    edges = np.unique([0, *scores, 1])
    middles = (edges[:-1] + edges[1:]) / 2
    sensitivity = 1 - np.searchsorted(np.sort(scores[abnormal]), middles) / abnormal.sum()
    specificity = np.searchsorted(np.sort(scores[~abnormal]), middles) / (~abnormal).sum()

    def middle_of_best(merit: NDArray[np.float64]) -> float:
        best = np.flatnonzero(np.isclose(merit, merit.max(), rtol=0, atol=1e-12))
        run = np.split(best, np.flatnonzero(np.diff(best) > 1) + 1)[0]
        return float(edges[run[0]] + edges[run[-1] + 1]) / 2

    a = middle_of_best(-np.hypot(1 - sensitivity, 1 - specificity))
    b = middle_of_best(np.where(specificity >= B_SPECIFICITY, 1 + sensitivity + specificity * 1e-9, specificity))
    c = middle_of_best(np.where(sensitivity >= C_SENSITIVITY, 1 + specificity + sensitivity * 1e-9, sensitivity))
    return Thresholds(A=a, B=max(a, b), C=min(a, c))
