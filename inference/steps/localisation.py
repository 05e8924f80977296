"""Step 4: from one side's boxes to the key slice, its box in source pixels, and its neighbours."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mmga.inference.data.findings import BoxedSlice, Lesion
from mmga.inference.data.geometry import Box, overlap
from mmga.inference.data.grid import at_edge_of_field
from mmga.inference.data.smoothing import moving_average, strongest_run
from mmga.inference.data.volume import Volume
from mmga.inference.segmentation.roi import RoiSegmentation, is_enclosed, largest_piece
from mmga.inference.steps.detectors import Boxes, SideDetections

_NEIGHBOURS = 2
_NO_BOX = 0.02
"""Below this mean confidence there is no lesion box. Only a very low threshold flags such a side: box its gland."""


def with_nodule(detections: SideDetections, segmentation: RoiSegmentation) -> SideDetections:
    """Give the detections with boxes added for a nodule that the U-Net outlines: it may be why the side is flagged.

    Those boxes weigh as much as all the detectors' together.
    """
    nodule = largest_piece(segmentation.lesion[0] > 0.5)
    if not (nodule.any() and is_enclosed(nodule)):
        return detections
    roi = segmentation.roi
    boxes = detections.lesion
    confidence = np.zeros_like(boxes.confidence)
    box_mm = boxes.box_mm.copy()
    for level, z_mm in enumerate(detections.z_mm):
        roi_level = int(np.abs(roi.z_mm - z_mm).argmin())
        xy_px = np.argwhere(nodule[roi_level])[:, ::-1]
        if len(xy_px):
            confidence[level] = segmentation.lesion[0, roi_level][nodule[roi_level]].mean()
            box_mm[level] = roi.grid.to_mm([xy_px.min(axis=0), xy_px.max(axis=0) + 1]).ravel()
    if not confidence.any():
        return detections
    joined = Boxes(np.hstack([boxes.confidence, confidence]), np.hstack([boxes.box_mm, box_mm]))
    return replace(detections, lesion=joined)


def localise(detections: SideDetections, volume: Volume) -> Lesion:
    """Give the lesion that one side's boxes point to. Its long axis is an estimate, until it is measured."""
    boxes = detections.lesion if detections.lesion.confidence.mean(axis=1).max() >= _NO_BOX else detections.either
    confidence = moving_average(boxes.confidence.mean(axis=1), 3)
    run = strongest_run(confidence, confidence.max() / 2, bridge=1)
    assert run is not None
    # Confidence is flat across a large mass, so its area finds the widest slice.
    level_boxes = [boxes.fused(slice(level, level + 1)) for level in range(run.start, run.stop)]
    areas = np.array([box.width * box.height for box in level_boxes])
    z_mm = float(np.average(detections.z_mm[run], weights=(confidence[run] * areas) ** 2 + 1e-12))

    key = volume.nearest_readable(z_mm)
    key_slice = volume.slices[key]
    level = _level_at(detections, volume.z_mm[key])
    box_mm = _box_at(boxes, level)
    long_axis_mm = max(box_mm.width, box_mm.height)

    def box_on(index: int) -> Box | None:
        at = _level_at(detections, volume.z_mm[index])
        box = _box_at(boxes, at)
        reached = confidence[at] >= confidence.max() / 3 and overlap(box, box_mm) > 0.1
        return volume.slices[index].plane.box_to_pixels(box) if reached else None

    above, below = neighbours(volume, key, long_axis_mm, box_on)
    cut_off = (
        run.start == 0 or run.stop == len(confidence) or at_edge_of_field(box_mm, detections.hu[level], detections.grid)
    )
    x, y = box_mm.centre
    return Lesion(
        key_slice=key_slice,
        box_px=key_slice.plane.box_to_pixels(box_mm),
        above=above,
        below=below,
        centre_mm=(x, y, key_slice.plane.z_at((x, y)) + z_mm - float(volume.z_mm[key])),
        long_axis_mm=None if cut_off else long_axis_mm,
    )


def neighbours(
    volume: Volume, key: int, long_axis_mm: float, box_on: Callable[[int], Box | None]
) -> tuple[tuple[BoxedSlice, ...], tuple[BoxedSlice, ...]]:
    """Those above and those below the key slice, each from the head down. A larger lesion spreads them wider."""
    step_mm = float(np.clip(long_axis_mm / 6, 2.5, 10))
    above = tuple(BoxedSlice(volume.slices[index], box_on(index)) for index in _walk(volume, key, step_mm))
    below = tuple(BoxedSlice(volume.slices[index], box_on(index)) for index in _walk(volume, key, -step_mm))
    return above[::-1], below


def _level_at(detections: SideDetections, z_mm: float) -> int:
    return int(np.abs(detections.z_mm - z_mm).argmin())


def _box_at(boxes: Boxes, level: int) -> Box:
    return boxes.fused(slice(max(level - 1, 0), level + 2))


def _walk(volume: Volume, key: int, step_mm: float) -> list[int]:
    """Readable slices about a step apart, going away from the key slice."""
    indices = []
    index = key
    for count in range(1, _NEIGHBOURS + 1):
        nearest = volume.index_at(volume.z_mm[key] + count * step_mm)
        index = max(nearest, index + 1) if step_mm > 0 else min(nearest, index - 1)  # Always at least one further.
        indices.append(index)
    return [index for index in indices if volume.is_readable(index)]
