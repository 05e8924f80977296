import numpy as np
import pytest
from scipy import stats

from mmga.inference.data.findings import Side
from mmga.inference.scoring.box_features import Region, draw_features, searched, within_reach
from mmga.inference.scoring.histogram import fit_gaussian, kl_distance


@pytest.mark.parametrize(
    ("curve", "reference", "nats"),
    [((30, 12), (30, 12), 0), ((0, 1), (1, 1), 0.5), ((0, 1), (0, 2), 0.318147), ((0, 2), (0, 1), 0.806853)],
)
def test_kl_distance_has_the_known_values(curve, reference, nats):
    assert kl_distance(curve, reference) == pytest.approx(nats, abs=1e-6)


def test_kl_distance_to_several_curves_equals_the_integral():
    hu = np.linspace(-400, 400, 4001)
    references = [(-10, 45), (35, 20)]
    integrals = [stats.entropy(stats.norm.pdf(hu, 12, 25), stats.norm.pdf(hu, *each)) for each in references]
    assert kl_distance((12, 25), references) == pytest.approx(integrals)


def test_one_voxel_of_metal_barely_moves_the_curve_and_a_flat_gland_has_a_width():
    assert fit_gaussian(np.array([30.0] * 199 + [3000]))[0] == pytest.approx(30, abs=1)
    assert np.isfinite(kl_distance(fit_gaussian(np.full(5, 30.0)), (0, 40)))


@pytest.mark.parametrize("side", Side)
def test_a_feature_is_the_difference_of_two_boxes(side):
    hu = np.random.default_rng(0).uniform(-125, 225, (12, 64, 80)).astype(np.float32)
    region = Region(hu, side, np.arange(12) * 2.5)
    _, rows, columns = searched(side)
    z = 5
    y = rows.start + 7
    x = columns.start + 9
    voxel = region.voxels.reshape(region.hu.shape)[z, 7, 9]
    cube = (6, 1, -2, 3)
    bar = (8, 0, 4, -5)
    (value,) = region.reader(np.array([[cube, bar]], np.int8))(voxel, np.array([0]))
    difference_hu = hu[z : z + 3, y - 3 : y, x + 2 : x + 5].mean() - hu[z - 1 : z + 2, y + 2 : y + 7, x - 5].mean()
    assert value * 175 == pytest.approx(difference_hu, abs=0.01)


@pytest.mark.parametrize("side", Side)
def test_every_feature_can_be_read_at_the_corners_of_a_single_level(side):
    features = draw_features(2000, np.random.default_rng(0))
    region = Region(np.zeros((1, 64, 80), np.float32), side, np.zeros(1))
    assert within_reach(features)
    assert np.isfinite(region.reader(features)(region.voxels[[0, -1], None], np.arange(2000))).all()
