"""New anatomy from a few patients. Without it, a detector learns each one by heart and reports any difference."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor

from mmga.inference.data.findings import Side
from mmga.training.data.body import GLAND, Body, Organ
from mmga.training.data.subject import Subject
from mmga.training.data.tissues import FAT_HU
from mmga.training.simulation.imaging import Cut, noise
from mmga.training.simulation.lesions import clouds, soften

_NEVER_MOVED = [Organ.BONE, Organ.AORTA]


def graft(body: Body, host: Subject, donors: Sequence[Subject], enhancement: float, rng: Generator) -> None:
    """In place, on each side: perhaps another patient's gland, another's neighbouring organs, and a twist."""
    for side in Side:
        centre_mm = host.gland_mm[side].mean(axis=0)
        if rng.random() < 0.3:
            near = body.crop(body.window(centre_mm, (32, 32, 38)))
            _swap_gland(near, centre_mm, side, donors[int(rng.integers(len(donors)))], enhancement, rng)
        if rng.random() < (0.7 if side is Side.LEFT else 0.2):
            around = body.crop(body.window(centre_mm, (48, 48, 45)))
            _swap_neighbours(around, centre_mm, side, donors[int(rng.integers(len(donors)))], enhancement, rng)
        if rng.random() < 0.5:
            _twist(body.crop(body.window(centre_mm, (36, 36, 42))), rng)


def _swap_gland(
    part: Body, centre_mm: NDArray[np.float64], side: Side, donor: Subject, enhancement: float, rng: Generator
) -> None:
    source = side if rng.random() < 0.6 else _other(side)
    turn = _turn(rng, spread=0.35, mirror=source is not side)
    offsets_mm = (offsets_from(part, centre_mm + rng.normal(0, 2, 3)) + _bends_mm(part, 14, 1, rng)) @ turn
    hu, labels = _borrow(donor, donor.gland_mm[source].mean(axis=0), offsets_mm, enhancement)
    new = (labels == GLAND[source].value) & ~np.isin(part.labels, _NEVER_MOVED)
    if not new.any():
        return
    old = part.labels == GLAND[side].value
    host = torch.from_numpy(part.hu)
    fat = torch.from_numpy(noise(part.hu.shape, rng)) * donor.noise_hu + FAT_HU
    host.lerp_(fat, halo(old, 1) * torch.from_numpy(old | (part.labels == Organ.OTHER.value)))
    host.lerp_(hu, halo(new, int(rng.integers(1, 3))))
    part.labels[old] = Organ.OTHER
    part.labels[new] = GLAND[side]


def _swap_neighbours(
    part: Body, centre_mm: NDArray[np.float64], side: Side, donor: Subject, enhancement: float, rng: Generator
) -> None:
    """Close to one flank of the gland, lay stomach, bowel, pancreas or vessels from near the donor's."""
    source = side if rng.random() < 0.7 else _other(side)
    outwards = {Side.LEFT: 1, Side.RIGHT: -1}
    from_mm = donor.gland_mm[source].mean(axis=0) + rng.normal((8 * outwards[source], -16, 3), (10, 12, 22))
    offsets_mm = offsets_from(part, centre_mm)
    hu, labels = _borrow(donor, from_mm, offsets_mm @ _turn(rng, spread=0.5, mirror=source is not side), enhancement)
    unwanted = np.isin(labels, [*GLAND.values(), Organ.BONE])
    hu.lerp_(hu.clamp(max=FAT_HU), halo(unwanted, 1))
    labels[unwanted] = Organ.OTHER

    flank = rng.normal((0.6 * outwards[side], -0.8, 0), 0.6)
    past_mm = offsets_mm @ torch.tensor(flank / np.linalg.norm(flank)).float() + 5 * clouds(part, 20, rng)
    share = (past_mm / 4 + rng.uniform(0, 3)).clamp(0, 1) * (_inside(part) * 6).clamp(max=1)
    share *= 1 - halo(np.isin(part.labels, [*GLAND.values(), Organ.VENA_CAVA, *_NEVER_MOVED]), int(rng.integers(1, 5)))
    torch.from_numpy(part.hu).lerp_(hu, share)
    np.copyto(part.labels, labels, where=(share > 0.5).numpy())


def _twist(part: Body, rng: Generator) -> None:
    """Bend the gland and what lies around it, otherwise at each level."""
    size_mm = rng.uniform(14, 28)
    bends_mm = _bends_mm(part, size_mm, size_mm * rng.uniform(0.06, 0.12), rng)
    bends_mm *= (_inside(part) * 3).clamp(max=1)[..., None]
    at_mm = offsets_from(part, np.zeros(3)) + bends_mm
    part.hu[...], part.labels[...] = sample(part, at_mm)


def _borrow(
    donor: Subject, from_mm: NDArray[np.float64], offsets_mm: Tensor, enhancement: float
) -> tuple[Tensor, NDArray[np.uint8]]:
    """The donor's HU, in the host's phase of contrast, and its labels, at these offsets from a point."""
    body = donor.body
    last_mm = np.add(body.origin_mm, (np.array(body.hu.shape[::-1]) - 1) * body.spacing_mm)
    from_mm = from_mm.clip(body.origin_mm, last_mm)
    near = donor.crop(from_mm, (60, 60, 55))
    hu = torch.from_numpy(near.plain_hu).lerp(torch.from_numpy(near.body.hu), enhancement).numpy()
    phased = Body(hu, near.body.labels, body.spacing_mm, near.body.origin_mm)
    sampled, labels = sample(phased, offsets_mm + torch.tensor(from_mm).float())
    return torch.from_numpy(sampled).clamp_(min=-150), labels


def sample(body: Body, at_mm: Tensor) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """The HU and the labels at (z, y, x, 3) positions. The body's edge stands in for what lies beyond it."""
    first_mm = torch.tensor(body.origin_mm).float()
    last_mm = first_mm + torch.tensor((np.array(body.hu.shape[::-1]) - 1) * body.spacing_mm).float()
    axes = [at_mm[..., i].clamp(first_mm[i] + 0.01, last_mm[i] - 0.01).flatten(0, 1).numpy() for i in range(3)]
    cut = Cut(body, *axes)
    return cut.hu().reshape(at_mm.shape[:3]), cut.labels().reshape(at_mm.shape[:3])


def offsets_from(part: Body, point_mm: NDArray[np.float64]) -> Tensor:
    """(z, y, x, 3): the way from the point to each voxel."""
    x, y, z = (
        torch.arange(size) * float(step) + float(first)
        for size, step, first in zip(part.hu.shape[::-1], part.spacing_mm, part.origin_mm - point_mm, strict=True)
    )
    return torch.stack(torch.broadcast_tensors(x, y[:, None], z[:, None, None]), dim=-1)


def _bends_mm(part: Body, size_mm: float, by_mm: float, rng: Generator) -> Tensor:
    return torch.stack([clouds(part, size_mm, rng) * by_mm for _ in range(3)], dim=-1)


def _turn(rng: Generator, *, spread: float, mirror: bool) -> Tensor:
    """Mostly about the body's long axis, and with a change of size."""
    rotation = Rotation.from_rotvec(rng.normal(0, (spread / 2, spread / 2, spread))).as_matrix()
    return torch.tensor(rotation * np.exp(rng.normal(0, 0.08, 3)) * (-1 if mirror else 1, 1, 1)).float()


def _inside(part: Body) -> Tensor:
    """1 in the middle, and 0 from the largest ellipsoid that fits outwards."""
    z, y, x = (torch.linspace(-1, 1, size) ** 2 for size in part.hu.shape)
    return (1 - (x + y[:, None] + z[:, None, None]).sqrt()).clamp(min=0)


def halo(mask: NDArray[np.bool_], radius_px: int) -> Tensor:
    """The mask, widened within each slice, with a soft edge."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_px + 1,) * 2)
    return soften(torch.from_numpy(np.stack([cv2.dilate(each, disc) for each in mask.view(np.uint8)])).float(), 0.8)


def _other(side: Side) -> Side:
    return Side.RIGHT if side is Side.LEFT else Side.LEFT
