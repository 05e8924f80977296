"""A site's own thresholds, and how the old and the new ones do on its cases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mmga.training.thresholds import B_SPECIFICITY, C_SENSITIVITY, derive_thresholds, rank_auc
from mmga.weights.manifest import Thresholds

MIN_NORMAL = round(1 / (1 - B_SPECIFICITY))
MIN_ABNORMAL = round(1 / (1 - C_SENSITIVITY))
"""With fewer, one study is more than the whole share of errors that B or C allows."""


@dataclass(frozen=True)
class Share:
    count: int
    total: int

    @property
    def value(self) -> float:
        return self.count / self.total

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.count}/{self.total})"


@dataclass(frozen=True)
class Cases:
    """Study scores, by truth.

    >>> str(Cases(normal=[0.1, 0.6], abnormal=[0.9]).specificity(0.5))
    '0.500 (1/2)'
    """

    normal: Sequence[float]
    abnormal: Sequence[float]

    def thresholds(self) -> Thresholds:
        truth = [False] * len(self.normal) + [True] * len(self.abnormal)
        return derive_thresholds([*self.normal, *self.abnormal], truth)

    def sensitivity(self, threshold: float) -> Share:
        return Share(sum(score >= threshold for score in self.abnormal), len(self.abnormal))

    def specificity(self, threshold: float) -> Share:
        return Share(sum(score < threshold for score in self.normal), len(self.normal))

    def auc(self) -> float:
        return rank_auc([*self.normal, *self.abnormal], [False] * len(self.normal) + [True] * len(self.abnormal))

    def objection(self) -> str | None:
        """Why thresholds from these cases would mean nothing."""
        if len(self.abnormal) < MIN_ABNORMAL or len(self.normal) < MIN_NORMAL:
            return (
                f"too few cases: {len(self.abnormal)} abnormal and {len(self.normal)} normal studies can be used, "
                f"and it takes at least {MIN_ABNORMAL} and {MIN_NORMAL}"
            )
        if (auc := self.auc()) <= 0.5:
            return f"abnormal studies score no higher than normal ones (AUC {auc:.3f}): check that 1 means a lesion"
        return None

    def missed_targets(self, thresholds: Thresholds) -> Iterator[str]:
        """No threshold can part scores that are tied at 0 or 1."""
        if self.specificity(thresholds.B).value < B_SPECIFICITY:
            yield f"No threshold gives B its specificity of {B_SPECIFICITY}."
        if self.sensitivity(thresholds.C).value < C_SENSITIVITY:
            yield f"No threshold gives C its sensitivity of {C_SENSITIVITY}."
