"""What the detectors and the U-Net saw of each gland. Serving and the scorers' training both start from this."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from mmga.inference.backend.runtime import Runtime
from mmga.inference.coverage.checks import Coverage, check_coverage, not_found
from mmga.inference.coverage.levels import extent, gland_levels
from mmga.inference.data.findings import Side
from mmga.inference.data.volume import Volume
from mmga.inference.segmentation.roi import Roi, RoiSegmentation, segment
from mmga.inference.segmentation.seen_share import SeenShareNetwork
from mmga.inference.segmentation.unet import UNet
from mmga.inference.steps.detectors import SideDetections


@dataclass(frozen=True)
class DetectedGland:
    """A gland that was found: the detectors' boxes, and the U-Net's segmentation around them."""

    detections: SideDetections
    segmentation: RoiSegmentation


def find_glands(
    detections: Mapping[Side, SideDetections],
    volume: Volume,
    unet: UNet,
    seen_share: SeenShareNetwork | None,
    runtime: Runtime,
) -> tuple[dict[Side, Coverage], dict[Side, DetectedGland]]:
    """Give the coverage of both sides, and the glands that were found."""
    found = [side for side in Side if side in detections and gland_levels(detections[side].either)]

    # Cutting out a region needs the threads, so all are cut before each side takes a thread.
    rois = [Roi.around(volume, side, *extent(detections[side])) for side in found]
    segmentations = runtime.threads.map(partial(segment, unet=unet, runtime=runtime, seen_share=seen_share), rois)
    glands = {side: DetectedGland(detections[side], each) for side, each in zip(found, segmentations, strict=True)}

    coverage = {
        side: check_coverage(detections[side], glands[side].segmentation, volume)
        if side in glands
        else not_found(detections.get(side), volume)
        for side in Side
    }
    return coverage, glands
