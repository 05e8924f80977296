"""A stack as a volume in HU: its true positions, its gaps, and resampling that decodes only the slices it needs."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from mmga.inference.data.geometry import AIR_HU, Image, are_parallel
from mmga.inference.data.grid import Grid
from mmga.inference.data.study import Stack, UnreadableImageError

Heights = NDArray[np.float64]
_Pixels = Image | NDArray[np.int16]

MAX_STEP_MM = 7.6
"""Slices further apart than this could hide a nodule between them."""
_UNSEEN_WEDGE_MM = 5.0
"""Between two blocks. As much lies between slices of 2.5 mm at the greatest step."""
_AROUND_GLANDS_MM = np.array([(-35, -10), (35, -10), (-35, 10), (35, 10)])
"""From the point midway between the glands: where the wedge between two blocks is measured."""
_SLAB_MM = 3.0
"""Thinner slices are averaged to this, which takes out most of a bone kernel's noise."""
_CACHE_BYTES = 160 * 2**20
"""320 slices of 512 by 512: all those that the glands need, down to slices of 0.6 mm."""


@dataclass(frozen=True)
class Gap:
    """A range of heights that the scan does not show."""

    low_mm: float
    high_mm: float
    reason: str


class Volume:
    """The slices of a stack, each at its height: the patient's z where it crosses the middle of the field.

    A tilted stack stays tilted. Its levels are its own planes, so a box maps back to source pixels exactly. Joined
    blocks keep their angles too, and their heights are taken where they were joined.
    """

    def __init__(self, stack: Stack, *, threads: Executor) -> None:
        self.slices = stack.slices
        self.centre_mm = self.slices[len(self.slices) // 2].plane.centre_mm[:2]
        self.resliced = stack.resliced
        self.holes = stack.holes
        self._joined_at_mm = stack.joined_at_mm
        self._widest_wedge_mm = max(MAX_STEP_MM, min(stack.thickness_mm or 0, _UNSEEN_WEDGE_MM) + _UNSEEN_WEDGE_MM)
        self.z_mm: Heights = np.array([each.plane.z_at(self._joined_at_mm or self.centre_mm) for each in self.slices])
        self._threads = threads
        self._decoded = _Cache()
        self._readable: set[int] = set()
        self._unreadable: dict[int, str] = {}

    def levels(self, step_mm: float, low_mm: float = -np.inf, high_mm: float = np.inf) -> Heights:
        """Evenly spaced heights within the scan, from the feet up. Long stretches with no slice get none."""
        first = self.z_mm[0]
        nearby = np.round((self.z_mm - first) / step_mm)[:, None] + np.arange(-6, 7)
        heights: Heights = first + np.unique(nearby) * step_mm
        return heights[(heights >= max(low_mm, first)) & (heights <= min(high_mm, self.z_mm[-1] + step_mm / 2))]

    def index_at(self, z_mm: float) -> int:
        """Give the index of the slice nearest to a height, readable or not."""
        return int(np.abs(self.z_mm - z_mm).argmin())

    def is_readable(self, index: int) -> bool:
        """Tell whether there is such a slice and its pixels can be trusted. This may decode it."""
        return 0 <= index < len(self.slices) and (index in self._readable or self._pixels(index) is not None)

    def nearest_readable(self, z_mm: float) -> int:
        """Give the index of the readable slice nearest to a height. The volume must have one."""
        by_distance = np.abs(self.z_mm - z_mm).argsort(kind="stable").tolist()
        return next(int(index) for index in by_distance if self.is_readable(index))

    def hu(self, index: int) -> Image | None:
        """Give one slice's (rows, columns) in HU, or None if it is unreadable."""
        pixels = self._pixels(index)
        return None if pixels is None else np.asarray(pixels, np.float32)

    def nearest(self, grid: Grid, z_mm: Heights) -> Image:
        """The one slice nearest to each height, on the grid. An unreadable one shows as air."""
        indices = [self.index_at(z) for z in z_mm]
        distinct = sorted(set(indices))
        projected = dict(zip(distinct, self._project(grid, distinct), strict=True))
        return np.stack([projected[index] for index in indices])

    def slabs(self, grid: Grid, z_mm: Heights) -> Image:
        """The mean over a slab at each height, on the grid. Readable slices replace unreadable neighbours."""
        step_mm = float(np.median(np.diff(self.z_mm))) if len(self.z_mm) > 1 else 0
        width_mm = max(_SLAB_MM, min(step_mm, MAX_STEP_MM))
        indices = np.flatnonzero(_overlap(self.z_mm, z_mm, width_mm).any(axis=0)).tolist()
        while True:  # Again without them, if decoding shows some slices to be unreadable.
            indices = [index for index in indices if index not in self._unreadable]
            if not indices:
                return np.full((len(z_mm), grid.rows, grid.columns), AIR_HU, np.float32)
            weights = _overlap(self.z_mm[indices], z_mm, width_mm).astype(np.float32)
            slabs = np.zeros((len(z_mm), grid.rows, grid.columns), np.float32)
            for image, shares in zip(self._project(grid, indices), weights.T, strict=True):
                for level in np.flatnonzero(shares):
                    slabs[level] += shares[level] * image
            if self._unreadable.keys().isdisjoint(indices):
                return slabs

    def gaps(self) -> list[Gap]:
        """Where slices are missing, and the unreadable ones among those decoded so far."""
        z = self.z_mm
        steps = np.diff(self.z_mm)
        gaps = [Gap(z[index], z[index], reason) for index, reason in sorted(self._unreadable.items())]
        for index, width_mm in self._wedges_mm.items():
            if width_mm > self._widest_wedge_mm:
                reason = f"there is a gap of {width_mm:.1f} mm between angled blocks at the gland"
                gaps.append(Gap(z[index], z[index + 1], reason))
        for index in np.flatnonzero(steps > min(1.5 * steps.min(initial=np.inf), MAX_STEP_MM)).tolist():
            if index in self._wedges_mm:
                continue
            # A step that the slices on one side keep up is a change of spacing, and no gap.
            sides = (steps[max(index - 5, 0) : index], steps[index + 1 : index + 6])
            usual = max((np.median(side) for side in sides if len(side)), default=np.inf)
            if steps[index] > min(1.5 * usual, MAX_STEP_MM):
                reason = f"there is a gap of {steps[index]:.1f} mm between slices at the gland"
                gaps.append(Gap(z[index], z[index + 1], reason))
        return gaps

    @cached_property
    def _wedges_mm(self) -> dict[int, float]:
        """By the index of a block's last slice, the widest step to the next block near the glands."""
        if not self._joined_at_mm:
            return {}
        places_mm = _AROUND_GLANDS_MM + self._joined_at_mm
        return {
            index: max(upper.z_at(xy_mm) - lower.z_at(xy_mm) for xy_mm in places_mm)
            for index, (lower, upper) in enumerate(pairwise(each.plane for each in self.slices))
            if not are_parallel(lower.normal, upper.normal)
        }

    def _project(self, grid: Grid, indices: Sequence[int]) -> Iterator[Image]:
        def project(index: int) -> Image:
            pixels = self._pixels(index)
            if pixels is None:
                return np.full((grid.rows, grid.columns), AIR_HU, np.float32)
            self._decoded.add(index, pixels)
            return grid.project(pixels, self.slices[index].plane)

        # A thread is worth its cost only where there is decoding to do.
        all_decoded = all(self._decoded.get(index) is not None for index in indices)
        return map(project, indices) if all_decoded else self._threads.map(project, indices)

    def _pixels(self, index: int) -> _Pixels | None:
        """Only resampling adds to the cache: in its threads, where the memory of the slices that it drops is reused."""
        pixels = self._decoded.get(index)
        if pixels is None and index not in self._unreadable:
            try:
                pixels = _compact(self.slices[index].hu())
            except UnreadableImageError as error:
                self._unreadable[index] = str(error)
                self._readable.discard(index)
            else:
                self._readable.add(index)
        return pixels


class _Cache:
    """The slices that were used last, for any thread."""

    def __init__(self) -> None:
        self._slices: OrderedDict[int, _Pixels] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, index: int) -> _Pixels | None:
        with self._lock:
            if index in self._slices:
                self._slices.move_to_end(index)
            return self._slices.get(index)

    def add(self, index: int, pixels: _Pixels) -> None:
        with self._lock:
            if index not in self._slices:
                self._slices[index] = pixels
                self._bytes += pixels.nbytes
            while self._bytes > _CACHE_BYTES:
                _, oldest = self._slices.popitem(last=False)
                self._bytes -= oldest.nbytes


def _compact(hu: Image) -> _Pixels:
    """In half the memory, if that loses nothing."""
    with np.errstate(invalid="ignore"):
        whole = hu.astype(np.int16)
    return whole if np.array_equal(whole, hu) else hu


def _overlap(slices_mm: Heights, slabs_mm: Heights, width_mm: float) -> NDArray[np.float64]:
    """(slabs, slices): the share of each slab that is nearer to a slice than to any other."""
    edges = np.concatenate([[-np.inf], (slices_mm[1:] + slices_mm[:-1]) / 2, [np.inf]])
    return np.asarray(np.diff(np.clip((edges - slabs_mm[:, None]) / width_mm, -0.5, 0.5), axis=1))
