"""A stack whose header gives a wrong orientation, as when a patient's position is entered wrongly."""

from dataclasses import dataclass, replace

import numpy as np

from mmga.inference.data.geometry import Image, Plane
from mmga.inference.data.study import ImageRef, Slice, Stack

MISTAKES = {
    "mirrored": ((-1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "feet first entered as head first": ((-1, 0, 0), (0, 1, 0), (0, 0, -1)),
    "slices in the wrong order": ((1, 0, 0), (0, 1, 0), (0, 0, -1)),
    "prone entered as supine": ((-1, 0, 0), (0, -1, 0), (0, 0, 1)),
    "rows in the wrong order": ((1, 0, 0), (0, -1, 0), (0, 0, 1)),
    "on the left side entered as supine": ((0, 1, 0), (-1, 0, 0), (0, 0, 1)),
    "on the right side entered as supine": ((0, -1, 0), (1, 0, 0), (0, 0, 1)),
}
"""For each, the matrix from the patient's true positions to those in the header."""


@dataclass(frozen=True)
class _MisplacedSlice:
    source: Slice
    plane: Plane

    @property
    def image(self) -> ImageRef:
        return self.source.image

    def hu(self) -> Image:
        return self.source.hu()


def misorient(stack: Stack, mistake: str) -> Stack:
    """Give the same pixels, with the positions that this one of ``MISTAKES`` would put in their headers."""
    matrix = np.array(MISTAKES[mistake])
    slices = []
    for each in stack.slices:
        plane = each.plane
        vectors = np.array([plane.origin_mm, plane.column_step_mm, plane.row_step_mm]) @ matrix.T
        origin_mm, column_step_mm, row_step_mm = (tuple(vector) for vector in vectors.tolist())
        slices.append(_MisplacedSlice(each, Plane(origin_mm, column_step_mm, row_step_mm, plane.rows, plane.columns)))
    return replace(stack, slices=tuple(slices[:: matrix[2, 2]]))
