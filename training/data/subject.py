"""A patient made ready for simulation: one voxel size, bone labelled, and a copy with the contrast taken out."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from torch.nn import functional

from mmga.common.files import write_then_rename
from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Image, Point
from mmga.training.data.body import GLAND, LESION, Body, Organ
from mmga.training.data.tissues import blur, find_bone, noise_in, remove_contrast, restore_air

SPACING_MM = (1.1, 1.1, 2.5)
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
    cut_off: frozenset[Side]
    """The glands that reach an end of the volume, so that their full size is not known."""
    unenhanced: bool
    """It was scanned without contrast."""

    @classmethod
    def prepare(
        cls, source: Body, *, organs_known: bool, reading: GroundTruth | None = None, unenhanced: bool = False
    ) -> Self:
        """Resample a labelled volume, and label its bone. An ``unenhanced`` one has no contrast to take out."""
        body = resample(source)
        hu = restore_air(body.hu)
        smooth = blur(hu, 1.0)
        labels = np.where(find_bone(smooth, body.labels), np.uint8(Organ.BONE), body.labels)
        noise_hu = noise_in(hu, smooth)
        # A model's organ masks end where its view did, which would leave a step in density.
        trusted = labels if organs_known else labels * (labels >= Organ.RIGHT_GLAND.value)
        plain_hu = hu if unenhanced else remove_contrast(hu, smooth, trusted)
        return cls._of(replace(body, hu=hu, labels=labels), plain_hu, noise_hu, organs_known, reading)

    @classmethod
    def _of(cls, body: Body, plain_hu: Image, noise_hu: float, organs_known: bool, reading: GroundTruth | None) -> Self:
        gland_mm = {side: body.points_mm(GLAND[side], LESION[side]) for side in Side}
        real = frozenset(side for side in Side if (body.labels == LESION[side].value).any())
        at_the_ends = body.labels[[0, -1]]
        cut_off = frozenset(side for side in Side if np.isin(at_the_ends, [GLAND[side], LESION[side]]).any())
        unenhanced = bool(np.array_equal(plain_hu, body.hu))
        return cls(body, plain_hu, gland_mm, noise_hu, organs_known, real, reading, cut_off, unenhanced)

    def save(self, path: Path) -> None:
        arrays = {"hu": self.body.hu.astype(np.float16), "plain_hu": self.plain_hu.astype(np.float16)}
        person = [self.reading.age_years, _SEXES.index(self.reading.sex)] if self.reading else []
        facts = np.array([self.noise_hu, self.organs_known, *person], np.float64)
        with write_then_rename(path) as temporary:
            save_file({**arrays, "labels": self.body.labels, "facts": facts}, temporary)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_file(path)
        hu = torch.from_numpy(arrays["hu"]).float().numpy()  # Several times as fast as NumPy's own cast.
        plain_hu = torch.from_numpy(arrays["plain_hu"]).float().numpy()
        noise_hu, organs_known, *person = arrays["facts"].tolist()
        reading = None
        if person:
            age_years, sex = person
            reading = GroundTruth(None if np.isnan(age_years) else age_years, _SEXES[int(sex)])
        return cls._of(Body(hu, arrays["labels"], SPACING_MM), plain_hu, noise_hu, bool(organs_known), reading)

    @property
    def midpoint_mm(self) -> NDArray[np.float64]:
        """Midway between the glands' centres. The caller may change the array."""
        return self._midpoint_mm.copy()

    @cached_property
    def _midpoint_mm(self) -> NDArray[np.float64]:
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

        hu = mean(self.body.hu)
        spacing = np.array(self.body.spacing_mm)
        fine = self.body.labels
        labels = fine[::2, 1::3, 1::3][: hu.shape[0], : hu.shape[1], : hu.shape[2]].copy()
        for organ in (*GLAND.values(), *(LESION[side] for side in self.real_lesions)):
            labels[mean((fine == organ.value).astype(np.float32)) > 0] = organ
        origin = tuple(self.body.origin_mm + spacing * (1, 1, 0.5))
        body = Body(hu, labels, tuple(spacing * (3, 3, 2)), origin)
        return replace(self, body=body, plain_hu=mean(self.plain_hu), noise_hu=self.noise_hu / 3)


def resample(body: Body) -> Body:
    """Bring a volume to ``SPACING_MM``. The first voxel stays where it is."""
    zoom = (np.array(SPACING_MM) / body.spacing_mm)[::-1]
    shape = ((np.array(body.hu.shape) - 1) / zoom + 1e-3).astype(int) + 1
    hu = body.hu
    labels = body.labels
    for axis in np.flatnonzero(zoom != 1).tolist():  # One axis at a time is many times as fast as all three at once.
        last = hu.shape[axis] - 1
        at = np.minimum(np.arange(shape[axis]) * zoom[axis], last)
        below = at.astype(int)
        share = (at - below).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        hu = hu.take(below, axis) * (1 - share) + hu.take(np.minimum(below + 1, last), axis) * share
        labels = labels.take((at + 0.5).astype(int), axis)
    return Body(hu, labels.copy(), SPACING_MM, body.origin_mm)
