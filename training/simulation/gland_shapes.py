"""Paint other people's glands into a patient, from masks that have no images. The outline is then exact."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mmga.inference.data.findings import Side
from mmga.training.data.body import GLAND, Body, Organ
from mmga.training.data.dataset import read_nifti
from mmga.training.data.subject import Subject
from mmga.training.data.tissues import FAT_HU
from mmga.training.simulation.grafts import halo, offsets_from, sample
from mmga.training.simulation.imaging import noise
from mmga.training.simulation.lesions import clouds, soften
from mmga.training.simulation.patients import contrast_in

_POSES = 40
"""So many shapes and poses are tried. The one that lies most in fat is painted."""
_REACH_MM = (34, 38, 42)


@dataclass(frozen=True)
class GlandShape:
    side: Side
    mask: Body
    """Its ``hu`` is 1 in the gland and 0 outside. The gland's centre is at the origin."""
    points_mm: NDArray[np.float64]
    """A sample of the gland's voxels."""


def read_shapes(paths: Sequence[Path]) -> list[GlandShape]:
    """The glands in these NIfTI masks, which are numbered as ``organs.nii.gz`` is."""
    shapes = []
    for path in paths:
        labels, spacing_mm = read_nifti(path)
        for side in Side:
            gland = labels == GLAND[side].value
            for box in ndimage.find_objects(gland.view(np.uint8)):
                mask = np.pad(gland[box], 2)
                points_mm = np.argwhere(mask)[:, ::-1] * spacing_mm
                centre_mm = points_mm.mean(axis=0)
                body = Body(mask.astype(np.float32), mask.view(np.uint8), spacing_mm, tuple(-centre_mm))
                shapes.append(GlandShape(side, body, points_mm[:: len(points_mm) // 150 + 1] - centre_mm))
    return shapes


def paint_glands(host: Subject, shapes: Sequence[GlandShape], rng: Generator) -> Subject:
    """Return a copy of the host in which each gland has made way for one of the shapes."""
    painted = host.packed()
    enhancement_hu = contrast_in(host) * rng.uniform(25, 75)
    gland_mm = dict(host.gland_mm)
    for side in Side:
        own_shapes = [shape for shape in shapes if shape.side is side]
        centre_mm = host.gland_mm[side].mean(axis=0)
        near = painted.crop(centre_mm, _REACH_MM)
        if own_shapes:
            _replace_gland(near, side, centre_mm, own_shapes, enhancement_hu, rng)
            gland_mm[side] = near.body.points_mm(GLAND[side])
    return replace(painted, gland_mm=gland_mm) if all(map(len, gland_mm.values())) else host


def _replace_gland(
    near: Subject,
    side: Side,
    centre_mm: NDArray[np.float64],
    shapes: Sequence[GlandShape],
    enhancement_hu: float,
    rng: Generator,
) -> None:
    """In place, with and without contrast."""
    body = near.body
    old = body.labels == GLAND[side].value
    body.labels[old] = Organ.OTHER
    erased = halo(old, 2) * torch.from_numpy(body.labels == Organ.OTHER.value)
    fat = near.plain_hu[(near.plain_hu > -125) & (near.plain_hu < -50)]
    fat_hu = float(np.median(fat)) if fat.size else FAT_HU
    grain = torch.from_numpy(noise(body.hu.shape, rng)) * near.noise_hu
    for hu in (body.hu, near.plain_hu):
        torch.from_numpy(hu).lerp_(grain + fat_hu, erased)

    shape, turn, at_mm = _best_pose(near, centre_mm, shapes, rng)
    inside, _ = sample(shape.mask, offsets_from(body, at_mm) @ torch.tensor(turn).float())
    inside *= ~np.isin(body.labels, [Organ.BONE, Organ.AORTA])
    new = inside > 0.5
    # People draw a gland to about half its brightness, and a scanner blurs it.
    share = soften(torch.from_numpy(inside), rng.uniform(0.6, 1.1)) ** rng.uniform(1, 1.8)
    fat_plane = halo(new, 1) * (clouds(body, 15, rng) * 0.3 + rng.uniform(0.3, 0.9)).clamp(0, 1)
    plain_gland_hu = grain + rng.normal(29, 8) + 5 * clouds(body, 8, rng)
    for hu, gland_hu in ((body.hu, plain_gland_hu + enhancement_hu), (near.plain_hu, plain_gland_hu)):
        torch.from_numpy(hu).lerp_(grain + fat_hu, fat_plane).lerp_(gland_hu, share)
    body.labels[new] = GLAND[side]


def _best_pose(
    near: Subject, centre_mm: NDArray[np.float64], shapes: Sequence[GlandShape], rng: Generator
) -> tuple[GlandShape, NDArray[np.float64], NDArray[np.float64]]:
    """A shape, the matrix from the host's offsets to the shape's, and where its centre goes."""
    candidates = [shapes[index] for index in rng.integers(len(shapes), size=3)]
    turns = Rotation.from_rotvec(rng.normal(0, (0.1, 0.1, 0.25), (_POSES, 3))).as_matrix()
    centres_mm = centre_mm + rng.normal(0, (3, 3, 3), (_POSES, 3))
    last = np.array(near.plain_hu.shape[::-1]) - 1
    crowding = []
    for number in range(_POSES):
        points_mm = candidates[number % 3].points_mm @ turns[number].T + centres_mm[number]
        x, y, z = near.body.to_voxels(points_mm).round().astype(int).clip(0, last).T
        crowding.append(np.abs(near.plain_hu[z, y, x] - FAT_HU).clip(max=140).mean())
    best = int(np.argmin(crowding))
    return candidates[best % 3], turns[best], centres_mm[best]
