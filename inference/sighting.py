"""What the detectors and the U-Net saw of each gland. Serving and the scorers' training both start from this."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from mmga.inference.close_up import Block, CloseUp, look
from mmga.inference.coverage import Coverage, check_coverage, extent, second_look
from mmga.inference.detectors import SideDetections
from mmga.inference.findings import Side
from mmga.inference.runtime import Runtime
from mmga.inference.unet import UNet
from mmga.inference.volume import Volume


@dataclass(frozen=True)
class Sighting:
    """Of a gland that was found."""

    seen: SideDetections
    close_up: CloseUp | None
    """None without a U-Net."""


def sight_glands(
    detections: Mapping[Side, SideDetections], volume: Volume, unet: UNet | None, runtime: Runtime
) -> tuple[dict[Side, Coverage], dict[Side, Sighting]]:
    """The sides take a thread each, once their blocks are cut, which itself needs the threads."""
    coverage = {side: check_coverage(detections.get(side), volume) for side in Side}
    found = [side for side in Side if coverage[side].found]
    close_ups: dict[Side, CloseUp] = {}
    if unet:
        blocks = [Block.around(volume, side, *extent(detections[side])) for side in found]
        close_ups = {it.block.side: it for it in runtime.threads.map(partial(look, unet=unet, runtime=runtime), blocks)}
    coverage |= {side: second_look(coverage[side], detections[side], it, volume) for side, it in close_ups.items()}
    return coverage, {side: Sighting(detections[side], close_ups.get(side)) for side in found}
