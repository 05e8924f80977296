"""A lesion's axes on one slice, as a radiologist draws them."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from mmga.inference.data.geometry import Image

_Points = NDArray[np.float64]


@dataclass(frozen=True)
class Axes:
    """The longest diameter, and the longest at right angles to it. Ends are (2, 2) pixel positions."""

    long_mm: float
    short_mm: float
    long_px: _Points
    short_px: _Points


def axes_of(field: Image, pixel_mm: NDArray[np.float64]) -> Axes:
    """Of the largest piece in which the field is above one half. ``pixel_mm`` is along x, then y."""
    hull = np.asarray(cv2.convexHull((_edge_px(field) * pixel_mm).astype(np.float32))[:, 0], np.float64)
    distances = np.linalg.norm(hull[:, None] - hull, axis=2)
    first, last = sorted(np.unravel_index(distances.argmax(), distances.shape))
    long_mm = float(distances.max())
    along = (hull[last] - hull[first]) / long_mm
    frame = np.array([along, (-along[1], along[0])])
    # Between the long axis's ends, the hull is two chains. They are furthest apart at a corner of one.
    turned = np.roll(hull - hull[first], -first, axis=0) @ frame.T
    chains = turned[: last - first + 1], np.vstack([turned[last - first :], turned[:1]])[::-1]
    across = np.array([np.interp(turned[:, 0], *chain.T) for chain in chains])
    widths = np.abs(across[0] - across[1])
    widest = widths.argmax()
    short = np.column_stack([[turned[widest, 0]] * 2, across[:, widest]]) @ frame + hull[first]
    return Axes(long_mm, float(widths[widest]), hull[[first, last]] / pixel_mm, short / pixel_mm)


def _edge_px(field: Image) -> _Points:
    """Where the field crosses one half, between the centres of two pixels."""
    field = np.pad(field, 1)
    _, pieces = cv2.connectedComponents((field > 0.5).view(np.uint8))
    inside = pieces == np.bincount(pieces[pieces > 0]).argmax()
    points = []
    for down, right in ((0, 1), (1, 0)):
        rows, columns = np.nonzero(inside != np.roll(inside, (-down, -right), (0, 1)))
        here = field[rows, columns]
        there = field[rows + down, columns + right]
        share = (0.5 - here) / (there - here)
        points.append(np.column_stack([columns + right * share, rows + down * share]) - 0.5)
    return np.concatenate(points)
