"""The blocks that the U-Net learns from: where they are cut, and how they are imaged."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch.nn import functional

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import AIR_HU, Image
from mmga.inference.data.grid import Grid, window
from mmga.inference.segmentation.roi import roi_grid
from mmga.training.data.body import Labels, Organ
from mmga.training.learning.samples import MIRRORED, degrade
from mmga.training.learning.specimens import Specimen
from mmga.training.simulation import imaging

_SMALLEST_LESION_ML = 0.1
_CUT_SHARE = 0.3
_OUTWARDS = {Side.LEFT: 1, Side.RIGHT: -1}


@dataclass(frozen=True)
class Placement:
    """Where a block is cut."""

    specimen: Specimen
    side: Side
    centre_mm: NDArray[np.float64]
    size_mm: float
    """The width of what it is centred on, which sets the zoom."""
    scan_mm: tuple[float, float] = (-np.inf, np.inf)
    """The heights of the scan's ends."""
    on_gland: bool = True


@dataclass(frozen=True)
class UNetSample:
    """One block, turned to look like a left side."""

    placement: Placement
    image: Image
    labels: Labels
    in_scan: NDArray[np.bool_]
    abnormal: bool
    seen_share: float
    """Of the gland with its lesion. NaN where that is not known."""


def place_on_gland(specimen: Specimen, side: Side, rng: Generator) -> Placement:
    """Centre a block as the pipeline does: on the gland with its lesion, or on the lesion alone."""
    gland_mm = specimen.subject.gland_mm[side]
    lesion_mm = specimen.lesion_mm.get(side)
    centre_mm = gland_mm.mean(axis=0) + rng.normal(0, (3, 3, 5))
    size_mm = 0.0
    if lesion_mm is not None and rng.random() < 0.8:
        size_mm = float(np.ptp(lesion_mm[:, :2], axis=0).max() * rng.uniform(0.7, 1.25))
        pull = min(max(rng.random(), size_mm / 45), 1)
        centre_mm += (lesion_mm.mean(axis=0) + rng.normal(0, 3, 3) - centre_mm) * pull
    placement = Placement(specimen, side, centre_mm, size_mm)
    if rng.random() >= _CUT_SHARE:
        return placement

    heights_mm = gland_mm[:, 2] if lesion_mm is None else np.concatenate([gland_mm[:, 2], lesion_mm[:, 2]])
    low_mm = heights_mm.min()
    high_mm = heights_mm.max()
    if rng.random() < 0.7:
        top_mm = rng.uniform(low_mm + 3, high_mm + 10)
        centre_mm[2] = min(centre_mm[2], (low_mm + top_mm) / 2 + rng.normal(0, 3), top_mm)
        return replace(placement, scan_mm=(-np.inf, top_mm))
    bottom_mm = rng.uniform(low_mm - 10, high_mm - 3)
    centre_mm[2] = max(centre_mm[2], (bottom_mm + high_mm) / 2 + rng.normal(0, 3), bottom_mm)
    return replace(placement, scan_mm=(bottom_mm, np.inf))


def place_on_neighbour(specimen: Specimen, side: Side, rng: Generator) -> Placement:
    """Centre a block on soft tissue near the gland, as when the detectors take stomach or bowel for a mass."""
    body = specimen.body
    offsets_mm = rng.normal((10 * _OUTWARDS[side], -10, -15), (14, 18, 32), (8, 3))
    spots_mm = specimen.subject.gland_mm[side].mean(axis=0) + offsets_mm
    x, y, z = body.to_voxels(spots_mm).round().astype(int).clip(0, np.array(body.hu.shape[::-1]) - 1).T
    soft = (body.hu[z, y, x] > -20) & (body.labels[z, y, x] != Organ.BONE.value)
    centre_mm = spots_mm[soft.argmax()]
    placement = Placement(specimen, side, centre_mm, size_mm=rng.uniform(15, 90), on_gland=False)
    draw = rng.random()
    if draw < 0.45:
        return replace(placement, scan_mm=(-np.inf, centre_mm[2] + rng.uniform(0, 20)))
    if draw < 0.55:
        return replace(placement, scan_mm=(centre_mm[2] - rng.uniform(0, 20), np.inf))
    return placement


def cut_block(placement: Placement, shape: tuple[int, int, int], rng: Generator) -> UNetSample:
    """Image a block of (levels, rows, columns) with a random pose, slice thickness, noise and field of view."""
    grid = roi_grid(placement.size_mm)
    offsets_mm = _offsets_mm(shape, grid, rng)
    offsets_mm[0] *= _OUTWARDS[placement.side]
    positions_mm = offsets_mm.reshape(3, -1, shape[2]) + placement.centre_mm.astype(np.float32)[:, None, None]
    cut = imaging.Cut(placement.specimen.body, *positions_mm)
    labels = cut.labels().reshape(shape)
    if placement.side is Side.RIGHT:
        labels = MIRRORED[labels]

    middle = shape[0] // 2
    ends = (np.array(placement.scan_mm) - placement.centre_mm[2]) / grid.step_mm + middle
    shown = np.arange(shape[0]).clip(*ends.round()).astype(int)
    hu, in_field = _scan(cut.hu().reshape(shape), grid, rng)
    in_scan = (shown == np.arange(shape[0]))[:, None, None] & in_field

    lesion = labels == Organ.LEFT_LESION.value
    adrenal = lesion | (labels == Organ.LEFT_GLAND.value)
    lesion_ml = np.count_nonzero(lesion & in_scan) * grid.pixel_mm**2 * grid.step_mm / 1000
    seen_share = np.nan
    if placement.on_gland and placement.side not in placement.specimen.subject.cut_off and adrenal.any():
        seen_share = float(in_scan[adrenal].mean())
    abnormal = bool(lesion_ml >= _SMALLEST_LESION_ML)
    return UNetSample(placement, window(hu[shown]), (labels * in_field)[shown], in_scan, abnormal, seen_share)


def _offsets_mm(shape: tuple[int, int, int], grid: Grid, rng: Generator) -> Image:
    """(3, levels, rows, columns): x, y and z from the centre, in another patient who lies otherwise."""
    reach_mm = np.array(shape) * (grid.step_mm, grid.pixel_mm, grid.pixel_mm) / 2
    knots = np.stack(np.meshgrid(*np.linspace(-reach_mm, reach_mm, 5).T, indexing="ij")[::-1], axis=-1)
    turn = Rotation.from_rotvec(rng.normal(0, (0.16, 0.09, 0.17))).as_matrix()
    knots = knots @ (turn + rng.normal(0, 0.04, (3, 3))) * np.exp(rng.normal(0, 0.05))
    knots += rng.normal(0, rng.uniform(0.3, 1.7), knots.shape)
    field = torch.from_numpy(knots).float().permute(3, 0, 1, 2).contiguous()[None]
    return functional.interpolate(field, shape, mode="trilinear", align_corners=True)[0].numpy()


def _scan(hu: Image, grid: Grid, rng: Generator) -> tuple[Image, NDArray[np.bool_]]:
    """The block as a scanner gives it, and the pixels that lie in the field of view."""
    levels, pixels, _ = hu.shape
    hu = hu.clip(-350)
    thick = rng.random() < 0.25 and grid.step_mm < 3.5
    if thick:
        hu[1:-1] = (hu[:-2] + 2 * hu[1:-1] + hu[2:]) / 4
    # From the point midway between the glands, which lies some way medially.
    across_mm = ((np.arange(pixels) - pixels / 2) * grid.pixel_mm).astype(np.float32)
    x_mm, y_mm = np.meshgrid(across_mm + 32, across_mm)
    hu = degrade(hu, x_mm, y_mm, grid, rng)
    if thick:  # every second level lies between two slices
        between = np.arange(1 + rng.integers(2), levels - 1, 2)
        hu[between] = (hu[between - 1] + hu[between + 1]) / 2
    in_field = np.ones(x_mm.shape, np.bool_)
    if rng.random() < 0.45:
        in_field = ~imaging.outside_field(x_mm, y_mm, *imaging.draw_spine_field(rng))
        hu[:, ~in_field] = AIR_HU
    return hu, in_field
