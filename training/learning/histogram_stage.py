"""Fit the forest-histogram scorer: first the forest that labels voxels, then the curves of the glands that it finds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation
from sklearn.ensemble import RandomForestClassifier

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import AIR_HU, Image, Mask
from mmga.inference.data.grid import GLAND_GRID
from mmga.inference.scoring.box_features import Features, Region, draw_features, searched, to_voxels
from mmga.inference.scoring.histogram import (
    LABEL,
    Gaussians,
    HistogramTest,
    VoxelForest,
    fit_gaussian,
    soft_tissue_curve,
)
from mmga.inference.scoring.random_forest import Forest
from mmga.training.data.body import GLAND, LESION, Body
from mmga.training.data.subject import Subject
from mmga.training.learning.samples import degrade
from mmga.training.simulation import imaging
from mmga.training.simulation.cases import SMALLEST_LESION_MM
from mmga.training.simulation.patients import LesionPlan, contrast_in, simulate

_BODIES = 140
_FEWEST_BODIES = 4
_TREES = 3
_DEPTH = 10
_FEATURES_A_NODE = 500
_FEATURES = 1200
_GLAND_VOXELS = 40
_NEAR_VOXELS = 50
_OTHER_VOXELS = 110
"""Drawn from each side. The background near the gland is the hard part, and an even draw would hardly meet it."""
_FOUND_SHARE = 0.74
"""Of a gland's voxels, on the scans that the forest learnt from. Those are harder than most, so it finds more later."""
_LEAST_VOTES = np.arange(50, 19, -2) / 100
_CLEAR_CONTRAST = 0.15


@dataclass(frozen=True)
class _Example:
    """One side of one simulated scan."""

    side: Side
    enhanced: bool
    abnormal: bool
    voxels_hu: Image
    height_mm: NDArray[np.float64]
    truth: Mask
    """The gland and its lesion, among the voxels that are searched."""

    def region(self) -> Region:
        return Region(self.voxels_hu, self.side, self.height_mm)


def fit_histogram_test(subjects: Sequence[Subject], *, effort: float, rng: Generator) -> HistogramTest:
    """The subjects must be the detectors' patients."""
    examples = list(_simulate(subjects, max(math.ceil(_BODIES * effort), _FEWEST_BODIES), rng))
    voxel_forest = _fit_forest(examples, rng)
    votes = [voxel_forest.votes(each.region(), each.side) for each in examples]
    voxel_forest = _with_least_vote(voxel_forest, examples, votes)
    return _fit_curves(voxel_forest, examples, [voxel_forest.gland(each) for each in votes])


def _simulate(subjects: Sequence[Subject], bodies: int, rng: Generator) -> Iterator[_Example]:
    """Each body has a lesion on one side. Any four in a row show both sides, with and without contrast."""
    with_contrast = [subject for subject in subjects if contrast_in(subject) >= _CLEAR_CONTRAST] or subjects
    for number in range(bodies):
        enhanced = number % 2 == 1
        among = with_contrast if enhanced else subjects
        subject, *donors = (among[index] for index in rng.integers(len(among), size=3))
        diseased = list(Side)[number // 2 % 2]
        lesions = {diseased: LesionPlan.draw(rng, smallest_mm=SMALLEST_LESION_MM)}
        near = subject.crop(subject.midpoint_mm, (115, 95, 70))
        body = simulate(near, lesions, plain=not enhanced, rng=rng, donors=donors)
        z_mm, voxels_hu, glands = _scan(body, subject.midpoint_mm, spine=not enhanced and rng.random() < 0.7, rng=rng)
        for side, gland in glands.items():
            shown_mm = z_mm[gland.any(axis=(1, 2))]
            # The slice classifier finds the middle only roughly.
            height_mm = z_mm - (shown_mm.mean() if len(shown_mm) else 0) + rng.normal(0, 5)
            yield _Example(side, enhanced, side is diseased, voxels_hu, height_mm, gland[searched(side)])


def _scan(
    body: Body, midpoint_mm: NDArray[np.float64], *, spine: bool, rng: Generator
) -> tuple[NDArray[np.float64], Image, dict[Side, Mask]]:
    """The heights, voxels and glands of the body turned, scaled and off centre. Some scans end within the glands."""
    grid = GLAND_GRID
    low_mm = -45.0
    high_mm = 45.0
    draw = rng.random()
    if draw < 0.15:
        low_mm, high_mm = (low_mm, rng.uniform(0, 20)) if draw < 0.1 else (rng.uniform(-20, 0), high_mm)
    z_mm = np.arange(low_mm, high_mm, grid.step_mm)
    pixels = np.stack(np.meshgrid(np.arange(grid.columns), np.arange(grid.rows)), axis=-1) + 0.5
    x_mm, y_mm = np.moveaxis(grid.centred_on(*rng.normal(0, 3, 2)).to_mm(pixels), -1, 0).astype(np.float32)
    pose = Rotation.from_rotvec(rng.normal(0, (0.12, 0.05, 0.1))).as_matrix() * np.exp(rng.normal(0, 0.06, 3))
    x, y, z = (
        (a * x_mm + b * y_mm + middle + c * z_mm[:, None, None].astype(np.float32)).reshape(-1, grid.columns)
        for (a, b, c), middle in zip(pose.tolist(), midpoint_mm.tolist(), strict=True)
    )
    cut = imaging.Cut(body, x, y, z)
    shape = (len(z_mm), grid.rows, grid.columns)
    hu = degrade(cut.hu(thick=rng.random() < 0.3).reshape(shape), x_mm, y_mm, grid, rng)
    labels = cut.labels()
    labels = labels.reshape(shape)
    if spine:
        outside = imaging.outside_field(x_mm, y_mm, *imaging.draw_spine_field(rng))
        hu[:, outside] = AIR_HU
        labels[:, outside] = 0
    glands = {side: (labels == GLAND[side].value) | (labels == LESION[side].value) for side in Side}
    return z_mm, to_voxels(hu), {side: to_voxels(mask.astype(np.float32)) >= 0.5 for side, mask in glands.items()}


def _fit_forest(examples: Sequence[_Example], rng: Generator) -> VoxelForest:
    features = draw_features(_FEATURES, rng)
    values, labels = map(np.concatenate, zip(*(_sample(each, features, rng) for each in examples), strict=True))
    fitted = RandomForestClassifier(
        _TREES,
        criterion="entropy",
        max_depth=_DEPTH,
        max_features=_FEATURES_A_NODE,
        min_samples_leaf=3,
        max_samples=0.5,
        random_state=int(rng.integers(2**31)),
    ).fit(np.asfortranarray(values), labels)
    return VoxelForest(Forest.of(fitted), features)


def _sample(example: _Example, features: Features, rng: Generator) -> tuple[Image, NDArray[np.int64]]:
    """Every feature of some of its voxels, and their classes."""
    truth = example.truth
    region = example.region()
    near = ndimage.maximum_filter(truth, 7) & ~truth
    strata = ((truth, _GLAND_VOXELS), (near, _NEAR_VOXELS), (~truth, _OTHER_VOXELS))
    drawn = np.concatenate([rng.choice(np.flatnonzero(mask), count if mask.any() else 0) for mask, count in strata])
    values = region.reader(features)(region.voxels[drawn, None], np.arange(len(features)))
    return values, truth.ravel()[drawn] * LABEL[example.side]


def _with_least_vote(voxel_forest: VoxelForest, examples: Sequence[_Example], votes: Sequence[Image]) -> VoxelForest:
    """The highest at which it finds enough. A majority would miss a gland's thin limbs, and most of a mass."""
    shown = [(each.truth, its_votes) for each, its_votes in zip(examples, votes, strict=True) if each.truth.any()]
    for least_vote in _LEAST_VOTES.tolist():
        voxel_forest = replace(voxel_forest, least_vote=least_vote)
        if np.mean([voxel_forest.gland(its_votes)[truth].mean() for truth, its_votes in shown]) >= _FOUND_SHARE:
            break
    return voxel_forest


def _fit_curves(voxel_forest: VoxelForest, examples: Sequence[_Example], outlines: Sequence[Mask]) -> HistogramTest:
    """From the forest's outlines, since they hold more fat than true ones. A true one stands in where it has none."""
    phases: list[list[Gaussians]] = [[], []]
    curves: list[list[list[Gaussians]]] = [[[], []], [[], []]]
    for each, found in zip(examples, outlines, strict=True):
        phases[each.enhanced].append(soft_tissue_curve(each.voxels_hu))
        mask = found if found.any() else each.truth
        if mask.any():
            curves[each.enhanced][each.abnormal].append(fit_gaussian(each.voxels_hu[searched(each.side)][mask]))
    # A mass makes a gland's curve narrower. A mixture would hide that, since masses differ so much in their mean.
    typical = [[np.mean(glands, axis=0) for glands in phase] for phase in curves]
    return HistogramTest(voxel_forest, np.array([mix_curves(phase) for phase in phases]), np.array(typical))


def mix_curves(curves: Sequence[Gaussians]) -> Gaussians:
    """The Gaussian that fits their mixture. Each counts alike, or one large mass would outweigh a hundred nodules."""
    means, deviations = np.transpose(curves)
    return np.array([means.mean(), np.sqrt(means.var() + np.square(deviations).mean())])
