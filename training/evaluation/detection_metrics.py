"""The figures of an evaluation, each with an interval from resampling the patients."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from mmga.inference.data.findings import Side, Verdict
from mmga.inference.steps.detectors import DETECTORS
from mmga.training.evaluation.bootstrap import Figure, Resampler
from mmga.training.evaluation.measurement_metrics import MeasuringFigures
from mmga.training.evaluation.outcomes import CaseResult, SideOutcome
from mmga.training.simulation.cases import Shown
from mmga.training.simulation.lesions import Kind
from mmga.training.thresholds.derive import rank_auc
from mmga.weights.manifest import Scorer, ScorerCalibration, Thresholds

PREVALENCE = 0.05
"""Of nodules in adults, for predictive values. The cases themselves are half abnormal."""
VOTERS: dict[str, Callable[[NDArray[np.bool_]], NDArray[np.bool_]]] = {
    **{f"detector {i + 1}": lambda votes, i=i: votes[:, i] for i in range(DETECTORS)},
    "union": lambda votes: np.asarray(votes.any(axis=1)),
    "intersection": lambda votes: np.asarray(votes.all(axis=1)),
    "majority": lambda votes: votes.sum(axis=1) > DETECTORS / 2,
}
_Sides = Sequence[tuple[CaseResult, SideOutcome]]
_SIZES_MM = ((10, 15), (15, 20), (20, 30), (30, 50), (50, 120))
SERVED = "Served score"
SCORERS: dict[Scorer, str] = {"mmga": "Graph network", "fusion": "Embedding fusion", "forest": "Forest and histogram"}


class Measures:
    """An abstention counts against sensitivity and specificity alike. Those are over glands wholly in the scan."""

    def __init__(
        self, outcomes: Sequence[CaseResult], thresholds: Thresholds, scorers: Mapping[Scorer, ScorerCalibration]
    ) -> None:
        resampler = Resampler(outcomes)
        self._figure = resampler.figure
        self._real = [outcome for outcome in outcomes if outcome.as_scanned]
        self._all = outcomes = [outcome for outcome in outcomes if not outcome.as_scanned]
        self._measuring = MeasuringFigures(outcomes, resampler)
        self._thresholds = thresholds
        self._points_a = {name: tuning.thresholds.A for name, tuning in scorers.items()}
        self._covered = [outcome for outcome in outcomes if outcome.covered]
        self._sides = [(outcome, side) for outcome in outcomes for side in outcome.sides]
        self._whole = [(outcome, side) for outcome, side in self._sides if side.truth.shown is Shown.WHOLE]

    def sections(self) -> dict[str, dict[str, Figure]]:
        return {
            **({"Real scans as they are, with nothing simulated": self._real_scans()} if self._real else {}),
            "Scan AUC": self._aucs(),
            **{f"Point {name}": self._point(threshold) for name, threshold in self._thresholds},
            **({"Each scorer alone, at its own point A": self._scorers()} if self._points_a else {}),
            "Coverage, at point A": self._coverage(),
            "Abstention, on whole glands below point A": self._abstention(),
            "Localisation of lesions flagged at point A": self._localisation(),
            "Sensitivity at point A": self._sensitivities(),
            **self._measuring.sections(),
            "Slices of interest": {
                "IoU with the glands' slices": self._figure((it, it.range_iou) for it in self._covered),
                "Left delta": self._figure((it, it.left_delta) for it in self._covered),
                "Right delta": self._figure((it, it.right_delta) for it in self._covered),
            },
        }

    def roc_scores(self) -> tuple[list[bool], dict[str, list[float]]]:
        """The covered scans' truth, and their scores by method. A vote's score is its number of slices, S."""
        scores = {SERVED: [outcome.score(self._thresholds.A) for outcome in self._covered]}
        for scorer, threshold in self._points_a.items():
            scores[SCORERS[scorer]] = [outcome.score(threshold, scorer) for outcome in self._covered]
        for name in ("union", "intersection", "majority"):
            votes = [max(VOTERS[name](side.votes).sum() for side in it.sides) for it in self._covered]
            scores[f"{name.capitalize()} vote"] = votes
        return [outcome.abnormal for outcome in self._covered], scores

    def risk_against_coverage(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """As ever more doubt is allowed: the share of the candidates called clear, and the share of those that err."""
        missed = [
            bool(side.truth.lesion) for _, side in sorted(self._candidates(), key=lambda pair: pair[1].entropy_ml)
        ]
        cleared = np.arange(1.0, len(missed) + 1)
        return cleared / max(len(missed), 1), np.cumsum(missed) / cleared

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
        truth, scores = self.roc_scores()
        figures = {
            name: self._figure(zip(self._covered, zip(truth, each, strict=True), strict=True), _auc)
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
            figures[f"{SERVED}, {name}"] = self._figure(((it, (it.abnormal, it.score(a))) for it in group), _auc)

        def at_worst(it: CaseResult) -> float:
            if it.assessed(a) or (it.abnormal and it.score(a) >= a):
                return it.score(a)
            return -1 if it.abnormal else 2

        rows = ((it, (it.abnormal, at_worst(it))) for it in self._covered)
        figures[f"{SERVED}, with every not_assessed as the worst error"] = self._figure(rows, _auc)
        return figures

    def _point(self, threshold: float) -> dict[str, Figure]:
        normal = [(it, {side.verdict(threshold) for side in it.sides}) for it in self._covered if not it.abnormal]
        sensitivity, specificity = self._rates(self._whole, self._covered, threshold)
        figures = {
            "Sensitivity, on the correct side": sensitivity,
            "Specificity": specificity,
            "Normal scans flagged": self._figure((it, Verdict.FLAGGED in verdicts) for it, verdicts in normal),
        }
        rows = [(it, (it.abnormal, it.score(threshold) >= threshold)) for it in self._covered]
        for name, flagged in (("PPV", True), ("NPV", False)):
            figures[f"{name} at {PREVALENCE:.0%} prevalence"] = self._figure(rows, _predictive_value(flagged=flagged))
        return figures

    def _scorers(self) -> dict[str, Figure]:
        figures: dict[str, Figure] = {}
        for scorer, a in self._points_a.items():
            sensitivity, specificity = self._rates(self._whole, self._covered, a, scorer)
            figures |= {f"{SCORERS[scorer]}, sensitivity": sensitivity, f"{SCORERS[scorer]}, specificity": specificity}
        return figures

    def _real_scans(self) -> dict[str, Figure]:
        a, sides = self._thresholds.A, [(it, side) for it in self._real for side in it.sides]
        sensitivity, specificity = self._rates(sides, self._real, a)
        return {
            "Scan AUC": self._figure(((it, (it.abnormal, it.score(a))) for it in self._real), _auc),
            "Sensitivity at point A, on the correct side": sensitivity,
            "Specificity at point A": specificity,
            "Mean box IoU": self._figure(
                (it, side.box_iou) for it, side in sides if side.verdict(a) is Verdict.FLAGGED
            ),
        }

    def _rates(
        self, sides: _Sides, scans: Sequence[CaseResult], threshold: float, scorer: Scorer | None = None
    ) -> tuple[Figure, Figure]:
        """Sensitivity over sides, and specificity over scans."""
        found = ((it, side.verdict(threshold, scorer) is Verdict.FLAGGED) for it, side in sides if side.truth.lesion)
        normal = ((it, {side.verdict(threshold, scorer) for side in it.sides}) for it in scans if not it.abnormal)
        return self._figure(found), self._figure((it, verdicts == {Verdict.NOT_FLAGGED}) for it, verdicts in normal)

    def _candidates(self) -> _Sides:
        """The sides that only doubt can keep from being called clear."""
        a = self._thresholds.A
        return [(it, side) for it, side in self._whole if not side.reason and side.score is not None and side.score < a]

    def _abstention(self) -> dict[str, Figure]:
        sides = self._candidates()
        return {
            "Coverage: the share called clear": self._figure((it, not side.doubtful) for it, side in sides),
            "Risk: those with a lesion": self._figure(
                (it, bool(side.truth.lesion)) for it, side in sides if not side.doubtful
            ),
            "Risk with no abstention": self._figure((it, bool(side.truth.lesion)) for it, side in sides),
        }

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
        kinds = [kind.capitalize() for kind in Kind if kind not in (Kind.SHAM, Kind.REAL)]
        figures = {name: of(name) for name in [f"{low} to {high} mm" for low, high in _SIZES_MM] + kinds}
        figures["Spine protocols"] = self._flagged(a, lambda outcome, _: outcome.spine)
        figures["Abdominal protocols"] = self._flagged(a, lambda outcome, _: not outcome.spine)
        return figures

    def _flagged(self, threshold: float, chosen: Callable[[CaseResult, SideOutcome], bool]) -> Figure:
        lesions = ((it, side) for it, side in self._whole if side.truth.lesion and chosen(it, side))
        return self._figure((it, side.verdict(threshold) is Verdict.FLAGGED) for it, side in lesions)


def _auc(rows: NDArray[np.float64]) -> float:
    """Of (truth, score) rows: the chance that an abnormal case outranks a normal one."""
    abnormal = rows[:, 0] == 1
    return rank_auc(rows[:, 1], abnormal) if 0 < abnormal.sum() < len(rows) else np.nan


def _predictive_value(*, flagged: bool) -> Callable[[NDArray[np.float64]], float]:
    def value(rows: NDArray[np.float64]) -> float:
        abnormal, same = rows[:, 0] == 1, rows[:, 1] == flagged
        if abnormal.all() or not abnormal.any() or not same.any():
            return np.nan
        ill, well = PREVALENCE * same[abnormal].mean(), (1 - PREVALENCE) * same[~abnormal].mean()
        return float((ill if flagged else well) / (ill + well))

    return value
