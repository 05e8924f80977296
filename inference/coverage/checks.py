"""Was the gland seen, and seen whole? Nothing is called clear without a yes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from mmga.inference.coverage.levels import TRACE, gland_levels
from mmga.inference.data.grid import distance_to_blank_mm
from mmga.inference.data.study import Hole
from mmga.inference.data.volume import Volume
from mmga.inference.segmentation.roi import RoiSegmentation
from mmga.inference.steps.detectors import Boxes, SideDetections

NOT_IN_SCAN = "the gland was not found in the scan"
_INDISTINCT = "the gland could not be made out along its whole length"
_ROOM_MM = 5.0
"""The scan must go on this far past the gland on every side: the networks can miss its thin tips."""
_FIELD_ROOM_MM = 8.0
"""The same at the edge of the field of view, along which a limb can run unseen."""
_SHORTEST_MM = 15.0
_FAINT = 0.2
"""The U-Net's probability down to which tissue that touches its outline may be gland."""
_MASS_MM = 35.0


@dataclass(frozen=True)
class Coverage:
    found: bool
    """Enough of the gland or of a mass in its place was seen to flag."""
    whole_with_lesion: bool
    reason: str | None
    """Why it cannot be called clear. Only boxes of a normal gland count, so one that a mass hides never is."""
    seen_share: float | None = None
    """About how much of it lies in the scan. None where that is not known."""


class _Edge(NamedTuple):
    """Where the scan stops showing the patient."""

    room_mm: float
    """From the gland to there."""
    reason: str
    is_gap: bool = False


def not_found(detections: SideDetections | None, volume: Volume) -> Coverage:
    """Give the coverage of a side on which no gland was found. It names a gap in which the gland may lie."""
    for gap in volume.gaps():
        width_mm = gap.high_mm - gap.low_mm
        if detections:
            if gap.low_mm < detections.z_mm[-1] and gap.high_mm > detections.z_mm[0]:
                return Coverage(False, False, gap.reason)
        elif not width_mm:  # An unreadable slice.
            return Coverage(False, False, gap.reason)
        elif width_mm > _SHORTEST_MM:
            return Coverage(False, False, f"the gland may lie in a gap of {width_mm:.1f} mm between slices")
    if volume.holes:
        return Coverage(False, False, _in_hole(volume.holes[0]))
    return Coverage(False, False, NOT_IN_SCAN, seen_share=0.0)


def check_coverage(detections: SideDetections, segmentation: RoiSegmentation, volume: Volume) -> Coverage:
    """Give the coverage of a gland that was found.

    It is whole if it has room to the nearest edge of the scan. It can be called clear only if the detectors also
    followed a normal gland from end to end. The U-Net alone may outline another structure.
    """
    outline_mm = _outline_mm(segmentation)
    lesion_edge = _nearest_edge(detections.either, outline_mm, detections, volume)
    whole_with_lesion = lesion_edge.room_mm >= _ROOM_MM
    edge = (
        _nearest_edge(detections.normal, outline_mm, detections, volume)
        if gland_levels(detections.normal)
        else lesion_edge
    )
    if edge.room_mm < _ROOM_MM:
        seen_share = None if edge.is_gap else _in_tenths(segmentation.seen_share)
        return Coverage(True, whole_with_lesion, edge.reason, seen_share)
    if not _is_distinct(detections):
        return Coverage(True, whole_with_lesion, _INDISTINCT)
    return Coverage(True, whole_with_lesion, None, seen_share=1.0)


def _in_tenths(share: float | None) -> float | None:
    """The estimate is no finer than that. A gland that was found and is cut off is never wholly missed or seen."""
    return None if share is None else round(min(max(share, 0.1), 0.9), 1)


def _outline_mm(segmentation: RoiSegmentation) -> NDArray[np.float64]:
    """The (n, 3) x, y and height of the voxels of the U-Net's outline, with its faint fringe."""
    pieces, _ = ndimage.label(segmentation.gland.mean(axis=0) > _FAINT, np.ones((3, 3, 3)))
    levels, rows, columns = np.nonzero(np.isin(pieces, pieces[segmentation.outline][:1]))
    roi = segmentation.roi
    return np.column_stack([roi.grid.to_mm(np.column_stack([columns, rows]) + 0.5), roi.z_mm[levels]])


def _nearest_edge(boxes: Boxes, outline_mm: NDArray[np.float64], detections: SideDetections, volume: Volume) -> _Edge:
    """The edge that is nearest to the outline, or to what these boxes follow."""
    run = gland_levels(boxes)
    assert run is not None
    heights_mm = np.concatenate([detections.z_mm[run], outline_mm[:, 2]])
    low_mm = heights_mm.min()
    high_mm = heights_mm.max()
    edges = [
        _Edge(volume.z_mm[-1] - high_mm, "the gland is cut off by the top of the scan"),
        _Edge(low_mm - volume.z_mm[0], "the gland is cut off by the bottom of the scan"),
        *(_Edge(max(gap.low_mm - high_mm, low_mm - gap.high_mm), gap.reason, is_gap=True) for gap in volume.gaps()),
    ]
    # The outline is closer than a box, but a mass can outgrow the U-Net's view.
    rims_mm = _rims_mm(boxes, run, narrowest_mm=_MASS_MM if len(outline_mm) else 0)
    xy_mm = np.vstack([outline_mm[:, :2], *rims_mm])
    room_mm = distance_to_blank_mm(xy_mm, detections.hu, detections.grid)
    if volume.resliced:
        edges += _edges_of_reformat(xy_mm, (low_mm - _ROOM_MM, high_mm + _ROOM_MM), detections, volume)
    edges.append(_Edge(room_mm - (_FIELD_ROOM_MM - _ROOM_MM), "the gland is cut off by the field of view"))
    return min(edges, key=lambda edge: max(edge.room_mm, 0))


def _edges_of_reformat(
    xy_mm: NDArray[np.float64], ends_mm: tuple[float, float], detections: SideDetections, volume: Volume
) -> list[_Edge]:
    """A reformat may lack some images, and may be blank past a slanting end of the scan."""
    edges = []
    for z_mm, end in zip(ends_mm, ("bottom", "top"), strict=True):
        level = np.abs(detections.z_mm - z_mm).argmin()
        room_mm = distance_to_blank_mm(xy_mm, detections.hu[level][None], detections.grid)
        edges.append(_Edge(room_mm, f"the gland is cut off by the {end} or the side of the reformat"))
    planes = [volume.slices[volume.index_at(z_mm)].plane for z_mm in ends_mm]
    points_mm = np.vstack([plane.to_patient(plane.to_pixels(xy_mm)) for plane in planes])
    for hole in volume.holes:
        depths_mm = points_mm @ hole.normal
        room_mm = max(hole.low_mm - depths_mm.max(), depths_mm.min() - hole.high_mm)
        edges.append(_Edge(room_mm, _in_hole(hole), is_gap=True))
    return edges


def _in_hole(hole: Hole) -> str:
    return f"the reformat has a gap of {hole.high_mm - hole.low_mm:.1f} mm between its images"


def _rims_mm(boxes: Boxes, run: slice, *, narrowest_mm: float) -> list[NDArray[np.float64]]:
    """Points on the ellipse that fills each level's box, if that is at least so wide."""
    confident = [level for level in range(run.start, run.stop) if boxes.confidence[level].mean() >= TRACE]
    fused = [boxes.fused(slice(level, level + 1)) for level in confident]
    return [box.rim() for box in fused if max(box.width, box.height) >= narrowest_mm]


def _is_distinct(detections: SideDetections) -> bool:
    """The detectors followed a normal gland from one of its ends to the other."""
    boxes = detections.normal
    run = gland_levels(boxes)
    if run is None or run.start == 0 or run.stop == len(detections.z_mm):
        return False
    confident_levels = np.count_nonzero(boxes.confidence[run].mean(axis=1) >= TRACE)
    return bool(confident_levels * detections.grid.step_mm >= _SHORTEST_MM)
