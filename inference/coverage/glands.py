"""What the detectors and the U-Net saw of each gland. Serving and the scorers' training both start from this."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from mmga.inference.backend.runtime import Runtime
from mmga.inference.coverage.checks import Coverage, check_coverage, extent, refine_coverage
from mmga.inference.data.findings import Side
from mmga.inference.data.volume import Volume
from mmga.inference.segmentation.roi import Roi, RoiSegmentation, segment
from mmga.inference.segmentation.unet import UNet
from mmga.inference.steps.detectors import SideDetections


@dataclass(frozen=True)
class DetectedGland:
    """A gland that was found: the detectors' boxes, and the U-Net's segmentation around them."""

    detections: SideDetections
    segmentation: RoiSegmentation


def find_glands(
    detections: Mapping[Side, SideDetections], volume: Volume, unet: UNet, runtime: Runtime
) -> tuple[dict[Side, Coverage], dict[Side, DetectedGland]]:
    """Give the coverage of both sides, and the glands that were found."""
    coverage = {side: check_coverage(detections.get(side), volume) for side in Side}
    found = [side for side in Side if coverage[side].found]

    # Cutting out a region needs the threads, so all are cut before each side takes a thread.
    rois = [Roi.around(volume, side, *extent(detections[side])) for side in found]
    segmentations = list(runtime.threads.map(partial(segment, unet=unet, runtime=runtime), rois))

    glands = {}
    for side, segmentation in zip(found, segmentations, strict=True):
        coverage[side] = refine_coverage(coverage[side], detections[side], segmentation, volume)
        glands[side] = DetectedGland(detections[side], segmentation)
    return coverage, glands
