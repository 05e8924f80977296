"""A coronal section through a lesion, cut while the volume is at hand."""

import numpy as np

from mmga.inference.data.findings import Lesion
from mmga.inference.data.geometry import AIR_HU, Box
from mmga.inference.data.grid import Grid
from mmga.inference.data.measurements import CoronalSection
from mmga.inference.data.volume import MAX_STEP_MM, Volume

PIXELS = 192
LEAST_FIELD_MM = 130.0
AROUND_MM = 35.0
"""At least this much shows on each side of the lesion: enough for the top of the kidney."""
_ROWS = 3
"""Their mean is a slab about 2 mm thick, which halves the noise."""


def coronal_section(lesion: Lesion, volume: Volume) -> CoronalSection:
    """Give the section through the lesion's centre. Where the scan has no slice, it shows air."""
    x_mm, y_mm, _ = lesion.centre_mm
    bounds_mm = _bounds_mm(lesion)
    key_mm = lesion.key_slice.plane.z_at((x_mm, y_mm))
    z_mm = bounds_mm.centre[1] if bounds_mm else key_mm
    size_mm = max(bounds_mm.width, bounds_mm.height) if bounds_mm else lesion.at_least_mm or 0
    field_mm = max(LEAST_FIELD_MM, size_mm + 2 * AROUND_MM)
    pixel_mm = field_mm / PIXELS

    key = next(index for index, each in enumerate(volume.slices) if each is lesion.key_slice)
    tilt_mm = key_mm - volume.z_mm[key]
    heights_mm = z_mm - tilt_mm + field_mm / 2 - (np.arange(PIXELS) + 0.5) * pixel_mm
    near_slice = np.abs(heights_mm[:, None] - volume.z_mm).min(axis=1) <= MAX_STEP_MM / 2
    shown = near_slice & (heights_mm >= volume.z_mm[0]) & (heights_mm <= volume.z_mm[-1])
    grid = Grid(_ROWS, PIXELS, pixel_mm, pixel_mm, channels=(0,), centre_mm=(x_mm, y_mm))
    hu = np.full((PIXELS, PIXELS), AIR_HU, np.float32)
    hu[shown] = volume.slabs(grid, heights_mm[shown]).mean(axis=1)
    if not bounds_mm:
        return CoronalSection(hu, pixel_mm, None)
    column = PIXELS / 2 + (bounds_mm.centre[0] - x_mm) / pixel_mm
    box_px = Box.around(column, PIXELS / 2, width=bounds_mm.width / pixel_mm, height=bounds_mm.height / pixel_mm)
    return CoronalSection(hu, pixel_mm, box_px)


def _bounds_mm(lesion: Lesion) -> Box | None:
    """The patient's x and z around the outline, or None without one."""
    if not lesion.outline:
        return None
    places_mm = []
    for each in lesion.outline:
        corner_px = np.array([each.window[1].start or 0, each.window[0].start or 0])
        places_mm.append(each.slice.plane.to_patient(np.argwhere(each.part)[:, ::-1] + corner_px + 0.5))
    xz_mm = np.concatenate(places_mm)[:, ::2]
    return Box(*xz_mm.min(axis=0).tolist(), *xz_mm.max(axis=0).tolist())
