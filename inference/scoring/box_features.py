"""The voxel forest's features: the mean in one box near a voxel, less the mean in another."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Image
from mmga.inference.data.grid import GLAND_GRID, window
from mmga.inference.scoring.random_forest import Indices

Features = NDArray[np.int8]
"""(features, 2, 4): for each of the two boxes, its map and its offset from the voxel along z, y and x."""

BIN = 2
"""Pixels of ``GLAND_GRID`` along a voxel's edge, which makes it a cube of 2.5 mm."""
_ROWS = slice(12, 52)
_COLUMNS = {Side.RIGHT: slice(8, 40), Side.LEFT: slice(40, 72)}
_REACH = (8, 12, 12)
_DENSITY_BOXES = ((1, 1, 1), (1, 3, 3), (3, 3, 3), (5, 1, 1), (3, 5, 1), (3, 1, 5), (5, 5, 5), (7, 9, 9), (13, 17, 17))
_GRADIENT_BOXES = ((1, 1, 1), (3, 3, 3), (5, 7, 7))
_NOTHING = 0
_POSITIONS = (1, 2, 3)
_FIRST_DENSITY = 4
_FIRST_GRADIENT = _FIRST_DENSITY + len(_DENSITY_BOXES)
_MAPS = _FIRST_GRADIENT + len(_GRADIENT_BOXES)


def to_voxels(levels: Image) -> Image:
    """Give levels on ``GLAND_GRID`` as cubic voxels."""
    tall = levels.reshape(-1, GLAND_GRID.columns).astype(np.float32, copy=False)
    binned = cv2.resize(tall, None, fx=1 / BIN, fy=1 / BIN, interpolation=cv2.INTER_AREA)
    return np.asarray(binned, np.float32).reshape(len(levels), GLAND_GRID.rows // BIN, -1)


def searched(side: Side) -> tuple[slice, slice, slice]:
    """The voxels that may be this side's gland: up to 80 mm from the midline, and 50 mm to the front and back."""
    return slice(None), _ROWS, _COLUMNS[side]


def draw_features(count: int, rng: Generator) -> Features:
    """Mostly near the voxel. A third have one box only, and a few of those read the voxel's position."""
    gradient = rng.random((count, 1)) < 0.15
    maps = rng.integers(
        np.where(gradient, _FIRST_GRADIENT, _FIRST_DENSITY), np.where(gradient, _MAPS, _FIRST_GRADIENT), (count, 2)
    )
    offsets = np.round(rng.uniform(-1, 1, (count, 2, 3)) * rng.random((count, 2, 1)) * _REACH)
    offsets[rng.random(count) < 0.25, 0] = 0
    maps[: count // 3, 1] = _NOTHING
    maps[: count // 50, 0] = np.resize(_POSITIONS, count // 50)
    return np.dstack([maps, offsets]).astype(np.int8)


def within_reach(features: Features) -> bool:
    """Tell whether an array holds features that read only inside a region's maps."""
    if features.dtype != np.int8 or features.shape[1:] != (2, 4):
        return False
    lowest = (0, *np.negative(_REACH))
    highest = (_MAPS - 1, *_REACH)
    return bool(((features >= lowest) & (features <= highest)).all())


class Region:
    """One side's voxels, with a map of the mean around each for every shape of box. A feature is then two reads."""

    def __init__(self, voxels_hu: Image, side: Side, height_mm: NDArray[np.float64]) -> None:
        """``height_mm`` is each level's, from the middle of the gland as far as that is known."""
        self.hu = voxels_hu[searched(side)]
        margins = [(reach, reach) for reach in _REACH]
        columns = slice(_COLUMNS[side].start, _COLUMNS[side].stop + 2 * _REACH[2])
        rows = slice(_ROWS.start, _ROWS.stop + 2 * _REACH[1])
        density = np.ascontiguousarray(np.pad(window(voxels_hu), margins, mode="edge")[:, rows, columns])
        gradient = np.sqrt(sum(np.square(slope) for slope in np.gradient(density)))

        self._maps = np.zeros((_MAPS, *density.shape), np.float32)
        _, y, x = np.ogrid[:1, rows, columns]
        z = np.pad(height_mm, _REACH[0], mode="edge")[:, None, None]
        for index, position in zip(_POSITIONS, (z, y, x), strict=True):
            self._maps[index] = position
        boxes = [(density, box) for box in _DENSITY_BOXES] + [(gradient, box) for box in _GRADIENT_BOXES]
        for means, (channel, (deep, high, wide)) in zip(self._maps[_FIRST_DENSITY:], boxes, strict=True):
            slabs = cv2.blur(channel.reshape(len(channel), -1), (1, deep)).reshape(channel.shape)
            for slab, level in zip(slabs, means, strict=True):
                cv2.blur(slab, (wide, high), dst=level)

        inner = tuple(slice(reach, -reach) for reach in _REACH)
        self.voxels: Indices = np.arange(density.size).reshape(density.shape)[inner].ravel()
        """A handle for each voxel of ``hu``, in its order."""

    def reader(self, features: Features) -> Callable[[Indices, Indices], Image]:
        """The function from voxels' handles and indices into ``features`` to the values."""
        strides = np.array(self._maps.strides) // self._maps.itemsize
        first, second = np.ascontiguousarray((features @ strides).T)  # Each box's offset in the flat maps.
        flat = self._maps.ravel()

        def read(voxels: Indices, chosen: Indices) -> Image:
            return np.asarray(flat[voxels + first[chosen]] - flat[voxels + second[chosen]])

        return read
