"""A stack as a volume in HU: its true positions, its gaps, and resampling that decodes only the slices it needs."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mmga.inference.geometry import AIR_HU, Image
from mmga.inference.grid import Grid
from mmga.inference.study import Stack, UnreadableImageError

Heights = NDArray[np.float64]

MAX_STEP_MM = 7.6
"""Slices further apart than this could hide a nodule between them."""
_SLAB_MM = 3.0
"""Thinner slices are averaged to this, which takes out most of a bone kernel's noise."""
_CACHE_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Gap:
    """A range of heights that the scan does not show."""

    low_mm: float
    high_mm: float
    reason: str


class Volume:
    """The slices of a stack, each at its height: the patient's z where it crosses the middle of the field.

    A tilted stack stays tilted. Its levels are its own planes, so a box maps back to source pixels exactly.
    """

    def __init__(self, stack: Stack, *, threads: Executor) -> None:
        self.slices = stack.slices
        self.centre_mm = self.slices[len(self.slices) // 2].plane.centre_mm[:2]
        self.z_mm: Heights = np.array([each.plane.z_at(self.centre_mm) for each in self.slices])
        self._threads = threads
        self._decoded: dict[int, Image] = {}
        self._unreadable: dict[int, str] = {}

    def levels(self, step_mm: float, low_mm: float = -np.inf, high_mm: float = np.inf) -> Heights:
        """Evenly spaced heights within the scan, from the feet up. Long stretches with no slice get none."""
        first = self.z_mm[0]
        nearby = np.round((self.z_mm - first) / step_mm)[:, None] + np.arange(-6, 7)
        heights: Heights = first + np.unique(nearby) * step_mm
        return heights[(heights >= max(low_mm, first)) & (heights <= min(high_mm, self.z_mm[-1] + step_mm / 2))]

    def index_at(self, z_mm: float) -> int:
        return int(np.abs(self.z_mm - z_mm).argmin())

    def is_readable(self, index: int) -> bool:
        return 0 <= index < len(self.slices) and self.hu(index) is not None

    def nearest_readable(self, z_mm: float) -> int:
        return next(filter(self.is_readable, map(int, np.abs(self.z_mm - z_mm).argsort(kind="stable"))))

    def nearest(self, grid: Grid, z_mm: Heights) -> Image:
        """The one slice nearest to each height, on the grid. An unreadable one shows as air."""
        indices = [self.index_at(z) for z in z_mm]
        projected = self._project(grid, set(indices))
        air = np.full((grid.rows, grid.columns), AIR_HU, np.float32)
        return np.stack([projected.get(index, air) for index in indices])

    def slabs(self, grid: Grid, z_mm: Heights) -> Image:
        """The mean over a slab at each height, on the grid. Readable slices stand in for unreadable neighbours."""
        width = (
            max(_SLAB_MM, min(float(np.median(np.diff(self.z_mm))), MAX_STEP_MM)) if len(self.z_mm) > 1 else _SLAB_MM
        )
        projected = self._project(grid, np.flatnonzero(_overlap(self.z_mm, z_mm, width).any(axis=0)).tolist())
        if not projected:
            return np.full((len(z_mm), grid.rows, grid.columns), AIR_HU, np.float32)
        images = list(projected.values())
        weights = _overlap(self.z_mm[list(projected)], z_mm, width).astype(np.float32)
        return np.stack([np.add.reduce([row[i] * images[i] for i in np.flatnonzero(row)]) for row in weights])

    def gaps(self) -> list[Gap]:
        """Where slices are missing, and the unreadable ones among those decoded so far."""
        z, steps = self.z_mm, np.diff(self.z_mm)
        gaps = [Gap(z[index], z[index], reason) for index, reason in sorted(self._unreadable.items())]
        for index in np.flatnonzero(steps > min(1.5 * steps.min(initial=np.inf), MAX_STEP_MM)):
            # A step that the slices on one side keep up is a change of spacing, and no gap.
            sides = (steps[max(index - 5, 0) : index], steps[index + 1 : index + 6])
            usual = max((np.median(side) for side in sides if len(side)), default=np.inf)
            if steps[index] > min(1.5 * usual, MAX_STEP_MM):
                reason = f"there is a gap of {steps[index]:.1f} mm between slices at the gland"
                gaps.append(Gap(z[index], z[index + 1], reason))
        return gaps

    def _project(self, grid: Grid, indices: Iterable[int]) -> dict[int, Image]:
        def project(index: int) -> Image | None:
            hu = self.hu(index)
            return None if hu is None else grid.project(hu, self.slices[index].plane)

        ordered = sorted(indices)
        # A thread is worth its cost only where there is decoding to do.
        images = (map if self._decoded.keys() >= set(ordered) else self._threads.map)(project, ordered)
        return {index: image for index, image in zip(ordered, images, strict=True) if image is not None}

    def hu(self, index: int) -> Image | None:
        if index in self._decoded or index in self._unreadable:
            return self._decoded.get(index)
        try:
            hu = self.slices[index].hu()
        except UnreadableImageError as error:
            self._unreadable[index] = str(error)
            return None
        if len(self._decoded) * hu.nbytes < _CACHE_BYTES:
            self._decoded[index] = hu
        return hu


def _overlap(slices_mm: Heights, slabs_mm: Heights, width_mm: float) -> NDArray[np.float64]:
    """(slabs, slices): the share of each slab that is nearer to a slice than to any other."""
    edges = np.concatenate([[-np.inf], (slices_mm[1:] + slices_mm[:-1]) / 2, [np.inf]])
    return np.asarray(np.diff(np.clip((edges - slabs_mm[:, None]) / width_mm, -0.5, 0.5), axis=1))
