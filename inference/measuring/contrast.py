"""Is there contrast in the blood? A hand-made rule on the aorta and the organs, weighed with the headers."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from mmga.inference.data.geometry import Image, Mask
from mmga.inference.data.grid import GLAND_GRID
from mmga.inference.data.measurements import Contrast
from mmga.inference.data.study import ContrastTags

PLAIN_BLOOD_HU = (20.0, 60.0)
ENHANCED_BLOOD_HU = 85.0
BRIGHT_ORGAN_HU = 80.0
MOST_BRIGHT_SHARE = 0.1
"""Of the soft tissue on a plain scan. More speaks against an aorta that looks plain."""
LEAST_ROUNDNESS = 0.45
SURE_ROUNDNESS = 0.65
_SLAB_LEVELS = 4
_MOST_SLABS = 6
_SEARCH_MM = np.mgrid[-10:26:2.5, -30:21:2.5].reshape(2, -1).T
"""Where the aorta's centre may lie, as x and y from the point midway between the glands."""
_RADII_MM = np.array([7.0, 9, 11, 13, 15])
_WALL_MM = 2.0
_EDGE_HU = 40.0
_UNEVEN_HU = 60.0
_SPINE_MM = 40.0
_SOFT_TISSUE_HU = 10.0
_BONE_HU = 130.0


class _Disc(NamedTuple):
    roundness: float
    hu: float


def judge_contrast(tags: ContrastTags, levels: Image) -> Contrast:
    """Unenhanced only if the image shows it and no header speaks against it. ``levels`` are on the detectors' grid."""
    if tags is ContrastTags.VIRTUAL:
        return Contrast.VIRTUAL
    if tags is ContrastTags.MATERIAL:
        return Contrast.MATERIAL
    enhanced = looks_enhanced(levels)
    if enhanced is False:
        return Contrast.UNENHANCED if tags <= ContrastTags.SILENT else Contrast.DOUBTFUL
    if tags is ContrastTags.ENHANCED or (enhanced and tags is not ContrastTags.PLAIN):
        return Contrast.ENHANCED
    return Contrast.DOUBTFUL


def looks_enhanced(levels: Image) -> bool | None:
    """None if the aorta is not made out on two slabs, if its HU lie in between, or if the organs disagree."""
    starts = np.arange(0, len(levels) - _SLAB_LEVELS + 1, max(_SLAB_LEVELS, len(levels) // _MOST_SLABS))
    slabs = [np.asarray(cv2.GaussianBlur(levels[i : i + _SLAB_LEVELS].mean(axis=0), (0, 0), 0.8)) for i in starts]
    discs = [disc for disc in map(_roundest_disc, slabs) if disc.roundness >= LEAST_ROUNDNESS]
    if len(discs) < 2:
        return None
    # On a slab or two, a vertebra or a nodule may be rounder than the aorta.
    plain = [disc for disc in discs if PLAIN_BLOOD_HU[0] <= disc.hu <= PLAIN_BLOOD_HU[1]]
    bright = [disc for disc in discs if disc.hu >= ENHANCED_BLOOD_HU]
    supported = (
        sum(disc.roundness >= SURE_ROUNDNESS for disc in bright) >= 2 or _bright_share(slabs) > MOST_BRIGHT_SHARE
    )
    agreeing = bright if supported else plain
    return supported if 3 * len(agreeing) >= 2 * len(discs) else None


def _roundest_disc(slab: Image) -> _Disc:
    """Even inside, and denser than what surrounds it. A vertebral body can be both, but has its canal behind it."""
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    rays = np.stack([np.cos(angles), np.sin(angles)], axis=1) / GLAND_GRID.pixel_mm
    centres = np.round(_SEARCH_MM / GLAND_GRID.pixel_mm + np.array(slab.shape[::-1]) / 2).astype(int)
    strides = (1, slab.shape[1])

    def ring(radii_mm: NDArray[np.float64]) -> Image:
        """(centres, radii, angles)"""
        offsets = np.round(radii_mm[:, None, None] * rays).astype(int) @ strides
        return np.asarray(slab.take((centres @ strides)[:, None, None] + offsets))

    inner = ring(_RADII_MM - _WALL_MM)
    outer = ring(_RADII_MM + _WALL_MM)
    lumen = np.concatenate([ring(_RADII_MM * 0.25), ring(_RADII_MM * 0.55)], axis=2)
    hu = lumen.mean(axis=2, keepdims=True)
    edge = np.tanh((np.minimum(inner, hu) - outer).clip(0) / _EDGE_HU).mean(axis=2)
    uneven = np.abs(np.concatenate([lumen, inner], axis=2) - hu).clip(max=_UNEVEN_HU).mean(axis=2) / _UNEVEN_HU
    in_vertebra = _before_canal(slab).take(centres @ strides)[:, None]
    roundness = np.where((hu[..., 0] > 0) & ~in_vertebra, edge - uneven, 0)
    return _Disc(float(roundness.max()), float(hu.flat[roundness.argmax()]))


def _before_canal(slab: Image) -> Mask:
    """The pixels 10 to 30 mm in front of the spinal canal, which is soft, with bone on all four sides."""
    bone = slab > _BONE_HU
    canal = ~_near((slab > BRIGHT_ORGAN_HU) | (slab < -_EDGE_HU), (-4, -3), (4, 3))
    for corners_mm in (((-18, 0), (0, 6)), ((0, 0), (18, 6)), ((-4, 0), (4, 22)), ((-3, -14), (3, 0))):
        canal &= _near(bone, *corners_mm)
    return np.roll(_near(canal, (-8, 0), (8, 20)), -round(10 / GLAND_GRID.pixel_mm), axis=0)


def _near(mask: Mask, first_mm: tuple[int, int], last_mm: tuple[int, int]) -> Mask:
    """For each pixel, whether the mask holds anywhere in a rectangle around it, with these (x, y) corners."""
    first, last = np.round(np.array([first_mm, last_mm]) / GLAND_GRID.pixel_mm).astype(int)
    rectangle = np.ones((last - first + 1)[::-1], np.uint8)
    return np.asarray(cv2.dilate(mask.view(np.uint8), rectangle, anchor=(-first).tolist()) > 0)


def _bright_share(slabs: list[Image]) -> float:
    """Of the liver, kidney and muscle right of the spine. On the left, swallowed contrast can fill the stomach.

    The erosion takes out the ribs, the vessels and the organs' edges.
    """
    x_mm = (np.arange(slabs[0].shape[1]) + 0.5 - slabs[0].shape[1] / 2) * GLAND_GRID.pixel_mm
    lowest = np.stack([cv2.erode(cv2.blur(slab, (3, 3)), np.ones((5, 5), np.uint8)) for slab in slabs])
    beside = lowest[..., x_mm < -_SPINE_MM]
    return float((beside > BRIGHT_ORGAN_HU).sum() / (beside > _SOFT_TISSUE_HU).sum().clip(1))
