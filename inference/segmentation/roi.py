"""A region of interest (ROI) around one gland or lesion, and what the U-Net makes of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import entr

from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Image, Mask, Point
from mmga.inference.data.grid import Grid, in_field, window
from mmga.inference.data.volume import Heights, Volume
from mmga.inference.segmentation.seen_share import SeenShareNetwork
from mmga.inference.segmentation.unet import UNet, peak

LEVELS = 28
PIXELS = 56
_PIXEL_MM = 1.25
_STEP_MM = 2.5
_TRACE = 0.02
_SMALLEST_ML = 1.0
_FITS_MM = 42.0
"""The ROI is a cube of 70 mm. For anything wider than this, it is zoomed out."""


def roi_grid(size_mm: float) -> Grid:
    """Give the grid of an ROI that holds something this wide."""
    zoom = max(size_mm / _FITS_MM, 1)
    return Grid(PIXELS, PIXELS, _PIXEL_MM * zoom, _STEP_MM * zoom, channels=(0,))


@dataclass(frozen=True)
class Roi:
    """A cube of the scan. Arrays on it are (levels, rows, columns), from the feet up."""

    side: Side
    grid: Grid
    z_mm: Heights
    """Heights as in :class:`Volume`. Beyond an end of the scan, the last slice repeats."""
    hu: Image
    scan_mm: tuple[float, float] = (-np.inf, np.inf)
    """The heights of the scan's first and last slices."""

    @classmethod
    def around(cls, volume: Volume, side: Side, centre_mm: Point, size_mm: float) -> Self:
        """Cut out the ROI for something ``size_mm`` wide. The centre's z is a height in the volume."""
        grid = roi_grid(size_mm).centred_on(*centre_mm[:2])
        z_mm = volume.z_mm[volume.index_at(centre_mm[2])] + (np.arange(LEVELS) - LEVELS // 2) * grid.step_mm
        return cls(side, grid, z_mm, volume.slabs(grid, z_mm), (volume.z_mm[0], volume.z_mm[-1]))

    @property
    def in_scan(self) -> Mask:
        """The voxels that the scan shows."""
        low_mm, high_mm = self.scan_mm
        half_mm = self.grid.step_mm / 2
        shown = (self.z_mm > low_mm - half_mm) & (self.z_mm < high_mm + half_mm)
        return np.asarray(shown[:, None, None] & in_field(self.hu))

    @property
    def voxel_ml(self) -> float:
        return self.grid.pixel_mm**2 * self.grid.step_mm / 1000


@dataclass(frozen=True)
class RoiSegmentation:
    """The U-Net's outputs on one ROI."""

    roi: Roi
    gland: Image
    """(samples, levels, rows, columns): the probability of the gland, its lesion included."""
    lesion: Image
    embedding: NDArray[np.float64]
    logit: float
    """That the ROI holds a lesion, from the embedding alone."""
    peak: float = 0
    """The same, from the lesion's map."""
    seen_share: float | None = None
    """The estimate of how much of the gland lies in the scan, if it was asked for."""

    @cached_property
    def outline(self) -> Mask:
        """The gland with its lesion: the largest piece."""
        return largest_piece(self.gland.mean(axis=0) > 0.5)

    @property
    def gland_ml(self) -> float:
        return float(np.count_nonzero(self.outline) * self.roi.voxel_ml)

    @property
    def sound_ml(self) -> float | None:
        """The gland's volume, unless its outline is a mere speck or runs out of the ROI."""
        return self.gland_ml if is_enclosed(self.outline) and self.gland_ml >= _SMALLEST_ML else None

    @property
    def entropy_ml(self) -> float:
        """The entropy of the lesion's map, in bits times ml: about how much tissue may or may not be a lesion."""
        lesion = self.lesion.mean(axis=0)
        unsure = lesion[lesion > _TRACE]
        return float((entr(unsure) + entr(1 - unsure)).sum() / np.log(2) * self.roi.voxel_ml)


def is_enclosed(mask: Mask) -> bool:
    """Tell whether a 3D mask touches no face of its array."""
    return bool(mask[1:-1, 1:-1, 1:-1].sum() == mask.sum())


def largest_piece(mask: Mask) -> Mask:
    """Give the largest connected piece of a 3D mask. An empty mask stays empty."""
    pieces, count = ndimage.label(mask, np.ones((3, 3, 3)))
    return np.asarray(pieces == np.bincount(pieces[mask]).argmax()) if count else mask


@torch.inference_mode()
def segment(
    roi: Roi, unet: UNet, runtime: Runtime, *, samples: int = 0, seen_share: SeenShareNetwork | None = None
) -> RoiSegmentation:
    """Run the U-Net on an ROI.

    It draws ``samples`` Monte Carlo samples under a fixed seed. With 0, it makes one pass without dropout.
    """
    across = slice(None, None, 1 if roi.side is Side.LEFT else -1)  # The U-Net knows only left sides.
    image = torch.from_numpy(window(roi.hu[None, ..., across])).to(runtime.device, runtime.dtype)
    fine, context = unet(image)
    dropout = torch.Generator().manual_seed(0) if samples else None
    logits = unet.masks(fine.expand(max(samples, 1), -1, -1, -1, -1), dropout)
    masks = logits.sigmoid().cpu().numpy()[..., across]
    embedding = unet.embedding(context)
    share = None
    if seen_share:
        in_scan = torch.from_numpy(roi.in_scan[None, ..., across].copy())
        share = float(seen_share(context.cpu(), logits[:1, 0].sigmoid().cpu(), in_scan).sigmoid())
    return RoiSegmentation(
        roi=roi,
        gland=masks[:, 0],
        lesion=masks[:, 1],
        embedding=embedding[0].double().cpu().numpy(),
        logit=float(unet.classify(embedding)),
        peak=float(peak(logits[:, 1]).mean()),
        seen_share=share,
    )
