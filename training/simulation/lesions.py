"""Grow one simulated lesion in a CT volume. Decoys in other organs come from the same code."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from mmga.inference.data.findings import Side
from mmga.training.data.body import GLAND, LESION, Body, Organ
from mmga.training.data.tissues import FAT_HU, blur


class Kind(StrEnum):
    ADENOMA = "adenoma"
    DENSE = "dense"
    NECROTIC = "necrotic"
    FATTY = "fatty"
    CYST = "cyst"
    HYPERPLASIA = "hyperplasia"
    SHAM = "sham"
    """The tissue's own density: only the marks of insertion are left."""
    REAL = "real"
    """The patient's own."""


@dataclass(frozen=True)
class Tissue:
    """What a lesion must match in the scan around it."""

    enhancement: float
    """0 without contrast, about 1 in the portal phase."""
    noise_hu: float


def insert_nodule(body: Body, side: Side, *, centre_mm: ArrayLike, diameter_mm: float, seed: int = 0) -> Body:
    """A copy of an unenhanced body with a simulated adenoma, labelled as that side's lesion."""
    grown = replace(body, hu=body.hu.copy(), labels=body.labels.copy())
    tissue = Tissue(enhancement=0, noise_hu=12)
    rng = np.random.default_rng(seed)
    grow_mass(grown, Kind.ADENOMA, centre_mm, diameter_mm, label=LESION[side], tissue=tissue, rng=rng)
    return grown


def grow_mass(
    body: Body, kind: Kind, centre_mm: ArrayLike, diameter_mm: float, *, label: Organ, tissue: Tissue, rng: Generator
) -> None:
    """In place: a lobulated ellipsoid with this long axis, which pushes soft tissue aside and is moulded by bone."""
    radius = diameter_mm / 2
    reach = radius * 1.15 + min(0.5 * radius, 14) + 4
    part = body.crop(body.window(centre_mm, reach))
    if min(part.hu.shape) < 2:
        return
    hu = torch.from_numpy(part.hu)
    labels = torch.from_numpy(part.labels)
    centre = part.to_voxels(centre_mm)
    x, y, z = (
        (torch.arange(size) - float(middle)).reshape(shape) * float(step)
        for size, middle, step, shape in zip(
            hu.shape[::-1], centre, part.spacing_mm, ((1, 1, -1), (1, -1, 1), (-1, 1, 1)), strict=True
        )
    )
    narrowest = float(np.interp(diameter_mm, (12, 20, 40), (0.62, 0.48, 0.62)))  # a small one may follow its limb
    radii = radius * np.array([1, rng.uniform(narrowest, 1), rng.uniform(0.7, 1)])
    axes = Rotation.from_rotvec(rng.normal(0, 0.3, 3)) * Rotation.from_euler("z", rng.uniform(0, np.pi))
    rho = sum((a * x + b * y + c * z) ** 2 for a, b, c in (axes.as_matrix() / radii).T.tolist()) ** 0.5 + 1e-4
    assert isinstance(rho, Tensor)
    rho = rho * (
        1 + np.interp(rng.random(), (0, 0.6, 1), (0.01, 0.08, 0.22)) * clouds(part, radius * 0.8, rng).clamp(-1.6, 1.6)
    )

    rigid = ((labels == Organ.BONE) | (labels == Organ.AORTA)).float()
    free = 1 - soften(rigid, 3 / part.spacing_mm[0]).mul(2).clamp(max=1)
    # The push keeps volume near the surface, and fades to nothing at the edge of the window.
    taper = ((reach - (x**2 + y**2 + z**2).sqrt()) / (reach - radius)).clamp(0, 1) * free
    kept = (1 - (rng.uniform(0.55, 0.97) / rho) ** 3).clamp(min=0) ** (1 / 3)
    shrink = 1 - (1 - kept) * taper
    source = [
        (offset * shrink / step + middle) * (2 / (size - 1)) - 1
        for offset, step, middle, size in zip((x, y, z), part.spacing_mm, centre.tolist(), hu.shape[::-1], strict=True)
    ]
    grid = torch.stack(source, dim=-1)[None]
    pushed = functional.grid_sample(hu[None, None], grid, padding_mode="border", align_corners=True)[0, 0]
    moved = functional.grid_sample(labels[None, None].float(), grid, "nearest", "border", align_corners=True)[0, 0]

    # Depth below the surface, in widths of the scanner's blur: about 2 mm in the plane, and a slice across it.
    blur_mm = (max(rng.uniform(3, 5.5), part.spacing_mm[2]), *[max(rng.uniform(1.7, 2.8), part.spacing_mm[0])] * 2)
    slopes = torch.gradient(rho, spacing=[float(step) for step in part.spacing_mm[::-1]])
    width = torch.stack([slope * mm for slope, mm in zip(slopes, blur_mm, strict=True)]).square().sum(0).sqrt() + 1e-4
    depth = (1 - rho) / width
    share = (depth + 0.5).clamp(0, 1) * free
    # A thin plane of fat on part of the surface. Without one, a large mass of the liver's density is just more liver.
    if kind is not Kind.SHAM and rng.random() < np.interp(diameter_mm, (25, 60), (0.35, 0.9)):
        fat_plane = (1 - (depth + 0.7).abs()).clamp(0, 1) * (clouds(part, radius, rng) + 0.3).clamp(0, 0.7) * free
        pushed = pushed.lerp(pushed.clamp(max=FAT_HU), fat_plane * ((moved < 12) | (moved > 15)))
    inside = _density(kind, part, depth, rho, diameter_mm, tissue, rng)
    hu.copy_(pushed.lerp(inside + _noise(part, tissue, rng), share))
    labels.copy_(moved.masked_fill(share > 0.5, label.value))


def thicken_gland(body: Body, side: Side, by_mm: float, *, label: Organ, tissue: Tissue, rng: Generator) -> None:
    """In place: widen the gland into the fat around it, and keep its shape."""
    part = body.crop(body.window(*_bounds(body.points_mm(GLAND[side]), by_mm + 4)))
    gland = part.labels == GLAND[side].value
    density = float(np.percentile(part.hu[gland], 80))
    core = gland & (part.hu > (density + FAT_HU) / 2)
    distance_mm = torch.from_numpy(ndimage.distance_transform_edt(~core, part.spacing_mm[::-1])).float()
    width_mm = by_mm * (1 + 0.25 * clouds(part, 10, rng))
    share = ((width_mm - distance_mm) / 1.8 + 0.7).clamp(0, 1)
    hu = torch.from_numpy(part.hu)
    grown = (share > 0.5).numpy() & (part.labels == Organ.OTHER.value)
    hu.lerp_(density + _noise(part, tissue, rng), share * ((density - soften(hu, 0.8)) / 30).clamp(0, 1))
    part.labels[gland | grown] = label


def _bounds(points_mm: NDArray[np.float64], margin_mm: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    low = points_mm.min(axis=0)
    high = points_mm.max(axis=0)
    return (low + high) / 2, (high - low) / 2 + margin_mm


def _density(
    kind: Kind, part: Body, depth: Tensor, rho: Tensor, diameter_mm: float, tissue: Tissue, rng: Generator
) -> Tensor:
    """HU throughout the window, as if it were all lesion."""
    patches = clouds(part, rng.uniform(3, 4 + diameter_mm / 5), rng)
    solid = rng.normal(37, 9) + tissue.enhancement * rng.uniform(10, 85)
    wall = (1.6 - depth).clamp(0, 1)
    match kind:
        case Kind.ADENOMA:
            mean = rng.normal(6, 15) + tissue.enhancement * rng.uniform(15, 65)
            hu = mean + patches * rng.uniform(0, 6 + 8 * tissue.enhancement)
        case Kind.NECROTIC:
            dead = ((patches * 0.25 + rng.uniform(0.4, 0.9) - rho) * rng.uniform(3, 8)).clamp(0, 1)
            hu = (solid + patches * rng.uniform(2, 10)) * (1 - dead) + rng.uniform(5, 30) * dead
        case Kind.FATTY:
            marrow = (patches * rng.uniform(0.1, 0.5) + rng.uniform(0, 0.6)).clamp(0, 1)
            fat = rng.uniform(-110, -65)
            hu = fat + (solid * 0.7 - fat) * torch.maximum(marrow, wall * rng.uniform(0.6, 1))
        case Kind.CYST:
            hu = rng.uniform(0, 18) + wall * rng.uniform(0, 20)
        case Kind.SHAM:
            return torch.full_like(rho, float(torch.from_numpy(part.hu)[rho <= rho.min().clamp(min=1)].median()))
        case _:
            hu = solid + patches * rng.uniform(0, 6 + 10 * tissue.enhancement)
    if rng.random() < (0.03 if kind is Kind.ADENOMA else 0.15):  # calcification, in specks or along the wall
        specks = clouds(part, 2.5, rng) + (wall if rng.random() < 0.5 else 0)
        hu = hu + (specks - rng.uniform(1.7, 2.4)).clamp(0, 1) * 600
    return hu


def clouds(part: Body, size_mm: float, rng: Generator) -> Tensor:
    """A smooth random field of about unit deviation, with features of this size."""
    knots = np.ceil(np.array(part.hu.shape) * part.spacing_mm[::-1] / size_mm).astype(int) + 1
    field = torch.from_numpy(rng.standard_normal(tuple(knots), np.float32))[None, None]
    return functional.interpolate(field, part.hu.shape, mode="trilinear", align_corners=True)[0, 0] * 1.7


def _noise(part: Body, tissue: Tissue, rng: Generator) -> Tensor:
    noise = soften(torch.from_numpy(rng.standard_normal(part.hu.shape, np.float32)), rng.uniform(0.5, 0.9))
    return noise * (tissue.noise_hu * rng.uniform(0.7, 1.3) / noise.std())


def soften(volume: Tensor, sigma_px: float) -> Tensor:
    return torch.from_numpy(blur(volume.numpy(), sigma_px))
