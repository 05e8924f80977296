"""A CT volume with its organ labels, in memory. Imports no torch."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from mmga.inference.findings import Side
from mmga.inference.geometry import Image, Point

Labels = NDArray[np.uint8]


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

    def points_mm(self, *organs: Organ) -> NDArray[np.float64]:
        """The (n, 3) patient positions of the voxels with any of these labels."""
        indices = np.argwhere(np.logical_or.reduce([self.labels == organ.value for organ in organs]))
        return indices[:, ::-1] * np.array(self.spacing_mm) + np.array(self.origin_mm)
