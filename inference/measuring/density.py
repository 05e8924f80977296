"""A lesion's HU away from its rim, where partial volume with the fat around it would pass for a benign value."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import stdtrit

from mmga.inference.data.geometry import Mask
from mmga.inference.data.measurements import Density
from mmga.inference.measuring.sections import SliceMask

RIM_PIXELS = 1.6
"""In the plane, in pixels of the U-Net's ROI: 2 mm, or more for a large mass, whose outline is coarser."""
RIM_LEVELS = 0.6
"""Along z, in levels of that ROI, past half a slice's thickness."""
CELL_MM = 3.0
"""Noise is judged on the means of cubes this wide, since that of neighbouring pixels is far from independent."""
FEWEST_CELLS = 4
FAT_HU = -30.0
SOLID_HU = 20.0
MOST_SOLID_SHARE = 0.05
MOST_SPREAD_HU = 15.0
"""Between cells. Past it the lesion is mixed, or too noisy to be shown not to be."""
LEAST_ERROR_HU = 1.0
_CONFIDENCE = 0.99
_CORRELATION = 1.5
_NOISE_DEVIATIONS = 2.0
_SURE_DEVIATIONS = 3.0
_THINNEST_MM = 2.5


@dataclass(frozen=True)
class Core:
    """A lesion without its rim."""

    density: Density
    error_hu: float
    """How far noise may have moved the mean."""
    uniform: bool
    """It has no solid part and no solid wall that a low mean would hide."""
    streaked: bool = False
    """Its slices hold metal, whose dark streaks can pass for lipid or fat."""


def measure_core(sections: list[SliceMask], thickness_mm: float | None) -> Core | None:
    """Measure a lesion's core on its slices, whose thickness by the headers is ``thickness_mm``.

    Gives None when too little of the lesion is clear of its rim.
    """
    heights_mm = sections[0].volume.z_mm[max(sections[0].index - 1, 0) : sections[-1].index + 2]
    step_mm = float(np.diff(heights_mm).max())
    cores = [(each, _core(each, max(thickness_mm or 0, step_mm, _THINNEST_MM))) for each in sections]
    cores = [(each, core) for each, core in cores if core.any()]
    if not cores:
        return None
    hu = np.concatenate([each.hu[core] for each, core in cores]).astype(np.float64)
    slices = max(round(CELL_MM / step_mm), 1)
    cells = np.concatenate([_cells(each, core, slices) for each, core in cores])
    means, counts = _cell_means(hu, cells - cells.min(axis=0))
    known = ~np.isnan(means)
    count = np.count_nonzero(known)
    if count < FEWEST_CELLS:
        return None
    noise_hu = _noise_hu(means)
    spread_hu = float(means[known].std(ddof=1))

    def share(chosen: Mask) -> float:
        return float(counts[chosen].sum() / counts[known].sum())

    solid = share(means > SOLID_HU + _NOISE_DEVIATIONS * noise_hu)
    wall_hu = np.median(np.concatenate([each.hu[each.mask & ~core] for each, core in cores]))
    cell_error_hu = max(spread_hu, float(hu.std() / np.sqrt(counts[known].mean())))
    error_hu = float(stdtrit(count - 1, _CONFIDENCE) * _CORRELATION * cell_error_hu / np.sqrt(count))
    # Tissue below the limit is fat where it joins some that noise cannot have put there.
    surely = means < FAT_HU - (0 if hu.mean() + error_hu < FAT_HU else _SURE_DEVIATIONS * noise_hu)
    fat = share(ndimage.binary_propagation(surely, mask=means < FAT_HU))
    uniform = bool(solid <= MOST_SOLID_SHARE and spread_hu <= MOST_SPREAD_HU and wall_hu <= SOLID_HU)
    streaked = any(each.beside_metal for each, _ in cores)
    return Core(Density(float(hu.mean()), float(hu.std()), fat), max(error_hu, LEAST_ERROR_HU), uniform, streaked)


def _core(section: SliceMask, thickness_mm: float) -> Mask:
    """The pixels that are lesion through the whole thickness of their slice, with room to spare."""
    grid = section.outline.roi.grid
    reach_mm = thickness_mm / 2 + RIM_LEVELS * grid.step_mm
    above = section.field_at(section.z_mm + reach_mm) > 0.5
    below = section.field_at(section.z_mm - reach_mm) > 0.5
    return section.eroded(section.mask, RIM_PIXELS * grid.pixel_mm) & above & below


def _cells(section: SliceMask, core: Mask, slices: int) -> NDArray[np.intp]:
    """(pixels, 3): the cell that holds each."""
    xy_mm = section.plane.to_patient(np.argwhere(core)[:, ::-1] + section.corner_px + 0.5)[:, :2]
    across = np.floor((xy_mm - section.outline.bounds_mm[:, :2].mean(axis=0)) / CELL_MM).astype(np.intp)
    return np.column_stack([across, np.full(len(across), section.index // slices)])


def _cell_means(hu: NDArray[np.float64], cells: NDArray[np.intp]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """On the lattice of cells, with NaN for one that is mostly outside the core."""
    shape = cells.max(axis=0) + 1
    flat = np.ravel_multi_index(tuple(cells.T), shape)
    counts = np.bincount(flat, minlength=shape.prod()).reshape(shape)
    sums = np.bincount(flat, hu, minlength=shape.prod()).reshape(shape)
    return np.where(counts >= counts.max() / 3, sums / np.maximum(counts, 1), np.nan), counts


def _noise_hu(means: NDArray[np.float64]) -> float:
    """Of one cell, from the steps between neighbours. Their median passes over the edges between tissues."""
    steps = np.abs(np.concatenate([np.diff(means, axis=axis).ravel() for axis in range(3)]))
    steps = steps[~np.isnan(steps)]
    return float(1.05 * np.median(steps) if len(steps) else np.nanstd(means))
