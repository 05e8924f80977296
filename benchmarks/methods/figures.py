"""What the experiments share: their arguments, and intervals from resampling the patients."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mmga.training.learning.workspace import Workspace
from mmga.training.thresholds.intervals import resampled_weights

Weights = NDArray[np.float64]
Statistic = Callable[[Weights], float]
"""A figure, from how often each case counts."""


def arguments() -> tuple[Path, Workspace]:
    """Give ``DATA`` and ``WORK``, the folders of a run of ``mmga train``."""
    _, data, work = sys.argv
    return Path(data), Workspace(Path(work))


def mean_of(values: ArrayLike) -> Statistic:
    return lambda weights: float(np.average(np.asarray(values), weights=weights))


def auc_of(abnormal: ArrayLike, scores: ArrayLike) -> Statistic:
    """With several rows of scores, this is the mean of their AUCs."""
    truth = np.asarray(abnormal, np.bool_)
    rows = np.atleast_2d(np.asarray(scores, np.float64))
    wins = (np.sign(rows[:, truth, None] - rows[:, None, ~truth]).mean(axis=0) + 1) / 2
    return lambda weights: float(weights[truth] @ wins @ weights[~truth] / weights[truth].sum() / weights[~truth].sum())


def gain(statistic: Statistic, over: Statistic) -> Statistic:
    return lambda weights: statistic(weights) - over(weights)


def with_interval(statistic: Statistic, patients: Sequence[str]) -> str:
    """Give the figure and its 95% interval, as text."""
    low, high = np.nanpercentile([statistic(weights) for weights in resampled_weights(patients)], (2.5, 97.5))
    return f"{statistic(np.ones(len(patients))):.3f} ({low:.3f} to {high:.3f})"
