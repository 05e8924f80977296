from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mmga.inference.data.findings import BoxedSlice, Side
from mmga.inference.data.geometry import Plane
from mmga.inference.data.study import UnreadableImageError
from mmga.sr_writer.canvas import CYAN, YELLOW
from mmga.sr_writer.key_images import INSET_AT, INSET_PX, WHOLE_AT, WHOLE_PX, lesion_images
from support.findings import NoduleSlice, flagged, measured, study_findings

FAT_GREY = 38  # -100 HU in a window of 400 about 40


def key_images(source, left):
    return list(lesion_images(study_findings(source, left), Side.LEFT, left.lesion))


def panels(key_image):
    page = np.asarray(key_image.page).astype(int)
    return [page[y : y + size, x : x + size] for (x, y), size in ((WHOLE_AT, WHOLE_PX), (INSET_AT, INSET_PX))]


def nodule_and_box(panel):
    """Masks of the largest bright grey patch and of the yellow line."""
    patches, _ = ndimage.label(panel.min(axis=-1) > 147)
    return patches == np.bincount(patches[patches > 0]).argmax(), (panel == YELLOW).all(axis=-1)


def extent(mask):
    rows, columns = np.nonzero(mask)
    return np.ptp(columns) + 1, np.ptp(rows) + 1


@st.composite
def planes(draw):
    """256 mm square about the origin: turned, mirrored and tilted, with oblong pixels."""
    turn = draw(st.sampled_from([0, 90, 180, 270, 12]))
    across, down, _ = Rotation.from_euler("zx", [turn, draw(st.sampled_from([0, 25]))], degrees=True).as_matrix().T
    columns, rows = draw(st.sampled_from([(256, 256), (256, 512), (400, 200)]))
    across = across * 256 / columns * draw(st.sampled_from([1, -1]))
    down = down * 256 / rows
    origin = -across * (columns - 1) / 2 - down * (rows - 1) / 2
    return Plane(tuple(origin), tuple(across), tuple(down), rows, columns)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(plane=planes())
def test_a_left_posterior_ball_is_round_at_the_lower_right_and_clear_of_its_box(source, plane):
    (key,) = key_images(source, flagged(source, plane=plane, diameter_mm=40, neighbours_mm=()))
    whole, inset = map(nodule_and_box, panels(key))

    y, x = np.array(ndimage.center_of_mass(whole[0])) - WHOLE_PX / 2
    assert (x > 60, y > 30, y / x) == (True, True, pytest.approx(0.525, abs=0.04))
    assert extent(inset[0])[0] > 1.9 * extent(whole[0])[0]
    assert extent(inset[0])[0] == pytest.approx(extent(inset[0])[1], rel=0.05)
    for nodule, box in (whole, inset):
        assert ndimage.binary_fill_holes(box)[nodule].all()
        assert not (ndimage.binary_dilation(nodule) & box).any()


def test_the_window_is_for_soft_tissue_and_the_scale_bar_is_true(source):
    (key,) = key_images(source, flagged(source, diameter_mm=20, neighbours_mm=()))
    _, inset = panels(key)

    assert inset[40, 192].tolist() == [FAT_GREY] * 3
    assert inset[192, 192].tolist() == [230] * 3
    bar = ndimage.find_objects(ndimage.label(inset[10, :, 0] > 200)[0])[0][0]
    assert bar.stop - bar.start == pytest.approx(extent(nodule_and_box(inset)[0])[0], abs=2)


def test_r_is_on_the_viewers_left(source):
    (key,) = key_images(source, flagged(source, neighbours_mm=()))

    for panel in panels(key):
        letters = panel[-28:, :24, 0] > 128, panel[-28:, -24:, 0] > 128
        has_loop = [ndimage.binary_fill_holes(letter).sum() > letter.sum() for letter in letters]
        assert has_loop == [True, False]
        assert letters[1].any()


def test_a_large_mass_fits_the_inset(source):
    (key,) = key_images(source, flagged(source, diameter_mm=120, neighbours_mm=()))
    nodule, box = nodule_and_box(panels(key)[1])

    assert ndimage.binary_fill_holes(box)[nodule].all()


@pytest.mark.parametrize(("noise_hu", "shown_hu"), [(10, (7, 11)), (90, (10, 25))])
def test_only_a_noisy_slice_is_smoothed(source, noise_hu, shown_hu):
    (key,) = key_images(source, flagged(source, noise_hu=noise_hu, neighbours_mm=()))
    fat = panels(key)[1][40:100, 40:340, 0]

    assert shown_hu[0] < fat.std() * 400 / 255 < shown_hu[1]


def test_the_key_image_leads_and_neighbours_say_where_they_are(source):
    shown = key_images(source, flagged(source))

    assert [key_image.caption.removesuffix(" (left adrenal gland)") for key_image in shown] == [
        "Key image, series 2, image 34",
        "15 mm above the key image",
        "5 mm above the key image",
        "5 mm below the key image",
    ]
    assert [(panels(key_image)[0] == YELLOW).all(axis=-1).any() for key_image in shown] == [True, False, True, True]


def test_a_damaged_neighbour_is_left_out(source):
    class Damaged(NoduleSlice):
        def hu(self):
            raise UnreadableImageError("truncated")

    left = flagged(source)
    above = BoxedSlice(Damaged(**vars(left.lesion.above[0].slice)), None)

    shown = key_images(source, replace(left, lesion=replace(left.lesion, above=(above,))))

    assert [key_image.source for key_image in shown] == [left.lesion.key_slice.image, left.lesion.below[0].slice.image]


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(plane=planes())
def test_calipers_touch_the_lesion_on_four_sides_and_do_not_hide_it(source, plane):
    left = flagged(source, plane=plane, neighbours_mm=(5,))
    bare, _ = key_images(source, left)
    key, neighbour = key_images(source, measured(left))
    nodule, _ = nodule_and_box(panels(bare)[1])

    calipers = (panels(key)[1] == CYAN).all(axis=-1)

    assert not (ndimage.binary_erosion(nodule, iterations=3) & calipers).any()
    assert ndimage.label(ndimage.binary_dilation(nodule, iterations=9) & calipers, np.ones((3, 3)))[1] == 4
    assert not (np.asarray(neighbour.page) == CYAN).all(axis=-1).any()
