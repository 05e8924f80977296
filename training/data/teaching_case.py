"""The region around one gland that a radiologist judged, with any lesion's outline. Imports no torch.

It holds pixels and a mask in a frame of its own. It has no header, UID, date or position of the source.
"""

import io
import zipfile
import zlib
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Self

import numpy as np

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Lesion, Side
from mmga.inference.data.geometry import AIR_HU, Image, Mask, Point
from mmga.inference.data.grid import GLAND_GRID, Grid
from mmga.inference.data.volume import Heights, Volume

SPACING_MM = (GLAND_GRID.pixel_mm, GLAND_GRID.pixel_mm, GLAND_GRID.step_mm)
"""That of the detectors and the U-Net, so that they see a case as they saw its scan."""
_PIXELS = 192
_REACH_MM = 70.0
"""Above and below the gland."""
_TO_MIDLINE_MM = {Side.LEFT: -32.0, Side.RIGHT: 32.0}
_HIGHEST_HU = 1000
_POINT_MM = 4.0
"""So much around a marked point is taken to be lesion."""


class LesionMark(StrEnum):
    """How the lesion that was shown to the reader is known."""

    OUTLINE = "outline"
    POINT = "point"
    NONE = "none"


@dataclass(frozen=True)
class TeachingCase:
    """Arrays are (levels, rows, columns) at ``SPACING_MM``, from the feet up. The first voxel is at the origin."""

    side: Side
    hu: Image
    marked: Mask
    """What was flagged or marked. Only the reads say whether it is a lesion."""
    mark: LesionMark
    gland_mm: Point

    @classmethod
    def cut(cls, volume: Volume, side: Side, gland_mm: Point, lesion: Lesion | None) -> Self:
        """Cut a round field about the midline from ``volume``. The gland's z is a height in that volume."""
        x, y, z = gland_mm
        grid = Grid(_PIXELS, _PIXELS, GLAND_GRID.pixel_mm, GLAND_GRID.step_mm, (0,), (x + _TO_MIDLINE_MM[side], y))
        z_mm = volume.levels(grid.step_mm, z - _REACH_MM, z + _REACH_MM)
        hu = volume.slabs(grid, z_mm).clip(AIR_HU, _HIGHEST_HU).round()
        from_middle = np.arange(_PIXELS) + 0.5 - _PIXELS / 2
        hu[:, np.hypot(from_middle, from_middle[:, None]) > _PIXELS / 2] = AIR_HU

        marked = np.zeros(hu.shape, np.bool_)
        lesions = [each for each in (lesion, lesion and lesion.second) if each]
        for each in lesions:
            marked |= _outline(each, volume, grid, z_mm) if each.outline else _point(each, volume, grid, z_mm)
        mark = LesionMark.OUTLINE if all(each.outline for each in lesions) else LesionMark.POINT
        first_x, first_y = grid.to_mm((0.5, 0.5)).tolist()
        return cls(side, hu, marked, mark if marked.any() else LesionMark.NONE, (x - first_x, y - first_y, z - z_mm[0]))

    def encode(self) -> bytes:
        """Give the content of its file, which NumPy reads as ``.npz``."""
        content = io.BytesIO()
        np.savez_compressed(
            content,
            side=str(self.side),
            hu=self.hu.astype(np.int16),
            marked=self.marked,
            mark=str(self.mark),
            gland_mm=self.gland_mm,
        )
        return content.getvalue()

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a case. Raises :class:`MmgaError` if its file is gone or damaged."""
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                x, y, z = arrays["gland_mm"].tolist()
                hu = arrays["hu"].astype(np.float32)
                return cls(Side(str(arrays["side"])), hu, arrays["marked"], LesionMark(str(arrays["mark"])), (x, y, z))
        except FileNotFoundError:
            raise MmgaError("a teaching case was erased or changed meanwhile: run the command again") from None
        except (EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
            raise MmgaError(f"the teaching case {path} is damaged: delete it, and run the command again") from None


def _outline(lesion: Lesion, volume: Volume, grid: Grid, z_mm: Heights) -> Mask:
    outlined = {each.slice.image: each for each in lesion.outline}
    mask = np.zeros((len(z_mm), grid.rows, grid.columns), np.bool_)
    for level, height_mm in enumerate(z_mm):
        source = volume.slices[volume.index_at(height_mm)]
        if source.image in outlined:
            mask[level] = grid.project(outlined[source.image].mask.astype(np.float32), source.plane) > 0.5
    return mask


def _point(lesion: Lesion, volume: Volume, grid: Grid, z_mm: Heights) -> Mask:
    x, y, z = middle_of(lesion, volume)
    x_mm, y_mm = grid.to_mm(np.arange(_PIXELS)[:, None] + (0.5, 0.5)).T
    return np.asarray((x_mm - x) ** 2 + (y_mm[:, None] - y) ** 2 + (z_mm[:, None, None] - z) ** 2 <= _POINT_MM**2)


def middle_of(lesion: Lesion, volume: Volume) -> Point:
    """Give the middle of a lesion's box, with the height of its key slice in ``volume``."""
    x, y, _ = lesion.key_slice.plane.to_patient(lesion.box_px.centre).tolist()
    index = [each.image for each in volume.slices].index(lesion.key_slice.image)
    return x, y, float(volume.z_mm[index])
