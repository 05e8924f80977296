"""What an outline's shape in three dimensions says: how tall it is, and whether it is a nodule at all."""

import numpy as np
from scipy import ndimage

from mmga.inference.data.geometry import Plane
from mmga.inference.measuring.outlines import LesionMask

THICKEST_LIMB_MM = 24.0
LIMB_SHARE = 0.47
"""Of its length. A thickened gland is still a sheet, and a nodule is more than half as thick as it is long."""
OVAL_FILL = 0.93
"""An outline that fills this much of its own ellipsoid is an oval nodule, however flat."""


def is_thickening(outline: LesionMask) -> bool:
    """Tell whether the outline follows a gland's limbs: it is thin, long, and no oval.

    Its thickness is that of the largest ball inside it. Its ellipsoid is the one with the same second moments.
    """
    grid = outline.roi.grid
    voxel_mm = np.array([grid.step_mm, grid.pixel_mm, grid.pixel_mm])
    points_mm = np.argwhere(outline.mask) * voxel_mm
    moments = np.cov(points_mm.T, bias=True) + np.diag(voxel_mm**2 / 12)
    diameters_mm = 2 * np.sqrt(5 * np.linalg.eigvalsh(moments))
    fill = len(points_mm) * voxel_mm.prod() / (np.pi / 6 * diameters_mm.prod())
    if fill >= OVAL_FILL:
        return False
    thickness_mm = 2 * ndimage.distance_transform_edt(outline.mask, voxel_mm).max()
    return bool(thickness_mm < min(THICKEST_LIMB_MM, LIMB_SHARE * diameters_mm.max()))


def craniocaudal_mm(outline: LesionMask, plane: Plane) -> float:
    """Give the extent along the patient's z of an outline that lies inside its ROI. ``plane`` is that of any slice."""
    roi = outline.roi
    levels, rows, columns = np.nonzero(outline.mask[1:] != outline.mask[:-1])
    below = outline.field[levels, rows, columns]
    above = outline.field[levels + 1, rows, columns]
    heights_mm = roi.z_mm[levels] + roi.grid.step_mm * (0.5 - below) / (above - below)
    xy_mm = roi.grid.to_mm(np.column_stack([columns, rows]) + 0.5)
    tilt_mm = plane.to_patient(plane.to_pixels(xy_mm))[:, 2]  # The levels of a tilted stack are not level.
    return float(np.ptp(heights_mm + tilt_mm))
