"""A finding on a joined or resliced stack, moved to images that the PACS holds."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mmga.inference.data.findings import BoxedSlice, Lesion, SideFinding
from mmga.inference.data.geometry import Box, are_parallel
from mmga.inference.data.study import Slice, Stack, UnreadableImageError
from mmga.inference.stacks.reformats import MAX_STEP_MM, ReslicedSlice

_CUBE = np.mgrid[-1:1:21j, -1:1:21j, -1:1:21j].reshape(3, -1).T
_BALL = _CUBE[np.linalg.norm(_CUBE, axis=1) <= 1]
_NEIGHBOURS_AT_MM = (3.0, 6.0)


def on_source_images(finding: SideFinding) -> SideFinding:
    """Give the finding with its measured lesion on source images. One from an ordinary stack stays as it is."""
    if finding.lesion is None:
        return finding
    lesion = _cited(finding.lesion)
    return replace(finding, lesion=lesion, series_uid=lesion.key_slice.image.series_uid)


def _cited(lesion: Lesion) -> Lesion:
    if isinstance(lesion.key_slice, ReslicedSlice):
        lesion = _on_reformat(lesion, lesion.key_slice.source)
    key = lesion.key_slice
    series_uid = key.image.series_uid
    # A Segmentation has one series and one orientation, and a part of an outline would mislead.
    is_one_block = all(
        each.slice.image.series_uid == series_uid and are_parallel(each.slice.plane.normal, key.plane.normal)
        for each in lesion.outline
    )
    return replace(
        lesion,
        second=lesion.second and _cited(lesion.second),
        above=tuple(each for each in lesion.above if each.slice.image.series_uid == series_uid),
        below=tuple(each for each in lesion.below if each.slice.image.series_uid == series_uid),
        outline=lesion.outline if is_one_block else (),
    )


def _on_reformat(lesion: Lesion, reformat: Stack) -> Lesion:
    """The numbers stay those of the axial plane, so their calipers cannot be drawn."""
    points_mm = _points_mm(lesion)
    normal = np.array(reformat.slices[0].plane.normal)
    depths_mm = points_mm @ normal
    offsets_mm = np.array([each.plane.origin_mm for each in reformat.slices]) @ normal

    def boxed(index: int, *, always: bool = False) -> BoxedSlice:
        plane = reformat.slices[index].plane
        near = np.abs(depths_mm - offsets_mm[index]) <= MAX_STEP_MM / 2
        if not (near.any() or always):
            return BoxedSlice(reformat.slices[index], None)
        xy_px = plane.nearest_pixels(points_mm[near] if near.any() else points_mm)
        corners = np.clip([xy_px.min(axis=0) - 0.5, xy_px.max(axis=0) + 0.5], 0, (plane.columns, plane.rows))
        return BoxedSlice(reformat.slices[index], Box(*corners.ravel().tolist()))

    by_distance = np.abs(offsets_mm - depths_mm.mean()).argsort().tolist()
    key = next(index for index in by_distance if _is_readable(reformat.slices[index]))

    def neighbours(direction: int) -> tuple[BoxedSlice, ...]:
        wanted_mm = offsets_mm[key] + direction * np.array(_NEIGHBOURS_AT_MM)
        indices = set(np.abs(offsets_mm - wanted_mm[:, None]).argmin(axis=1).tolist()) - {key}
        return tuple(boxed(index) for index in sorted(indices, reverse=True))

    box_px = boxed(key, always=True).box_px
    assert box_px is not None
    measurement = lesion.measurement and replace(lesion.measurement, long_axis_px=None, short_axis_px=None)
    return replace(
        lesion,
        key_slice=reformat.slices[key],
        box_px=box_px,
        above=neighbours(1),
        below=neighbours(-1),
        outline=(),
        measurement=measurement,
    )


def _points_mm(lesion: Lesion) -> NDArray[np.float64]:
    """(n, 3) points that fill its outline or, without one, a ball as wide as its box."""
    outlined = [each.slice.plane.to_patient(np.argwhere(each.mask)[:, ::-1] + 0.5) for each in lesion.outline]
    if any(map(len, outlined)):
        return np.concatenate(outlined)
    plane = lesion.key_slice.plane
    box = lesion.box_px
    along_x = np.multiply(plane.column_step_mm, box.width / 2)
    along_y = np.multiply(plane.row_step_mm, box.height / 2)
    along_z = np.multiply(plane.normal, np.linalg.norm([along_x, along_y], axis=1).mean())
    return np.asarray(plane.to_patient(box.centre) + _BALL @ np.array([along_x, along_y, along_z]))


def _is_readable(source: Slice) -> bool:
    try:
        source.hu()
    except UnreadableImageError:
        return False
    return True
