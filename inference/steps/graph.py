"""Step 3: a dynamic graph CNN turns one side's boxes, from all slices and detectors, into that side's score."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mmga.inference.backend.geometric_import import EdgeConv, global_max_pool
from mmga.inference.steps.detectors import SideDetections

FEATURES = 10
_HIDDEN = 32
_NEIGHBOURS = 8


def node_features(detections: SideDetections) -> Tensor:
    """(levels, detectors, FEATURES). Places count from the gland, so no one patient's layout can be learnt."""
    gland = detections.gland
    lesion = detections.lesion
    sides_mm = lesion.box_mm[..., 2:] - lesion.box_mm[..., :2]
    boxed = np.minimum(lesion.confidence * 10, 1)  # a box without confidence is noise
    features = np.broadcast_arrays(
        np.log(_support(detections, sides_mm.max(axis=2).mean(axis=1)) + 0.02)[:, None] * 1.5 + 2,
        lesion.confidence * 2,
        np.log10(lesion.confidence + 0.01) / 2 + 1,
        gland.confidence * 2,
        np.log1p(sides_mm.max(axis=2) / 20) * boxed,
        np.log1p(sides_mm.min(axis=2) / 20) * boxed,
        _contact(detections) * boxed,
        detections.level_probability[:, None],
        lesion.confidence.mean(axis=1, keepdims=True) * 2,
        np.log1p(gland.confidence.mean(axis=1).sum() * detections.grid.step_mm / 10),
    )
    return torch.from_numpy(np.stack(features, axis=2)).float()


def _support(detections: SideDetections, width_mm: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each level, both steps' evidence over the levels that a ball as wide as its box would cross.

    A mass is about as tall as it is wide. A wide box on a few levels is the edge of some other organ.
    """
    evidence = detections.lesion.confidence.mean(axis=1) * detections.level_probability
    reach_mm = np.maximum(0.3 * width_mm, 1.01 * detections.grid.step_mm)
    crossed = np.abs(detections.z_mm[:, None] - detections.z_mm) <= reach_mm[:, None]
    return np.asarray(crossed @ evidence / crossed.sum(axis=1))


def _contact(detections: SideDetections) -> NDArray[np.float64]:
    """From 0 to 1 for each lesion box: how closely it adjoins the best seen gland. A kidney's pole does not."""
    weights = detections.gland.confidence + 1e-9
    gland = (detections.gland.box_mm * weights[..., None]).sum(axis=1) / weights.sum(axis=1, keepdims=True)
    lesion = detections.lesion.box_mm[:, :, None]
    apart_mm = np.maximum(lesion[..., :2] - gland[:, 2:], gland[:, :2] - lesion[..., 2:]).clip(-5) + 5
    distance_mm = np.hypot(np.linalg.norm(apart_mm, axis=3), (detections.z_mm[:, None] - detections.z_mm)[:, None] / 2)
    strength = weights.mean(axis=1)
    return np.asarray((np.exp(-distance_mm / 8) * strength).max(axis=2) / max(strength.max(), 0.2))


class GraphNetwork(nn.Module):
    """Two EdgeConv layers, joined, pooled and classified. The first follows the scan; the second, the features.

    A linear shortcut takes the pooled input to the logit. The layers learn a few patients by heart, so training
    often leaves them out, and they come to add only what the shortcut misses.
    """

    def __init__(self) -> None:
        super().__init__()
        self.along_scan = EdgeConv(_perceptron(2 * FEATURES, _HIDDEN))
        self.among_similar = EdgeConv(_perceptron(2 * _HIDDEN, _HIDDEN))
        self.join = nn.Sequential(nn.Linear(2 * _HIDDEN, 2 * _HIDDEN), nn.ReLU())
        self.classify = nn.Sequential(nn.Dropout(0.2), _perceptron(2 * _HIDDEN, _HIDDEN), nn.Linear(_HIDDEN, 1))
        self.leave_out = nn.Dropout(0.6)
        self.shortcut = nn.Linear(FEATURES, 1)

    def forward(self, graphs: Sequence[Tensor]) -> Tensor:
        """A logit for each graph of :func:`node_features`."""
        sizes = [graph.shape[0] * graph.shape[1] for graph in graphs]
        nodes = torch.cat([graph.flatten(0, 1) for graph in graphs])
        first = self.along_scan(nodes, join_edges([scan_edges(*graph.shape[:2]) for graph in graphs], sizes))
        second = self.among_similar(
            first, join_edges([_nearest_edges(part) for part in first.detach().split(sizes)], sizes)
        )
        graph_of_node = torch.arange(len(graphs)).repeat_interleave(torch.tensor(sizes))
        deep = self.classify(global_max_pool(self.join(torch.cat([first, second], dim=1)), graph_of_node))
        logits: Tensor = self.leave_out(deep) + self.shortcut(global_max_pool(nodes, graph_of_node))
        return logits[:, 0]


def score(detections: SideDetections, network: GraphNetwork) -> float:
    """Give the network's probability that this side has a lesion."""
    return float(network([node_features(detections)]).sigmoid())


def _perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU(), nn.Linear(outputs, outputs), nn.ReLU())


def scan_edges(levels: int, detectors: int) -> Tensor:
    """A clique within each level, and each detector chained along the levels."""
    nodes = torch.arange(levels * detectors).view(levels, detectors)
    clique = torch.stack(torch.broadcast_tensors(nodes[:, :, None], nodes[:, None, :])).flatten(1)
    chain = torch.stack([nodes[:-1], nodes[1:]]).flatten(1)
    return torch.cat([clique, chain, chain.flip(0)], dim=1)


def _nearest_edges(nodes: Tensor) -> Tensor:
    nearest = torch.cdist(nodes, nodes).topk(min(_NEIGHBOURS, len(nodes)), largest=False).indices
    return torch.stack([nearest, torch.arange(len(nodes))[:, None].expand_as(nearest)]).flatten(1)


def join_edges(edges: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """Give the (2, edges) of one graph that holds several, whose counts of nodes are ``sizes``."""
    first_nodes = np.cumsum([0, *sizes[:-1]])
    return torch.cat([each + int(first) for each, first in zip(edges, first_nodes, strict=True)], dim=1)
