"""Turn one real patient into many: another phase of contrast, decoys, and lesions on either gland."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from mmga.inference.data.findings import Side
from mmga.training.data.body import GLAND, LESION, Body, Organ
from mmga.training.data.subject import Subject
from mmga.training.data.tissues import FAT_HU, blur
from mmga.training.simulation.conditions import vary_patient
from mmga.training.simulation.grafts import graft
from mmga.training.simulation.lesions import Kind, Tissue, grow_mass, thicken_gland

_DECOY_HOSTS = {
    Organ.LEFT_KIDNEY: (Kind.CYST, Kind.CYST, Kind.DENSE, Kind.NECROTIC),
    Organ.RIGHT_KIDNEY: (Kind.CYST, Kind.CYST, Kind.DENSE, Kind.NECROTIC),
    Organ.LIVER: (Kind.CYST, Kind.ADENOMA, Kind.NECROTIC, Kind.SHAM),
    Organ.SPLEEN: (Kind.CYST, Kind.DENSE, Kind.SHAM),
    Organ.STOMACH: (Kind.ADENOMA, Kind.DENSE, Kind.FATTY),
    Organ.PANCREAS: (Kind.CYST, Kind.DENSE),
    Organ.OTHER: (Kind.DENSE, Kind.ADENOMA, Kind.SHAM),
}
_HIDES_GLAND_MM = 50
_RESISTANCE = np.full(256, 1.0)
"""How hard it is for a mass to take each label's place. Unlabelled fat costs nothing."""
_RESISTANCE[[Organ.BONE, Organ.AORTA]] = 6
_RESISTANCE[[Organ.RIGHT_GLAND, Organ.LEFT_GLAND]] = 0


@dataclass(frozen=True)
class LesionPlan:
    kind: Kind
    diameter_mm: float
    """The long axis. Hyperplasia has none of its own, and counts as 20 mm."""
    second_mm: float = 0
    """The long axis of a second nodule on the same gland, if there is one."""

    @classmethod
    def draw(cls, rng: Generator, *, smallest_mm: float) -> "LesionPlan":
        """Most are 1 to 4 cm, as in the clinic, but there are enough large ones to learn from."""
        if rng.random() < 0.05:
            return cls(Kind.HYPERPLASIA, 20.0)
        large = rng.random() < 0.13
        low, high = (40, 120) if large else (smallest_mm, 40)
        kinds = (Kind.ADENOMA, Kind.DENSE, Kind.NECROTIC, Kind.FATTY, Kind.CYST)
        shares = (0.12, 0.25, 0.33, 0.22, 0.08) if large else (0.55, 0.27, 0.06, 0.08, 0.04)
        return cls(kinds[rng.choice(len(kinds), p=shares)], float(np.exp(rng.uniform(np.log(low), np.log(high)))))


def simulate(
    subject: Subject,
    lesions: dict[Side, LesionPlan],
    *,
    plain: bool,
    rng: Generator,
    donors: Sequence[Subject] = (),
    crowded: bool = False,
) -> Body:
    """A new body, with grafts from any donors. The subject is left as it was, and so is a side with a real lesion."""
    lesions = {side: plan for side, plan in lesions.items() if side not in subject.real_lesions}
    enhancement = 0.0 if plain else rng.uniform(0.4, 1.25)
    hu = torch.from_numpy(subject.plain_hu).lerp(torch.from_numpy(subject.body.hu), enhancement).contiguous().numpy()
    body = replace(subject.body, hu=hu, labels=subject.body.labels.copy())
    tissue = Tissue(enhancement * contrast_in(subject), subject.noise_hu)
    donors = [donor for donor in donors if not donor.real_lesions]
    if donors and not subject.real_lesions:
        graft(body, subject, donors, enhancement, rng)
    vary_patient(body, subject, tissue, rng, crowded=crowded)
    glands_mm = dict(subject.gland_mm)
    for side, points_mm in subject.gland_mm.items():
        plan = lesions.get(side)
        near = body.crop(body.window(points_mm.mean(axis=0), (35, 35, 40)))
        moved_mm = near.points_mm(GLAND[side])
        if side in subject.real_lesions or not len(moved_mm):
            continue
        glands_mm[side] = moved_mm
        if plan and plan.kind is Kind.HYPERPLASIA:
            thicken_gland(near, side, rng.uniform(2.5, 4.5), label=LESION[side], tissue=tissue, rng=rng)
        else:
            _vary_gland(near, side, tissue, rng)
    for _ in range(rng.integers(3)):
        _grow_decoy(body, glands_mm, tissue, rng)
    for side, plan in lesions.items():
        if plan.kind is not Kind.HYPERPLASIA:
            centre_mm = _find_room(body, glands_mm[side], plan.diameter_mm / 2, side, rng)
            grow_mass(body, plan.kind, centre_mm, plan.diameter_mm, label=LESION[side], tissue=tissue, rng=rng)
            if plan.second_mm:
                distances_mm = np.linalg.norm(glands_mm[side] - centre_mm, axis=1)
                far_mm = glands_mm[side][distances_mm >= np.quantile(distances_mm, 0.75)]
                centre_mm = _find_room(body, far_mm, plan.second_mm / 2, side, rng)
                grow_mass(body, plan.kind, centre_mm, plan.second_mm, label=LESION[side], tissue=tissue, rng=rng)
        if plan.diameter_mm > _HIDES_GLAND_MM:
            body.labels[body.labels == GLAND[side].value] = Organ.OTHER
    return body


def contrast_in(subject: Subject) -> float:
    """How much contrast the source has, from 0 to 1, judged at the glands."""
    near = subject.body.window(subject.midpoint_mm, (60, 40, 5))
    taken = (subject.body.hu[near] - subject.plain_hu[near])[subject.plain_hu[near] > 0]
    return float(np.clip((taken.mean() - 8) / 30, 0, 1)) if taken.size else 0.0


def _vary_gland(near: Body, side: Side, tissue: Tissue, rng: Generator) -> None:
    """Normal glands are plump or faint, too."""
    draw = rng.random()
    if draw < 0.2:
        thicken_gland(near, side, rng.uniform(0.2, 0.9), label=GLAND[side], tissue=tissue, rng=rng)
    elif draw < 0.5:
        share = blur((near.labels == GLAND[side].value).astype(np.float32), 0.8)
        near.hu[...] += share * (near.hu - FAT_HU).clip(0) * rng.uniform(-0.3, 0.2)


def _values_at(body: Body, points_mm: NDArray[np.float64]) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    x, y, z = np.moveaxis(
        body.to_voxels(points_mm).round().astype(int).clip(0, np.array(body.hu.shape[::-1]) - 1), -1, 0
    )
    return body.hu[z, y, x], body.labels[z, y, x]


def _in_ball(count: int, rng: Generator) -> NDArray[np.float64]:
    directions = rng.standard_normal((count, 3))
    return np.asarray(
        directions / np.linalg.norm(directions, axis=1, keepdims=True) * rng.random((count, 1)) ** (1 / 3)
    )


def _find_room(
    body: Body, gland_mm: NDArray[np.float64], radius_mm: float, side: Side, rng: Generator
) -> NDArray[np.float64]:
    """A centre from which the mass holds a point of the gland, and lies mostly in fat, as a real one comes to."""
    seeds = gland_mm[rng.integers(len(gland_mm), size=12)]
    seeds = seeds[np.argsort(-_values_at(body, seeds)[0].clip(max=0), kind="stable")[:2]]
    tries = 6 if radius_mm < 20 else 30
    centres: NDArray[np.float64] = seeds[rng.integers(2, size=tries)] + _in_ball(tries, rng) * radius_mm * 0.65
    hu, labels = _values_at(body, centres[:, None] + _in_ball(100, rng) * radius_mm)
    cost = (_RESISTANCE[labels] * ((labels != Organ.OTHER.value) | (np.abs(hu + 100) > 80))).mean(axis=1)
    inwards_mm = (gland_mm[:, 0].mean() - centres[:, 0]) * (1 if side is Side.LEFT else -1)
    return np.asarray(centres[(cost + inwards_mm.clip(0) / 25).argmin()])


def _grow_decoy(body: Body, glands: dict[Side, NDArray[np.float64]], tissue: Tissue, rng: Generator) -> None:
    """A mass in a neighbouring organ, clear of both glands, so that only one on a gland counts."""
    glands_mm = np.concatenate([points[:: len(points) // 60 + 1] for points in glands.values()])
    host = list(_DECOY_HOSTS)[rng.integers(len(_DECOY_HOSTS))]
    diameter_mm = float(np.exp(rng.uniform(np.log(9), np.log(22 if host is Organ.OTHER else 85))))
    spots = glands_mm[rng.integers(len(glands_mm), size=150)] + _in_ball(150, rng) * (diameter_mm / 2 + 45)
    hu, labels = _values_at(body, spots)
    clearance_mm = np.linalg.norm(spots[:, None] - glands_mm, axis=2).min(axis=1) - diameter_mm / 2
    fit = np.flatnonzero((labels == host.value) & (hu > -150) & (clearance_mm > (14 if host is Organ.OTHER else 5)))
    if len(fit):
        kind = _DECOY_HOSTS[host][rng.integers(len(_DECOY_HOSTS[host]))]
        spot = spots[min(fit[:3], key=lambda index: clearance_mm[index])]
        grow_mass(body, kind, spot, diameter_mm, label=host, tissue=tissue, rng=rng)
