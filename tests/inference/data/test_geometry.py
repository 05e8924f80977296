import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mmga.inference.data.geometry import Box, Plane, overlap
from mmga.inference.data.grid import GLAND_GRID


@st.composite
def planes(draw):
    """Turned, tilted, flipped and with oblong pixels, around the patient's origin."""
    angles = [draw(st.floats(-180, 180)), draw(st.floats(-30, 30)), draw(st.floats(-15, 15))]
    axes = Rotation.from_euler("zxy", angles, degrees=True).as_matrix()
    column = axes[:, 0] * draw(st.floats(0.5, 1.5)) * draw(st.sampled_from([1, -1]))
    row = axes[:, 1] * draw(st.floats(0.5, 1.5))
    return Plane(tuple(-100 * (column + row)), tuple(column), tuple(row), 200, 200)


def test_the_first_pixels_centre_is_the_image_position():
    plane = Plane((-10, 20, 5), (0.5, 0, 0), (0, 2, 0), 8, 8)
    assert plane.to_patient([(0.5, 0.5), (4.5, 1.5)]).tolist() == [[-10, 20, 5], [-8, 22, 5]]


@given(planes(), st.floats(0, 200), st.floats(0, 200))
def test_pixels_come_back_from_the_patient(plane, x, y):
    point = plane.to_patient((x, y))
    assert plane.to_pixels(point[:2]) == pytest.approx((x, y), abs=1e-6)
    assert plane.z_at(point[:2]) == pytest.approx(point[2], abs=1e-6)


@given(planes(), st.floats(-20, 20), st.floats(-20, 20))
def test_a_spot_lands_on_the_grid_where_it_is_in_the_patient(plane, x_mm, y_mm):
    centres = np.stack(np.meshgrid(np.arange(200), np.arange(200)), axis=-1) + 0.5
    distance_mm = np.linalg.norm(plane.to_patient(centres)[..., :2] - (x_mm, y_mm), axis=-1)
    grid = GLAND_GRID.centred_on(7, -4)
    spot = grid.project(np.exp(-((distance_mm / 4) ** 2)).astype(np.float32), plane).clip(0)
    rows, columns = np.indices(spot.shape) + 0.5
    found_mm = grid.to_mm((np.average(columns, weights=spot), np.average(rows, weights=spot)))
    assert found_mm == pytest.approx((x_mm, y_mm), abs=0.1)


def test_a_box_follows_a_flip_and_stays_inside_the_image():
    plane = Plane((9.5, 0.5, 0), (-1, 0, 0), (0, 1, 0), 10, 10)
    assert plane.box_to_pixels(Box(1, 2, 4, 15)) == pytest.approx((6, 2, 9, 10))


def test_overlap():
    assert overlap((0, 0, 2, 2), [(0, 0, 2, 2), (1, 0, 3, 2), (5, 5, 6, 6)]) == pytest.approx([1, 1 / 3, 0])
