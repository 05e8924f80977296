"""A teaching case as a body that the simulator can change, and as a volume that the networks can read."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Image, Plane
from mmga.inference.data.grid import Grid
from mmga.inference.data.study import ImageRef, Stack
from mmga.inference.data.volume import Heights, Volume
from mmga.inference.segmentation.roi import Roi, segment
from mmga.inference.segmentation.unet import UNet
from mmga.training.data.body import GLAND, LESION, Body, Organ
from mmga.training.data.subject import Subject
from mmga.training.data.teaching_case import SPACING_MM, LesionMark, TeachingCase
from mmga.training.data.tissues import blur, find_bone, noise_in
from mmga.training.learning.specimens import Specimen
from mmga.training.simulation.patients import LesionPlan, simulate

_REACH_MM = 58.0
"""Enough for the U-Net's block, turned and shifted."""
_NEAR_GLAND_VOXELS = 4
_WIDEST_SIMULATED_MM = (14.0, 55.0)
"""Half are kept small, since faint lesions are the first to be forgotten."""
_SMALLEST_SIMULATED_MM = 10


@dataclass(frozen=True)
class _BodyLevel:
    body: Body
    index: int

    @property
    def image(self) -> ImageRef:
        return ImageRef(Path(), "teaching case", "", str(self.index))

    @property
    def plane(self) -> Plane:
        x, y, _ = self.body.origin_mm
        return replace(self.body.plane, origin_mm=(x, y, float(self.body.z_mm[self.index])))

    def hu(self) -> Image:
        return np.asarray(self.body.hu[self.index])


class CaseVolume(Volume):
    """It was resampled when it was cut. A second time would blur it, so a grid moves to its nearest voxels."""

    def __init__(self, body: Body, *, threads: Executor) -> None:
        self.stack = Stack("teaching case", tuple(_BodyLevel(body, index) for index in range(len(body.hu))))
        super().__init__(self.stack, threads=threads)

    def slabs(self, grid: Grid, z_mm: Heights) -> Image:
        """See :meth:`Volume.slabs`."""
        x, y = (np.floor(np.divide(grid.centre_mm, SPACING_MM[0])) + 0.5) * SPACING_MM[0]
        return self.nearest(grid.centred_on(x, y), z_mm)


@dataclass(frozen=True)
class OutlinedCase:
    """A case in which the served U-Net has outlined the gland."""

    side: Side
    body: Body
    """Where a lesion has no mark, its label is the place in which it must lie."""
    mark: LesionMark
    served_is_right: bool
    """The U-Net alone agrees with the reader."""

    @classmethod
    def of(cls, case: TeachingCase, *, lesion: bool, unet: UNet, runtime: Runtime) -> "OutlinedCase":
        """``lesion`` is what the reads say."""
        body = Body(case.hu, np.zeros(case.hu.shape, np.uint8), SPACING_MM)
        roi = Roi.around(CaseVolume(body, threads=runtime.threads), case.side, case.gland_mm, size_mm=0)
        segmentation = segment(roi, unet, runtime)
        levels, rows, columns = np.nonzero(segmentation.outline)
        points_mm = np.column_stack([roi.grid.to_mm(np.column_stack([columns, rows]) + 0.5), roi.z_mm[levels]])
        voxels = body.to_voxels(np.vstack([points_mm, case.gland_mm])).round().astype(int)
        x, y, z = voxels.clip(0, np.array(case.hu.shape[::-1]) - 1).T
        body.labels[z, y, x] = GLAND[case.side]
        if lesion and case.mark is LesionMark.NONE:
            body.labels[ndimage.binary_dilation(body.labels, iterations=_NEAR_GLAND_VOXELS)] = LESION[case.side]
        elif lesion:
            body.labels[case.marked] = LESION[case.side]
        return cls(case.side, body, case.mark, served_is_right=(segmentation.peak > 0) == lesion)

    def near_gland(self) -> "OutlinedCase":
        """Give a copy of just what the U-Net can see, with more room around a large mass."""
        points_mm = self.body.points_mm(GLAND[self.side], LESION[self.side])
        reach_mm = max(_REACH_MM, 1.1 * np.ptp(points_mm, axis=0).max())
        part = self.body.crop(self.body.window(points_mm.mean(axis=0), reach_mm))
        return replace(self, body=replace(part, hu=part.hu.copy(), labels=part.labels.copy()))

    def as_scanned(self) -> Specimen:
        """Give the case with its real truth."""
        lesion_mm = self.body.points_mm(LESION[self.side])
        lesions = {self.side: lesion_mm} if len(lesion_mm) else {}
        return Specimen(self._subject(self.body, noise_hu=0), self.body, lesions, exact=False)

    def as_host(self) -> Subject:
        """Give a normal case, made ready for :func:`simulated`."""
        smooth = blur(self.body.hu, 1.0)
        labels = np.where(find_bone(smooth, self.body.labels), np.uint8(Organ.BONE), self.body.labels)
        return self._subject(replace(self.body, labels=labels), noise_hu=noise_in(self.body.hu, smooth))

    def _subject(self, body: Body, *, noise_hu: float) -> Subject:
        """It has one gland, since nothing is known of the other."""
        return Subject(
            body=body,
            plain_hu=body.hu,
            gland_mm={self.side: body.points_mm(GLAND[self.side], LESION[self.side])},
            noise_hu=noise_hu,
            organs_known=False,
            real_lesions=frozenset(),
            reading=None,
            cut_off=frozenset(),
            unenhanced=False,
        )


def simulated(host: Subject, *, lesion: bool, rng: Generator) -> Specimen:
    """Give another patient made from ``host``, with one of the simulator's lesions or with none."""
    [side] = host.gland_mm
    plan = LesionPlan.draw(rng, smallest_mm=_SMALLEST_SIMULATED_MM)
    plan = replace(plan, diameter_mm=min(plan.diameter_mm, rng.choice(_WIDEST_SIMULATED_MM)))
    body = simulate(host, {side: plan} if lesion else {}, plain=rng.random() < 0.5, rng=rng)
    lesion_mm = body.points_mm(LESION[side])
    return Specimen(host, body, {side: lesion_mm} if len(lesion_mm) else {}, exact=False)
