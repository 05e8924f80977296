"""Outline a flagged lesion, and measure it."""

import math
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from mmga.conf.schema import InferenceSettings
from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Lesion
from mmga.inference.data.geometry import Image
from mmga.inference.data.measurements import Contrast, Line, Measurement
from mmga.inference.data.study import Stack
from mmga.inference.data.volume import Volume
from mmga.inference.measuring.axes import Axes, axes_of
from mmga.inference.measuring.contrast import judge_contrast
from mmga.inference.measuring.coronal import coronal_section
from mmga.inference.measuring.density import measure_core
from mmga.inference.measuring.guideline import LARGE_MM, suggest, suggest_from_least_size
from mmga.inference.measuring.outlines import LesionMask, LesionSeed, find_outline
from mmga.inference.measuring.refinement import refine
from mmga.inference.measuring.second_lesion import LONGEST_SECOND_MM, SHORTEST_SECOND_MM, are_separate, second_seeds
from mmga.inference.measuring.sections import SliceMask, cut_off_by, sections_of
from mmga.inference.measuring.shape import craniocaudal_mm, is_thickening
from mmga.inference.segmentation.roi import Roi, segment
from mmga.inference.segmentation.unet import UNet
from mmga.inference.steps.detectors import SideDetections
from mmga.inference.steps.localisation import neighbours

SAMPLES = 6
LEAST_CERTAINTY = 0.75
LEAST_AGREEMENT = 0.35
SHORTEST_MM = 6.0
"""A long axis under this spans too few of the U-Net's pixels. So does one under the distance between two slices."""
TIE_MM = 0.4
"""Of slices this near to the widest, the most central is the key slice: noise would choose among them at random."""
BOX_SHARE = 0.9
"""A least size from the detectors' box is this share of its longer side, since a box can be too wide."""


@dataclass(frozen=True)
class Measurer:
    """Outlines lesions with the U-Net, and measures them."""

    unet: UNet
    runtime: Runtime
    settings: InferenceSettings

    def measure(
        self, lesion: Lesion, detections: SideDetections, stack: Stack, volume: Volume, *, whole: bool
    ) -> Lesion:
        """Give the lesion with its measurement, or with the reason why it has none. This never raises.

        ``whole`` says that the gland with its lesion lies in the scan, with no gap.
        """
        try:
            lesion = replace(lesion, contrast=judge_contrast(stack.contrast, detections.hu))
            outline = self.outline(LesionSeed.of(lesion, detections.side, volume), volume)
            main = measure_outline(lesion, outline, stack, volume, whole=whole, guideline=self._guideline)
            second = self._second(main, outline, detections, stack, volume, whole=whole) if outline else None
            second = second and replace(second, coronal=coronal_section(second, volume))
            return replace(main, coronal=coronal_section(main, volume), second=second)
        except Exception as error:  # It must not cost the flag. Its message may quote a patient's data.
            return replace(lesion, long_axis_mm=None, unmeasured=f"measuring failed ({type(error).__name__})")

    def outline(self, seed: LesionSeed, volume: Volume) -> LesionMask | None:
        """Give the outline at the seed, refined if the settings say so, or None if there is none."""
        outline = find_outline(volume, seed, self._expectation)
        return refine(outline) if outline and self.settings.refine_outlines else outline

    @property
    def _guideline(self) -> bool:
        return self.settings.guideline != "none"

    def _second(
        self,
        main: Lesion,
        outline: LesionMask,
        detections: SideDetections,
        stack: Stack,
        volume: Volume,
        *,
        whole: bool,
    ) -> Lesion | None:
        """A nodule apart from the main lesion. Both need a trusted outline, or they may be parts of one."""
        if not main.outline or main.thickening:
            return None
        for seed in second_seeds(outline, detections):
            other = self.outline(seed, volume)
            if not (other and are_separate(outline, other)):
                continue
            key = volume.slices[volume.nearest_readable(seed.z_mm)]
            box_px = key.plane.box_to_pixels(seed.box_mm)
            centre_mm = (*seed.box_mm.centre, seed.z_mm)
            sighted = Lesion(key, box_px, (), (), centre_mm, seed.size_mm, contrast=main.contrast)
            second = measure_outline(sighted, other, stack, volume, whole=whole, guideline=self._guideline)
            if second.measurement and SHORTEST_SECOND_MM <= second.measurement.long_axis_mm <= LONGEST_SECOND_MM:
                return second
        return None

    def _expectation(self, roi: Roi) -> Image:
        return np.asarray(segment(roi, self.unet, self.runtime, samples=SAMPLES).lesion.mean(axis=0))


def measure_outline(
    lesion: Lesion, outline: LesionMask | None, stack: Stack, volume: Volume, *, whole: bool, guideline: bool
) -> Lesion:
    """The lesion with its numbers, or with the reason why it has none. An untrusted outline is dropped."""

    def unmeasured(reason: str) -> Lesion:
        return replace(lesion, long_axis_mm=None, unmeasured=reason)

    def at_least(size_mm: float, reason: str) -> Lesion:
        least_mm = float(max(math.floor(size_mm), 1))
        advice = suggest_from_least_size(least_mm, stack.age_years) if guideline else None
        return replace(unmeasured(reason), at_least_mm=least_mm, suggestion=advice)

    def by_box(reason: str, *, cut_off: bool) -> Lesion:
        """A large mass always gets a size."""
        least_mm = BOX_SHARE * _longer_side_mm(lesion)
        return at_least(least_mm, reason) if cut_off or least_mm >= LARGE_MM else unmeasured(reason)

    followed_to_edge = lesion.long_axis_mm is None
    sections = sections_of(outline, volume) if outline else []
    if not (outline and sections):
        if whole:
            return by_box("no nodule could be outlined", cut_off=False)
        return by_box("the gland is cut off", cut_off=followed_to_edge)
    cause = cut_off_by(sections, gland_whole=whole, followed_to_edge=followed_to_edge)
    untrusted = _why_untrusted(outline, LesionSeed.of(lesion, outline.roi.side, volume))
    if untrusted and cause:
        return by_box(f"the lesion is cut off by {cause}", cut_off=True)
    if untrusted and followed_to_edge and not whole:
        return by_box("the lesion is cut off", cut_off=True)
    if untrusted:
        return by_box(untrusted, cut_off=False)

    key, axes = _widest(sections)
    lesion = replace(lesion, outline=tuple(each.outlined() for each in sections))
    if cause or outline.leaves_roi:
        lesion = _moved_to(lesion, key, sections, axes.long_mm)
        return at_least(axes.long_mm, f"the lesion is cut off by {cause}" if cause else "its outline has no clear end")
    steps_mm = np.gradient(volume.z_mm)
    if axes.long_mm < max(SHORTEST_MM, steps_mm[key.index]):
        return unmeasured("it is too small")
    if is_thickening(outline):
        return replace(unmeasured("it is shaped like a thickened gland and not like a nodule"), thickening=True)
    core = None if lesion.contrast is Contrast.MATERIAL else measure_core(sections, stack.thickness_mm)
    measurement = Measurement(
        long_axis_mm=axes.long_mm,
        short_axis_mm=axes.short_mm,
        volume_ml=float(sum(each.area_mm2 * steps_mm[each.index] for each in sections)) / 1000,
        long_axis_px=_line(axes.long_px + key.corner_px),
        short_axis_px=_line(axes.short_px + key.corner_px),
        density=core.density if core else None,
        craniocaudal_mm=craniocaudal_mm(outline, key.plane),
    )
    advice = suggest(measurement, core, lesion.contrast, stack.age_years) if guideline else None
    return replace(_moved_to(lesion, key, sections, axes.long_mm), measurement=measurement, suggestion=advice)


def _why_untrusted(outline: LesionMask, seed: LesionSeed) -> str | None:
    if outline.certainty < LEAST_CERTAINTY:
        return "its outline is too uncertain"
    return "its outline and its box disagree" if outline.agreement(seed) < LEAST_AGREEMENT else None


def _longer_side_mm(lesion: Lesion) -> float:
    plane = lesion.key_slice.plane
    width_mm = lesion.box_px.width * math.hypot(*plane.column_step_mm)
    height_mm = lesion.box_px.height * math.hypot(*plane.row_step_mm)
    return max(width_mm, height_mm)


def _widest(sections: list[SliceMask]) -> tuple[SliceMask, Axes]:
    sides_mm = np.array([each.pixel_mm * (each.box_px.width, each.box_px.height) for each in sections])
    wide = compress(sections, np.hypot(*sides_mm.T) >= sides_mm.max())  # No axis is longer than its box's diagonal.
    measured = [(section, axes_of(section.field, section.pixel_mm)) for section in wide]
    least_mm = max(axes.long_mm for _, axes in measured) - TIE_MM
    tied = [(section, axes) for section, axes in measured if axes.long_mm >= least_mm]
    middle_mm = np.average([each.z_mm for each in sections], weights=[each.area_mm2 for each in sections])
    from_middle_mm = [abs(section.z_mm - middle_mm) for section, _ in tied]
    return tied[int(np.argmin(from_middle_mm))]


def _moved_to(lesion: Lesion, key: SliceMask, sections: list[SliceMask], long_axis_mm: float) -> Lesion:
    """With this key slice, and with the outline's boxes in place of the detectors'."""
    boxes = {each.index: each.box_px for each in sections}
    above, below = neighbours(key.volume, key.index, long_axis_mm, boxes.get)
    places_mm = [each.plane.to_patient(boxes[each.index].centre) for each in sections]
    x, y, z = np.average(places_mm, axis=0, weights=[each.area_mm2 for each in sections]).tolist()
    return replace(
        lesion,
        key_slice=key.volume.slices[key.index],
        box_px=boxes[key.index],
        above=above,
        below=below,
        centre_mm=(x, y, z),
        long_axis_mm=long_axis_mm,
    )


def _line(ends_px: NDArray[np.float64]) -> Line:
    (x0, y0), (x1, y1) = ends_px.tolist()
    return (x0, y0), (x1, y1)
