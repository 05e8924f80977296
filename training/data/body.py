"""A CT volume with its organ labels, in memory. Imports no torch."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Image, Plane, Point

Labels = NDArray[np.uint8]
Window = tuple[slice, slice, slice]


class Organ(IntEnum):
    """Label values. Those up to 13 are the BTCV data set's."""

    OTHER = 0
    SPLEEN = 1
    RIGHT_KIDNEY = 2
    LEFT_KIDNEY = 3
    GALLBLADDER = 4
    OESOPHAGUS = 5
    LIVER = 6
    STOMACH = 7
    AORTA = 8
    VENA_CAVA = 9
    PORTAL_VEIN = 10
    PANCREAS = 11
    RIGHT_GLAND = 12
    LEFT_GLAND = 13
    RIGHT_LESION = 14
    LEFT_LESION = 15
    BONE = 16


GLAND = {Side.LEFT: Organ.LEFT_GLAND, Side.RIGHT: Organ.RIGHT_GLAND}
LESION = {Side.LEFT: Organ.LEFT_LESION, Side.RIGHT: Organ.RIGHT_LESION}


@dataclass(frozen=True)
class Body:
    """Arrays indexed (z, y, x) along the patient's LPS axes, so from the feet up."""

    hu: Image
    labels: Labels
    spacing_mm: Point
    """(x, y, z), like every point."""
    origin_mm: Point = (0.0, 0.0, 0.0)
    """The centre of the first voxel."""

    @property
    def plane(self) -> Plane:
        """That of the lowest slice."""
        x, y, _ = self.spacing_mm
        return Plane(self.origin_mm, (x, 0, 0), (0, y, 0), *self.hu.shape[1:])

    @property
    def z_mm(self) -> NDArray[np.float64]:
        """The height of each slice."""
        return np.asarray(self.origin_mm[2] + np.arange(len(self.hu)) * self.spacing_mm[2], np.float64)

    def points_mm(self, *organs: Organ) -> NDArray[np.float64]:
        """The (n, 3) patient positions of the voxels with any of these labels."""
        flat = np.flatnonzero(np.logical_or.reduce([self.labels == organ.value for organ in organs]))
        indices = np.column_stack(np.unravel_index(flat, self.labels.shape)[::-1])
        return np.asarray(indices * self.spacing_mm + self.origin_mm, np.float64)

    def to_voxels(self, xyz_mm: ArrayLike) -> NDArray[np.float64]:
        """The (..., 3) fractional indices, as (x, y, z), of patient positions."""
        return np.asarray(np.subtract(xyz_mm, self.origin_mm) / self.spacing_mm, np.float64)

    def window(self, centre_mm: ArrayLike, reach_mm: ArrayLike) -> Window:
        """The indices of the voxels within reach of a point along each axis."""
        low = np.floor(self.to_voxels(np.subtract(centre_mm, reach_mm))).clip(0).astype(int)
        high = (np.ceil(self.to_voxels(np.add(centre_mm, reach_mm))) + 1).clip(0).astype(int)
        x, y, z = map(slice, low.tolist(), high.tolist())
        return z, y, x

    def crop(self, window: Window) -> Self:
        """A view: writing to it changes this body."""
        x, y, z = np.array([axis.start for axis in window[::-1]]) * self.spacing_mm + self.origin_mm
        return type(self)(self.hu[window], self.labels[window], self.spacing_mm, (x, y, z))
