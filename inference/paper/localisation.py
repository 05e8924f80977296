"""Step 4: each side's best slice and mean box, and which side the scan's one score speaks of."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from mmga.inference.data.findings import BoxedSlice, Lesion, Side
from mmga.inference.data.geometry import Box
from mmga.inference.data.grid import at_edge_of_field
from mmga.inference.data.smoothing import moving_average
from mmga.inference.data.volume import Volume
from mmga.inference.paper.detectors import FOUND
from mmga.inference.paper.slices_of_interest import WINDOW
from mmga.inference.steps.detectors import SideDetections

_AROUND = 2
"""The paper's r: the slices that are shown on either side of the best."""


def share_out(score: float, detections: Mapping[Side, SideDetections]) -> dict[Side, float]:
    """The side with the better best slice takes the scan's score, and the other less, in the ratio of the two."""
    peaks = np.array([_smoothed(of_side).max() for of_side in detections.values()]) + 1e-12
    return dict(zip(detections, (score * (peaks / peaks.max())).tolist(), strict=True))


def localise(detections: SideDetections, volume: Volume) -> Lesion:
    """Give the lesion on the side's best slice, with the mean of the boxes found on the slices around it."""
    key = volume.nearest_readable(detections.z_mm[_smoothed(detections).argmax()])
    level = int(np.abs(detections.z_mm - volume.z_mm[key]).argmin())
    near = slice(max(level - WINDOW // 2, 0), level + WINDOW // 2 + 1)
    confidence = detections.lesion.confidence[near]
    # A low threshold can flag a side on which no box counts as found. Then its likeliest box is used.
    box_mm = Box(*detections.lesion.box_mm[near][confidence >= min(FOUND, confidence.max())].mean(axis=0).tolist())
    boxed_mm = detections.z_mm[(detections.lesion.confidence >= FOUND).any(axis=1)]

    def neighbours(indices: range) -> tuple[BoxedSlice, ...]:
        boxed_slices = []
        for index in filter(volume.is_readable, indices):
            neighbour = volume.slices[index]
            box_px = neighbour.plane.box_to_pixels(box_mm) if volume.z_mm[index] in boxed_mm else None
            boxed_slices.append(BoxedSlice(neighbour, box_px))
        return tuple(boxed_slices)

    plane = volume.slices[key].plane
    x, y = box_mm.centre
    cut_off = at_edge_of_field(box_mm, volume.nearest(detections.grid, volume.z_mm[[key]])[0], detections.grid)
    return Lesion(
        key_slice=volume.slices[key],
        box_px=plane.box_to_pixels(box_mm),
        above=neighbours(range(key + _AROUND, key, -1)),
        below=neighbours(range(key - 1, key - _AROUND - 1, -1)),
        centre_mm=(x, y, plane.z_at((x, y))),
        long_axis_mm=None if cut_off or key in (0, len(volume.slices) - 1) else max(box_mm.width, box_mm.height),
    )


def _smoothed(detections: SideDetections) -> NDArray[np.float64]:
    return moving_average(detections.lesion.confidence.mean(axis=1), WINDOW)
