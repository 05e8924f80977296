"""Label a volume that has no masks. A detector's mask heads find the organs, and the U-Net outlines the glands."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch.nn import functional

from mmga.inference.backend.loading import load_network
from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Image
from mmga.inference.data.grid import GLAND_GRID, Grid, window
from mmga.inference.data.volume import Volume
from mmga.inference.networks import UNET_NAME
from mmga.inference.segmentation.roi import Roi, largest_piece, segment
from mmga.inference.segmentation.unet import UNet
from mmga.inference.steps.slices_of_interest import find_slices_of_interest
from mmga.training.data.body import GLAND, Body, Labels, Organ
from mmga.training.data.subject import resample
from mmga.training.learning.detector_task import ADRENAL_LABELS, LABELLER_NAME, Labeller
from mmga.training.simulation.scanner import Protocol, Scan
from mmga.weights.manifest import Bundle

_SMALLEST_GLAND_ML = 1.5
_THRESHOLDS = (0.4, 0.25, 0.12, 0.05)
"""Tried in turn, until the outline is large enough for a gland. Lean patients need a low one."""
_SHIFTS_MM = [(x, y, 7.5 * np.sign(x * y)) for x, y in product((-3.0, 3.0), repeat=2)]
"""The U-Net's maps from blocks with these shifts are averaged."""


@dataclass(frozen=True)
class LabellingNetworks:
    labeller: Labeller
    unet: UNet

    @classmethod
    def load(cls, bundle: Bundle) -> Self:
        return cls(load_network(Labeller(), bundle, LABELLER_NAME), load_network(UNet(), bundle, UNET_NAME))


@torch.inference_mode()
def label(source: Body, networks: LabellingNetworks, runtime: Runtime) -> tuple[Body, float | None]:
    """Return the body with model-made labels on and near the glands, and the x midway between the glands.

    If no slice looks like the glands', there are no labels, and that x is None.
    """
    labeller = runtime.place(networks.labeller)
    unet = runtime.place(networks.unet)
    body = resample(source)
    z_mm = body.z_mm
    middle_mm = np.array(body.hu.shape[::-1]) * body.spacing_mm / 2
    whole_body = Volume(Scan(body, Protocol(), middle_mm, z_mm).stack, threads=runtime.threads)
    slices = find_slices_of_interest(whole_body, labeller.classifier, runtime)
    if not slices.range_mm:
        return body, None

    lows, highs = zip(*slices.range_mm.values(), strict=True)
    levels = np.flatnonzero((z_mm > min(lows) - 15) & (z_mm < max(highs) + 15))
    close_scan = Scan(body, Protocol(field_mm=260), np.array([*slices.midpoint_mm, 0]), z_mm)
    volume = Volume(close_scan.stack, threads=runtime.threads)
    grid = GLAND_GRID.centred_on(*slices.midpoint_mm)
    images = runtime.images(grid.with_neighbours(window(volume.slabs(grid, z_mm[levels]))))
    _, organ_logits, adrenal_logits = labeller.trainee(images)

    labels: Labels = np.zeros_like(body.labels)
    labels[levels] = _on_body(organ_logits, grid, body).argmax(axis=1)
    labels[labels >= Organ.RIGHT_GLAND.value] = Organ.OTHER
    for side in Side:
        rough = np.zeros_like(body.hu)
        rough[levels] = _on_body(adrenal_logits[:, [ADRENAL_LABELS.index(GLAND[side])]].sigmoid(), grid, body)[:, 0]
        gland = _outline(rough, body)
        for _ in range(2):  # The second time, the blocks are centred on the U-Net's own outline.
            if gland is not None:
                centre_mm = np.array(ndimage.center_of_mass(gland))[::-1] * body.spacing_mm
                gland = _outline(_gland_map(body, volume, side, centre_mm, unet, runtime), body)
        if gland is not None:
            labels[gland] = GLAND[side]
    return replace(body, labels=labels), slices.midpoint_mm[0]


def _gland_map(
    body: Body, volume: Volume, side: Side, centre_mm: NDArray[np.float64], unet: UNet, runtime: Runtime
) -> Image:
    """The U-Net's probability of the gland, at the body's voxels."""
    total = np.zeros_like(body.hu)
    blocks_at_level = np.zeros(len(total), np.float32)
    for shift_mm in _SHIFTS_MM:
        roi = Roi.around(volume, side, tuple(centre_mm + shift_mm), size_mm=0)
        gland = segment(roi, unet, runtime).gland[0]
        levels = np.round(roi.z_mm / body.spacing_mm[2]).astype(int)
        inside = (levels >= 0) & (levels < len(total))
        total[levels[inside]] += _on_body(torch.from_numpy(gland[inside, None]), roi.grid, body)[:, 0]
        blocks_at_level[levels[inside]] += 1
    return np.asarray(total / blocks_at_level.clip(min=1)[:, None, None])


def _outline(probability: Image, body: Body) -> NDArray[np.bool_] | None:
    """The largest piece, at the highest threshold that leaves enough for a gland."""
    voxel_ml = float(np.prod(body.spacing_mm)) / 1000
    for threshold in _THRESHOLDS:
        above = probability > threshold
        for box in ndimage.find_objects(above.view(np.uint8)):
            above[box] = largest_piece(above[box])
        if np.count_nonzero(above) * voxel_ml >= _SMALLEST_GLAND_ML:
            return above
    return above if above.any() else None


def _on_body(maps: torch.Tensor, grid: Grid, body: Body) -> Image:
    """(n, channels, ...) maps that span the grid, at the body's own pixels. They are zero beyond the grid."""
    low_mm, high_mm = grid.to_mm([(0, 0), (grid.columns, grid.rows)])
    _, rows, columns = body.window((*grid.centre_mm, 0), (*(high_mm - low_mm) / 2, 0))
    result = np.zeros((*maps.shape[:2], *body.hu.shape[1:]), np.float32)
    y_px, x_px = np.indices(body.hu.shape[1:])[:, rows, columns]
    xy_mm = np.stack([x_px, y_px], axis=-1) * body.spacing_mm[:2]
    where = torch.from_numpy((xy_mm - low_mm) / (high_mm - low_mm) * 2 - 1).float().expand(len(maps), -1, -1, -1)
    result[..., rows, columns] = functional.grid_sample(maps.cpu(), where, align_corners=False).numpy()
    return result
