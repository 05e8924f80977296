"""A gland's outline on the source slices, for those who ask for masks. No verdict or measurement depends on it."""

from mmga.inference.data.measurements import OutlinedSlice
from mmga.inference.data.volume import Volume
from mmga.inference.measuring.outlines import LesionMask
from mmga.inference.measuring.sections import sections_of
from mmga.inference.segmentation.roi import RoiSegmentation


def outline_gland(segmentation: RoiSegmentation, volume: Volume) -> tuple[OutlinedSlice, ...]:
    """Give the U-Net's outline of the gland with its lesion, from the feet up. It is empty if the U-Net found none."""
    if not segmentation.outline.any():
        return ()
    probability = segmentation.gland.mean(axis=0)
    mask = LesionMask.of(segmentation.roi, probability, probability, segmentation.outline)
    return tuple(section.outlined() for section in sections_of(mask, volume))
