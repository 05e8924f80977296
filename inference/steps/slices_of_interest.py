"""Step 1: a slice classifier finds the levels of the glands, and the point midway between them."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side
from mmga.inference.data.grid import BODY_GRID, Grid, window
from mmga.inference.data.smoothing import moving_average, strongest_run
from mmga.inference.data.volume import Heights, Volume

_THRESHOLD = 0.25
"""Low, because the detectors must still find a gland here before anything is said of it."""
_TRACE = 0.01
_SMOOTHING_MM = 15.0
_MARGIN_MM = 20.0
_BATCH = 16


class SliceClassifier(nn.Module):
    """Gives, for a slice on ``BODY_GRID``, a logit for each side's gland and the glands' midpoint in pixels."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        before = len(BODY_GRID.channels)
        for width, stride in ((16, 2), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), (128, 1), (128, 1)):
            layers += [nn.Conv2d(before, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            before = width
        self.features = nn.Sequential(*layers)
        # Each cell votes: its weight, the way from it to the midpoint, both logits, and the height above the glands.
        self.votes = nn.Conv2d(before, 6, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits (n, sides), the midpoint (n, 2), and the height above the glands (n,), which only guides training."""
        votes = self.votes(self.features(images)).float()
        cell_px = images.shape[-1] / votes.shape[-1]
        rows, columns = (torch.arange(size, device=votes.device) + 0.5 for size in votes.shape[-2:])
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy")).flatten(1)
        votes = votes.flatten(2)
        weights = votes[:, :1].softmax(dim=2)
        means = (votes[:, 1:] * weights).sum(dim=2)
        return means[:, 2:4], ((cells * weights).sum(dim=2) + means[:, :2]) * cell_px, means[:, 4]


@dataclass(frozen=True)
class SlicesOfInterest:
    """The result of step 1."""

    z_mm: Heights
    probability: dict[Side, NDArray[np.float64]]
    """Smoothed, at each height: that the gland or its lesion lies there."""
    range_mm: dict[Side, tuple[float, float]]
    """The heights to search, for each side that the scan seems to reach."""
    midpoint_mm: tuple[float, float]

    def probability_at(self, side: Side, z_mm: Heights) -> NDArray[np.float64]:
        """Give that side's probability at any heights, by interpolation."""
        return np.interp(z_mm, self.z_mm, self.probability[side])


def find_slices_of_interest(volume: Volume, classifier: SliceClassifier, runtime: Runtime) -> SlicesOfInterest:
    """Classify the volume's levels, and give the heights at which the detectors are to search for each gland.

    Only each side's strongest run of levels is kept, so that a stray peak cannot stretch the range.
    """
    grid = BODY_GRID.centred_on(*volume.centre_mm)
    z_mm = volume.levels(grid.step_mm)
    unsmoothed, midpoints_mm = np.split(_coarse_to_fine(volume, grid, z_mm, classifier, runtime), 2, axis=1)

    probability = {}
    range_mm = {}
    weights = np.full(len(z_mm), 1e-9)
    for index, side in enumerate(Side):
        probability[side] = moving_average(unsmoothed[:, index], round(_SMOOTHING_MM / grid.step_mm))
        run = strongest_run(probability[side], _THRESHOLD)
        if run:
            range_mm[side] = (z_mm[run][0] - _MARGIN_MM, z_mm[run][-1] + _MARGIN_MM)
            weights[run] += probability[side][run]
    x, y = np.average(midpoints_mm, axis=0, weights=weights)
    return SlicesOfInterest(z_mm, probability, range_mm, (float(x), float(y)))


def _coarse_to_fine(
    volume: Volume, grid: Grid, z_mm: Heights, classifier: SliceClassifier, runtime: Runtime
) -> NDArray[np.float64]:
    """(levels, 4): each side's probability, and the midpoint in mm.

    Every second level is classified first. One between them is classified only beside a trace of a gland, and is
    otherwise interpolated. So half of the slices away from the glands are never decoded. Where a slice is missing or
    unreadable, a lack of traces proves nothing, and every level is classified.
    """
    neighbours = grid.neighbours(len(z_mm))

    def classify(levels: NDArray[np.intp]) -> NDArray[np.float64]:
        needed = np.unique(neighbours[levels])
        images = runtime.images(window(volume.nearest(grid, z_mm[needed]))[needed.searchsorted(neighbours[levels])])
        forward = torch.inference_mode()(classifier.forward)  # The mode holds only in the thread that sets it.
        logits, midpoints_px, _ = map(torch.cat, zip(*runtime.threads.map(forward, images.split(_BATCH)), strict=True))
        return np.hstack([logits.sigmoid().cpu().double().numpy(), grid.to_mm(midpoints_px.cpu().numpy())])

    levels = np.arange(len(z_mm))
    is_coarse = (levels % 2 == 0) | (levels == levels[-1])
    outputs = np.zeros((len(levels), 4))
    outputs[is_coarse] = classify(levels[is_coarse])
    between = levels[~is_coarse]
    outputs[between] = (outputs[between - 1] + outputs[between + 1]) / 2
    wanted = between if volume.gaps() else between[outputs[between, :2].max(axis=1) >= _TRACE]
    if len(wanted):
        outputs[wanted] = classify(wanted)
    return outputs
