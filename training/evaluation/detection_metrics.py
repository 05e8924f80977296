"""The figures of an evaluation, each with an interval from resampling the patients."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from mmga.inference.data.findings import Side, Verdict
from mmga.inference.steps.detectors import DETECTORS
from mmga.training.evaluation.bootstrap import Figure, Resampler
from mmga.training.evaluation.measurement_metrics import MeasuringFigures
from mmga.training.evaluation.outcomes import CaseResult, SideOutcome
from mmga.training.evaluation.protocol_metrics import protocol_sections
from mmga.training.simulation.cases import Shown
from mmga.training.simulation.lesions import Kind
from mmga.training.thresholds.derive import held_out_curve, rank_auc
from mmga.weights.manifest import HeldOut, Scorer, ScorerCalibration, Thresholds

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
_SPARE_MM = 10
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
        self._all = [outcome for outcome in outcomes if not outcome.untouched]
        self._measuring = MeasuringFigures([outcome for outcome in outcomes if not outcome.as_scanned], resampler)
        self._protocols = protocol_sections(outcomes, resampler, thresholds.A)
        self._thresholds = thresholds
        self._points_a = {name: calibration.thresholds.A for name, calibration in scorers.items()}
        self._covered = [outcome for outcome in self._all if outcome.covered]
        self._sides = [(outcome, side) for outcome in self._all for side in outcome.sides]
        self._whole = [(outcome, side) for outcome, side in self._sides if side.truth.shown is Shown.WHOLE]

    def sections(self) -> dict[str, dict[str, Figure]]:
        """Give every figure, by section title and name."""
        return {
            **({"Real scans as they are, with nothing simulated": self._real_scans()} if self._real else {}),
            **self._protocols,
            "Scan AUC": self._aucs(),
            **{f"Point {name}": self._point(threshold) for name, threshold in self._thresholds},
            **({"Each scorer alone, at its own point A": self._scorers()} if self._points_a else {}),
            "Coverage, at point A": self._coverage(),
            "Abstention, on whole glands below point A": self._abstention(),
            "Localisation of lesions flagged at point A": self._localisation(),
            "Sensitivity at point A": self._sensitivities(),
            **self._measuring.sections(),
            "Slices of interest": {
                "IoU with the glands' slices": self._figure((case, case.range_iou) for case in self._covered),
                "Left delta": self._figure((case, case.left_delta) for case in self._covered),
                "Right delta": self._figure((case, case.right_delta) for case in self._covered),
            },
        }

    def roc_scores(self) -> tuple[list[bool], dict[str, list[float]]]:
        """The covered scans' truth, and their scores by method. A vote's score is its number of slices, S."""
        scores = {SERVED: [outcome.score(self._thresholds.A) for outcome in self._covered]}
        for scorer, threshold in self._points_a.items():
            scores[SCORERS[scorer]] = [outcome.score(threshold, scorer) for outcome in self._covered]
        for name in ("union", "intersection", "majority"):
            votes = [max(VOTERS[name](side.votes).sum() for side in case.sides) for case in self._covered]
            scores[f"{name.capitalize()} vote"] = votes
        return [outcome.abnormal for outcome in self._covered], scores

    def held_out(self, scorer: Scorer | None, thresholds: Thresholds) -> HeldOut | None:
        """Give the curve of the served score or of one scorer, over the covered scans, if both kinds are there."""
        abnormal = [case.abnormal for case in self._covered]
        if len(set(abnormal)) < 2:
            return None
        scores = [case.score(0, scorer) for case in self._covered]
        return held_out_curve(
            scores, abnormal, [case.patient for case in self._covered], thresholds, "simulated lesions"
        )

    def risk_against_coverage(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """As the limit on entropy rises: the share of the candidates called clear, and the share of those that err."""
        surest_first = sorted((side for _, side in self._candidates()), key=lambda side: side.entropy_ml)
        missed = [bool(side.truth.lesion) for side in surest_first]
        cleared = np.arange(1.0, len(missed) + 1)
        return cleared / max(len(missed), 1), np.cumsum(missed) / cleared

    def counts(self) -> dict[str, dict[str, list[int]]]:
        """For each voter, on slices and on scans: true and false positives, false and true negatives."""

        def confusion(voted: Sequence[bool], truth: Sequence[bool]) -> list[int]:
            pairs = Counter(zip(map(bool, voted), map(bool, truth), strict=True))
            return [pairs[True, True], pairs[True, False], pairs[False, True], pairs[False, False]]

        sides = [side for outcome in self._covered for side in outcome.sides]
        return {
            name: {
                "slices": confusion(
                    [voted for side in sides for voted in voter(side.votes)],
                    [truth for side in sides for truth in side.lesion_levels],
                ),
                "scans": confusion(
                    [any(voter(side.votes).any() for side in case.sides) for case in self._covered],
                    [case.abnormal for case in self._covered],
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
        if SCORERS["mmga"] in scores:
            paired = zip(truth, scores[SCORERS["mmga"]], scores["Majority vote"], strict=True)
            figures["Graph network, gain over the majority vote"] = self._figure(
                zip(self._covered, paired, strict=True), lambda rows: _auc(rows[:, :2]) - _auc(rows[:, ::2])
            )
        point_a = self._thresholds.A
        groups = {
            "spine protocols": [case for case in self._covered if case.spine],
            "abdominal protocols": [case for case in self._covered if not case.spine],
            "patients with people's masks": [case for case in self._covered if not case.model_labelled],
            "with the scans that miss part or all of a gland": self._all,
        }
        for name, group in groups.items():
            figures[f"{SERVED}, {name}"] = self._figure(
                ((case, (case.abnormal, case.score(point_a))) for case in group), _auc
            )

        def at_worst(case: CaseResult) -> float:
            if case.assessed(point_a) or (case.abnormal and case.score(point_a) >= point_a):
                return case.score(point_a)
            return -1 if case.abnormal else 2

        rows = ((case, (case.abnormal, at_worst(case))) for case in self._covered)
        figures[f"{SERVED}, with every not_assessed as the worst error"] = self._figure(rows, _auc)
        return figures

    def _point(self, threshold: float) -> dict[str, Figure]:
        normal = [
            (case, {side.verdict(threshold) for side in case.sides}) for case in self._covered if not case.abnormal
        ]
        sensitivity, specificity = self._rates(self._whole, self._covered, threshold)
        figures = {
            "Sensitivity, on the correct side": sensitivity,
            "Specificity": specificity,
            "Normal scans flagged": self._figure((case, Verdict.FLAGGED in verdicts) for case, verdicts in normal),
        }
        rows = [(case, (case.abnormal, case.score(threshold) >= threshold)) for case in self._covered]
        for name, flagged in (("PPV", True), ("NPV", False)):
            figures[f"{name} at {PREVALENCE:.0%} prevalence"] = self._figure(rows, _predictive_value(flagged=flagged))
        return figures

    def _scorers(self) -> dict[str, Figure]:
        figures: dict[str, Figure] = {}
        for scorer, point_a in self._points_a.items():
            sensitivity, specificity = self._rates(self._whole, self._covered, point_a, scorer)
            figures |= {f"{SCORERS[scorer]}, sensitivity": sensitivity, f"{SCORERS[scorer]}, specificity": specificity}
        return figures

    def _real_scans(self) -> dict[str, Figure]:
        point_a = self._thresholds.A
        sides = [(case, side) for case in self._real for side in case.sides]
        sensitivity, specificity = self._rates(sides, self._real, point_a)
        return {
            "Scan AUC": self._figure(((case, (case.abnormal, case.score(point_a))) for case in self._real), _auc),
            "Sensitivity at point A, on the correct side": sensitivity,
            "Specificity at point A": specificity,
            "Mean box IoU": self._figure(
                (case, side.box_iou) for case, side in sides if side.verdict(point_a) is Verdict.FLAGGED
            ),
        }

    def _rates(
        self, sides: _Sides, scans: Sequence[CaseResult], threshold: float, scorer: Scorer | None = None
    ) -> tuple[Figure, Figure]:
        """Sensitivity over sides, and specificity over scans."""
        found = (
            (case, side.verdict(threshold, scorer) is Verdict.FLAGGED) for case, side in sides if side.truth.lesion
        )
        normal = (
            (case, {side.verdict(threshold, scorer) for side in case.sides}) for case in scans if not case.abnormal
        )
        return self._figure(found), self._figure((case, verdicts == {Verdict.NOT_FLAGGED}) for case, verdicts in normal)

    def _candidates(self) -> _Sides:
        """The sides that only an abstention can keep from being called clear."""
        point_a = self._thresholds.A
        return [
            (case, side)
            for case, side in self._whole
            if not side.reason and side.score is not None and side.score < point_a
        ]

    def _abstention(self) -> dict[str, Figure]:
        sides = self._candidates()
        return {
            "Coverage: the share called clear": self._figure((case, not side.doubtful) for case, side in sides),
            "Risk: those with a lesion": self._figure(
                (case, bool(side.truth.lesion)) for case, side in sides if not side.doubtful
            ),
            "Risk with no abstention": self._figure((case, bool(side.truth.lesion)) for case, side in sides),
        }

    def _coverage(self) -> dict[str, Figure]:
        def share(verdict: Verdict, chosen: Callable[[SideOutcome], bool]) -> Figure:
            point_a = self._thresholds.A
            return self._figure((case, side.verdict(point_a) is verdict) for case, side in self._sides if chosen(side))

        def large(side: SideOutcome) -> bool:
            return bool(side.truth.lesion and side.truth.lesion.diameter_mm > 50)

        clear = Verdict.NOT_FLAGGED
        return {
            "Glands outside the scan called not_flagged": share(clear, lambda side: side.truth.share == 0),
            "Glands over a tenth cut off called not_flagged": share(clear, lambda side: 0 < side.truth.share < 0.9),
            "Glands up to a tenth cut off called not_flagged": share(clear, lambda side: 0.9 <= side.truth.share < 1),
            "Masses over 50 mm called not_flagged": share(clear, large),
            "Whole glands not_assessed": share(Verdict.NOT_ASSESSED, lambda side: side.truth.share == 1),
            f"The same, if the scan goes on for {_SPARE_MM} mm past the gland": share(
                Verdict.NOT_ASSESSED, lambda side: side.truth.share == 1 and side.truth.room_mm >= _SPARE_MM
            ),
            "Normal glands flagged, when cut off or outside": share(
                Verdict.FLAGGED, lambda side: side.truth.share < 1 and not side.truth.lesion
            ),
        }

    def _localisation(self) -> dict[str, Figure]:
        figures = {}
        hits = [(case, side) for case, side in self._whole if side.verdict(self._thresholds.A) is Verdict.FLAGGED]
        for which in Side:
            own = [(case, side) for case, side in hits if side.side is which and side.box_iou is not None]
            figures[f"Mean box IoU, {which}"] = self._figure((case, side.box_iou) for case, side in own)
            figures[f"Median slice error, {which}"] = self._figure(
                ((case, side.slice_error) for case, side in own), np.median
            )
        return figures

    def _sensitivities(self) -> dict[str, Figure]:
        def group(side: SideOutcome) -> set[str]:
            lesion = side.truth.lesion
            if lesion is None:
                return set()
            sizes = {f"{low} to {high} mm" for low, high in _SIZES_MM if low <= lesion.diameter_mm < high}
            kind = {lesion.kind.capitalize()}
            return kind if lesion.kind is Kind.HYPERPLASIA else kind | sizes

        point_a = self._thresholds.A

        def sensitivity(name: str) -> Figure:
            return self._flagged(point_a, lambda _, side: name in group(side))

        kinds = [kind.capitalize() for kind in Kind if kind not in (Kind.SHAM, Kind.REAL)]
        sizes = [f"{low} to {high} mm" for low, high in _SIZES_MM]
        figures = {name: sensitivity(name) for name in sizes + kinds}
        figures["Spine protocols"] = self._flagged(point_a, lambda outcome, _: outcome.spine)
        figures["Abdominal protocols"] = self._flagged(point_a, lambda outcome, _: not outcome.spine)
        return figures

    def _flagged(self, threshold: float, chosen: Callable[[CaseResult, SideOutcome], bool]) -> Figure:
        lesions = ((case, side) for case, side in self._whole if side.truth.lesion and chosen(case, side))
        return self._figure((case, side.verdict(threshold) is Verdict.FLAGGED) for case, side in lesions)


def _auc(rows: NDArray[np.float64]) -> float:
    """Of (truth, score) rows: the chance that an abnormal case outranks a normal one."""
    abnormal = rows[:, 0] == 1
    return rank_auc(rows[:, 1], abnormal) if 0 < abnormal.sum() < len(rows) else np.nan


def _predictive_value(*, flagged: bool) -> Callable[[NDArray[np.float64]], float]:
    def value(rows: NDArray[np.float64]) -> float:
        abnormal = rows[:, 0] == 1
        same = rows[:, 1] == flagged
        if abnormal.all() or not abnormal.any() or not same.any():
            return np.nan
        ill = PREVALENCE * same[abnormal].mean()
        well = (1 - PREVALENCE) * same[~abnormal].mean()
        return float((ill if flagged else well) / (ill + well))

    return value
