"""The four steps of the default recipe, in order."""

from dataclasses import dataclass

from mmga.inference.backend.runtime import Runtime
from mmga.inference.coverage.glands import find_glands
from mmga.inference.data.study import Stack
from mmga.inference.data.volume import Volume
from mmga.inference.method import MethodResult
from mmga.inference.networks import Networks
from mmga.inference.scoring.ensemble import Ensemble
from mmga.inference.steps.detectors import detect
from mmga.inference.steps.localisation import localise, with_nodule
from mmga.inference.steps.slices_of_interest import find_slices_of_interest


@dataclass(frozen=True)
class DefaultMethod:
    """The :class:`Method` for a bundle whose recipe is "default"."""

    networks: Networks
    ensemble: Ensemble
    runtime: Runtime

    def run(self, stack: Stack, volume: Volume, threshold: float) -> MethodResult:
        """See :meth:`Method.run`."""
        # Step 1: the slices of interest.
        slices = find_slices_of_interest(volume, self.networks.classifier, self.runtime)

        # Step 2: the detectors' boxes, which also tell how much of each gland the scan covers.
        detections = detect(volume, slices, self.networks.detectors, self.runtime)
        coverage, found = find_glands(detections, volume, self.networks.unet, self.networks.seen_share, self.runtime)

        # Step 3: the graph network's score, blended with those of the bundle's other scorers.
        scores = {side: self.ensemble.score(gland, stack) for side, gland in found.items()}

        # Step 4: the key slice and the box.
        lesions = {
            side: localise(with_nodule(gland.detections, gland.segmentation), volume)
            for side, gland in found.items()
            if scores[side].score >= threshold
        }
        return MethodResult(
            slices=slices, detections=detections, scores=scores, lesions=lesions, coverage=coverage, glands=detections
        )
