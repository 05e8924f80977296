from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import binary_dilation
from scipy.spatial import KDTree

from mmga.inference.data.findings import Side
from mmga.inference.data.grid import GLAND_GRID
from mmga.training.data.body import GLAND, LESION, Organ
from mmga.training.data.dataset import find_sources
from mmga.training.data.subject import Subject
from mmga.training.learning.samples import take_view
from mmga.training.learning.specimens import Specimen
from mmga.training.learning.unet_samples import Placement, cut_block
from mmga.training.simulation.cases import Extent, make_case
from mmga.training.simulation.gland_shapes import paint_glands, read_shapes
from mmga.training.simulation.grafts import graft
from mmga.training.simulation.lesions import Kind, insert_nodule
from mmga.training.simulation.patients import LesionPlan, simulate
from support.scans import phantom
from support.shared import shared_path


@pytest.fixture(scope="module")
def subject():
    return Subject.prepare(phantom(), organs_known=True)


@pytest.mark.parametrize("diameter_mm", [10, 25, 50])
def test_a_nodule_has_its_size_and_changes_nothing_far_away(diameter_mm):
    body = phantom()
    centre_mm = body.points_mm(Organ.LEFT_GLAND).mean(axis=0) + np.array([8, 0, 0])
    grown = insert_nodule(body, Side.LEFT, centre_mm=centre_mm, diameter_mm=diameter_mm)
    points_mm = grown.points_mm(Organ.LEFT_LESION)
    assert 2 * np.linalg.norm(points_mm - centre_mm, axis=1).max() == pytest.approx(diameter_mm, rel=0.2)
    assert -30 < np.median(grown.hu[grown.labels == Organ.LEFT_LESION]) < 50
    changed_mm = np.argwhere(np.abs(grown.hu - body.hu) > 1)[:, ::-1] * body.spacing_mm + body.origin_mm
    assert np.linalg.norm(changed_mm - centre_mm, axis=1).max() < diameter_mm + 5
    assert np.array_equal(grown.labels == Organ.BONE, body.labels == Organ.BONE)


@pytest.mark.parametrize("kind", [kind for kind in Kind if kind is not Kind.SHAM])
@pytest.mark.parametrize("side", Side)
def test_a_lesion_arises_from_the_gland_of_its_side(subject, side, kind):
    near, before = subject.crop(subject.midpoint_mm, (120, 90, 60)), subject.body.hu.copy()
    body = simulate(near, {side: LesionPlan(kind, 30)}, plain=True, rng=np.random.default_rng(1))
    assert KDTree(subject.gland_mm[side]).query(body.points_mm(LESION[side]))[0].min() < 1
    assert set(np.unique(body.labels)) & set(LESION.values()) == {LESION[side]}
    assert np.array_equal(subject.body.hu, before)


def test_a_crowded_patient_has_less_fat_around_the_glands(subject):
    near = subject.crop(subject.midpoint_mm, (80, 60, 40))

    def fat_share(seed, crowded):
        body = simulate(near, {}, plain=True, rng=np.random.default_rng(seed), crowded=crowded)
        glands = np.isin(body.labels, list(GLAND.values()))
        return np.mean(body.hu[binary_dilation(glands, iterations=5) & ~glands] < -40)

    usual, crowded = (np.mean([fat_share(seed, each) for seed in range(4)]) for each in (False, True))
    assert crowded < usual - 0.03


def test_grafts_give_each_side_a_new_gland_and_leave_the_patients_alone(subject):
    near, before = (
        subject.crop(subject.midpoint_mm, (120, 90, 60)),
        (subject.body.hu.copy(), subject.body.labels.copy()),
    )
    rng, kept = np.random.default_rng(0), []
    for _ in range(6):
        body = replace(near.body, hu=near.body.hu.copy(), labels=near.body.labels.copy())
        graft(body, near, [subject], 1.0, rng)
        for side in Side:
            gland, old = body.labels == GLAND[side], near.body.labels == GLAND[side]
            assert np.linalg.norm(body.points_mm(GLAND[side]).mean(axis=0) - subject.gland_mm[side].mean(axis=0)) < 12
            assert 0.4 < gland.sum() / old.sum() < 2.5
            assert np.median(body.hu[gland]) == pytest.approx(np.median(near.body.hu[old]), abs=40)
            kept.append(gland[old].mean())
    assert sum(share < 0.9 for share in kept) > len(kept) / 2
    assert np.array_equal(subject.body.hu, before[0])
    assert np.array_equal(subject.body.labels, before[1])


def test_left_labels_stay_on_the_patients_left_in_mirrored_views(subject):
    rng = np.random.default_rng(0)
    for _ in range(40):
        view = take_view(subject.body, subject.midpoint_mm, GLAND_GRID, jitter_mm=6, rng=rng)
        left, right = (np.nonzero(view.labels == GLAND[side])[1] for side in (Side.LEFT, Side.RIGHT))
        assert len(left) + len(right) > 0
        assert (left > view.midpoint_px[0]).all()
        assert (right < view.midpoint_px[0]).all()


def test_a_case_is_the_same_every_time(subject):
    first, again, other = (make_case(subject, "phantom", 2, seed=seed) for seed in (0, 0, 1))
    assert first.truth == again.truth != other.truth
    assert np.array_equal(first.scan.stack.slices[9].hu(), again.scan.stack.slices[9].hu())


def test_contrast_is_taken_out_of_a_real_scan():
    (source,) = (source for source in find_sources(shared_path("ct")) if source.name == "btcv-0022")
    real = Subject.prepare(source.load(), organs_known=True)
    for organ in (Organ.AORTA, Organ.LIVER, Organ.SPLEEN, Organ.LEFT_KIDNEY):
        inside = real.body.labels == organ
        assert np.median(real.body.hu[inside]) > 80
        assert 25 < np.median(real.plain_hu[inside]) < 70


@pytest.mark.parametrize("seed", range(3))
def test_scans_end_where_their_extent_says(subject, seed):
    whole, through, below = (make_case(subject, "phantom", number, seed=seed) for number in (3, 4, 7))
    assert (whole.extent, through.extent, below.extent) == tuple(Extent)
    assert [truth.share for truth in whole.truth.values()] == [1, 1]
    assert [truth.share for truth in below.truth.values()] == [0, 0]
    lows_mm, highs_mm = zip(*(truth.range_mm for truth in through.truth.values()), strict=True)
    assert any(min(lows_mm) - 6 < end_mm < max(highs_mm) + 6 for end_mm in through.scan.z_mm[[0, -1]])


@pytest.mark.parametrize("seed", range(3))
def test_a_painted_gland_has_its_masks_volume_and_leaves_the_host_alone(subject, seed):
    shapes = read_shapes([shared_path("ct") / "masks" / "flare22-0001.nii.gz"])
    before = subject.body.hu.copy()
    painted = paint_glands(subject, shapes, np.random.default_rng(seed))
    assert np.array_equal(subject.body.hu, before)
    for shape in shapes:
        gland = painted.body.labels == GLAND[shape.side]
        volume_mm3 = shape.mask.labels.sum() * np.prod(shape.mask.spacing_mm)
        assert gland.sum() * np.prod(painted.body.spacing_mm) == pytest.approx(volume_mm3, rel=0.2)
        left_behind = (subject.body.labels == GLAND[shape.side]) & ~binary_dilation(gland, iterations=2)
        assert painted.plain_hu[left_behind].mean() < -70 < -35 < painted.plain_hu[gland].mean()


def test_a_block_that_a_scan_cuts_knows_its_share(subject):
    specimen = Specimen(subject, subject.body, {}, exact=True)
    middle_mm = subject.gland_mm[Side.RIGHT].mean(axis=0)
    rng = np.random.default_rng(0)
    for top_mm, low, high in ((np.inf, 0.99, 1), (middle_mm[2], 0.4, 0.65)):
        placement = Placement(specimen, Side.RIGHT, middle_mm, 0, (-np.inf, top_mm))
        samples = [cut_block(placement, (28, 56, 56), rng) for _ in range(9)]
        assert low <= np.median([sample.seen_share for sample in samples]) <= high
    assert np.array_equal(samples[0].image[-1], samples[0].image[14])
    assert not samples[0].in_scan[15:].any()
