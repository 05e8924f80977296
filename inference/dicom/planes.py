"""The Image Plane module (PS3.3 C.7.6.2), checked."""

import math
from functools import lru_cache

import numpy as np

from mmga.inference.data.geometry import Plane, Point, unit_normal
from mmga.inference.dicom.limits import MAX_POSITION_MM, MAX_TILT_DEG, PIXEL_SPACING_RANGE_MM
from mmga.inference.dicom.tags import Tags

_COSINE_TOLERANCE = 0.02
_ROUNDING_DEG = 0.1


def read_normal(tags: Tags) -> Point:
    """Give the unit vector across the image: to the head, or else the left or the back. Raises :class:`InputError`."""
    normal = _normal(tags.numbers("ImageOrientationPatient", 6))
    if normal is None:
        raise tags.invalid("ImageOrientationPatient")
    return normal


def is_axial(normal: Point) -> bool:
    """Tell whether a plane with this normal is tilted by no more than the limit."""
    return normal[2] >= math.cos(math.radians(MAX_TILT_DEG + _ROUNDING_DEG))


def read_plane(tags: Tags, *, rows: int, columns: int) -> Plane:
    """Give an image's place in the patient. Raises :class:`InputError` for a missing or invalid value."""
    x, y, z = tags.numbers("ImagePositionPatient", 3)
    if max(abs(x), abs(y), abs(z)) > MAX_POSITION_MM:
        raise tags.invalid("ImagePositionPatient")
    spacing_mm = tags.numbers("PixelSpacing", 2)
    if min(spacing_mm) < PIXEL_SPACING_RANGE_MM[0] or max(spacing_mm) > PIXEL_SPACING_RANGE_MM[1]:
        raise tags.invalid("PixelSpacing")
    return Plane((x, y, z), *_steps_mm(tags.numbers("ImageOrientationPatient", 6), spacing_mm), rows, columns)


@lru_cache(maxsize=256)
def _normal(cosines: tuple[float, ...]) -> Point | None:
    if max(map(abs, cosines)) > 1 + _COSINE_TOLERANCE:
        return None
    axes = np.reshape(cosines, (2, 3))
    if not np.allclose(axes @ axes.T, np.eye(2), atol=_COSINE_TOLERANCE):
        return None
    return unit_normal(*axes)


@lru_cache(maxsize=256)
def _steps_mm(cosines: tuple[float, ...], spacing_mm: tuple[float, ...]) -> tuple[Point, Point]:
    """From one column to the next, and from one row to the next. Pixel Spacing gives the rows' first."""
    a, b, c, d, e, f = cosines
    column_mm = spacing_mm[1] / math.hypot(a, b, c)
    row_mm = spacing_mm[0] / math.hypot(d, e, f)
    return (a * column_mm, b * column_mm, c * column_mm), (d * row_mm, e * row_mm, f * row_mm)
