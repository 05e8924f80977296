"""The four steps as they were published, in order."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Self

from torch import nn

from mmga.inference.backend.loading import for_inference, load_network
from mmga.inference.backend.runtime import Runtime
from mmga.inference.coverage.checks import Coverage
from mmga.inference.coverage.glands import DetectedGland, find_glands
from mmga.inference.data.findings import Side
from mmga.inference.data.study import Stack
from mmga.inference.data.volume import Volume
from mmga.inference.method import MethodResult
from mmga.inference.networks import Networks
from mmga.inference.paper.coverage import limit_to_kept_slices
from mmga.inference.paper.detectors import build_yolov3, detect_boxes, split_by_side
from mmga.inference.paper.graph import Dgcnn, score_scan
from mmga.inference.paper.localisation import localise, share_out
from mmga.inference.paper.slices_of_interest import Vgg16, select_slices
from mmga.inference.scoring.ensemble import SideScores, is_doubtful
from mmga.inference.steps.detectors import DETECTORS, SideDetections, detect
from mmga.inference.steps.slices_of_interest import find_slices_of_interest
from mmga.weights.manifest import Bundle

VGG_NAME = "vgg16"
YOLO_NAMES = [f"yolov3-{number + 1}" for number in range(DETECTORS)]
DGCNN_NAME = "dgcnn"


@dataclass(frozen=True)
class PaperMethod:
    """The :class:`Method` for a bundle whose recipe is "paper".

    The published detectors box no normal gland, so they cannot tell whether a gland was seen. The default recipe's
    networks do that, and outline the gland. They have no part in the score or the box.
    """

    classifier: Vgg16
    detectors: Sequence[nn.Module]
    graph: Dgcnn
    default_networks: Networks
    entropy_limit_ml: float | None
    runtime: Runtime

    @classmethod
    def load(cls, bundle: Bundle, default_networks: Networks, runtime: Runtime) -> Self:
        """Load the published networks. Raises :class:`BundleError` if one is missing or damaged."""
        blank = build_yolov3()
        return cls(
            classifier=runtime.place(load_network(Vgg16(), bundle, VGG_NAME)),
            detectors=[for_inference(load_network(deepcopy(blank), bundle, name), runtime) for name in YOLO_NAMES],
            graph=load_network(Dgcnn(), bundle, DGCNN_NAME).eval(),
            default_networks=default_networks,
            entropy_limit_ml=bundle.manifest.most_doubt,
            runtime=runtime,
        )

    def run(self, stack: Stack, volume: Volume, threshold: float) -> MethodResult:
        """See :meth:`Method.run`."""
        glands = self._detect_glands(volume)

        # Step 1: the slices of interest.
        selection = select_slices(volume, self.classifier, self.runtime)

        # Step 2: the detectors' boxes. Coverage comes after it, since any step so far may find a slice unreadable.
        boxes = detect_boxes(volume, selection, self.detectors, self.runtime)
        detections = split_by_side(boxes, selection)
        coverage, found = self._check_coverage(glands, detections, volume)

        # Step 3: the graph network's score for the scan, shared out between the sides.
        shares = share_out(score_scan(boxes, self.graph), detections) if detections else {}
        scores = {side: self._side_scores(shares[side], gland) for side, gland in found.items()}

        # Step 4: the key slice and the box.
        lesions = {side: localise(detections[side], volume) for side in found if scores[side].score >= threshold}
        slices = selection.as_slices_of_interest()
        return MethodResult(
            slices=slices, detections=detections, scores=scores, lesions=lesions, coverage=coverage, glands=glands
        )

    def _detect_glands(self, volume: Volume) -> dict[Side, SideDetections]:
        slices = find_slices_of_interest(volume, self.default_networks.classifier, self.runtime)
        return detect(volume, slices, self.default_networks.detectors, self.runtime)

    def _check_coverage(
        self, glands: Mapping[Side, SideDetections], detections: Mapping[Side, SideDetections], volume: Volume
    ) -> tuple[dict[Side, Coverage], dict[Side, DetectedGland]]:
        """As :func:`find_glands`, but only the slices that VGG-16 kept count as seen."""
        networks = self.default_networks
        in_scan, found = find_glands(glands, volume, networks.unet, networks.seen_share, self.runtime)
        coverage = {side: limit_to_kept_slices(in_scan[side], glands.get(side), detections.get(side)) for side in Side}
        return coverage, {side: gland for side, gland in found.items() if coverage[side].found}

    def _side_scores(self, score: float, gland: DetectedGland) -> SideScores:
        doubtful = is_doubtful(gland, self.entropy_limit_ml)
        return SideScores({"mmga": score}, score, gland.segmentation, doubtful)
