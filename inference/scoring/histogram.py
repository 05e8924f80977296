"""The forest-histogram scorer: a random forest outlines the gland, and its HU is compared with two learnt curves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.special import expit

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Image, Mask
from mmga.inference.scoring.box_features import BIN, Features, Region, searched, to_voxels, within_reach
from mmga.inference.scoring.random_forest import Arrays, Forest
from mmga.inference.steps.detectors import SideDetections

FOREST_NAME = "forest"
LABEL = {Side.RIGHT: 1, Side.LEFT: 2}
"""The forest's classes. The background is 0."""

Gaussians = NDArray[np.float64]
"""(..., 2): a mean and a deviation, in HU."""

_HISTOGRAM_HU = (-125, 225)
_SOFT_TISSUE_HU = (0, 200)
_NARROWEST_HU = 3.0
_SMOOTHING_VOXELS = 0.7
_MAJORITY = 0.5
"""The least vote in a bundle that stores none."""


def fit_gaussian(hu: Image) -> Gaussians:
    """Give the mean and the deviation of HU. Air, bone and metal count as the ends of the histogram."""
    values = hu.clip(*_HISTOGRAM_HU)
    return np.array([values.mean(), max(values.std(), _NARROWEST_HU)], np.float64)


def kl_distance(curve: ArrayLike, reference: ArrayLike) -> NDArray[np.float64]:
    """The Kullback-Leibler divergence of Gaussians from others, in nats."""
    mean, deviation = np.moveaxis(np.asarray(curve), -1, 0)
    other_mean, other_deviation = np.moveaxis(np.asarray(reference), -1, 0)
    spread = (deviation**2 + (mean - other_mean) ** 2) / (2 * other_deviation**2)
    return np.asarray(np.log(other_deviation / deviation) + spread - 0.5)


def soft_tissue_curve(voxels_hu: Image) -> Gaussians:
    """Of all the organs around the glands, which tells a scan with contrast from one without."""
    low, high = _SOFT_TISSUE_HU
    soft = voxels_hu[(voxels_hu > low) & (voxels_hu < high)]
    return fit_gaussian(soft if soft.size else voxels_hu)


@dataclass(frozen=True)
class VoxelForest:
    """A forest that labels voxels, with its features. Raises ``ValueError`` if the two do not fit."""

    forest: Forest
    features: Features
    least_vote: float = _MAJORITY
    """A voxel with more of the vote than this counts as gland."""

    def __post_init__(self) -> None:
        fits = within_reach(self.features) and self.forest.feature.max() < len(self.features)
        if not fits or not 0 < self.least_vote < 1 or self.forest.shares.shape[1] != len(LABEL) + 1:
            raise ValueError("this forest does not label voxels")

    def votes(self, region: Region, side: Side) -> Image:
        """Give the share of the vote for this side's gland, or lesion, on ``region.hu``. It is smoothed."""
        shares = self.forest.walk(region.voxels, region.reader(self.features))[:, LABEL[side]]
        return np.asarray(ndimage.gaussian_filter(shares.reshape(region.hu.shape), _SMOOTHING_VOXELS))

    def gland(self, votes: Image) -> Mask:
        """Give the largest piece that has enough of the vote."""
        gland = votes > self.least_vote
        pieces, count = ndimage.label(gland)
        return np.asarray(pieces == np.bincount(pieces[gland]).argmax() if count else gland)


@dataclass(frozen=True)
class HistogramTest:
    """The scorer, as a bundle holds it."""

    voxel_forest: VoxelForest
    phases: Gaussians
    """(2, 2): the soft tissue's curve without contrast, and with it."""
    curves: Gaussians
    """(2, 2, 2): for each of those phases, the normal gland's curve and the abnormal one's."""

    def __post_init__(self) -> None:
        shaped = self.phases.shape == (2, 2) and self.curves.shape == (2, 2, 2)
        if not shaped or not all(np.isfinite(a).all() and (a[..., 1] > 0).all() for a in (self.phases, self.curves)):
            raise ValueError("these arrays are not the histogram test's curves")

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Raises ``KeyError`` for an array that is missing, and ``ValueError`` for one that is damaged."""
        least_vote = np.asarray(arrays.get("least_vote", _MAJORITY)).item()
        voxel_forest = VoxelForest(Forest.from_arrays(arrays), arrays["boxes"], least_vote)
        return cls(voxel_forest, arrays["phases"], arrays["curves"])

    def arrays(self) -> Arrays:
        """Give what :meth:`from_arrays` takes."""
        own: Arrays = {"boxes": self.voxel_forest.features, "phases": self.phases, "curves": self.curves}
        return self.voxel_forest.forest.arrays() | own | {"least_vote": np.array([self.voxel_forest.least_vote])}

    def outline(self, detections: SideDetections) -> Mask:
        """(levels, rows, columns), on ``seen.grid``."""
        _, mask = self._find(detections)
        return mask.repeat(BIN, axis=1).repeat(BIN, axis=2)

    def score(self, detections: SideDetections) -> float:
        """Above 0.5 if the gland's curve is nearer the abnormal one. With no outline it leans neither way."""
        return self.score_outline(*self._find(detections))

    def score_outline(self, voxels_hu: Image, mask: Mask) -> float:
        """Give the score of any outline on the voxels, such as a true one."""
        if not mask.any():
            return 0.5
        phase = kl_distance(soft_tissue_curve(voxels_hu), self.phases).argmin()
        from_normal, from_abnormal = kl_distance(fit_gaussian(voxels_hu[mask]), self.curves[phase])
        return float(expit(from_normal - from_abnormal))

    def _find(self, detections: SideDetections) -> tuple[Image, Mask]:
        voxels_hu = to_voxels(detections.hu)
        height_mm = detections.z_mm - np.average(detections.z_mm, weights=detections.level_probability + 1e-9)
        mask = np.zeros(voxels_hu.shape, np.bool_)
        votes = self.voxel_forest.votes(Region(voxels_hu, detections.side, height_mm), detections.side)
        mask[searched(detections.side)] = self.voxel_forest.gland(votes)
        return voxels_hu, mask
