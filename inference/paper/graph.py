"""Step 3: a DGCNN turns the boxes of all slices and detectors into one score for the scan."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mmga.inference.backend.geometric_import import EdgeConv
from mmga.inference.paper.detectors import FOUND
from mmga.inference.steps.graph import join_edges, scan_edges

FEATURES = 8
_HIDDEN = 64
_DROPOUT = 0.75
NEIGHBOURS = 30
_ROWS_AT_ONCE = 512


def node_features(boxes: NDArray[np.float64]) -> Tensor:
    """From :func:`best_boxes` to (slices, detectors, 8): the left box, then the right, each -1 if none was found."""
    confidence = boxes[..., :1]
    corners = np.where(confidence < FOUND, -1, boxes[..., 1:])
    return torch.from_numpy(corners).flatten(2).float()


class Dgcnn(nn.Module):
    """Two EdgeConv layers, joined, a linear layer, max pooling and an MLP.

    The first layer follows the paper's edges. The second is the dynamic one, among the nearest nodes in feature space.
    """

    def __init__(self) -> None:
        super().__init__()
        self.along_scan = EdgeConv(_layers(2 * FEATURES, _HIDDEN, _HIDDEN))
        self.among_similar = EdgeConv(_layers(2 * _HIDDEN, _HIDDEN))
        self.join = nn.Linear(2 * _HIDDEN, 4 * _HIDDEN)
        self.classify = nn.Sequential(_layers(4 * _HIDDEN, _HIDDEN), nn.Dropout(_DROPOUT), nn.Linear(_HIDDEN, 1))

    def forward(self, graphs: Sequence[Tensor]) -> Tensor:
        """A logit for each graph of :func:`node_features`."""
        sizes = [graph.shape[0] * graph.shape[1] for graph in graphs]
        nodes = torch.cat([graph.flatten(0, 1) for graph in graphs])
        first = self.along_scan(nodes, join_edges([scan_edges(*graph.shape[:2]) for graph in graphs], sizes))
        second = self.among_similar(first, join_edges([_nearest(part) for part in first.detach().split(sizes)], sizes))
        joined = self.join(torch.cat([first, second], dim=1))
        logits: Tensor = self.classify(torch.stack([part.amax(dim=0) for part in joined.split(sizes)]))
        return logits[:, 0]


def score_scan(boxes: NDArray[np.float64], network: Dgcnn) -> float:
    """Give the probability that the scan is abnormal, from the boxes of :func:`detect_boxes` on at least one slice."""
    return float(network([node_features(boxes)]).sigmoid())


def _layers(*widths: int) -> nn.Module:
    return nn.Sequential(*(nn.Sequential(nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU()) for a, b in pairwise(widths)))


def _nearest(nodes: Tensor) -> Tensor:
    """Edges to each node from its neighbours. A scan of thin slices has too many nodes for one table of distances."""
    count = min(NEIGHBOURS, len(nodes))
    rows = [torch.cdist(part, nodes).topk(count, largest=False).indices for part in nodes.split(_ROWS_AT_ONCE)]
    return torch.stack([torch.cat(rows).flatten(), torch.arange(len(nodes)).repeat_interleave(count)])
