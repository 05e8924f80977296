"""A site's own thresholds, and how the old and the new ones do on its cases."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mmga.training.thresholds.derive import (
    B_SPECIFICITY,
    C_SENSITIVITY,
    allowed_errors,
    cases_needed,
    derive_thresholds,
    rank_auc,
    trace_curve,
)
from mmga.training.thresholds.intervals import effective_count
from mmga.training.thresholds.rates import Rate, share_rate
from mmga.training.thresholds.roc_plot import roc_svg
from mmga.weights.manifest import Curve, Thresholds

MIN_NORMAL = round(1 / (1 - B_SPECIFICITY))
MIN_ABNORMAL = round(1 / (1 - C_SENSITIVITY))
"""With fewer, one study is more than the whole share of errors that B or C allows."""


@dataclass(frozen=True)
class Share:
    count: int
    total: int
    value: float
    """It differs from their ratio where cases are weighted."""

    @classmethod
    def of(cls, hits: Sequence[bool], weights: Sequence[float]) -> Self:
        """Return the weighted share of the hits that are true."""
        return cls(sum(hits), len(hits), sum(itertools.compress(weights, hits)) / sum(weights))

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.count}/{self.total})"


@dataclass(frozen=True)
class Cases:
    """Study scores, by truth. A weight is how many studies one stands for, and with none each stands for itself.

    >>> str(Cases(normal=[0.1, 0.6], abnormal=[0.9]).specificity(0.5))
    '0.500 (1/2)'
    """

    normal: Sequence[float]
    abnormal: Sequence[float]
    normal_weights: Sequence[float] = ()
    abnormal_weights: Sequence[float] = ()
    patients: Sequence[int] | None = None
    """A label for each normal study, and then for each abnormal one."""

    def _weights(self) -> tuple[Sequence[float], Sequence[float]]:
        return self.normal_weights or [1] * len(self.normal), self.abnormal_weights or [1] * len(self.abnormal)

    def _columns(self) -> tuple[list[float], list[bool], list[float]]:
        truth = [False] * len(self.normal) + [True] * len(self.abnormal)
        return [*self.normal, *self.abnormal], truth, [*itertools.chain(*self._weights())]

    def thresholds(self, old: Thresholds | None = None) -> Thresholds:
        """Return A, B and C for these cases. A point that they cannot support is at least as cautious as in ``old``."""
        return derive_thresholds(*self._columns(), patients=self.patients, fallback=old)

    def curve(self, thresholds: Thresholds) -> Curve:
        """Return the ROC curve of these cases, with ``thresholds`` among its points."""
        scores, truth, weights = self._columns()
        return trace_curve(scores, truth, thresholds, "site data", weights)

    def sensitivity(self, threshold: float) -> Share:
        """Return the share of abnormal studies that score at or above ``threshold``."""
        _, weights = self._weights()
        return Share.of([score >= threshold for score in self.abnormal], weights)

    def specificity(self, threshold: float) -> Share:
        """Return the share of normal studies that score below ``threshold``."""
        weights, _ = self._weights()
        return Share.of([score < threshold for score in self.normal], weights)

    def rates(self, threshold: float) -> tuple[Rate, Rate]:
        """Return the sensitivity and the specificity at ``threshold``, with their intervals."""
        scores, abnormal, weights = map(np.array, self._columns())
        patients = np.array(self.patients or range(len(scores)))
        is_right = (scores >= threshold) == abnormal

        def rate(members: np.ndarray) -> Rate:
            return share_rate(is_right[members], weights[members], patients[members], heaviest=weights.max())

        return rate(abnormal), rate(~abnormal)

    def plot(self, thresholds: Thresholds) -> str:
        """Return the ROC curve as SVG, with ``thresholds`` marked."""
        return roc_svg(*self._columns(), {point: self.rates(at) for point, at in thresholds})

    def auc(self) -> float:
        """Return the area under the ROC curve."""
        return rank_auc(*self._columns())

    def prevalence(self) -> float:
        """Return the weighted share of abnormal studies."""
        _, truth, weights = self._columns()
        return Share.of(truth, weights).value

    def effective_counts(self) -> tuple[int, int]:
        """How many unweighted abnormal and normal studies would tell as much: (sum of weights)² / sum of squares."""
        normal_weights, abnormal_weights = self._weights()
        return int(effective_count(abnormal_weights) + 1e-6), int(effective_count(normal_weights) + 1e-6)

    def objection(self) -> str | None:
        """Return why thresholds from these cases would mean nothing, or None if they can be used."""
        abnormal, normal = self.effective_counts()
        if abnormal < MIN_ABNORMAL or normal < MIN_NORMAL:
            is_uneven = (abnormal, normal) != (len(self.abnormal), len(self.normal))
            worth = f"which once weighted are worth {abnormal} and {normal}, " if is_uneven else ""
            return (
                f"too few cases: {len(self.abnormal)} abnormal and {len(self.normal)} normal studies can be used, "
                f"{worth}and it takes at least {MIN_ABNORMAL} and {MIN_NORMAL}"
            )
        auc = self.auc()
        if auc <= 0.5:
            return f"abnormal studies score no higher than normal ones (AUC {auc:.3f}): check that 1 means a lesion"
        return None

    def missed_targets(self, thresholds: Thresholds) -> Iterator[str]:
        """Yield a sentence for each target that B or C misses. No threshold can part scores that are tied at 0 or 1."""
        if self.specificity(thresholds.B).value < B_SPECIFICITY - 1e-9:
            yield f"No threshold gives B its specificity of {B_SPECIFICITY}."
        if self.sensitivity(thresholds.C).value < C_SENSITIVITY - 1e-9:
            yield f"No threshold gives C its sensitivity of {C_SENSITIVITY}."

    def unsupported_targets(self) -> Iterator[str]:
        """Yield a sentence for B and for C if these cases are too few to show that it meets its target."""
        allowed = allowed_errors(*self._columns(), patients=self.patients)
        if allowed["B"] is None:
            yield (
                f"B's specificity of {B_SPECIFICITY} takes {cases_needed(B_SPECIFICITY)} normal patients to show, and "
                "these are worth fewer. So B allows no false flag here, and is not lowered."
            )
        if allowed["C"] is None:
            yield (
                f"C's sensitivity of {C_SENSITIVITY} takes {cases_needed(C_SENSITIVITY)} abnormal patients to show, "
                "and these are worth fewer. So C allows no miss here, and is not raised."
            )
