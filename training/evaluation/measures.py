"""The figures of an evaluation, each with an interval from resampling the patients."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from mmga.inference.detectors import DETECTORS
from mmga.inference.findings import Side, Verdict
from mmga.training.evaluation.outcomes import Outcome, SideOutcome
from mmga.training.simulation.cases import Shown
from mmga.training.simulation.lesions import Kind
from mmga.weights.manifest import Thresholds

PREVALENCE = 0.05
"""Of nodules in adults, for predictive values. The cases themselves are half abnormal."""
VOTERS: dict[str, Callable[[NDArray[np.bool_]], NDArray[np.bool_]]] = {
    **{f"detector {i + 1}": lambda votes, i=i: votes[:, i] for i in range(DETECTORS)},
    "union": lambda votes: np.asarray(votes.any(axis=1)),
    "intersection": lambda votes: np.asarray(votes.all(axis=1)),
    "majority": lambda votes: votes.sum(axis=1) > DETECTORS / 2,
}
_SIZES_MM = ((10, 15), (15, 20), (20, 30), (30, 50), (50, 120))
_RESAMPLES = 400


@dataclass(frozen=True)
class Figure:
    value: float | None
    """None when no case bears on it."""
    count: int
    low: float | None = None
    high: float | None = None
    """The 95% interval."""


class Measures:
    """An abstention counts against sensitivity and specificity alike. Those are over glands wholly in the scan."""

    def __init__(self, outcomes: Sequence[Outcome], thresholds: Thresholds) -> None:
        self._all, self._thresholds = outcomes, thresholds
        self._covered = [outcome for outcome in outcomes if outcome.covered]
        self._sides = [(outcome, side) for outcome in outcomes for side in outcome.sides]
        self._whole = [(outcome, side) for outcome, side in self._sides if side.truth.shown is Shown.WHOLE]
        self._patients = sorted({outcome.patient for outcome in outcomes})
        shares = np.full(len(self._patients), 1 / len(self._patients))
        self._resamples = np.random.default_rng(0).multinomial(len(shares), shares, _RESAMPLES)

    def sections(self) -> dict[str, dict[str, Figure]]:
        return {
            "Scan AUC": self._aucs(),
            **{f"Point {name}": self._point(threshold) for name, threshold in self._thresholds},
            "Coverage, at point A": self._coverage(),
            "Localisation of lesions flagged at point A": self._localisation(),
            "Sensitivity at point A": self._sensitivities(),
            "Slices of interest": {
                "IoU with the glands' slices": self._figure((it, it.range_iou) for it in self._covered),
                "Left delta": self._figure((it, it.left_delta) for it in self._covered),
                "Right delta": self._figure((it, it.right_delta) for it in self._covered),
            },
        }

    def roc_scores(self) -> tuple[list[bool], dict[str, list[float]]]:
        """The covered scans' truth, and their scores by method. A vote's score is its number of slices, S."""
        scores = {"graph network": [outcome.score(self._thresholds.A) for outcome in self._covered]}
        for name in ("union", "intersection", "majority"):
            scores[f"{name} vote"] = [max(VOTERS[name](side.votes).sum() for side in it.sides) for it in self._covered]
        return [outcome.abnormal for outcome in self._covered], scores

    def counts(self) -> dict[str, dict[str, list[int]]]:
        """For each voter, on slices and on scans: true and false positives, false and true negatives."""

        def confusion(said: Sequence[bool], truth: Sequence[bool]) -> list[int]:
            return np.bincount(3 - 2 * np.array(said, int) - np.array(truth, int), minlength=4).tolist()  # type: ignore

        sides = [side for outcome in self._covered for side in outcome.sides]
        return {
            name: {
                "slices": confusion(
                    [said for side in sides for said in voter(side.votes)],
                    [truth for side in sides for truth in side.lesion_levels],
                ),
                "scans": confusion(
                    [any(voter(side.votes).any() for side in it.sides) for it in self._covered],
                    [it.abnormal for it in self._covered],
                ),
            }
            for name, voter in VOTERS.items()
        }

    def _aucs(self) -> dict[str, Figure]:
        def auc(rows: NDArray[np.float64]) -> float:
            return float(roc_auc_score(rows[:, 0], rows[:, 1])) if np.ptp(rows[:, 0]) else np.nan

        truth, scores = self.roc_scores()
        figures = {
            name.capitalize(): self._figure(zip(self._covered, zip(truth, each, strict=True), strict=True), auc)
            for name, each in scores.items()
        }
        a = self._thresholds.A
        groups = {
            "spine protocols": [it for it in self._covered if it.spine],
            "abdominal protocols": [it for it in self._covered if not it.spine],
            "patients with people's masks": [it for it in self._covered if not it.model_labelled],
            "with the scans that miss part or all of a gland": self._all,
        }
        for name, group in groups.items():
            figures[f"Graph network, {name}"] = self._figure(((it, (it.abnormal, it.score(a))) for it in group), auc)
        rows = ((it, (it.abnormal, it.score(a) if it.abnormal or it.assessed(a) else 1)) for it in self._covered)
        figures["Graph network, with every not_assessed as the worst error"] = self._figure(rows, auc)
        return figures

    def _point(self, threshold: float) -> dict[str, Figure]:
        normal = [(it, {side.verdict(threshold) for side in it.sides}) for it in self._covered if not it.abnormal]
        figures = {
            "Sensitivity, on the correct side": self._flagged(threshold, lambda _, __: True),
            "Specificity": self._figure((it, verdicts == {Verdict.NOT_FLAGGED}) for it, verdicts in normal),
            "Normal scans flagged": self._figure((it, Verdict.FLAGGED in verdicts) for it, verdicts in normal),
        }
        rows = [(it, (it.abnormal, it.score(threshold) >= threshold)) for it in self._covered]
        for name, flagged in (("PPV", True), ("NPV", False)):
            figures[f"{name} at {PREVALENCE:.0%} prevalence"] = self._figure(rows, _predictive_value(flagged=flagged))
        return figures

    def _coverage(self) -> dict[str, Figure]:
        def share(verdict: Verdict, chosen: Callable[[SideOutcome], bool]) -> Figure:
            a = self._thresholds.A
            return self._figure((it, side.verdict(a) is verdict) for it, side in self._sides if chosen(side))

        def large(side: SideOutcome) -> bool:
            return bool(side.truth.lesion and side.truth.lesion.diameter_mm > 50)

        clear = Verdict.NOT_FLAGGED
        return {
            "Glands outside the scan called not_flagged": share(clear, lambda side: side.truth.share == 0),
            "Glands over a tenth cut off called not_flagged": share(clear, lambda side: 0 < side.truth.share < 0.9),
            "Glands up to a tenth cut off called not_flagged": share(clear, lambda side: 0.9 <= side.truth.share < 1),
            "Masses over 50 mm called not_flagged": share(clear, large),
            "Whole glands not_assessed": share(Verdict.NOT_ASSESSED, lambda side: side.truth.share == 1),
            "Normal glands flagged, when cut off or outside": share(
                Verdict.FLAGGED, lambda side: side.truth.share < 1 and not side.truth.lesion
            ),
        }

    def _localisation(self) -> dict[str, Figure]:
        figures = {}
        hits = [(it, side) for it, side in self._whole if side.verdict(self._thresholds.A) is Verdict.FLAGGED]
        for which in Side:
            own = [(it, side) for it, side in hits if side.side is which and side.box_iou is not None]
            figures[f"Mean box IoU, {which}"] = self._figure((it, side.box_iou) for it, side in own)
            figures[f"Median slice error, {which}"] = self._figure(
                ((it, side.slice_error) for it, side in own), np.median
            )
        return figures

    def _sensitivities(self) -> dict[str, Figure]:
        def group(side: SideOutcome) -> set[str]:
            if (lesion := side.truth.lesion) is None:
                return set()
            sizes = {f"{low} to {high} mm" for low, high in _SIZES_MM if low <= lesion.diameter_mm < high}
            return {lesion.kind.capitalize(), *(() if lesion.kind is Kind.HYPERPLASIA else sizes)}

        def of(name: str) -> Figure:
            return self._flagged(a, lambda _, side: name in group(side))

        a = self._thresholds.A
        kinds = [kind.capitalize() for kind in Kind if kind is not Kind.SHAM]
        figures = {name: of(name) for name in [f"{low} to {high} mm" for low, high in _SIZES_MM] + kinds}
        figures["Spine protocols"] = self._flagged(a, lambda outcome, _: outcome.spine)
        figures["Abdominal protocols"] = self._flagged(a, lambda outcome, _: not outcome.spine)
        return figures

    def _flagged(self, threshold: float, chosen: Callable[[Outcome, SideOutcome], bool]) -> Figure:
        lesions = ((it, side) for it, side in self._whole if side.truth.lesion and chosen(it, side))
        return self._figure((it, side.verdict(threshold) is Verdict.FLAGGED) for it, side in lesions)

    def _figure(
        self, rows: Iterable[tuple[Outcome, object]], statistic: Callable[[NDArray[np.float64]], float] = np.mean
    ) -> Figure:
        known = [(outcome, value) for outcome, value in rows if not np.isnan(np.array(value, float)).any()]
        values = np.array([value for _, value in known], np.float64)
        if not known or np.isnan(value := float(statistic(values))):
            return Figure(None, len(known))
        repeats = self._resamples[:, [self._patients.index(outcome.patient) for outcome, _ in known]]
        resampled = [statistic(values.repeat(each, axis=0)) for each in repeats if each.any()]
        low, high = np.nanpercentile(resampled, (2.5, 97.5)).tolist()
        return Figure(value, len(known), low, high)


def _predictive_value(*, flagged: bool) -> Callable[[NDArray[np.float64]], float]:
    def value(rows: NDArray[np.float64]) -> float:
        abnormal, same = rows[:, 0] == 1, rows[:, 1] == flagged
        if abnormal.all() or not abnormal.any() or not same.any():
            return np.nan
        ill, well = PREVALENCE * same[abnormal].mean(), (1 - PREVALENCE) * same[~abnormal].mean()
        return float((ill if flagged else well) / (ill + well))

    return value
