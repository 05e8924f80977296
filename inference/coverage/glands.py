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
    """Of a gland that was found."""

    seen: SideDetections
    segmentation: RoiSegmentation | None
    """None without a U-Net."""


def find_glands(
    detections: Mapping[Side, SideDetections], volume: Volume, unet: UNet | None, runtime: Runtime
) -> tuple[dict[Side, Coverage], dict[Side, DetectedGland]]:
    """The sides take a thread each, once their blocks are cut, which itself needs the threads."""
    coverage = {side: check_coverage(detections.get(side), volume) for side in Side}
    found = [side for side in Side if coverage[side].found]
    segmentations: dict[Side, RoiSegmentation] = {}
    if unet:
        blocks = [Roi.around(volume, side, *extent(detections[side])) for side in found]
        segmentations = {
            it.roi.side: it for it in runtime.threads.map(partial(segment, unet=unet, runtime=runtime), blocks)
        }
    coverage |= {
        side: refine_coverage(coverage[side], detections[side], it, volume) for side, it in segmentations.items()
    }
    return coverage, {side: DetectedGland(detections[side], segmentations.get(side)) for side in found}
