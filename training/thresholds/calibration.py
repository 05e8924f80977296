"""A site's own thresholds, and how the old and the new ones do on its cases."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from mmga.training.thresholds.derive import B_SPECIFICITY, C_SENSITIVITY, derive_thresholds, rank_auc, trace_curve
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

    def _weights(self) -> tuple[Sequence[float], Sequence[float]]:
        return self.normal_weights or [1] * len(self.normal), self.abnormal_weights or [1] * len(self.abnormal)

    def _columns(self) -> tuple[list[float], list[bool], list[float]]:
        truth = [False] * len(self.normal) + [True] * len(self.abnormal)
        return [*self.normal, *self.abnormal], truth, [*itertools.chain(*self._weights())]

    def thresholds(self) -> Thresholds:
        return derive_thresholds(*self._columns())

    def curve(self) -> Curve:
        scores, truth, weights = self._columns()
        return trace_curve(scores, truth, "site data", weights)

    def sensitivity(self, threshold: float) -> Share:
        return Share.of([score >= threshold for score in self.abnormal], self._weights()[1])

    def specificity(self, threshold: float) -> Share:
        return Share.of([score < threshold for score in self.normal], self._weights()[0])

    def auc(self) -> float:
        return rank_auc(*self._columns())

    def prevalence(self) -> float:
        return Share.of(*self._columns()[1:]).value

    def effective_counts(self) -> tuple[int, int]:
        """How many unweighted abnormal and normal studies would tell as much: (sum of weights)² / sum of squares."""
        normal, abnormal = (
            int(sum(weights) ** 2 / sum(weight**2 for weight in weights) + 1e-6) if weights else 0
            for weights in self._weights()
        )
        return abnormal, normal

    def objection(self) -> str | None:
        """Why thresholds from these cases would mean nothing."""
        abnormal, normal = self.effective_counts()
        if abnormal < MIN_ABNORMAL or normal < MIN_NORMAL:
            uneven = (abnormal, normal) != (len(self.abnormal), len(self.normal))
            return (
                f"too few cases: {len(self.abnormal)} abnormal and {len(self.normal)} normal studies can be used, "
                + f"which once weighted are worth {abnormal} and {normal}, " * uneven
                + f"and it takes at least {MIN_ABNORMAL} and {MIN_NORMAL}"
            )
        if (auc := self.auc()) <= 0.5:
            return f"abnormal studies score no higher than normal ones (AUC {auc:.3f}): check that 1 means a lesion"
        return None

    def missed_targets(self, thresholds: Thresholds) -> Iterator[str]:
        """No threshold can part scores that are tied at 0 or 1."""
        if self.specificity(thresholds.B).value < B_SPECIFICITY - 1e-9:
            yield f"No threshold gives B its specificity of {B_SPECIFICITY}."
        if self.sensitivity(thresholds.C).value < C_SENSITIVITY - 1e-9:
            yield f"No threshold gives C its sensitivity of {C_SENSITIVITY}."
