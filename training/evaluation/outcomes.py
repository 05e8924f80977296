"""What the pipeline made of one case, beside its truth."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from mmga.inference.data.findings import Lesion, Side, Verdict, decide
from mmga.inference.data.geometry import Box, overlap
from mmga.inference.data.grid import window
from mmga.inference.data.measurements import Contrast, Measurement
from mmga.inference.pipeline import Examination
from mmga.inference.steps.detectors import DETECTORS
from mmga.training.data.body import LESION
from mmga.training.data.dataset import Source
from mmga.training.simulation.cases import Case, Extent, Shown, SideTruth
from mmga.training.simulation.imaging import box_around
from mmga.training.simulation.scanner import Scan, ScannedSlice
from mmga.weights.manifest import Scorer

_VOTE = 0.25
"""A detector votes for a slice with a lesion box of this confidence."""


@dataclass(frozen=True)
class Dice:
    plain: float
    refined: float | None
    """None on the cases on which refinement was not tried."""


@dataclass(frozen=True)
class FlaggedLesion:
    """A true lesion that was flagged."""

    dice: Dice
    """Of its outline, even one too uncertain to be reported. 0 if it has none."""
    true_long_axis_mm: float
    true_hu: float
    measurement: Measurement | None
    at_least_mm: float | None
    unmeasured: str | None
    benign: bool
    """The guideline would suggest so for an adult."""


@dataclass(frozen=True)
class SideOutcome:
    """What the pipeline made of one side, beside its truth."""

    side: Side
    truth: SideTruth
    score: float | None
    """None if no gland was found."""
    reason: str | None
    """None if it was seen whole."""
    votes: NDArray[np.bool_]
    """(levels, detectors)"""
    lesion_levels: NDArray[np.bool_]
    box_iou: float | None
    slice_error: int | None
    """From the key slice to the nearest slice of the lesion."""
    picture_png: bytes
    scores: dict[Scorer, float] = field(default_factory=dict)
    """Each scorer's own."""
    entropy_ml: float = 0
    doubtful: bool = False
    seen_share: float | None = None
    gland: Dice | None = None
    measured: FlaggedLesion | None = None

    def verdict(self, threshold: float, scorer: Scorer | None = None) -> Verdict:
        """Give the verdict at this threshold, by the served score or by one scorer alone."""
        return decide(self.score_by(scorer), clearable=self.reason is None and not self.doubtful, threshold=threshold)

    def score_by(self, scorer: Scorer | None) -> float | None:
        """Give that scorer's score, or with None the served one."""
        return self.scores.get(scorer) if scorer else self.score


@dataclass(frozen=True)
class CaseResult:
    """What the pipeline made of one case, beside its truth."""

    patient: str
    name: str
    model_labelled: bool
    spine: bool
    sides: list[SideOutcome]
    range_iou: float
    left_delta: float
    right_delta: float
    """How far the slices of interest reach past the glands, above and below, as shares of the scan."""
    as_scanned: bool = False
    enhanced: bool | None = None
    contrast: Contrast | None = None
    """As it was judged. ``enhanced`` is the truth."""
    untouched: bool = False
    extent: Extent = Extent.WHOLE
    false_conflict: bool = False
    """The anatomy was said to contradict the header, which is right."""
    conflict_found: bool | None = None
    """The same was said of a copy with a wrong header. None if that was not tried."""

    @property
    def abnormal(self) -> bool:
        return any(side.truth.lesion for side in self.sides)

    @property
    def covered(self) -> bool:
        return all(side.truth.shown is Shown.WHOLE for side in self.sides)

    def assessed(self, threshold: float) -> bool:
        """Tell whether both sides get a verdict at this threshold."""
        return all(side.verdict(threshold) is not Verdict.NOT_ASSESSED for side in self.sides)

    def score(self, threshold: float, scorer: Scorer | None = None) -> float:
        """The study's score as the node gives it, or 0 where it gives none."""
        assessed = (side for side in self.sides if side.verdict(threshold, scorer) is not Verdict.NOT_ASSESSED)
        return max((side.score_by(scorer) or 0 for side in assessed), default=0)


def compare(case: Case, examination: Examination, source: Source, number: int) -> CaseResult:
    """Set an examination against the case's truth.

    The examination must be at the threshold 0, so that every side that was found has its score and box.
    """
    z_mm = case.scan.z_mm

    def within(ranges: list[tuple[float, float]]) -> NDArray[np.intp]:
        low_mm = min((low for low, _ in ranges), default=np.inf)
        high_mm = max((high for _, high in ranges), default=-np.inf)
        return np.flatnonzero((z_mm >= low_mm) & (z_mm <= high_mm))

    true = within([truth.range_mm for truth in case.truth.values()])
    kept = within(list(examination.slices.range_mm.values()))
    iou = len(np.intersect1d(true, kept)) / max(len(np.union1d(true, kept)), 1)
    comparable = len(true) and len(kept)
    return CaseResult(
        patient=source.patient,
        name=f"{source.name}/{number}",
        model_labelled=not source.organs,
        spine=case.spine,
        sides=[_compare_side(case, examination, side) for side in Side],
        range_iou=iou,
        left_delta=(kept[-1] - true[-1]) / len(z_mm) if comparable else np.nan,
        right_delta=(true[0] - kept[0]) / len(z_mm) if comparable else np.nan,
        as_scanned=case.as_scanned,
        enhanced=case.enhanced,
        untouched=case.untouched,
        extent=case.extent,
        false_conflict=bool(examination.sides[Side.LEFT].orientation_conflict),
    )


def located(outcome: SideOutcome, scan: Scan, lesion: Lesion | None) -> SideOutcome:
    """With this lesion's key slice and box set against the truth."""
    return _located(outcome, scan, lesion, _true_boxes(scan, outcome.side, outcome.truth))


def _compare_side(case: Case, examination: Examination, side: Side) -> SideOutcome:
    scan = case.scan
    truth = case.truth[side]
    finding = examination.sides[side]
    detections = examination.detections.get(side)
    boxes = _true_boxes(scan, side, truth)
    reason = finding.orientation_conflict or examination.coverage[side].reason or finding.reason
    votes = detections.lesion.confidence >= _VOTE if detections else np.zeros((0, DETECTORS), np.bool_)
    lesion_levels = np.isin(
        [np.abs(scan.z_mm - z).argmin() for z in (detections.z_mm if detections else ())], list(boxes)
    )
    outcome = SideOutcome(side, truth, finding.score, reason, votes, lesion_levels, None, None, b"")
    outcome = replace(outcome, seen_share=examination.coverage[side].seen_share)
    if side in examination.scores:
        scores = examination.scores[side]
        outcome = replace(
            outcome,
            scores=scores.by_scorer,
            entropy_ml=scores.segmentation.entropy_ml,
            doubtful=scores.doubtful,
        )
    return _located(outcome, scan, finding.lesion, boxes)


def _true_boxes(scan: Scan, side: Side, truth: SideTruth) -> dict[int, Box]:
    """The lesion's box on each slice that shows it, by the slice's index."""
    if not truth.lesion:
        return {}
    near = np.flatnonzero((scan.z_mm > truth.range_mm[0] - 3) & (scan.z_mm < truth.range_mm[1] + 3))
    boxes = {}
    for index in near.tolist():
        box = box_around(ScannedSlice(scan, index).labels() == LESION[side].value)
        if box:
            boxes[index] = box
    return boxes


def _located(outcome: SideOutcome, scan: Scan, lesion: Lesion | None, boxes: dict[int, Box]) -> SideOutcome:
    if lesion and boxes:
        key = _index(lesion)
        nearest = min(boxes, key=lambda index: abs(index - key))
        box_iou = float(overlap(lesion.box_px, boxes[nearest]))
        outcome = replace(outcome, box_iou=box_iou, slice_error=abs(nearest - key))
    if boxes:
        shown = max(boxes, key=lambda index: boxes[index].width * boxes[index].height)
    else:
        shown = _index(lesion) if lesion else int(np.abs(scan.z_mm - np.mean(outcome.truth.range_mm)).argmin())
    thumbnail = _thumbnail(ScannedSlice(scan, shown), boxes.get(shown), lesion.box_px if lesion else None)
    return replace(outcome, picture_png=thumbnail)


def _index(lesion: Lesion) -> int:
    assert isinstance(lesion.key_slice, ScannedSlice)
    return lesion.key_slice.index


def _thumbnail(shown: ScannedSlice, truth: Box | None, found: Box | None) -> bytes:
    grey = (window(np.asarray(cv2.GaussianBlur(shown.hu(), (0, 0), 0.7), np.float32)) + 1) * 127
    thumbnail = cv2.cvtColor(grey.astype(np.uint8), cv2.COLOR_GRAY2BGR)
    for box, colour in ((truth, (230, 180, 60)), (found, (0, 160, 255))):
        if box:
            cv2.rectangle(thumbnail, (round(box.x0) - 1, round(box.y0) - 1), (round(box.x1), round(box.y1)), colour)
    return cv2.imencode(".png", thumbnail)[1].tobytes()
