"""Refine an outline with an uncertainty graph (Soberanis-Mukul, Navab and Albarqouni, MIDL 2020).

The voxels that the U-Net is sure of label a graph. A GCN learns from those, for this one case, and relabels all.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import entr, logit
from torch import Tensor, nn
from torch.nn import functional

from mmga.inference.backend.geometric_import import GCNConv, SGConv
from mmga.inference.data.geometry import Mask
from mmga.inference.data.grid import window
from mmga.inference.measuring.outlines import LesionMask
from mmga.inference.segmentation.roi import largest_piece

UNSURE_BITS = 0.8
MOST_NODES = 5000
"""Bounds the time. Past it, the voxels furthest from any unsure one keep the U-Net's label."""
_REACH_VOXELS = 2
_RANDOM_NEIGHBOURS = 16
_HIDDEN = 32
_EPOCHS = 200
_LEARNING_RATE = 0.01
_OWN_WEIGHT = 8.0
"""Of a voxel's edge to itself. At the usual 1, two layers blur it into its 22 neighbours, and the edge wears away."""
_DIVERSITY = 0.01
_INTENSITY_SCALE = 0.15
_DISTANCE_MM = 3.0
"""With wider scales, the 16 random edges outweigh the 6 neighbours, and a thin gland is lost."""
_SUREST = 0.01


class _Gcn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # One hop of SGConv is a GCN layer that keeps its propagated input, which is the same at every epoch.
        self.first = SGConv(3, _HIDDEN, K=1, cached=True)
        self.second = GCNConv(_HIDDEN, 1, cached=True)
        seeded = torch.Generator().manual_seed(0)
        for weights in self.parameters():
            if weights.ndim == 2:
                nn.init.xavier_uniform_(weights, generator=seeded)
            else:
                nn.init.zeros_(weights)

    def forward(self, features: Tensor, edges: Tensor, weights: Tensor) -> Tensor:
        logits: Tensor = self.second(self.first(features, edges, weights).relu(), edges, weights)
        return logits[:, 0]


def refine(outline: LesionMask) -> LesionMask:
    """Give the refined outline of a gland or a lesion.

    It stays as it is if no voxel is unsure, or if the sure ones are all inside or all outside it.
    """
    roi = outline.roi
    expectation = outline.expectation
    entropy = (entr(expectation) + entr(1 - expectation)) / np.log(2)
    nodes = _region(outline.mask, entropy > UNSURE_BITS)
    sure = entropy[nodes] <= UNSURE_BITS
    inside = outline.mask[nodes]
    if sure.all() or len(np.unique(inside[sure])) < 2:
        return outline
    features = np.column_stack([window(roi.hu[nodes]), expectation[nodes], entropy[nodes]])
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
    edges = connect(nodes)
    places_mm = np.argwhere(nodes).astype(np.float64) * (roi.grid.step_mm, roi.grid.pixel_mm, roi.grid.pixel_mm)
    weights = _weigh(edges, features[:, 0], expectation[nodes].astype(np.float64), places_mm)
    own = np.arange(len(features))
    edges = np.hstack([edges, np.stack([own, own])])
    weights = np.append(weights, np.full(len(own), _OWN_WEIGHT))
    probability = outline.field.copy()
    probability[nodes] = _relabel(features, edges, weights, sure, inside)
    piece = largest_piece(probability > 0.5)
    return LesionMask.of(roi, expectation, probability, piece) if piece.any() else outline


def _region(mask: Mask, unsure: Mask) -> Mask:
    """The outline, and the unsure voxels that touch it with the voxels around them."""
    unsure = unsure & ndimage.binary_propagation(mask, mask=mask | unsure)
    if not unsure.any():
        return mask
    distance = ndimage.distance_transform_edt(~unsure)
    candidates = np.flatnonzero(mask | (distance <= _REACH_VOXELS))
    candidates = np.random.default_rng(0).permutation(candidates)  # so that ties fall evenly
    nodes = np.zeros_like(mask)
    nodes.flat[candidates[np.argsort(distance.flat[candidates], kind="stable")[:MOST_NODES]]] = True
    return nodes


def connect(nodes: Mask) -> NDArray[np.int64]:
    """(2, edges), from and to: to each node from its 6 neighbours that are nodes too, and from 16 random others."""
    count = np.count_nonzero(nodes)
    numbers = np.full(np.add(nodes.shape, 2), -1)
    own = np.arange(count)
    numbers[1:-1, 1:-1, 1:-1][nodes] = own
    beside = [np.roll(numbers, way, axis)[numbers >= 0] for axis in range(3) for way in (1, -1)]
    others = (own + np.random.default_rng(0).integers(1, count, (_RANDOM_NEIGHBOURS, count))) % count
    sources = np.concatenate([beside, others])
    return np.stack([sources, np.broadcast_to(own, sources.shape)])[:, sources >= 0]


def _weigh(
    edges: NDArray[np.int64],
    intensity: NDArray[np.float64],
    expectation: NDArray[np.float64],
    places_mm: NDArray[np.float64],
) -> NDArray[np.float64]:
    """The sum of how the two ends differ in expectation, how alike they are in intensity, and how near they lie."""
    a, b = edges
    p = expectation.clip(_SUREST, 1 - _SUREST)
    diversity = (p[a] - p[b]) * (logit(p[a]) - logit(p[b]))
    alike = np.exp(-(((intensity[a] - intensity[b]) / _INTENSITY_SCALE) ** 2) / 2)
    near = np.exp(-(((places_mm[a] - places_mm[b]) / _DISTANCE_MM) ** 2).sum(axis=1) / 2)
    return np.asarray(_DIVERSITY * diversity + alike + near)


@torch.inference_mode(False)
@torch.enable_grad()  # type: ignore[no-untyped-call, unused-ignore]
def _relabel(
    features: NDArray[np.float64], edges: NDArray[np.int64], weights: NDArray[np.float64], sure: Mask, inside: Mask
) -> NDArray[np.float32]:
    graph = torch.from_numpy(features).float(), torch.from_numpy(edges).contiguous(), torch.from_numpy(weights).float()
    labelled = torch.from_numpy(np.flatnonzero(sure))
    labels = torch.from_numpy(inside[sure]).float()
    # Both classes count alike. Most sure voxels lie outside, and would draw the unsure ones with them.
    balance = 0.5 / torch.where(labels > 0, labels.mean(), 1 - labels.mean())
    network = _Gcn()
    optimiser = torch.optim.Adam(network.parameters(), _LEARNING_RATE, fused=True)
    for _ in range(_EPOCHS):
        optimiser.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(network(*graph)[labelled], labels, balance)
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        optimiser.step()
    return np.asarray(network(*graph).detach().sigmoid().numpy())
