import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mmga.inference.data.findings import Side
from mmga.training.data.body import GLAND, LESION, Organ
from mmga.training.phantom import make_phantom
from support.scans import phantom

COARSE_MM = (3.0, 3.0, 5.0)


@pytest.mark.parametrize("seed", range(3))
def test_the_organs_are_in_their_places(seed):
    body = make_phantom(seed=seed, spacing_mm=(2.0, 2.0, 4.0))
    at = {organ: body.points_mm(organ).mean(axis=0) for organ in map(Organ, (1, 2, 3, 6, 8, 9, 12, 13))}

    right_to_left = [Organ.LIVER, Organ.VENA_CAVA, Organ.AORTA, Organ.LEFT_GLAND, Organ.SPLEEN]
    assert sorted(right_to_left, key=lambda organ: at[organ][0]) == right_to_left
    assert at[Organ.RIGHT_KIDNEY][0] < at[Organ.RIGHT_GLAND][0] < at[Organ.AORTA][0]
    assert at[Organ.RIGHT_GLAND][1] > at[Organ.VENA_CAVA][1]
    for side, kidney in ((Side.LEFT, Organ.LEFT_KIDNEY), (Side.RIGHT, Organ.RIGHT_KIDNEY)):
        z_mm = body.points_mm(GLAND[side])[:, 2]
        assert z_mm.mean() > at[kidney][2] + 30
        assert 28 <= np.ptp(z_mm) <= 48 and np.abs(z_mm).max() < 50
        assert 2.5 < len(z_mm) * np.prod(body.spacing_mm) / 1000 < 7


def test_tissues_have_unenhanced_hu():
    body = phantom()
    median = {organ: np.median(body.hu[body.labels == organ]) for organ in (Organ.LIVER, Organ.AORTA, Organ.BONE)}

    assert 45 < median[Organ.LIVER] < 70 and 30 < median[Organ.AORTA] < 50 and median[Organ.BONE] > 150
    assert abs(body.hu[:, :8].mean() + 1000) < 2


@pytest.mark.parametrize("side", Side)
def test_a_nodule_has_its_size_and_changes_nothing_far_from_its_gland(side):
    plain, body = phantom(), phantom(**{side.value: 25})
    nodule_mm = body.points_mm(LESION[side])

    assert np.ptp(nodule_mm, axis=0) == pytest.approx([24] * 3, abs=5)
    assert np.linalg.norm(nodule_mm.mean(axis=0) - plain.points_mm(GLAND[side]).mean(axis=0)) < 10
    changed_mm = np.argwhere(body.hu != plain.hu)[:, ::-1] * body.spacing_mm + body.origin_mm
    assert np.linalg.norm(changed_mm - nodule_mm.mean(axis=0), axis=1).max() < 35
    assert len(plain.points_mm(*LESION.values())) == 0


def test_the_seed_decides_the_body():
    first, again, other = (make_phantom(seed=seed, spacing_mm=COARSE_MM) for seed in (1, 1, 2))

    assert_array_equal(first.hu, again.hu)
    assert np.linalg.norm(first.points_mm(Organ.AORTA).mean(axis=0) - other.points_mm(Organ.AORTA).mean(axis=0)) > 2
