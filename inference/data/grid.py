"""The fixed grids in mm on which the networks see a scan, whatever its matrix, field and orientation."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from mmga.inference.data.geometry import AIR_HU, NO_DATA_HU, Box, Image, Mask, Plane

_FIELD_MARGIN_MM = 5.0
_WINDOW_HU = (-125.0, 225.0)
"""Within the range that the most tightly clipped training volumes keep."""


@dataclass(frozen=True)
class Grid:
    """Square pixels along the patient's x and y, at levels ``step_mm`` apart."""

    rows: int
    columns: int
    pixel_mm: float
    step_mm: float
    channels: tuple[int, ...]
    """The levels, counted from a slice's own, that a network sees with it."""
    centre_mm: tuple[float, float] = (0.0, 0.0)

    def centred_on(self, x_mm: float, y_mm: float) -> Self:
        """Give a copy whose middle lies at this point of the patient."""
        return replace(self, centre_mm=(x_mm, y_mm))

    def to_mm(self, xy_px: ArrayLike) -> NDArray[np.float64]:
        """The patient's (x, y) at (..., 2) positions on the grid."""
        from_centre = np.asarray(xy_px, np.float64) - np.array([self.columns, self.rows]) / 2
        return np.asarray(from_centre * self.pixel_mm + self.centre_mm)

    def project(self, hu: Image | NDArray[np.int16], plane: Plane) -> Image:
        """Resample one slice onto the grid, with air where the slice does not reach."""
        x, y, _ = plane.origin_mm
        matrix, part, kernel, (sigma_x, sigma_y) = _sampling(self, replace(plane, origin_mm=(x, y, 0)))
        smooth = cv2.GaussianBlur(np.asarray(hu[part], np.float32), kernel, sigma_x, sigmaY=sigma_y)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = cv2.warpAffine(smooth, matrix, (self.columns, self.rows), flags=flags, borderValue=AIR_HU)
        return np.asarray(warped, np.float32)

    def neighbours(self, count: int) -> NDArray[np.intp]:
        """(count, channels): the levels that a network sees with each. Beyond an end, that end repeats."""
        return np.asarray((np.arange(count)[:, None] + self.channels).clip(0, count - 1))

    def with_neighbours(self, levels: Image) -> Image:
        """(n, rows, columns) to (n, channels, rows, columns)."""
        return levels[self.neighbours(len(levels))]


@lru_cache(maxsize=16)
def _sampling(grid: Grid, plane: Plane) -> tuple[NDArray[np.float64], tuple[slice, slice], list[int], list[float]]:
    """The map to the part of a slice that the grid covers, that part, and its smoothing. Most slices share them."""
    first, along_x, along_y = plane.to_pixels(grid.to_mm([(0.5, 0.5), (1.5, 0.5), (0.5, 1.5)]))
    matrix = np.column_stack([along_x - first, along_y - first, first - 0.5])

    # Against aliasing: the more source pixels go to one of the grid's, the wider the blur.
    shrinking = np.hypot(matrix[:, 0], matrix[:, 1])
    sigmas = 0.4 * np.sqrt(np.maximum(shrinking**2 - 1, 0.01))
    radii = np.round(2 * sigmas).astype(int)

    size = np.array([plane.columns, plane.rows])
    corners = matrix @ np.array([[0, grid.columns, 0, grid.columns], [0, 0, grid.rows, grid.rows], [1, 1, 1, 1]])
    x0, y0 = (corners.min(axis=1) - radii - 2).clip(0, size - 1).astype(int)
    x1, y1 = (corners.max(axis=1) + radii + 3).clip(1, size).astype(int)
    matrix[:, 2] -= (x0, y0)
    return matrix, (slice(y0, y1), slice(x0, x1)), (2 * radii + 1).tolist(), sigmas.tolist()


BODY_GRID = Grid(rows=96, columns=96, pixel_mm=3.5, step_mm=5.0, channels=(-2, 0, 2))
"""The whole cross-section, for the slice classifier."""
GLAND_GRID = Grid(rows=128, columns=160, pixel_mm=1.25, step_mm=2.5, channels=(-4, -2, 0, 2, 4))
"""The region around the point midway between the glands, for the detectors."""


def window(hu: Image) -> Image:
    """HU to the networks' input, from -1 to 1."""
    low, high = _WINDOW_HU
    return np.asarray((np.clip(hu, low, high) - (low + high) / 2) * (2 / (high - low)), np.float32)


def in_field(hu: Image) -> Mask:
    """Give the pixels of (levels, rows, columns) that lie in the field of view, as (rows, columns).

    A field is convex, so lung and gas in the bowel belong to it even where they read as low as the blank around it.
    """
    points = cv2.findNonZero(np.asarray(hu.max(axis=0) > NO_DATA_HU, np.uint8))
    field = np.zeros(hu.shape[1:], np.uint8)
    if points is not None:
        cv2.fillConvexPoly(field, cv2.convexHull(points), 1)
    return field.view(np.bool_)


def distance_to_blank_mm(xy_mm: NDArray[np.float64], hu: Image, grid: Grid) -> float:
    """Give the least distance from (n, 2) points to the grid's edge, or to the blank around these levels' field."""
    inside = np.pad(in_field(hu), 1).view(np.uint8)
    distance_px = cv2.distanceTransform(inside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    xy_px = np.floor((xy_mm - grid.to_mm((-1, -1))) / grid.pixel_mm).astype(int)
    columns, rows = xy_px.clip(0, (grid.columns + 1, grid.rows + 1)).T
    return float(distance_px[rows, columns].min() * grid.pixel_mm)


def at_edge_of_field(box_mm: Box, hu: Image, grid: Grid) -> bool:
    """Tell whether what fills a box on one level comes near the grid's edge, or the blank around the field."""
    return distance_to_blank_mm(box_mm.rim(), hu[None], grid) < _FIELD_MARGIN_MM
