"""Solids as signed distances in mm, negative inside, and a volume to paint them into with partial volume."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mmga.inference.data.geometry import Image, Point
from mmga.training.data.body import Labels, Organ

FAR_MM = 1e4
"""A radius that makes a solid endless along that axis."""

Distance = Callable[[Image, Image, Image], Image]


@dataclass(frozen=True)
class Solid:
    """Combine solids with ``|``, ``&`` and ``-``. The bounds keep painting cheap."""

    distance_mm: Distance
    low_mm: NDArray[np.float64]
    high_mm: NDArray[np.float64]

    def __or__(self, other: "Solid") -> "Solid":
        low = np.minimum(self.low_mm, other.low_mm)
        high = np.maximum(self.high_mm, other.high_mm)
        return Solid(lambda *p: np.minimum(self.distance_mm(*p), other.distance_mm(*p)), low, high)

    def __and__(self, other: "Solid") -> "Solid":
        low = np.maximum(self.low_mm, other.low_mm)
        high = np.minimum(self.high_mm, other.high_mm)
        return Solid(lambda *p: np.maximum(self.distance_mm(*p), other.distance_mm(*p)), low, high)

    def __sub__(self, other: "Solid") -> "Solid":
        return Solid(lambda *p: np.maximum(self.distance_mm(*p), -other.distance_mm(*p)), self.low_mm, self.high_mm)

    def grown(self, mm: float) -> "Solid":
        """Return the solid with its surface moved outwards by ``mm``, or inwards if that is negative."""
        return Solid(lambda *p: self.distance_mm(*p) - mm, self.low_mm - mm, self.high_mm + mm)

    def blended(self, other: "Solid", *, mm: float) -> "Solid":
        """The union, with the crease between the two filled in."""

        def distance_mm(x: Image, y: Image, z: Image) -> Image:
            a = self.distance_mm(x, y, z)
            b = other.distance_mm(x, y, z)
            blend: Image = np.minimum(a, b) - np.maximum(mm - np.abs(a - b), 0) ** 2 / (4 * mm)
            return blend

        bounds = (self | other).grown(mm / 4)
        return Solid(distance_mm, bounds.low_mm, bounds.high_mm)

    def carved(self, other: "Solid", *, mm: float) -> "Solid":
        """The difference, with the edge of the cut rounded off."""
        outside = Solid(lambda *p: -self.distance_mm(*p), self.low_mm, self.high_mm).blended(other, mm=mm)
        return Solid(lambda *p: -outside.distance_mm(*p), self.low_mm, self.high_mm)


def ellipsoid(centre_mm: ArrayLike, radii_mm: Point, *, turn_deg: float = 0) -> Solid:
    """Return an ellipsoid. ``turn_deg`` turns it in the axial plane, from the patient's left towards the back."""
    centre = np.asarray(centre_mm, np.float64)
    cx, cy, cz = centre.tolist()
    a, b, c = map(float, radii_mm)
    cos = float(np.cos(np.radians(turn_deg)))
    sin = float(np.sin(np.radians(turn_deg)))

    def distance_mm(x: Image, y: Image, z: Image) -> Image:
        u = (((x - cx) * cos + (y - cy) * sin) / a) ** 2
        v = (((y - cy) * cos - (x - cx) * sin) / b) ** 2 + 1e-9
        w = ((z - cz) / c) ** 2 if c < FAR_MM else np.float32(0)
        radius = np.sqrt(u + v + w)
        distance: Image = radius * (radius - 1) / np.sqrt(u / a**2 + v / b**2 + w / c**2)
        return distance

    reach = np.array([np.hypot(a * cos, b * sin), np.hypot(a * sin, b * cos), c])
    return Solid(distance_mm, centre - reach, centre + reach)


def column(x_mm: float, y_mm: float, radii_mm: tuple[float, float], *, turn_deg: float = 0) -> Solid:
    """An elliptic cylinder from head to foot."""
    return ellipsoid((x_mm, y_mm, 0), (*radii_mm, FAR_MM), turn_deg=turn_deg)


def slab(low_z_mm: float, high_z_mm: float) -> Solid:
    """Return all that lies between two heights."""
    low = np.array([-FAR_MM, -FAR_MM, low_z_mm])
    high = np.array([FAR_MM, FAR_MM, high_z_mm])
    return Solid(lambda x, y, z: np.maximum(float(low_z_mm) - z, z - float(high_z_mm)), low, high)


def tube(*knots_mm: ArrayLike) -> Solid:
    """A round tube through (x, y, z, radius) knots."""
    return reduce(Solid.__or__, (_segment(*pair) for pair in pairwise(np.array(knots_mm, np.float64))))


def _segment(start: NDArray[np.float64], end: NDArray[np.float64]) -> Solid:
    ax, ay, az, radius = start.tolist()
    dx, dy, dz, widening = (end - start).tolist()

    def distance_mm(x: Image, y: Image, z: Image) -> Image:
        x = x - ax
        y = y - ay
        z = z - az
        t = np.clip((x * dx + y * dy + z * dz) / (dx**2 + dy**2 + dz**2), 0, 1)
        distance: Image = np.sqrt((x - t * dx) ** 2 + (y - t * dy) ** 2 + (z - t * dz) ** 2) - radius - t * widening
        return distance

    reach = max(start[3], end[3])
    return Solid(distance_mm, np.minimum(start, end)[:3] - reach, np.maximum(start, end)[:3] + reach)


@dataclass(frozen=True)
class Canvas:
    """A (z, y, x) volume, and the position of each voxel in the space of the solids."""

    hu: Image
    labels: Labels
    x_mm: Image
    """(y, x), like ``y_mm``: any smooth bend of the axial plane."""
    y_mm: Image
    z_mm: Image
    edge_mm: float
    """The width over which an edge fades."""

    def paint(self, solid: Solid, hu: float, organ: Organ = Organ.OTHER) -> None:
        """Blend ``hu`` into the voxels that the solid covers, and label those inside it as ``organ``."""
        bounds = solid.grown(self.edge_mm)
        low = bounds.low_mm.tolist()
        high = bounds.high_mm.tolist()
        near = (self.x_mm > low[0]) & (self.x_mm < high[0]) & (self.y_mm > low[1]) & (self.y_mm < high[1])
        levels = _span((self.z_mm > low[2]) & (self.z_mm < high[2]))
        area = _span(near.any(axis=1)), _span(near.any(axis=0))
        distance_mm = solid.distance_mm(self.x_mm[area], self.y_mm[area], self.z_mm[levels, None, None])
        voxels = self.hu[levels, *area]
        change = np.float32(hu) - voxels
        change *= np.clip(0.5 - distance_mm / self.edge_mm, 0, 1)
        voxels += change
        np.copyto(self.labels[levels, *area], np.uint8(organ), where=distance_mm < 0)


def _span(mask: ArrayLike) -> slice:
    indices = np.flatnonzero(mask)
    return slice(indices[0], indices[-1] + 1) if len(indices) else slice(0)
