"""An outline carried onto the source's own slices and pixels."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from mmga.inference.data.geometry import NO_DATA_HU, Box, Image, Mask, Plane
from mmga.inference.data.measurements import ImagePart, OutlinedSlice
from mmga.inference.data.volume import Volume
from mmga.inference.measuring.outlines import LesionMask

FIELD_MARGIN_MM = 3.0
END_MARGIN_MM = 2.5
"""The scan must go on this far past the outline, and twice as far where the gland itself is cut off."""
METAL_HU = 2800.0
METAL_MM2 = 10.0
"""Above bone on the sharpest kernel, and below the top of a 12-bit scale."""


@dataclass(frozen=True)
class SliceMask:
    """The part of one slice around the outline. Its arrays are (rows, columns) of that part."""

    outline: LesionMask
    volume: Volume
    index: int

    @property
    def plane(self) -> Plane:
        return self.volume.slices[self.index].plane

    @property
    def z_mm(self) -> float:
        return float(self.volume.z_mm[self.index])

    @cached_property
    def pixel_mm(self) -> NDArray[np.float64]:
        """From column to column, and from row to row."""
        return np.asarray(np.linalg.norm([self.plane.column_step_mm, self.plane.row_step_mm], axis=1))

    @cached_property
    def window(self) -> ImagePart:
        spare_mm = 2 * self.outline.roi.grid.pixel_mm + FIELD_MARGIN_MM
        (x0, y0), (x1, y1) = self.outline.bounds_mm[:, :2] + [[-spare_mm], [spare_mm]]
        corners = self.plane.to_pixels([(x0, y0), (x1, y0), (x0, y1), (x1, y1)])
        size = np.array([self.plane.columns, self.plane.rows])
        first = np.floor(corners.min(axis=0) - 1).clip(0, size - 1).astype(int)
        last = np.ceil(corners.max(axis=0) + 1).clip(first + 1, size).astype(int)
        return slice(int(first[1]), int(last[1])), slice(int(first[0]), int(last[0]))

    @property
    def corner_px(self) -> NDArray[np.float64]:
        return np.array([self.window[1].start, self.window[0].start], np.float64)

    @cached_property
    def field(self) -> Image:
        return self.field_at(self.z_mm)

    @cached_property
    def mask(self) -> Mask:
        return self.field > 0.5

    @cached_property
    def _hu_and_metal_px(self) -> tuple[Image, int]:
        """The whole slice is not kept: a mass can span hundreds of thin ones."""
        hu = self.volume.hu(self.index)
        assert hu is not None
        return hu[self.window].copy(), int(np.count_nonzero(hu > METAL_HU))

    @property
    def hu(self) -> Image:
        """Only of a readable slice."""
        return self._hu_and_metal_px[0]

    @property
    def beside_metal(self) -> bool:
        """Anywhere on the slice, since a screw's streaks cross all of it."""
        return bool(self._hu_and_metal_px[1] * self.pixel_mm.prod() >= METAL_MM2)

    @property
    def box_px(self) -> Box:
        x, y, width, height = cv2.boundingRect(self.mask.view(np.uint8))
        return Box(*(np.tile(self.corner_px, 2) + np.array([x, y, x + width, y + height])).tolist())

    @property
    def area_mm2(self) -> float:
        """As seen along z, so that with the difference in height it gives a volume in a tilted stack too."""
        column_x, column_y, _ = self.plane.column_step_mm
        row_x, row_y, _ = self.plane.row_step_mm
        return float(np.count_nonzero(self.mask) * abs(column_x * row_y - column_y * row_x))

    @cached_property
    def _to_grid(self) -> NDArray[np.float64]:
        grid = self.outline.roi.grid
        places_mm = self.plane.to_patient(self.corner_px + np.array([(0.5, 0.5), (1.5, 0.5), (0.5, 1.5)]))[:, :2]
        first, along_x, along_y = (places_mm - grid.to_mm((0.5, 0.5))) / grid.pixel_mm
        return np.column_stack([along_x - first, along_y - first, first])

    def field_at(self, z_mm: float) -> Image:
        """The outline's field at some height, on these pixels."""
        size = [axis.stop - axis.start for axis in self.window[::-1]]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpAffine(self.outline.level_at(z_mm), self._to_grid, size, flags=flags), np.float32)

    def eroded(self, mask: Mask, by_mm: float) -> Mask:
        """Give a mask on these pixels, shrunk by a distance. Past the window counts as outside."""
        reach = np.maximum(by_mm / self.pixel_mm, 1)
        x, y = (np.arange(-int(each), int(each) + 1) / each for each in reach)
        disc = (np.hypot(x, y[:, None]) <= 1).view(np.uint8)
        return np.asarray(cv2.erode(mask.view(np.uint8), disc, borderType=cv2.BORDER_CONSTANT, borderValue=(0,)) > 0)

    def outlined(self) -> OutlinedSlice:
        """Give it in the form that results hold."""
        return OutlinedSlice(self.volume.slices[self.index], self.mask, self.window)


def sections_of(outline: LesionMask, volume: Volume) -> list[SliceMask]:
    """Give the outline on each readable slice that it reaches, from the feet up."""
    low, high = outline.bounds_mm[:, 2]
    step_mm = outline.roi.grid.step_mm
    near = np.flatnonzero((volume.z_mm > low - step_mm) & (volume.z_mm < high + step_mm))
    sections = (SliceMask(outline, volume, index) for index in near.tolist())
    return [each for each in sections if each.mask.any() and volume.is_readable(each.index)]


def cut_off_by(sections: list[SliceMask], *, gland_whole: bool, followed_to_edge: bool) -> str | None:
    """Name what may hide a part of the lesion, or give None if nothing does.

    ``followed_to_edge`` says that the detectors saw no end to it. That edge may be merely their region's, so the
    outline decides, with a wider margin.
    """
    volume = sections[0].volume
    margin_mm = END_MARGIN_MM * (1 if gland_whole else 4 if followed_to_edge else 2)
    low_mm = sections[0].z_mm - margin_mm
    high_mm = sections[-1].z_mm + margin_mm
    if high_mm > volume.z_mm[-1] + 0.01:
        return "the top of the scan"
    if low_mm < volume.z_mm[0] - 0.01:
        return "the bottom of the scan"
    beside = (sections[0].index - 1, sections[-1].index + 1)
    if not all(map(volume.is_readable, beside)) or any(
        gap.low_mm < high_mm and gap.high_mm > low_mm for gap in volume.gaps()
    ):
        return "missing or unreadable slices"
    return "the field of view" if any(map(_at_edge_of_field, sections)) else None


def _at_edge_of_field(section: SliceMask) -> bool:
    # Noise takes single pixels of lung as low as the blank around the field.
    blank = cv2.morphologyEx((section.hu < NO_DATA_HU).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    return bool((section.mask & ~section.eroded(blank == 0, FIELD_MARGIN_MM)).any())
