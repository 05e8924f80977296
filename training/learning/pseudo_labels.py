"""Label a volume that has no masks, with the first classifier and the first detector's mask heads."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import nn
from torch.nn import functional

from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Image
from mmga.inference.data.grid import GLAND_GRID, Grid, window
from mmga.inference.data.volume import Volume
from mmga.inference.steps.slices_of_interest import SliceClassifier, find_slices_of_interest
from mmga.training.data.body import GLAND, LESION, Body, Labels, Organ
from mmga.training.data.subject import resample
from mmga.training.learning.detector_task import ADRENAL_LABELS, DetectorTrainee
from mmga.training.simulation.scanner import Protocol, Scan

LABELLER_NAME = "labeller"
_SMALLEST_GLAND_ML = 0.8


class Labeller(nn.Module):
    """Networks that learnt from people's labels alone. A bundle keeps them, so evaluation can label the same way."""

    def __init__(self) -> None:
        super().__init__()
        self.classifier = SliceClassifier()
        self.trainee = DetectorTrainee()


@torch.inference_mode()
def label(source: Body, labeller: Labeller, runtime: Runtime) -> tuple[Body, float | None]:
    """The body with model-made labels on and near the glands that are found, and the x midway between them."""
    body = resample(source)
    z_mm = np.linspace(0, (len(body.hu) - 1) * body.spacing_mm[2], len(body.hu))
    middle_mm = np.array(body.hu.shape[::-1]) * body.spacing_mm / 2
    volume = Volume(Scan(body, Protocol(), middle_mm, z_mm).stack, threads=runtime.threads)
    slices = find_slices_of_interest(volume, labeller.classifier, runtime)
    if not slices.range_mm:
        return body, None
    lows, highs = zip(*slices.range_mm.values(), strict=True)
    levels = np.flatnonzero((z_mm > min(lows) - 15) & (z_mm < max(highs) + 15))
    grid = GLAND_GRID.centred_on(*slices.midpoint_mm)
    images = runtime.images(grid.with_neighbours(window(volume.slabs(grid, z_mm[levels]))))
    _, organs, adrenals = labeller.trainee(images)

    found = _on_body(organs, grid, body).argmax(axis=1).astype(np.uint8)
    found[found >= Organ.RIGHT_GLAND.value] = Organ.OTHER
    probability = _on_body(adrenals.sigmoid(), grid, body)
    for side in Side:
        gland = _outline(probability[:, ADRENAL_LABELS.index(GLAND[side])], float(np.prod(body.spacing_mm)) / 1000)
        if gland is not None:
            found[gland] = GLAND[side]
    labels: Labels = np.zeros_like(body.labels)
    labels[levels] = found
    return replace(body, labels=labels), slices.midpoint_mm[0]


def _outline(probability: Image, voxel_ml: float) -> NDArray[np.bool_] | None:
    """The largest piece, at the highest threshold that leaves enough for a gland. Lean patients need a low one."""
    for threshold in (0.3, 0.15, 0.07, 0.03):
        pieces, _ = ndimage.label(probability > threshold, np.ones((3, 3, 3)))
        sizes = np.bincount(pieces.ravel())[1:]
        if sizes.max(initial=0) * voxel_ml >= _SMALLEST_GLAND_ML:
            return np.asarray(pieces == sizes.argmax() + 1)
    return None


def _on_body(maps: torch.Tensor, grid: Grid, body: Body) -> Image:
    """(n, channels, ...) maps that span the grid, at the body's own pixels. They are zero beyond the grid."""
    low_mm, high_mm = grid.to_mm([(0, 0), (grid.columns, grid.rows)])
    rows, columns = body.hu.shape[1:]
    xy_mm = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1) * body.spacing_mm[:2]
    where = torch.from_numpy((xy_mm - low_mm) / (high_mm - low_mm) * 2 - 1).float().expand(len(maps), -1, -1, -1)
    return functional.grid_sample(maps.cpu(), where, align_corners=False).numpy()


def draw_labels(body: Body, path: Path) -> None:
    """A row of slices for each gland, with its outline, for a person to check."""
    strips = []
    for side in (Side.RIGHT, Side.LEFT):
        points = body.to_voxels(body.points_mm(GLAND[side], LESION[side]))
        tiles = []
        for z in np.linspace(points[:, 2].max() + 1, points[:, 2].min() - 1, 8).clip(0, len(body.hu) - 1).round():
            hu, mask = (
                cv2.resize(cv2.getRectSubPix(image, (80, 80), points[:, :2].mean(axis=0).tolist()), (200, 200))
                for image in (
                    body.hu[int(z)],
                    np.isin(body.labels[int(z)], (GLAND[side], LESION[side])).astype(np.float32),
                )
            )
            tile = cv2.cvtColor(((window(np.asarray(hu, np.float32)) + 1) * 127).astype(np.uint8), cv2.COLOR_GRAY2BGR)
            outline, _ = cv2.findContours((mask > 0.2).astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
            tiles.append(cv2.drawContours(tile, outline, -1, (0, 200, 255)))
        strips.append(np.hstack(tiles))
    cv2.imwrite(str(path), np.vstack(strips))
