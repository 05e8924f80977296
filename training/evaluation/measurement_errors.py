"""Outlines, sizes, densities and contrast beside their truth."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from mmga.inference.data.findings import Lesion, Side, Verdict
from mmga.inference.measuring.axes import axes_of
from mmga.inference.measuring.contrast import judge_contrast
from mmga.inference.measuring.guideline import BENIGN
from mmga.inference.measuring.measure import SAMPLES, Measurer, measure_outline
from mmga.inference.measuring.outlines import LesionMask, LesionSeed
from mmga.inference.measuring.refinement import refine
from mmga.inference.pipeline import Examination
from mmga.inference.segmentation.roi import RoiSegmentation, largest_piece, segment
from mmga.training.data.body import GLAND, LESION, Body, Organ
from mmga.training.data.tissues import blur
from mmga.training.evaluation.outcomes import CaseResult, Dice, FlaggedLesion, SideOutcome, located
from mmga.training.simulation.cases import Case, Shown
from mmga.training.simulation.scanner import Scan

REFINE_EVERY = 13
"""Refinement takes longer than the rest of a case. This shares no factor with the cycles in which cases vary."""
_ADULT_YEARS = 60
_RIM_MM = (4.0, 2.5, 2.5)
"""Along z, y and x: what the true core leaves out."""


def with_measurements(
    outcome: CaseResult, case: Case, examination: Examination, measurer: Measurer, *, threshold: float, refining: bool
) -> CaseResult:
    """Give the outcome with its outlines and measurements set against the truth.

    That is done for the true lesions that are flagged at the threshold, and the normal whole glands that people
    outlined. With ``refining``, each outline is also refined.
    """
    detections = next(iter(examination.glands.values()), None)
    contrast = judge_contrast(examination.stack.contrast, detections.hu) if detections else None

    def measured_side(side: SideOutcome) -> SideOutcome:
        if side.truth.lesion and side.verdict(threshold) is Verdict.FLAGGED:
            lesion, measured = _lesion(case, examination, side.side, measurer, refining)
            return replace(located(side, case.scan, lesion), measured=measured)
        # The glands of a boxed study were outlined by a model.
        if side.truth.lesion or side.truth.shown is not Shown.WHOLE or outcome.model_labelled:
            return side
        scores = examination.scores.get(side.side)
        return replace(
            side, gland=_gland(case.scan, side.side, scores.segmentation if scores else None, measurer, refining)
        )

    return replace(outcome, sides=[measured_side(side) for side in outcome.sides], contrast=contrast)


def _gland(scan: Scan, side: Side, segmentation: RoiSegmentation | None, measurer: Measurer, refining: bool) -> Dice:
    """A gland that was not found scores 0."""
    served = _gland_outline(segmentation) if segmentation else None
    plain = _dice(served, scan, GLAND[side])
    if not (refining and served):
        return Dice(plain, plain if refining else None)
    sampled = _gland_outline(segment(served.roi, measurer.unet, measurer.runtime, samples=SAMPLES))
    return Dice(plain, _dice(sampled and refine(sampled), scan, GLAND[side]))


def _gland_outline(segmentation: RoiSegmentation) -> LesionMask | None:
    expectation = segmentation.gland.mean(axis=0)
    piece = largest_piece(expectation > 0.5)
    return LesionMask.of(segmentation.roi, expectation, expectation, piece) if piece.any() else None


def _lesion(
    case: Case, examination: Examination, side: Side, measurer: Measurer, refining: bool
) -> tuple[Lesion, FlaggedLesion]:
    """The lesion as it is reported: measuring moves its key slice and box."""
    finding = examination.sides[side]
    volume = examination.volume
    assert finding.lesion is not None
    outline = measurer.outline(LesionSeed.of(finding.lesion, side, volume), volume)
    stack = replace(examination.stack, age_years=_ADULT_YEARS)
    lesion = replace(finding.lesion, contrast=judge_contrast(stack.contrast, examination.glands[side].hu))
    lesion = measure_outline(lesion, outline, stack, volume, whole=finding.seen_whole, guideline=True)
    refined = _dice(outline and refine(outline), case.scan, LESION[side]) if refining else None
    long_axis_mm, mean_hu = _truth(case.scan.body, LESION[side])
    return lesion, FlaggedLesion(
        dice=Dice(_dice(outline, case.scan, LESION[side]), refined),
        true_long_axis_mm=long_axis_mm,
        true_hu=mean_hu,
        measurement=lesion.measurement,
        at_least_mm=lesion.at_least_mm,
        unmeasured=lesion.unmeasured,
        benign=bool(lesion.suggestion and lesion.suggestion.category in BENIGN),
    )


def _dice(outline: LesionMask | None, scan: Scan, organ: Organ) -> float:
    """On the voxels of the true mask."""
    if outline is None:
        return 0
    roi = outline.roi
    low, high = outline.bounds_mm
    centre_mm = (low + high) / 2
    reach_mm = (high - low) / 2 + roi.grid.step_mm
    centre_mm[2] += (centre_mm[1] - scan.centre_mm[1]) * scan.protocol.slope
    reach_mm[2] += reach_mm[1] * abs(scan.protocol.slope)
    near = scan.body.crop(scan.body.window(centre_mm, reach_mm))
    points_mm = np.indices(near.labels.shape).reshape(3, -1).T[:, ::-1] * near.spacing_mm + near.origin_mm
    x, y = ((points_mm[:, :2] - roi.grid.to_mm((0.5, 0.5))) / roi.grid.pixel_mm).T
    level = (scan.heights(points_mm) - roi.z_mm[0]) / roi.grid.step_mm
    drawn = ndimage.map_coordinates(outline.field, [level, y, x], order=1) > 0.5
    shared = np.count_nonzero(near.labels.ravel()[drawn] == organ.value)
    return float(2 * shared / max(int(drawn.sum() + np.count_nonzero(scan.body.labels == organ.value)), 1))


def _truth(body: Body, organ: Organ) -> tuple[float, float]:
    """The longest axial diameter of the mask, and the mean HU of its core, or of its deepest voxels if it has none."""
    points_mm = body.points_mm(organ)
    low = points_mm.min(axis=0)
    high = points_mm.max(axis=0)
    near = body.crop(body.window((low + high) / 2, (high - low) / 2 + 3))
    mask = near.labels == organ.value
    # Smoothed, or the corners of its pixels would lengthen it.
    fields = [level for level in blur(mask.astype(np.float32), 0.7) if level.max() > 0.5]
    long_axis_mm = max((axes_of(level, np.array(near.spacing_mm[:2])).long_mm for level in fields), default=0)
    depth = ndimage.distance_transform_edt(mask, np.divide(near.spacing_mm[::-1], _RIM_MM))
    return long_axis_mm, float(near.hu[depth > min(1, 0.7 * depth.max())].mean())
