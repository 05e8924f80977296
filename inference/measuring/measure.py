"""Outline a flagged lesion, and measure it."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from mmga.conf.schema import InferenceSettings
from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Lesion
from mmga.inference.data.geometry import Image
from mmga.inference.data.measurements import Line, Measurement
from mmga.inference.data.study import Stack
from mmga.inference.data.volume import Volume
from mmga.inference.measuring.axes import Axes, axes_of, thickness_mm
from mmga.inference.measuring.contrast import judge_contrast
from mmga.inference.measuring.density import measure_core
from mmga.inference.measuring.guideline import suggest
from mmga.inference.measuring.outlines import LesionMask, LesionSeed, find_outline
from mmga.inference.measuring.refinement import refine
from mmga.inference.measuring.sections import SliceMask, cut_off_by, sections_of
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
LIMB_MM = 16.0
LIMB_SHARE = 0.45
"""An outline that is nowhere thicker than this, nor than this share of its length, follows the gland's limbs."""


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
        guideline = self.settings.guideline != "none"
        try:
            lesion = replace(lesion, contrast=judge_contrast(stack.contrast, detections.hu))
            outline = self.outline(LesionSeed.of(lesion, detections.side, volume), volume)
            return measure_outline(lesion, outline, stack, volume, whole=whole, guideline=guideline)
        except Exception as error:  # It must not cost the flag. Its message may quote a patient's data.
            return replace(lesion, long_axis_mm=None, unmeasured=f"measuring failed ({type(error).__name__})")

    def outline(self, seed: LesionSeed, volume: Volume) -> LesionMask | None:
        """Give the outline at the seed, refined if the settings say so, or None if there is none."""
        outline = find_outline(volume, seed, self._expectation)
        return refine(outline) if outline and self.settings.refine_outlines else outline

    def _expectation(self, roi: Roi) -> Image:
        return np.asarray(segment(roi, self.unet, self.runtime, samples=SAMPLES).lesion.mean(axis=0))


def measure_outline(
    lesion: Lesion, outline: LesionMask | None, stack: Stack, volume: Volume, *, whole: bool, guideline: bool
) -> Lesion:
    """The lesion with its numbers, or with the reason why it has none. An untrusted outline is dropped."""

    def unmeasured(reason: str) -> Lesion:
        return replace(lesion, long_axis_mm=None, unmeasured=reason)

    sections = sections_of(outline, volume) if outline else []
    if not (outline and sections):
        return unmeasured("no nodule could be outlined" if whole else "the gland is cut off")
    untrusted = _why_untrusted(outline, LesionSeed.of(lesion, outline.roi.side, volume))
    if not untrusted:
        lesion = replace(lesion, outline=tuple(each.outlined() for each in sections))
    cause = cut_off_by(sections, gland_whole=whole)
    if cause:
        return unmeasured(f"the lesion is cut off by {cause}")
    if not whole and lesion.long_axis_mm is None:  # The detectors follow it to an edge that the outline stops short of.
        return unmeasured("the lesion is cut off")
    if untrusted or outline.leaves_roi:
        return unmeasured(untrusted or "its outline has no clear end")

    key, axes = _widest(sections)
    steps_mm = np.gradient(volume.z_mm)
    if axes.long_mm < max(SHORTEST_MM, steps_mm[key.index]):
        return unmeasured("it is too small")
    if _thickness_mm(sections) < min(LIMB_MM, LIMB_SHARE * axes.long_mm):
        return unmeasured("it is shaped like a thickened gland and not like a nodule")
    core = measure_core(sections, stack.thickness_mm)
    measurement = Measurement(
        long_axis_mm=axes.long_mm,
        short_axis_mm=axes.short_mm,
        volume_ml=float(sum(each.area_mm2 * steps_mm[each.index] for each in sections)) / 1000,
        long_axis_px=_line(axes.long_px + key.corner_px),
        short_axis_px=_line(axes.short_px + key.corner_px),
        density=core.density if core else None,
    )
    advice = suggest(measurement, core, lesion.contrast, stack.age_years) if guideline else None
    return replace(_moved_to(lesion, key, sections, axes.long_mm), measurement=measurement, suggestion=advice)


def _why_untrusted(outline: LesionMask, seed: LesionSeed) -> str | None:
    if outline.certainty < LEAST_CERTAINTY:
        return "its outline is too uncertain"
    return "its outline and its box disagree" if outline.agreement(seed) < LEAST_AGREEMENT else None


def _widest(sections: list[SliceMask]) -> tuple[SliceMask, Axes]:
    sides_mm = np.array([each.pixel_mm * (each.box_px.width, each.box_px.height) for each in sections])
    wide = compress(sections, np.hypot(*sides_mm.T) >= sides_mm.max())  # No axis is longer than its box's diagonal.
    measured = [(section, axes_of(section.field, section.pixel_mm)) for section in wide]
    least_mm = max(axes.long_mm for _, axes in measured) - TIE_MM
    tied = [(section, axes) for section, axes in measured if axes.long_mm >= least_mm]
    middle_mm = np.average([each.z_mm for each in sections], weights=[each.area_mm2 for each in sections])
    from_middle_mm = [abs(section.z_mm - middle_mm) for section, _ in tied]
    return tied[int(np.argmin(from_middle_mm))]


def _thickness_mm(sections: list[SliceMask]) -> float:
    largest = sorted(sections, key=lambda each: each.area_mm2)[-3:]
    return max(thickness_mm(each.field, each.pixel_mm) for each in largest)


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
