"""Where to look for another lesion of the same gland, and whether what is outlined there is a separate one."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from mmga.inference.data.geometry import Box
from mmga.inference.measuring.outlines import LesionMask, LesionSeed
from mmga.inference.steps.detectors import SideDetections

SHORTEST_SECOND_MM = 8.0
LONGEST_SECOND_MM = 40.0
"""A second lesion has no score of its own. Under these limits it may be noise, and over them a neighbouring organ."""
FURTHEST_MM = 25.0
"""From its centre to the box around the main lesion. A gland reaches no further."""
LEAST_PIECE_ML = 0.15
LEAST_CONFIDENCE = 0.3
"""The detectors' mean, on one level."""
MOST_SHARED = 0.05
"""Of either outline. With more inside the other, they are two views of one lesion."""


def second_seeds(main: LesionMask, detections: SideDetections) -> Iterator[LesionSeed]:
    """Yield the U-Net's largest other piece, then the detectors' surest box away from the main lesion, where any."""
    roi = main.roi
    pieces, _ = ndimage.label(main.expectation > 0.5)
    voxels = np.bincount(pieces.ravel())
    voxels[[0, *np.unique(pieces[main.mask])]] = 0
    if voxels.max() * roi.voxel_ml >= LEAST_PIECE_ML:
        levels, rows, columns = np.nonzero(pieces == voxels.argmax())
        corners_mm = roi.grid.to_mm([(columns.min(), rows.min()), (columns.max() + 1, rows.max() + 1)])
        yield LesionSeed(roi.side, Box(*corners_mm.ravel().tolist()), float(roi.z_mm[levels].mean()))

    low_mm, high_mm = main.bounds_mm
    confidence = detections.lesion.confidence.mean(axis=1)
    for level in np.argsort(-confidence)[: np.count_nonzero(confidence >= LEAST_CONFIDENCE)]:
        seed = LesionSeed(roi.side, detections.lesion.fused(slice(level, level + 1)), float(detections.z_mm[level]))
        centre_mm = np.array([*seed.box_mm.centre, seed.z_mm])
        distance_mm = np.linalg.norm(centre_mm - centre_mm.clip(low_mm, high_mm))
        if roi.grid.step_mm < distance_mm <= FURTHEST_MM and seed.size_mm <= LONGEST_SECOND_MM:
            yield seed
            return


def are_separate(one: LesionMask, other: LesionMask) -> bool:
    """Tell whether two outlines, each on its own ROI, are of different tissue."""
    return bool(max(_inside(one, other).mean(), _inside(other, one).mean()) <= MOST_SHARED)


def _inside(one: LesionMask, other: LesionMask) -> NDArray[np.bool_]:
    """For each voxel of one outline, whether it lies in the other."""
    levels, rows, columns = np.nonzero(one.mask)
    xy_mm = one.roi.grid.to_mm(np.column_stack([columns, rows]) + 0.5)
    grid = other.roi.grid
    x, y = ((xy_mm - grid.to_mm((0.5, 0.5))) / grid.pixel_mm).T
    z = (one.roi.z_mm[levels] - other.roi.z_mm[0]) / grid.step_mm
    return np.asarray(ndimage.map_coordinates(other.field, [z, y, x], order=1) > 0.5)
