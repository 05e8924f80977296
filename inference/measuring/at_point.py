"""Outline and measure the lesion at a point that a person marked."""

from dataclasses import replace

from mmga.inference.data.findings import Lesion, Side
from mmga.inference.data.geometry import Box
from mmga.inference.data.measurements import Contrast
from mmga.inference.data.study import Stack
from mmga.inference.data.volume import Volume
from mmga.inference.measuring.measure import Measurer, measure_outline
from mmga.inference.measuring.outlines import LesionSeed
from mmga.inference.measuring.sections import sections_of
from mmga.inference.steps.localisation import neighbours

POINT_MM = 6.0
"""The side of the box that marks a point. An outline must reach into it."""
NOT_OUTLINED = "nothing could be outlined at the marked point"


def measure_at(
    measurer: Measurer,
    stack: Stack,
    volume: Volume,
    side: Side,
    *,
    index: int,
    xy_px: tuple[float, float],
    contrast: Contrast | None,
    whole: bool,
) -> Lesion:
    """Give the lesion at a pixel of slice ``index``. Without an outline that can be trusted, it is the bare point.

    ``whole`` says that the gland lies in the scan, with no gap.
    """
    key = volume.slices[index]
    x, y, z = key.plane.to_patient(xy_px).tolist()
    box_px = key.plane.box_to_pixels(Box.around(x, y, width=POINT_MM, height=POINT_MM))
    above, below = neighbours(volume, index, POINT_MM, lambda _: None)
    point = Lesion(key, box_px, above, below, (x, y, z), None, contrast=contrast, unmeasured=NOT_OUTLINED)

    outline = measurer.outline(LesionSeed.of(point, side, volume), volume)
    sections = sections_of(outline, volume) if outline else []
    if not sections:
        return point
    # Where the detectors' box vouches for an outline, here the person does: the box is the outline's own.
    widest = max(sections, key=lambda each: each.area_mm2)
    boxed = replace(point, key_slice=volume.slices[widest.index], box_px=widest.box_px, unmeasured=None)
    boxed = replace(boxed, long_axis_mm=POINT_MM)
    guideline = measurer.settings.guideline != "none"
    lesion = measure_outline(boxed, outline, stack, volume, whole=whole, guideline=guideline)
    if lesion.measurement or (lesion.outline and lesion.at_least_mm):
        return lesion
    return replace(point, unmeasured=lesion.unmeasured)
