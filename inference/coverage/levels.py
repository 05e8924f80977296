"""On which levels the detectors see a gland, and where its middle is."""

from dataclasses import replace

import numpy as np

from mmga.inference.data.geometry import Point
from mmga.inference.data.smoothing import moving_average, strongest_run
from mmga.inference.steps.detectors import Boxes, SideDetections

TRACE = 0.3
"""The detectors' mean confidence at which a level may hold the gland."""
_CLEARLY = 0.4
"""Some level must reach this."""
_FEWEST_LEVELS = 3
_NODULE_MM = 50.0


def gland_levels(boxes: Boxes) -> slice | None:
    """Give the levels through which these boxes follow a gland, or None if they follow none."""
    confidence = boxes.confidence.mean(axis=1)
    run = strongest_run(confidence, TRACE)
    if run is None or run.stop - run.start < _FEWEST_LEVELS:
        return None
    return run if moving_average(confidence, 3)[run].max() >= _CLEARLY else None


def has_wide_mass(detections: SideDetections) -> bool:
    """Tell whether the detectors follow something wider than a nodule, which :func:`extent` may leave out."""
    return gland_levels(_of_width(detections.lesion, wide=True)) is not None


def extent(detections: SideDetections) -> tuple[Point, float]:
    """Give the middle and the width of a gland that was found, with any nodule.

    A wide box counts only if no gland is seen beside it: it may be a fatty liver, and draw the eye from the gland.
    """
    boxes = replace(detections, lesion=_of_width(detections.lesion, wide=False)).either
    if gland_levels(boxes) is None:
        boxes = detections.either
    run = gland_levels(boxes)
    assert run is not None
    weights = boxes.confidence[run]
    box_mm = boxes.box_mm[run]
    widths_mm = (box_mm[..., 2:] - box_mm[..., :2]).max(axis=2)
    x, y = np.average((box_mm[..., :2] + box_mm[..., 2:]) / 2, axis=(0, 1), weights=weights * widths_mm).tolist()
    z = float(np.average(detections.z_mm[run], weights=(weights * widths_mm).sum(axis=1)))
    widest_mm = np.average(widths_mm, axis=1, weights=weights + 1e-9)[weights.mean(axis=1) >= TRACE].max()
    return (x, y, z), float(widest_mm)


def _of_width(boxes: Boxes, *, wide: bool) -> Boxes:
    is_wide = (boxes.box_mm[..., 2:] - boxes.box_mm[..., :2]).max(axis=2) >= _NODULE_MM
    return replace(boxes, confidence=boxes.confidence * (is_wide == wide))
