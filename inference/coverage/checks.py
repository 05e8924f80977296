"""Was the gland seen, and seen whole? Nothing is called clear without a yes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from mmga.inference.data.geometry import NO_DATA_HU, Point
from mmga.inference.data.grid import at_edge_of_field
from mmga.inference.data.smoothing import moving_average, strongest_run
from mmga.inference.data.volume import Volume
from mmga.inference.segmentation.roi import Roi, RoiSegmentation, is_enclosed
from mmga.inference.steps.detectors import Boxes, SideDetections

NOT_IN_SCAN = "the gland was not found in the scan"
_INDISTINCT = "the gland could not be made out along its whole length"
_CUT_AT_TOP, _CUT_AT_BOTTOM, _CUT_BY_FIELD = (
    f"the gland is cut off by the {edge}" for edge in ("top of the scan", "bottom of the scan", "field of view")
)
_PLAIN_ML = (2.0, 15.0)
_TRACE, _CLEARLY = 0.3, 0.4
"""The detectors' mean confidence at which a level may hold the gland, and that some level must reach."""
_SHORTEST_MM = 15.0
_NODULE_MM = 50.0
_END_MARGIN_MM = 5.0
"""Past each end of the gland, the scan must go on this far: the detectors can miss its last, thin slices."""
_FAINT = 0.15
_FAINT_FIELD_MARGIN_MM = 8.0
"""A gland that an edge cuts has a faint outline that reaches the last slice, or comes within 5 mm of the blank."""


@dataclass(frozen=True)
class Coverage:
    found: bool
    """Enough of the gland or of a mass in its place was seen to flag."""
    whole_with_lesion: bool
    reason: str | None
    """Why it cannot be called clear. Only boxes of a normal gland count, so one that a mass hides never is."""
    distinct: bool = False
    """The detectors followed a normal gland from one of its ends to the other, however near an edge."""


def check_coverage(detections: SideDetections | None, volume: Volume) -> Coverage:
    if detections is None:
        return Coverage(False, False, _hiding_place(volume) or NOT_IN_SCAN)
    if gland_levels(either := detections.either) is None:
        return Coverage(False, False, _not_found(detections, volume))
    whole_with_lesion = _shortfall(either, detections, volume) in (None, _INDISTINCT)
    return Coverage(
        True,
        whole_with_lesion,
        _shortfall(detections.normal, detections, volume),
        _is_distinct(detections.normal, detections),
    )


def refine_coverage(
    coverage: Coverage, detections: SideDetections, segmentation: RoiSegmentation, volume: Volume
) -> Coverage:
    """The U-Net's outline can show that a gland runs into an edge, or that it only comes near one."""
    if not segmentation.outline.any():
        return coverage
    if coverage.reason in (None, _INDISTINCT) and (cut := _cut_off(segmentation, volume)):
        return Coverage(True, False, cut)
    if not coverage.distinct or coverage.reason not in (_CUT_AT_TOP, _CUT_AT_BOTTOM, _CUT_BY_FIELD):
        return coverage  # Alone, the U-Net can take another structure for a gland that lies outside the scan.
    faint = ndimage.binary_propagation(
        segmentation.outline, np.ones((3, 3, 3)), segmentation.gland.mean(axis=0) > _FAINT
    )
    settled = _has_room(segmentation, faint, volume) and _is_in_view(faint, segmentation.roi, detections)
    return replace(coverage, reason=None) if settled else coverage


def _cut_off(segmentation: RoiSegmentation, volume: Volume) -> str | None:
    outline, roi = segmentation.outline, segmentation.roi
    z_mm = roi.z_mm[outline.any(axis=(1, 2))]
    if z_mm[-1] >= volume.z_mm[-1]:
        return _CUT_AT_TOP
    if z_mm[0] <= volume.z_mm[0]:
        return _CUT_AT_BOTTOM
    if gap := _gap(volume, z_mm[0], z_mm[-1]):
        return gap
    at_blank = ndimage.binary_dilation(outline, np.ones((1, 5, 5))) & (roi.hu < NO_DATA_HU)
    return _CUT_BY_FIELD if at_blank.any() else None


def _has_room(segmentation: RoiSegmentation, outline: NDArray[np.bool_], volume: Volume) -> bool:
    """It is a gland of a usual size, and the scan goes on past both ends of the outline, with no gap."""
    z_mm = segmentation.roi.z_mm[outline.any(axis=(1, 2))]
    low_mm, high_mm = z_mm[0] - _END_MARGIN_MM, z_mm[-1] + _END_MARGIN_MM
    plain = _PLAIN_ML[0] <= (segmentation.sound_ml or 0) <= _PLAIN_ML[1] and np.ptp(z_mm) >= _SHORTEST_MM
    within = volume.z_mm[0] <= low_mm and high_mm <= volume.z_mm[-1] and not _gap(volume, low_mm, high_mm)
    return bool(plain and within)


def _is_in_view(outline: NDArray[np.bool_], roi: Roi, detections: SideDetections) -> bool:
    """All of it lies in the ROI, and in the detectors' region, away from that region's edge and from any blank."""
    z_mm, grid = roi.z_mm[outline.any(axis=(1, 2))], detections.grid
    if not is_enclosed(outline) or z_mm[0] < detections.z_mm[0] or z_mm[-1] > detections.z_mm[-1]:
        return False
    levels = (detections.z_mm >= z_mm[0]) & (detections.z_mm <= z_mm[-1])
    blank = np.pad((detections.hu[levels] < NO_DATA_HU).any(axis=0), 1, constant_values=True)
    xy_mm = roi.grid.to_mm(np.argwhere(outline.any(axis=0))[:, ::-1] + 0.5)
    column, row = ((xy_mm - grid.to_mm((-0.5, -0.5))) / grid.pixel_mm).T
    away_px = ndimage.map_coordinates(ndimage.distance_transform_edt(~blank), [row, column], order=1)
    return bool(away_px.min() * grid.pixel_mm >= _FAINT_FIELD_MARGIN_MM)


def extent(detections: SideDetections) -> tuple[Point, float]:
    """The middle and the width of a gland that was found, with any nodule.

    A wide box counts only if no gland is seen beside it: it may be a fatty liver, and draw the eye from the gland.
    """
    narrow = (detections.lesion.box_mm[..., 2:] - detections.lesion.box_mm[..., :2]).max(axis=2) < _NODULE_MM
    boxes = replace(
        detections, lesion=replace(detections.lesion, confidence=detections.lesion.confidence * narrow)
    ).either
    boxes = boxes if gland_levels(boxes) else detections.either
    run = gland_levels(boxes)
    assert run is not None
    weights, box_mm = boxes.confidence[run], boxes.box_mm[run]
    widths_mm = (box_mm[..., 2:] - box_mm[..., :2]).max(axis=2)
    x, y = np.average((box_mm[..., :2] + box_mm[..., 2:]) / 2, axis=(0, 1), weights=weights * widths_mm).tolist()
    z = float(np.average(detections.z_mm[run], weights=(weights * widths_mm).sum(axis=1)))
    widest_mm = np.average(widths_mm, axis=1, weights=weights + 1e-9)[weights.mean(axis=1) >= _TRACE].max()
    return (x, y, z), float(widest_mm)


def gland_levels(boxes: Boxes) -> slice | None:
    confidence = boxes.confidence.mean(axis=1)
    run = strongest_run(confidence, _TRACE)
    return run if run and run.stop - run.start >= 3 and moving_average(confidence, 3)[run].max() >= _CLEARLY else None


def _not_found(detections: SideDetections, volume: Volume) -> str:
    return _gap(volume, detections.z_mm[0], detections.z_mm[-1]) or NOT_IN_SCAN


def _shortfall(boxes: Boxes, detections: SideDetections, volume: Volume) -> str | None:
    """Why what these boxes follow was not seen whole."""
    if (run := gland_levels(boxes)) is None:
        return _not_found(detections, volume)
    confidence = boxes.confidence.mean(axis=1)
    low_mm, high_mm = detections.z_mm[run.start] - _END_MARGIN_MM, detections.z_mm[run.stop - 1] + _END_MARGIN_MM
    clear_levels = [i for i in range(run.start, run.stop) if confidence[i] >= _TRACE]
    if gap := _gap(volume, low_mm, high_mm):
        return gap
    if high_mm > volume.z_mm[-1] or _goes_on(detections, -1, volume.z_mm[-1] - high_mm):
        return _CUT_AT_TOP
    if low_mm < volume.z_mm[0] or _goes_on(detections, 0, low_mm - volume.z_mm[0]):
        return _CUT_AT_BOTTOM
    if any(at_edge_of_field(boxes.fused(slice(i, i + 1)), detections.hu[i], detections.grid) for i in clear_levels):
        return _CUT_BY_FIELD
    return None if _is_distinct(boxes, detections) else _INDISTINCT


def _is_distinct(boxes: Boxes, detections: SideDetections) -> bool:
    if (run := gland_levels(boxes)) is None or run.start == 0 or run.stop == len(detections.z_mm):
        return False
    return bool(
        np.count_nonzero(boxes.confidence[run].mean(axis=1) >= _TRACE) * detections.grid.step_mm >= _SHORTEST_MM
    )


def _goes_on(detections: SideDetections, end: int, room_mm: float) -> bool:
    """The slice classifier still sees the gland at an end of the scan, not far from where the detectors lost it."""
    return room_mm < 10 and bool(detections.level_probability[end] >= 0.3)


def _gap(volume: Volume, low_mm: float, high_mm: float) -> str | None:
    return next((gap.reason for gap in volume.gaps() if gap.low_mm < high_mm and gap.high_mm > low_mm), None)


def _hiding_place(volume: Volume) -> str | None:
    """What may be why no slice looked like the gland's: an unreadable one, or a gap with room for a gland."""
    for gap in volume.gaps():
        if not (width_mm := gap.high_mm - gap.low_mm):
            return gap.reason
        if width_mm > _SHORTEST_MM:
            return f"{NOT_IN_SCAN}, which has a gap of {width_mm:.1f} mm between slices"
    return None
