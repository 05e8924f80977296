"""Both graph networks against voting, on the same boxes: ``python benchmarks/methods/graphs.py DATA WORK``.

The paper's DGCNN gets the lesion boxes of the default recipe's five detectors, as its 8 features.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from unittest.mock import patch

import numpy as np
import torch
from figures import arguments, auc_of, gain, with_interval
from numpy.typing import NDArray
from scans import KeptScan, tuning_scans

from mmga.inference.backend.loading import for_inference
from mmga.inference.coverage.levels import gland_levels
from mmga.inference.data.findings import Side
from mmga.inference.data.grid import window
from mmga.inference.paper import graph as paper_graph
from mmga.inference.paper.detectors import FOUND
from mmga.inference.steps import graph
from mmga.inference.steps.detectors import CLASSES, DETECTORS, Boxes, SideDetections, best_boxes
from mmga.training.learning import scorers
from mmga.training.learning.detector_task import DetectorTrainee
from mmga.training.learning.examples import Example
from mmga.training.learning.stages import Recipe, trained
from mmga.training.learning.workspace import Workspace
from mmga.training.paper import graph_stage
from mmga.training.paper.recipe import PaperRecipe
from mmga.training.simulation.imaging import box_around

Floats = NDArray[np.float64]
"""For one scan's boxes: (levels, detectors, classes, 5), the confidence and the corners in pixels."""
LESIONS = [CLASSES.index((side, "lesion")) for side in Side]
_FOLDS = 3


def detect(scans: Sequence[KeptScan], workspace: Workspace) -> list[Floats]:
    runtime = workspace.runtime()
    networks = [trained(stage, workspace, DetectorTrainee()).detector for stage in Recipe().branches]
    detectors = [for_inference(network, runtime) for network in networks]
    found = []
    for scan in scans:
        confidence, box_px = best_boxes(window(scan.hu.astype(np.float32)), detectors, runtime)
        for index, (side, _) in enumerate(CLASSES):
            confidence[~scan.levels_of(side), :, index] = 0
        found.append(np.concatenate([confidence[..., None], box_px], axis=3))
    return found


def true_boxes(scan: KeptScan) -> Floats:
    """What five perfect detectors would give for the lesions."""
    boxes = np.zeros((len(scan.z_mm), DETECTORS, len(CLASSES), 5))
    for side, index in zip(Side, LESIONS, strict=True):
        for level, mask in enumerate(scan.sides[side].lesion):
            box = box_around(mask)
            if box:
                boxes[level, :, index] = (1, *box)
    return boxes


def longest_vote(boxes: Floats, voters: int) -> int:
    """The paper's rule: the most successive slices on which so many detectors box one side's lesion."""
    voted = (boxes[:, :, LESIONS, 0] >= FOUND).sum(axis=1) >= voters
    return max(sum(run) for side in voted.T for _, run in groupby(side.tolist()))


def lesion_features(boxes: Floats) -> torch.Tensor:
    return paper_graph.node_features(boxes[:, :, LESIONS])


def with_confidences(boxes: Floats) -> torch.Tensor:
    """The paper's features, and what it drops: each found box's confidence, in about the range of a corner."""
    confidence = torch.from_numpy(boxes[:, :, LESIONS, 0]).float()
    return torch.cat([lesion_features(boxes), torch.where(confidence < FOUND, -1, 100 * confidence)], dim=2)


def without_places(boxes: Floats) -> torch.Tensor:
    """Every found box is the same, so the network knows only what the vote knows."""
    return torch.where(lesion_features(boxes) == -1, -1.0, 50.0)


def dgcnn_scores(
    scans: Sequence[KeptScan], graphs: Sequence[torch.Tensor], name: str, workspace: Workspace, *, effort: float
) -> Floats:
    def fit(chosen: list[int], fold: int) -> Callable[[int], float]:
        examples = [graph_stage.ScanGraph(scans[i].patient, graphs[i], scans[i].abnormal) for i in chosen]
        with patch.object(paper_graph, "FEATURES", graphs[0].shape[2]):
            network = graph_stage.fit_graph(examples, f"{name}-{fold}", workspace, PaperRecipe(effort=effort))
        return torch.no_grad()(lambda i: float(network([graph_stage.without_long_gaps(graphs[i])])))

    return _held_out(scans, fit)


def default_scores(scans: Sequence[KeptScan], boxes: Sequence[Floats], workspace: Workspace) -> Floats:
    graphs = [_default_graphs(scan, each) for scan, each in zip(scans, boxes, strict=True)]

    def fit(chosen: list[int], fold: int) -> Callable[[int], float]:
        examples = [
            Example(scans[i].patient, str(i), False, scans[i].sides[side].abnormal, nodes, torch.empty(0), 0, True, 0)
            for i in chosen
            for side, nodes in graphs[i].items()
        ]
        network = scorers.fit_graph(examples, f"trial-graph-{fold}", workspace, Recipe(effort=0.5))
        return torch.no_grad()(lambda i: float(network([*graphs[i].values()]).sigmoid().max()) if graphs[i] else 0)

    return _held_out(scans, fit)


def _default_graphs(scan: KeptScan, boxes: Floats) -> dict[Side, torch.Tensor]:
    """Of the sides on which a gland was found, as in serving."""
    graphs = {}
    for side in scan.slices.range_mm:
        own = scan.levels_of(side)
        gland, lesion = (
            Boxes(each[..., 0], scan.grid.to_mm(each[..., 1:].reshape(-1, 2)).reshape(-1, DETECTORS, 4))
            for each in (boxes[own, :, CLASSES.index((side, kind))] for kind in ("gland", "lesion"))
        )
        probability = scan.slices.probability_at(side, scan.z_mm[own])
        no_image = np.empty((0, 0, 0), np.float32)
        detections = SideDetections(side, scan.grid, scan.z_mm[own], no_image, probability, gland, lesion)
        if gland_levels(detections.either):
            graphs[side] = graph.node_features(detections)
    return graphs


def _held_out(scans: Sequence[KeptScan], fit: Callable[[list[int], int], Callable[[int], float]]) -> Floats:
    folds = np.unique([scan.patient for scan in scans], return_inverse=True)[1] % _FOLDS
    scorer_of = [fit(np.flatnonzero(folds != fold).tolist(), fold) for fold in range(_FOLDS)]
    return np.array([scorer_of[fold](index) for index, fold in enumerate(folds)])


def report(title: str, scans: Sequence[KeptScan], boxes: Sequence[Floats], scores: Sequence[float] | Floats) -> None:
    patients = [scan.patient for scan in scans]
    abnormal = [scan.abnormal for scan in scans]
    auc = auc_of(abnormal, scores)
    majority = auc_of(abnormal, [longest_vote(each, DETECTORS // 2 + 1) for each in boxes])
    over = with_interval(gain(auc, majority), patients)
    print(f"{title}: AUC {with_interval(auc, patients)}, over the majority vote {over}", flush=True)


if __name__ == "__main__":
    data, workspace = arguments()
    kept = [scan for scan in tuning_scans(data, workspace) if scan.whole]
    print(f"{len(kept)} scans, {sum(scan.abnormal for scan in kept)} abnormal")
    found = detect(kept, workspace)
    for count in (3, 1):
        report(f"a vote of {count}", kept, found, [longest_vote(each, count) for each in found])
    report("default graph network", kept, found, default_scores(kept, found, workspace))
    trials = {
        "DGCNN, 120 steps": (found, lesion_features, 0.06),
        "DGCNN, 400 steps": (found, lesion_features, 0.2),
        "DGCNN with confidences, 120 steps": (found, with_confidences, 0.06),
        "DGCNN without the boxes' places, 120 steps": (found, without_places, 0.06),
        "DGCNN on true boxes, 120 steps": ([true_boxes(scan) for scan in kept], lesion_features, 0.06),
    }
    for number, (title, (given, features_of, effort)) in enumerate(trials.items()):
        graphs = [features_of(each) for each in given]
        report(title, kept, given, dgcnn_scores(kept, graphs, f"trial-dgcnn-{number}", workspace, effort=effort))
