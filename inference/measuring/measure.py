"""Outline a flagged lesion, and measure it."""

from dataclasses import dataclass, replace

from mmga.conf.schema import InferenceSettings
from mmga.inference.detectors import SideDetections
from mmga.inference.findings import Lesion
from mmga.inference.runtime import Runtime
from mmga.inference.study import Stack
from mmga.inference.unet import UNet
from mmga.inference.volume import Volume


@dataclass(frozen=True)
class Measurer:
    unet: UNet
    runtime: Runtime
    settings: InferenceSettings

    def measure(self, lesion: Lesion, seen: SideDetections, stack: Stack, volume: Volume, *, whole: bool) -> Lesion:
        """``whole``: the gland with its lesion lies in the scan, with no gap."""
        return lesion if whole else replace(lesion, long_axis_mm=None, unmeasured="the lesion is cut off")
