"""A figure with its interval, from resampling the patients."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mmga.training.evaluation.outcomes import CaseResult

_RESAMPLES = 400


@dataclass(frozen=True)
class Figure:
    """A statistic, and the count of cases behind it."""

    value: float | None
    """None when no case bears on it."""
    count: int
    low: float | None = None
    high: float | None = None
    """The 95% interval."""


class Resampler:
    """Draws the patients with replacement, the same way for every figure."""

    def __init__(self, outcomes: Sequence[CaseResult]) -> None:
        self._patients = {name: i for i, name in enumerate(sorted({outcome.patient for outcome in outcomes}))}
        shares = np.full(len(self._patients), 1 / len(self._patients))
        self._resamples = np.random.default_rng(0).multinomial(len(shares), shares, _RESAMPLES)

    def figure(
        self, rows: Iterable[tuple[CaseResult, object]], statistic: Callable[[NDArray[np.float64]], float] = np.mean
    ) -> Figure:
        """Give the ``statistic`` of the rows' values, with its interval. Values that are None or NaN are left out."""
        known = [(outcome, value) for outcome, value in rows if not np.isnan(np.array(value, float)).any()]
        values = np.array([value for _, value in known], np.float64)
        value = float(statistic(values)) if known else np.nan
        if np.isnan(value):
            return Figure(None, len(known))
        repeats = self._resamples[:, [self._patients[outcome.patient] for outcome, _ in known]]
        resampled = [statistic(values.repeat(each, axis=0)) for each in repeats if each.any()]
        low, high = np.nanpercentile(resampled, (2.5, 97.5)).tolist()
        return Figure(value, len(known), low, high)
