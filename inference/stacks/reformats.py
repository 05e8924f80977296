"""A sagittal or coronal stack, cut again into axial slices.

The new slices follow the source's own rows, so a tilted reformat gives a tilted stack, whose ends are the source's.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from mmga.inference.data.geometry import AIR_HU, NO_DATA_HU, Image, Plane, Point
from mmga.inference.data.study import Hole, ImageRef, Slice, Stack, UnreadableImageError

MAX_STEP_MM = 5.0
"""Between a reformat's images, and through each. A gland is thinnest from side to side, so coarser ones blur it."""
MAX_TILT_DEG = 35
MAX_VOXELS = 2**28
RESLICED = "No axial series shows the gland as well, so it was analysed on axial slices computed from a reformat."
_WIDEST_STEP_MM = MAX_STEP_MM + 0.05
"""With room for rounding."""
_THICKNESS_MM = 2.0
_PIXEL_MM = 1.0
_MOST_ROWS = 1024
_END_MM = 20.0
_WHOLE_SHARE = 0.8


class ReformatError(Exception):
    """A reformat cannot be analysed. The message completes "series 1.2.3 ..."."""


class _Across(NamedTuple):
    """For each row of a new slice: the source image before it, the share of the next, and whether it lies in a gap."""

    before: NDArray[np.intp]
    share: Image
    in_gap: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class ReslicedSlice:
    """A :class:`~mmga.inference.data.study.Slice` that exists in no file, so no result may cite it."""

    plane: Plane
    source: Stack
    lines: NDArray[np.int16]
    """(source images, columns): the HU where each of them crosses this slice."""
    across: _Across

    @property
    def image(self) -> ImageRef:
        return self.source.slices[0].image

    def hu(self) -> Image:
        """Give the (rows, columns) in HU, blank where source images are missing."""
        before, share, in_gap = self.across
        hu = self.lines[before] * (1 - share[:, None]) + self.lines[before + 1] * share[:, None]
        hu[in_gap] = AIR_HU
        return np.asarray(hu, np.float32)


def reslice(reformat: Stack) -> tuple[Stack, str | None]:
    """Decode a reformat. Give it as an axial stack, and what is wrong with it if some images are unreadable.

    Raises :class:`ReformatError` if it is too coarse, too oblique, too large or unreadable.
    """
    sheet = _upright(reformat.slices[0].plane)
    normal = np.array(sheet.normal)
    offsets_mm = np.array([np.subtract(each.plane.origin_mm, sheet.origin_mm) @ normal for each in reformat.slices])
    line_mm = math.hypot(*sheet.row_step_mm)
    lines_a_slice = min(max(round(_THICKNESS_MM / line_mm), 1), sheet.rows)
    sheet = replace(sheet, rows=sheet.rows - sheet.rows % lines_a_slice)
    _check(reformat, sheet, offsets_mm, levels=sheet.rows // lines_a_slice)

    voxels, readable, flaw = _decode(reformat, sheet, lines_a_slice)
    offsets_mm = offsets_mm[readable]
    depths_mm = (offsets_mm + normal @ sheet.origin_mm).tolist()
    holes = tuple(Hole(sheet.normal, low, high) for low, high in pairwise(depths_mm) if high - low > _WIDEST_STEP_MM)
    rows = min(math.ceil(np.ptp(offsets_mm) / _PIXEL_MM) + 1, _MOST_ROWS)
    rows_mm, row_mm = np.linspace(offsets_mm[0], offsets_mm[-1], rows, retstep=True)
    across = _across(offsets_mm, rows_mm)

    thickness_mm = lines_a_slice * line_mm
    slices = []
    for level in _whole_levels(voxels, thickness_mm):
        origin_mm = sheet.to_patient((0.5, (level + 0.5) * lines_a_slice)) + rows_mm[0] * normal
        plane = Plane(_point(origin_mm), sheet.column_step_mm, _point(row_mm * normal), rows, sheet.columns)
        slices.append(ReslicedSlice(plane, reformat, voxels[:, level], across))
    assumptions = (*reformat.assumptions, RESLICED)
    stack = replace(reformat, slices=tuple(slices), assumptions=assumptions, thickness_mm=thickness_mm)
    return replace(stack, resliced=True, holes=holes), flaw


def _upright(plane: Plane) -> Plane:
    """The same pixels, with rows that run from the feet to the head."""
    column_rise, row_rise = (abs(step[2]) / math.hypot(*step) for step in (plane.column_step_mm, plane.row_step_mm))
    if column_rise > row_rise:
        plane = Plane(plane.origin_mm, plane.row_step_mm, plane.column_step_mm, plane.columns, plane.rows)
    if plane.row_step_mm[2] > 0:
        return plane
    last_row_mm = plane.to_patient((0.5, plane.rows - 0.5))
    return replace(plane, origin_mm=_point(last_row_mm), row_step_mm=_point(np.negative(plane.row_step_mm)))


def _check(reformat: Stack, sheet: Plane, offsets_mm: NDArray[np.float64], *, levels: int) -> None:
    step_mm = max(float(np.median(np.diff(offsets_mm))), reformat.thickness_mm or 0)
    if step_mm > _WIDEST_STEP_MM:
        raise ReformatError(
            f"is a reformat that is too coarse: its images are {step_mm:.1f} mm thick or apart, "
            f"and the limit is {MAX_STEP_MM:g} mm"
        )
    if sheet.row_step_mm[2] / math.hypot(*sheet.row_step_mm) < math.cos(math.radians(MAX_TILT_DEG)):
        raise ReformatError(f"is too oblique: it is over {MAX_TILT_DEG} degrees from both axial and upright")
    if len(offsets_mm) * levels * sheet.columns > MAX_VOXELS:
        raise ReformatError(f"is a reformat with more voxels than the limit of {MAX_VOXELS}")


def _decode(reformat: Stack, sheet: Plane, lines_a_slice: int) -> tuple[NDArray[np.int16], list[int], str | None]:
    """The (readable images, levels, columns), the indices of those images, and what is wrong with the others."""
    voxels = np.empty((len(reformat.slices), sheet.rows // lines_a_slice, sheet.columns), np.int16)
    readable: list[int] = []
    flaw = None
    for index, each in enumerate(reformat.slices):
        try:
            lines = _on_sheet(each, sheet).reshape(-1, lines_a_slice, sheet.columns).mean(axis=1)
        except UnreadableImageError as error:
            flaw = flaw or f"is damaged: {error}"
            continue
        voxels[len(readable)] = lines.round().clip(max=np.iinfo(np.int16).max)
        readable.append(index)
    if len(readable) < 2:
        raise ReformatError(flaw)
    return voxels[: len(readable)], readable, flaw


def _on_sheet(source: Slice, sheet: Plane) -> Image:
    first, along_x, along_y = source.plane.nearest_pixels(sheet.to_patient([(0.5, 0.5), (1.5, 0.5), (0.5, 1.5)]))
    matrix = np.column_stack([along_x - first, along_y - first, first - 0.5])
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(source.hu(), matrix, (sheet.columns, sheet.rows), flags=flags, borderValue=AIR_HU)
    return np.asarray(warped, np.float32)


def _across(offsets_mm: NDArray[np.float64], rows_mm: NDArray[np.float64]) -> _Across:
    before = (np.searchsorted(offsets_mm, rows_mm, side="right") - 1).clip(0, len(offsets_mm) - 2)
    steps_mm = np.diff(offsets_mm)[before]
    share = (rows_mm - offsets_mm[before]) / steps_mm
    return _Across(before, share.astype(np.float32), steps_mm > _WIDEST_STEP_MM)


def _whole_levels(voxels: NDArray[np.int16], step_mm: float) -> range:
    """A reformat may be blank beyond the scan's ends, often at a slant. A gland must not seem to end in that blank."""
    areas = np.array([np.count_nonzero(level > NO_DATA_HU) for level in voxels.swapaxes(0, 1)])
    reach = math.ceil(_END_MM / step_mm) + 1

    def first_whole(from_end: NDArray[np.int_]) -> int:
        whole = (at for at, area in enumerate(from_end) if area > _WHOLE_SHARE * from_end[at : at + reach].max())
        return next(whole, 0)

    return range(first_whole(areas), len(areas) - first_whole(areas[::-1]))


def _point(values: NDArray[np.float64]) -> Point:
    x, y, z = values.tolist()
    return x, y, z
