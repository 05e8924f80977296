from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from mmga.inference.data.findings import Side
from mmga.inference.data.grid import GLAND_GRID
from mmga.inference.data.volume import Volume
from mmga.inference.scoring.histogram import HistogramTest
from mmga.inference.steps.detectors import SideDetections
from mmga.training.data.body import GLAND, LESION
from mmga.training.data.subject import Subject
from mmga.training.learning.histogram_stage import fit_histogram_test
from mmga.training.phantom import make_phantom
from support.volumes import THREADS, stack_of


@pytest.fixture(scope="module")
def subjects():
    return [Subject.prepare(make_phantom(seed=seed), organs_known=True) for seed in (1, 2)]


@pytest.fixture(scope="module")
def fitted(subjects):
    return fit_histogram_test(subjects, effort=0.055, rng=np.random.default_rng(0))


@pytest.fixture(scope="module")
def unseen():
    """For each side of a third phantom, with a nodule on its left: what is seen, with no boxes, and the true mask."""
    body = make_phantom(seed=3, nodules={Side.LEFT: 28})
    x, y, z = np.mean([body.points_mm(GLAND[side], LESION[side]).mean(axis=0) for side in Side], axis=0)
    grid, volume = GLAND_GRID.centred_on(x, y), Volume(stack_of(body), threads=THREADS)
    z_mm = volume.levels(grid.step_mm, z - 40, z + 40)

    def of(side):
        mask = replace(body, hu=np.isin(body.labels, [GLAND[side], LESION[side]]).astype(np.float32))
        truth = Volume(stack_of(mask), threads=THREADS).slabs(grid, z_mm) > 0.5
        return SideDetections(
            side, grid, z_mm, volume.slabs(grid, z_mm), truth.any(axis=(1, 2)) * 1.0, None, None
        ), truth

    return {side: of(side) for side in Side}


@pytest.mark.parametrize("side", Side)
def test_it_outlines_the_gland_of_another_phantom(fitted, unseen, side):
    seen, truth = unseen[side]
    outline = fitted.outline(seen)
    assert 2 * (outline & truth).sum() / (outline.sum() + truth.sum()) > 0.4


def test_a_forest_that_stores_no_least_vote_takes_the_majority_and_finds_less(fitted, unseen):
    arrays = fitted.arrays()
    generous = HistogramTest.from_arrays(arrays | {"least_vote": np.array([0.3])})
    del arrays["least_vote"]
    earlier = HistogramTest.from_arrays(arrays)
    seen, truth = unseen[Side.LEFT]
    assert earlier.voxel_forest.least_vote == 0.5
    assert earlier.outline(seen)[truth].mean() < generous.outline(seen)[truth].mean()


def test_the_side_with_the_nodule_scores_higher(fitted, unseen):
    assert 0 < fitted.score(unseen[Side.RIGHT][0]) < fitted.score(unseen[Side.LEFT][0]) < 1


def test_with_no_outline_it_leans_neither_way(fitted, unseen):
    seen, _ = unseen[Side.LEFT]
    forest = fitted.voxel_forest.forest
    background = np.zeros_like(forest.shares) + np.float32([1, 0, 0])
    blind = HistogramTest.from_arrays(fitted.arrays() | {"shares": background})
    assert not blind.outline(seen).any()
    assert blind.score(seen) == 0.5


def test_one_level_of_air_still_gets_a_score(fitted, unseen):
    seen, _ = unseen[Side.LEFT]
    air = replace(seen, z_mm=seen.z_mm[:1], hu=np.full_like(seen.hu[:1], -1000), level_probability=np.zeros(1))
    assert 0 <= fitted.score(air) <= 1


def test_it_survives_safetensors(fitted, unseen):
    loaded = HistogramTest.from_arrays(safetensors.numpy.load(safetensors.numpy.save(fitted.arrays())))
    for seen, _ in unseen.values():
        assert loaded.score(seen) == fitted.score(seen)
        assert np.array_equal(loaded.outline(seen), fitted.outline(seen))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("boxes", lambda boxes: boxes + np.int8(20)),
        ("boxes", lambda boxes: boxes[:3]),
        ("shares", lambda shares: shares[:, :2]),
        ("curves", np.zeros_like),
        ("least_vote", np.zeros_like),
        ("phases", lambda phases: phases * np.nan),
    ],
)
def test_damaged_arrays_are_refused(fitted, name, damage):
    arrays = fitted.arrays()
    with pytest.raises(ValueError, match="not"):
        HistogramTest.from_arrays(arrays | {name: damage(arrays[name])})


def test_the_least_effort_gives_the_same_scorer_for_the_same_seed(subjects):
    first, second = (fit_histogram_test(subjects, effort=0.002, rng=np.random.default_rng(1)) for _ in range(2))
    np.testing.assert_equal(first.arrays(), second.arrays())
