"""What the pipeline needs from a method. A bundle's recipe decides which of the two methods runs."""

from dataclasses import dataclass
from typing import Protocol

from mmga.inference.coverage.checks import Coverage
from mmga.inference.data.findings import Lesion, Side
from mmga.inference.data.study import Stack
from mmga.inference.data.volume import Volume
from mmga.inference.scoring.ensemble import SideScores
from mmga.inference.steps.detectors import SideDetections
from mmga.inference.steps.slices_of_interest import SlicesOfInterest


@dataclass(frozen=True, kw_only=True)
class MethodResult:
    """The outputs of the four steps on one stack, and how much of each gland the stack covers."""

    slices: SlicesOfInterest
    """Step 1."""
    detections: dict[Side, SideDetections]
    """Step 2, for the sides that have slices of interest."""
    scores: dict[Side, SideScores]
    """Step 3, for the sides on which a gland was found."""
    lesions: dict[Side, Lesion]
    """Step 4, for the sides whose score reaches the threshold."""
    coverage: dict[Side, Coverage]
    """For both sides."""
    glands: dict[Side, SideDetections]
    """What coverage was judged on: the boxes of the default recipe's detectors, under either method."""


class Method(Protocol):
    """The paper's four steps: slices of interest, detection, graph aggregation and localisation."""

    def run(self, stack: Stack, volume: Volume, threshold: float) -> MethodResult:
        """Run the steps on the ``volume`` of ``stack``. Only a side that reaches ``threshold`` is localised."""
