"""A patient made ready for simulation: one voxel size, bone labelled, and a copy with the contrast taken out."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy import ndimage
from torch.nn import functional

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Image, Point
from mmga.training.data.body import GLAND, LESION, Body, Labels, Organ

SPACING_MM = (1.1, 1.1, 2.5)
FAT_HU = -100.0
_PLAIN_HU = {
    Organ.LIVER: 56,
    Organ.SPLEEN: 47,
    Organ.RIGHT_KIDNEY: 33,
    Organ.LEFT_KIDNEY: 33,
    Organ.AORTA: 42,
    Organ.VENA_CAVA: 40,
    Organ.PORTAL_VEIN: 40,
    Organ.PANCREAS: 38,
}
_PLAIN_TISSUE_HU = 42.0
_PLAIN_GLAND_HU = 30.0
_SEXES: tuple[Literal["F", "M"] | None, ...] = (None, "F", "M")


@dataclass(frozen=True)
class GroundTruth:
    """A person read the scan for lesions, so it counts as a real case. These are the patient's."""

    age_years: float | None = None
    sex: Literal["F", "M"] | None = None


@dataclass(frozen=True)
class Subject:
    body: Body
    plain_hu: Image
    """The same voxels as they would be without contrast."""
    gland_mm: dict[Side, NDArray[np.float64]]
    """The (n, 3) voxels of each gland, with any real lesion."""
    noise_hu: float
    organs_known: bool
    """People labelled the other organs too, so their masks are fit to learn from."""
    real_lesions: frozenset[Side]
    reading: GroundTruth | None

    @classmethod
    def prepare(cls, source: Body, *, organs_known: bool, reading: GroundTruth | None = None) -> Self:
        body = resample(source)
        hu = _restore_air(body.hu)
        smooth = blur(hu, 1.0)
        labels = np.where(_bone(smooth, body.labels), np.uint8(Organ.BONE), body.labels)
        tissue = (smooth > 20) & (smooth < 200) & (np.abs(blur(hu, 2.5) - smooth) < 10)
        noise_hu = 1.9 * float(np.median(np.abs(hu - smooth)[tissue]))
        # A model's organ masks end where its view did, which would leave a step in density.
        trusted = labels if organs_known else labels * (labels >= Organ.RIGHT_GLAND.value)
        plain_hu = _remove_contrast(hu, smooth, trusted)
        return cls._of(replace(body, hu=hu, labels=labels), plain_hu, noise_hu, organs_known, reading)

    @classmethod
    def _of(cls, body: Body, plain_hu: Image, noise_hu: float, organs_known: bool, reading: GroundTruth | None) -> Self:
        gland_mm = {side: body.points_mm(GLAND[side], LESION[side]) for side in Side}
        real = frozenset(side for side in Side if (body.labels == LESION[side].value).any())
        return cls(body, plain_hu, gland_mm, noise_hu, organs_known, real, reading)

    def save(self, path: Path) -> None:
        arrays = {"hu": self.body.hu.astype(np.float16), "plain_hu": self.plain_hu.astype(np.float16)}
        person = [self.reading.age_years, _SEXES.index(self.reading.sex)] if self.reading else []
        facts = np.array([self.noise_hu, self.organs_known, *person], np.float64)
        save_file({**arrays, "labels": self.body.labels, "facts": facts}, partial := path.with_suffix(".part"))
        partial.replace(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_file(path)
        body = Body(arrays["hu"].astype(np.float32), arrays["labels"], SPACING_MM)
        noise_hu, organs_known, *person = arrays["facts"].tolist()
        reading = GroundTruth(None if np.isnan(person[0]) else person[0], _SEXES[int(person[1])]) if person else None
        return cls._of(body, arrays["plain_hu"].astype(np.float32), noise_hu, bool(organs_known), reading)

    @property
    def midpoint_mm(self) -> NDArray[np.float64]:
        return np.asarray(np.mean([points.mean(axis=0) for points in self.gland_mm.values()], axis=0))

    def crop(self, centre_mm: NDArray[np.float64], reach_mm: Point) -> Self:
        """A view of the voxels near a point."""
        box = self.body.window(centre_mm, reach_mm)
        return replace(self, body=self.body.crop(box), plain_hu=self.plain_hu[box])

    def packed(self) -> Self:
        """A copy that no longer holds on to what was cropped away."""
        body = replace(self.body, hu=self.body.hu.copy(), labels=self.body.labels.copy())
        return replace(self, body=body, plain_hu=self.plain_hu.copy())

    def coarse(self) -> Self:
        """At about the slice classifier's voxel size. A voxel with any gland in it counts as gland."""

        def mean(array: Image) -> Image:
            return functional.avg_pool3d(torch.from_numpy(array)[None], (2, 3, 3))[0].numpy()

        hu, spacing, fine = mean(self.body.hu), np.array(self.body.spacing_mm), self.body.labels
        labels = fine[::2, 1::3, 1::3][: hu.shape[0], : hu.shape[1], : hu.shape[2]].copy()
        for organ in (*GLAND.values(), *(LESION[side] for side in self.real_lesions)):
            labels[mean((fine == organ.value).astype(np.float32)) > 0] = organ
        origin = tuple(self.body.origin_mm + spacing * (1, 1, 0.5))
        body = Body(hu, labels, tuple(spacing * (3, 3, 2)), origin)
        return replace(self, body=body, plain_hu=mean(self.plain_hu), noise_hu=self.noise_hu / 3)


def resample(body: Body) -> Body:
    """Bring a volume to ``SPACING_MM``. The first voxel stays where it is."""
    zoom = (np.array(SPACING_MM) / body.spacing_mm)[::-1]
    shape = tuple(((np.array(body.hu.shape) - 1) / zoom + 1e-3).astype(int) + 1)
    hu = ndimage.affine_transform(body.hu, zoom, output_shape=shape, order=1, mode="nearest")
    labels = ndimage.affine_transform(body.labels, zoom, output_shape=shape, order=0, mode="nearest")
    return Body(hu, labels, SPACING_MM, body.origin_mm)


def blur(volume: Image, sigma_px: float) -> Image:
    """Smooth each slice within its plane."""
    return np.stack([cv2.GaussianBlur(each, (0, 0), sigma_px) for each in volume]).astype(np.float32, copy=False)


def _morph(mask: NDArray[np.bool_], operation: int, radius_px: int) -> NDArray[np.bool_]:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_px + 1,) * 2)
    return np.stack([cv2.morphologyEx(each, operation, disc) for each in mask.view(np.uint8)]).view(np.bool_)


def _restore_air(hu: Image) -> Image:
    """In a volume clipped to soft tissue, wide areas at the floor are air. Noise must not lift them into the window."""
    floor = hu.min()
    return hu if floor < -500 else np.where(_morph(hu < floor + 1, cv2.MORPH_OPEN, 3), np.float32(-900), hu)


def _bone(smooth: Image, labels: Labels) -> NDArray[np.bool_]:
    """Dense voxels outside the organs, closed into solids. Thin vessels with contrast drop out."""
    free = ~_morph(labels > 0, cv2.MORPH_DILATE, 2)
    solid = _morph((smooth > 165) & free, cv2.MORPH_CLOSE, 5).view(np.uint8)
    for each in solid:
        cv2.drawContours(each, cv2.findContours(each, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], -1, 1, cv2.FILLED)
    pieces, _ = ndimage.label(_morph(solid.view(np.bool_), cv2.MORPH_OPEN, 1))
    # Bone has a cortex; an enhanced vessel or bowel loop rarely has so much that is this dense.
    cortex = np.bincount(pieces[smooth > 260], minlength=pieces.max() + 1)
    cortex[0] = 0
    bone = (cortex > 150)[pieces].view(np.uint8)
    # Closing along z takes in the discs, and the vertebral bodies whose thin cortex left them open.
    bridged = cv2.morphologyEx(bone.reshape(len(bone), -1), cv2.MORPH_CLOSE, np.ones((13, 1), np.uint8))
    return np.asarray((bone | (bridged.reshape(bone.shape) & (smooth > 50))).astype(np.bool_) & free)


def _remove_contrast(hu: Image, smooth: Image, labels: Labels) -> Image:
    """Take each organ down to its unenhanced density, and keep the noise."""
    targets = np.full(256, _PLAIN_TISSUE_HU, np.float32)
    targets[list(_PLAIN_HU)] = list(_PLAIN_HU.values())
    target = blur(targets[labels], 1.0)
    # Scaling from fat keeps the partial volume at the edges of thin things, which a ceiling alone would thicken.
    nearby = blur(np.stack([cv2.dilate(each, np.ones((3, 3), np.uint8)) for each in smooth]), 1.0)
    excess = np.maximum(np.minimum(nearby, smooth + 70) - target - 12, 0)
    scaled = smooth - np.maximum(smooth - FAT_HU, 0) * excess / (target + 12 + excess - FAT_HU)
    enhancement = smooth - np.minimum(scaled, target + 0.1 * (smooth - target).clip(0, 60))
    for organ in GLAND.values():
        if (gland := labels == organ.value).any():
            gain = max(1 - (_PLAIN_GLAND_HU - FAT_HU) / (np.percentile(smooth[gland], 85) - FAT_HU), 0)
            share = blur(gland.astype(np.float32), 1.0).clip(0, 0.5) * 2
            enhancement += share * (np.maximum(smooth - FAT_HU, 0) * gain - enhancement)
    soft = 1 - (blur((labels == Organ.BONE.value).astype(np.float32), 1.0) * 2).clip(0, 1)
    # Sharp edges of what was bright would otherwise stay behind as rings.
    detail = hu - smooth
    ringing = (detail - detail.clip(-18, 18)) * (blur(enhancement, 1.5) / 40).clip(0, 0.8)
    return np.asarray(hu - (enhancement + ringing) * soft, np.float32)
