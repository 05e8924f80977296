"""The one place that converts between a slice's pixels and the patient's space.

Patient space is DICOM's LPS, in mm: x grows to the patient's left, y to the back and z to the head. Pixel positions
are (x, y) = (column, row) as in an SR's SCOORD: (0, 0) is the outer corner of the first pixel, whose centre is at
(0.5, 0.5).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Point = tuple[float, float, float]
Image = NDArray[np.float32]
Mask = NDArray[np.bool_]
AIR_HU = -1024.0
NO_DATA_HU = -995
"""Below this lies the blank around a field of view."""
_PARALLEL_DEG = 1


class Box(NamedTuple):
    """An upright rectangle, in the pixels or mm that its holder's name gives."""

    x0: float
    y0: float
    x1: float
    y1: float

    @classmethod
    def around(cls, x: float, y: float, *, width: float, height: float) -> Self:
        """Give the box of this size whose centre is (x, y)."""
        return cls(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

    @property
    def centre(self) -> tuple[float, float]:
        return (self.x0 + self.x1) / 2, (self.y0 + self.y1) / 2

    @property
    def width(self) -> float:
        return self.x1 - self.x0

    @property
    def height(self) -> float:
        return self.y1 - self.y0

    def rim(self) -> NDArray[np.float64]:
        """Give (16, 2) points on the ellipse that fills the box."""
        angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
        return np.asarray(
            np.column_stack([np.cos(angles) * self.width, np.sin(angles) * self.height]) / 2 + self.centre
        )


@dataclass(frozen=True)
class Plane:
    """Where a slice's pixels lie in the patient (PS3.3 C.7.6.2.1.1)."""

    origin_mm: Point
    """The centre of the first pixel: Image Position (Patient)."""
    column_step_mm: Point
    """From one column to the next."""
    row_step_mm: Point
    """From one row to the next."""
    rows: int
    columns: int

    def to_patient(self, xy_px: ArrayLike) -> NDArray[np.float64]:
        """The (..., 3) patient positions of (..., 2) pixel positions."""
        steps = np.array([self.column_step_mm, self.row_step_mm])
        return np.asarray((np.asarray(xy_px) - 0.5) @ steps + self.origin_mm, np.float64)

    def to_pixels(self, xy_mm: ArrayLike) -> NDArray[np.float64]:
        """The (..., 2) pixel positions at which head-to-foot lines through the patient's (x, y) meet this plane."""
        column_x, column_y, _ = self.column_step_mm
        row_x, row_y, _ = self.row_step_mm
        inverse = np.array([[row_y, -column_y], [-row_x, column_x]]) / (column_x * row_y - column_y * row_x)
        return np.asarray(np.subtract(xy_mm, self.origin_mm[:2]) @ inverse + 0.5, np.float64)

    def nearest_pixels(self, points_mm: ArrayLike) -> NDArray[np.float64]:
        """The (..., 2) pixel positions nearest to (..., 3) patient positions. The plane need not be axial."""
        inverse = np.linalg.pinv(np.array([self.column_step_mm, self.row_step_mm]))
        return np.asarray(np.subtract(points_mm, self.origin_mm) @ inverse + 0.5, np.float64)

    def z_at(self, xy_mm: ArrayLike) -> float:
        """The plane's height above one (x, y) of the patient, which varies in a tilted stack."""
        return float(self.to_patient(self.to_pixels(xy_mm))[2])

    @property
    def centre_mm(self) -> Point:
        x, y, z = self.to_patient((self.columns / 2, self.rows / 2)).tolist()
        return x, y, z

    @property
    def normal(self) -> Point:
        """The unit vector across the plane whose largest part is positive: to the head, the left or the back."""
        return unit_normal(self.column_step_mm, self.row_step_mm)

    @property
    def corners_mm(self) -> NDArray[np.float64]:
        """(4, 3)"""
        return self.to_patient([(0, 0), (self.columns, 0), (0, self.rows), (self.columns, self.rows)])

    def box_to_pixels(self, box_mm: Box) -> Box:
        """The pixel box, within the image, around the ellipse that fills a box in the patient's (x, y).

        An ellipse and not the corners, so that a box does not grow when the image is turned in its plane.
        """
        x, y = box_mm.centre
        centre, along_x, along_y = self.to_pixels([(x, y), (box_mm.x1, y), (x, box_mm.y1)])
        reach = np.hypot(along_x - centre, along_y - centre)
        corners = np.clip([centre - reach, centre + reach], 0, (self.columns, self.rows))
        return Box(*corners.ravel().tolist())


def unit_normal(first: ArrayLike, second: ArrayLike) -> Point:
    """Give the unit vector across two directions whose largest part is positive."""
    normal = np.cross(np.asarray(first, np.float64), np.asarray(second, np.float64))
    x, y, z = (normal / math.copysign(np.linalg.norm(normal), max(normal, key=abs))).tolist()
    return x, y, z


def are_parallel(normal: Point, other: Point) -> bool:
    """Tell whether two planes with these normals differ by no more than rounding does."""
    return math.dist(normal, other) < math.radians(_PARALLEL_DEG)


def overlap(boxes: ArrayLike, others: ArrayLike) -> NDArray[np.float64]:
    """Give the intersection over union of (..., 4) boxes, which broadcast against each other.

    >>> float(overlap(Box(0, 0, 2, 2), Box(0, 0, 2, 1)))
    0.5
    """
    first = np.asarray(boxes, np.float64)
    second = np.asarray(others, np.float64)
    shared_low = np.maximum(first[..., :2], second[..., :2])
    shared_high = np.minimum(first[..., 2:], second[..., 2:])
    shared = (shared_high - shared_low).clip(0).prod(axis=-1)
    areas = (first[..., 2:] - first[..., :2]).prod(axis=-1) + (second[..., 2:] - second[..., :2]).prod(axis=-1)
    return np.asarray(shared / np.maximum(areas - shared, 1e-9))
