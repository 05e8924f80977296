"""The outline of a flagged lesion, from the U-Net's Monte Carlo samples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from mmga.inference.data.findings import Lesion, Side
from mmga.inference.data.geometry import Box, Image, Mask, Point, overlap
from mmga.inference.data.volume import Volume
from mmga.inference.segmentation.roi import Roi, is_enclosed

MOST_ATTEMPTS = 3
_WIDER = 1.5
MOST_OF_ROI = 0.66
"""Of the ROI's width. The U-Net stops short of the edge of a mass that fills more."""
_ROOM = 1.1
_NEAR_KEY_MM = 5.0
_UNCERTAIN_VOXELS = 3
"""Tissue this near the outline that may be lesion counts against its certainty."""
_EPSILON = 1e-3


@dataclass(frozen=True)
class LesionSeed:
    """Where the detectors put a lesion."""

    side: Side
    box_mm: Box
    z_mm: float
    """A height in the volume."""

    @property
    def size_mm(self) -> float:
        return max(self.box_mm.width, self.box_mm.height)

    @classmethod
    def of(cls, lesion: Lesion, side: Side, volume: Volume) -> Self:
        """Give the seed of a localised lesion, in the patient's mm."""
        plane = lesion.key_slice.plane
        x0, y0, x1, y1 = lesion.box_px
        centre, *edges = plane.to_patient([lesion.box_px.centre, (x1, (y0 + y1) / 2), ((x0 + x1) / 2, y1)])[:, :2]
        width, height = (2 * np.hypot(*(np.array(edges) - centre))).tolist()
        return cls(side, Box.around(*centre.tolist(), width=width, height=height), plane.z_at(volume.centre_mm))


@dataclass(frozen=True)
class LesionMask:
    """An outline on an ROI."""

    roi: Roi
    expectation: Image
    """The U-Net's, on the ROI."""
    field: Image
    """Above one half exactly inside the outline, and graded at its edge, which therefore lies between voxels."""

    @classmethod
    def of(cls, roi: Roi, expectation: Image, probability: Image, piece: Mask) -> Self:
        """Around one piece of a map of probability, with its holes filled: a dead or fatty centre is lesion too."""
        solid = np.stack([_filled(level) for level in piece])
        field = np.where(piece, probability.clip(0.5 + _EPSILON), solid)
        fringe = _grown(solid, 1) & ~solid
        field[fringe] = probability[fringe].clip(max=0.5 - _EPSILON)
        return cls(roi, expectation, field.astype(np.float32))

    @cached_property
    def mask(self) -> Mask:
        return self.field > 0.5

    @cached_property
    def bounds_mm(self) -> NDArray[np.float64]:
        """(2, 3): the lowest and the highest x, y and height of its voxels' centres."""
        levels, rows, columns = (np.array([each.min(), each.max()]) for each in np.nonzero(self.mask))
        return np.column_stack([self.roi.grid.to_mm(np.column_stack([columns, rows]) + 0.5), self.roi.z_mm[levels]])

    @property
    def leaves_roi(self) -> bool:
        return not is_enclosed(self.mask)

    @property
    def certainty(self) -> float:
        """The Dice that it would have with the truth, if the expectation were a true probability."""
        near = self.expectation[_grown(self.mask, _UNCERTAIN_VOXELS)]
        return float(2 * self.expectation[self.mask].sum() / (near.sum() + np.count_nonzero(self.mask)))

    def agreement(self, seed: LesionSeed) -> float:
        """The IoU of the detectors' box with that around the outline near their key slice."""
        projection = np.asarray(self.mask[_near_key(self.roi, seed)].any(axis=0), np.uint8)
        x, y, width, height = cv2.boundingRect(projection)
        return float(overlap(self.roi.grid.to_mm([(x, y), (x + width, y + height)]).ravel(), seed.box_mm))

    def level_at(self, z_mm: float) -> Image:
        """The field at any height."""
        at = float(np.interp(z_mm, self.roi.z_mm, np.arange(len(self.field))))
        below = min(int(at), len(self.field) - 2)
        return np.asarray(self.field[below] * (below + 1 - at) + self.field[below + 1] * (at - below), np.float32)


def find_outline(volume: Volume, seed: LesionSeed, expect: Callable[[Roi], Image]) -> LesionMask | None:
    """Give the outline at the seed, or None if there is none. ``expect`` gives an ROI's map of lesion probability.

    An outline that reaches the ROI's edge, or fills most of it, is sought again in a wider ROI.
    """
    centre_mm: Point = (*seed.box_mm.centre, seed.z_mm)
    size_mm = seed.size_mm
    outline = None
    for _ in range(MOST_ATTEMPTS):
        roi = Roi.around(volume, seed.side, centre_mm, size_mm)
        expectation = expect(roi)
        piece = _piece_at(expectation > 0.5, roi, seed)
        if piece is None:
            break
        outline = LesionMask.of(roi, expectation, expectation, piece)
        low, high = outline.bounds_mm
        in_scan = low[2] >= volume.z_mm[0] and high[2] <= volume.z_mm[-1]
        low = np.append(low[:2], max(low[2], volume.z_mm[0]))
        high = np.append(high[:2], min(high[2], volume.z_mm[-1]))
        extent_mm = float((high - low).max())
        is_cramped = (high - low)[:2].max() > MOST_OF_ROI * roi.grid.columns * roi.grid.pixel_mm
        if outline.leaves_roi and in_scan:
            size_mm = max(extent_mm, size_mm * _WIDER)
        elif is_cramped:
            size_mm = extent_mm * _ROOM
        else:
            break
        x, y, z = ((low + high) / 2).tolist()
        centre_mm = (x, y, z)
    return outline


def _piece_at(mask: Mask, roi: Roi, seed: LesionSeed) -> Mask | None:
    """The piece that has most in the detectors' box."""
    pieces, _ = ndimage.label(mask)
    x_mm, y_mm = roi.grid.to_mm(np.arange(roi.grid.rows)[:, None] + (0.5, 0.5)).T
    x0, y0, x1, y1 = seed.box_mm
    boxed = pieces[np.ix_(_near_key(roi, seed), (y_mm >= y0) & (y_mm <= y1), (x_mm >= x0) & (x_mm <= x1))]
    return np.asarray(pieces == np.bincount(boxed[boxed > 0]).argmax()) if boxed.any() else None


def _near_key(roi: Roi, seed: LesionSeed) -> Mask:
    return np.asarray(np.abs(roi.z_mm - seed.z_mm) <= max(_NEAR_KEY_MM, roi.grid.step_mm))


def _grown(mask: Mask, voxels: int) -> Mask:
    return np.asarray(ndimage.maximum_filter(mask, 2 * voxels + 1))


def _filled(level: Mask) -> Mask:
    return np.asarray(ndimage.binary_fill_holes(level)) if level.any() else level
