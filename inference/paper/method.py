"""The published steps in order, and what the borrowed check of coverage makes of them."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import nn

from mmga.inference.backend.loading import for_inference, load_network
from mmga.inference.backend.runtime import Runtime
from mmga.inference.coverage.checks import Coverage, gland_levels
from mmga.inference.data.findings import Side
from mmga.inference.data.grid import Grid
from mmga.inference.data.volume import Volume
from mmga.inference.paper.detectors import best_boxes, build_yolov3
from mmga.inference.paper.graph import Dgcnn, node_features
from mmga.inference.paper.images import run_on_slices, whole_field
from mmga.inference.paper.localisation import share_out
from mmga.inference.paper.slices_of_interest import Vgg16, keep
from mmga.inference.scoring.ensemble import SideScores
from mmga.inference.steps.detectors import DETECTORS, Boxes, SideDetections
from mmga.inference.steps.slices_of_interest import SlicesOfInterest
from mmga.weights.manifest import Bundle

VGG_NAME = "vgg16"
YOLO_NAMES = [f"yolov3-{number + 1}" for number in range(DETECTORS)]
DGCNN_NAME = "dgcnn"


@dataclass(frozen=True)
class Search:
    """Steps 1 and 2 on one stack."""

    grid: Grid
    probability: NDArray[np.float64]
    kept: slice
    boxes: NDArray[np.float64] | None
    """Of :func:`best_boxes`, on the kept slices. None if there are none."""


@dataclass(frozen=True)
class Reading:
    """What the published steps made of one stack, in the terms of the default ones. Empty if no slice was kept."""

    slices: SlicesOfInterest
    detections: dict[Side, SideDetections]
    scores: dict[Side, float]

    def limit(self, coverage: Coverage, borrowed: SideDetections | None) -> Coverage:
        """A gland that lies whole in the scan is still unseen where VGG-16 kept the detectors from it."""
        if borrowed is None or not coverage.found:
            return coverage
        if not self.detections:
            return Coverage(False, False, coverage.reason or "the slice classifier kept no slice")
        seen, gland_mm = self.detections[borrowed.side], borrowed.z_mm[gland_levels(borrowed.either)]
        slack_mm = max(seen.grid.step_mm, borrowed.grid.step_mm)
        if seen.z_mm[0] - slack_mm <= gland_mm[0] and gland_mm[-1] <= seen.z_mm[-1] + slack_mm:
            return coverage
        reason = coverage.reason or "the slice classifier did not keep all of the gland's slices"
        return replace(coverage, whole_with_lesion=False, reason=reason)

    def overrule(self, borrowed: SideScores, side: Side) -> SideScores:
        """The borrowed networks' outline of the gland stands, and their score does not."""
        return replace(borrowed, score=self.scores[side], scores={"mmga": self.scores[side]})


@dataclass(frozen=True)
class PaperMethod:
    classifier: Vgg16
    detectors: Sequence[nn.Module]
    graph: Dgcnn
    runtime: Runtime

    @classmethod
    def load(cls, bundle: Bundle, runtime: Runtime) -> Self:
        blank = build_yolov3()
        return cls(
            runtime.place(load_network(Vgg16(), bundle, VGG_NAME)),
            [for_inference(load_network(deepcopy(blank), bundle, name), runtime) for name in YOLO_NAMES],
            load_network(Dgcnn(), bundle, DGCNN_NAME).eval(),
            runtime,
        )

    @torch.inference_mode()
    def read(self, volume: Volume) -> Reading:
        found = search(volume, self.classifier, self.detectors, self.runtime)
        slices = SlicesOfInterest(volume.z_mm, dict.fromkeys(Side, found.probability), {}, volume.centre_mm)
        if found.boxes is None:
            return Reading(slices, {}, {})
        score = float(self.graph([node_features(found.boxes)]).sigmoid())

        z_mm, corners = volume.z_mm[found.kept], found.boxes[..., 1:]
        confidence, box_mm = found.boxes[..., 0], found.grid.to_mm(corners.reshape(-1, 2)).reshape(corners.shape)

        def of(side: Side, index: int) -> SideDetections:
            """These detectors box no normal gland. Nor are the slices held on to: at 512 px they fill the memory."""
            lesion = Boxes(confidence[:, :, index], box_mm[:, :, index])
            gland, hu = replace(lesion, confidence=lesion.confidence * 0), np.empty((len(z_mm), 0, 0), np.float32)
            return SideDetections(side, found.grid, z_mm, hu, found.probability[found.kept], gland, lesion)

        detections = {side: of(side, index) for index, side in enumerate(Side)}
        slices = replace(slices, range_mm=dict.fromkeys(Side, (z_mm[0], z_mm[-1])))
        return Reading(slices, detections, share_out(score, detections))


def search(volume: Volume, classifier: Vgg16, detectors: Sequence[nn.Module], runtime: Runtime) -> Search:
    grid = whole_field(volume, int(classifier.image_px))
    probability = expit(run_on_slices(classifier, volume, grid, volume.z_mm, runtime))
    z_mm = volume.z_mm[kept := keep(probability)]
    boxes = run_on_slices(partial(best_boxes, detectors), volume, grid, z_mm, runtime) if len(z_mm) else None
    return Search(grid, probability, kept, boxes)
