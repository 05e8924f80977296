"""Analytic shapes of known size and HU, outlined by their truth."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from mmga.conf.schema import InferenceSettings
from mmga.inference.data.findings import Side
from mmga.inference.data.grid import GLAND_GRID
from mmga.inference.data.measurements import Contrast
from mmga.inference.measuring.coronal import coronal_section
from mmga.inference.measuring.guideline import BENIGN
from mmga.inference.measuring.measure import Measurer, measure_outline
from mmga.inference.measuring.outlines import LesionSeed, find_outline
from mmga.inference.steps.detectors import Boxes
from support.shapes import Ellipsoid, Scanner, measure, outliner, points_of, sighted

NODULE = Ellipsoid()
SCANNERS = st.builds(
    Scanner,
    pixel_mm=st.tuples(st.floats(0.7, 1.4), st.floats(0.7, 1.4)),
    slice_mm=st.sampled_from([1, 2, 3, 5]),
    tilt_deg=st.integers(-20, 20),
    turn_deg=st.sampled_from([0, 17, 90, 180]),
    mirrored=st.booleans(),
)


def benign(lesion):
    return bool(lesion.suggestion and lesion.suggestion.category in BENIGN)


@settings(max_examples=30)
@given(SCANNERS, st.floats(22, 55), st.floats(0.65, 1), st.integers(0, 180), st.integers(-20, 90))
def test_size_and_density_under_any_geometry(scanner, long_mm, narrow, turn_deg, hu):
    shape = Ellipsoid((long_mm, long_mm * narrow, long_mm * narrow), hu, turn_deg=turn_deg)
    lesion = measure(scanner.stack(shape), shape)

    size = lesion.measurement
    key = lesion.key_slice
    assert lesion.long_axis_mm == size.long_axis_mm == pytest.approx(long_mm, abs=1.2, rel=0.03)
    assert size.short_axis_mm == pytest.approx(long_mm * narrow, abs=1.2, rel=0.03)
    assert size.volume_ml == pytest.approx(math.pi / 6000 * math.prod(shape.diameters_mm), rel=0.06)
    assert (size.density.mean_hu, size.density.fat_share) == (pytest.approx(hu, abs=1), 0)
    assert size.craniocaudal_mm == pytest.approx(long_mm * narrow, abs=2.5, rel=0.05)
    assert math.dist(lesion.centre_mm, shape.centre_mm) < 1

    long, short = (key.plane.to_patient(ends) for ends in (size.long_axis_px, size.short_axis_px))
    assert (math.dist(*long), math.dist(*short)) == pytest.approx((size.long_axis_mm, size.short_axis_mm))
    assert (long[1] - long[0]) @ (short[1] - short[0]) == pytest.approx(0, abs=1e-3)
    assert np.abs(shape.depth_mm(np.concatenate([long, short]))).max() < 0.8

    for each in lesion.outline:
        depth_mm = shape.depth_mm(points_of(each.slice.plane))
        assert each.mask[depth_mm > 1.2].all()
        assert not each.mask[depth_mm < -1.2].any()
    corners = {each.slice: np.argwhere(each.mask)[:, ::-1] for each in lesion.outline}
    boxes = {each: (*at.min(axis=0), *at.max(axis=0) + 1) for each, at in corners.items()}
    assert lesion.box_px == boxes[key]
    assert [each.box_px for each in (*lesion.above, *lesion.below)] == [
        boxes.get(each.slice) for each in (*lesion.above, *lesion.below)
    ]
    assert lesion.above[-1].slice.plane.origin_mm[2] > key.plane.origin_mm[2] > lesion.below[0].slice.plane.origin_mm[2]


@settings(max_examples=40)
@given(SCANNERS, st.floats(8, 30), st.integers(11, 45), st.sampled_from([0, 20, 60, 120]), st.integers(0, 99))
def test_neither_noise_nor_the_fat_around_it_makes_a_lesion_benign(scanner, size_mm, hu, noise_hu, seed):
    shape = Ellipsoid((size_mm,) * 3, hu)
    lesion = measure(replace(scanner, noise_hu=noise_hu, seed=seed).stack(shape), shape)

    assert not benign(lesion)
    assert "benign" not in (lesion.suggestion.text if lesion.suggestion else "")


@pytest.mark.parametrize(
    ("hu", "noise_hu", "contrast", "category"),
    [
        (5, 15, Contrast.UNENHANCED, "benign-low-hu"),
        (8, 60, Contrast.UNENHANCED, "2-to-4-cm"),
        (-70, 30, Contrast.UNENHANCED, "benign-fat"),
        *((hu, 0, each, "2-to-4-cm") for hu in (0, -70) for each in Contrast if each is not Contrast.UNENHANCED),
    ],
)
def test_benign_needs_a_sure_value_on_an_unenhanced_scan(hu, noise_hu, contrast, category):
    shape = replace(NODULE, hu=hu)
    assert measure(Scanner(noise_hu=noise_hu).stack(shape), shape, contrast=contrast).suggestion.category == category


@pytest.mark.parametrize("hu", [0, -70])
@pytest.mark.parametrize(("dense_hu", "is_benign"), [(1800, True), (3071, False)], ids=["bone", "screw"])
def test_nothing_is_benign_on_slices_with_metal(hu, dense_hu, is_benign):
    shape = replace(NODULE, hu=hu)
    dense = Ellipsoid((7, 7, 12), dense_hu, (63, -30, 100.4))
    assert benign(measure(Scanner().stack(shape, dense), shape)) is is_benign


@pytest.mark.parametrize(
    ("outer_hu", "inner_hu", "inner_mm"), [(40, 3, 39), (-5, 45, 20), (40, -100, 26)], ids=["wall", "part", "some fat"]
)
def test_a_mixed_mass_with_a_low_mean_is_not_benign(outer_hu, inner_hu, inner_mm):
    mass = Ellipsoid((45, 45, 45), outer_hu)
    lesion = measure(Scanner(noise_hu=12).stack(mass, Ellipsoid((inner_mm,) * 3, inner_hu)), mass)

    assert lesion.measurement.density.mean_hu < 9
    assert lesion.suggestion.category == "4-cm-or-more"


@pytest.mark.parametrize("noise_hu", [0, 40, 90])
def test_noise_does_not_pass_for_fat_and_does_not_hide_it(noise_hu):
    mass = Ellipsoid((40, 40, 40), -5)
    scanner = Scanner(noise_hu=noise_hu)
    plain = measure(scanner.stack(mass), mass).measurement.density
    fatty = measure(scanner.stack(mass, Ellipsoid((24, 24, 24), -100)), mass).measurement.density

    assert (plain.fat_share, plain.deviation_hu) == (pytest.approx(0, abs=0.01), pytest.approx(noise_hu, abs=2))
    assert fatty.fat_share == pytest.approx(0.4, abs=0.12)


def test_a_mass_that_outgrows_its_block_is_looked_at_again():
    mass = Ellipsoid((96, 80, 90))
    stack = Scanner((1.5, 1.5), 5).stack(mass)

    assert measure(stack, mass, box_mm=56).long_axis_mm == pytest.approx(96, abs=2)


def test_only_the_piece_in_the_box_counts():
    other = Ellipsoid((30, 30, 30), centre_mm=(41.3, 22, 100))
    assert measure(Scanner().stack(NODULE, other), NODULE, other).long_axis_mm == pytest.approx(24, abs=1)


def test_a_hole_in_the_outline_is_filled():
    volume, lesion = sighted(Scanner().stack(NODULE), NODULE)
    solid = outliner(volume, NODULE)
    hole = outliner(volume, Ellipsoid((8, 8, 8)))
    seed = LesionSeed.of(lesion, Side.LEFT, volume)

    hollow = find_outline(volume, seed, lambda roi: solid(roi) * (1 - hole(roi)))
    assert np.array_equal(hollow.mask, find_outline(volume, seed, solid).mask)


def blanked(each, columns):
    pixels = each.pixels.copy()
    pixels[:, columns:] = -1024
    return replace(each, pixels=pixels)


@pytest.mark.parametrize(
    ("cut", "cause"),
    [
        (lambda slices: slices[:15], "the top of the scan"),
        (lambda slices: slices[9:], "the bottom of the scan"),
        (lambda slices: slices[:13] + slices[15:], "missing or unreadable slices"),
        (lambda slices: (*slices[:9], replace(slices[9], pixels=None), *slices[10:]), "missing or unreadable slices"),
        (lambda slices: tuple(blanked(each, 38) for each in slices), "the field of view"),
        (
            lambda slices: tuple(
                replace(each, pixels=each.pixels[:, :38], plane=replace(each.plane, columns=38)) for each in slices
            ),
            "the field of view",
        ),
    ],
)
def test_a_lesion_that_is_cut_off_has_only_a_least_size(cut, cause):
    stack = Scanner().stack(NODULE)
    lesion = measure(replace(stack, slices=cut(stack.slices)), NODULE)

    assert lesion.unmeasured == f"the lesion is cut off by {cause}"
    assert (lesion.long_axis_mm, lesion.measurement, lesion.suggestion.category) == (None, None, "size-unknown")
    assert 15 <= lesion.at_least_mm <= 24


@pytest.mark.parametrize(("slices", "long_mm", "at_least_mm"), [(None, 100, None), (14, None, 99)])
def test_a_mass_that_outgrows_the_detectors_region_gets_a_size(slices, long_mm, at_least_mm):
    mass = Ellipsoid((100, 84, 90), 0)
    stack = Scanner((1.5, 1.5), 5).stack(mass)
    stack = replace(stack, slices=stack.slices[:slices])
    volume, lesion = sighted(stack, mass, box_mm=75)
    outline = find_outline(volume, LesionSeed.of(lesion, Side.LEFT, volume), outliner(volume, mass))

    lesion = measure_outline(replace(lesion, long_axis_mm=None), outline, stack, volume, whole=False, guideline=True)

    assert (lesion.long_axis_mm, lesion.at_least_mm) == pytest.approx((long_mm, at_least_mm), abs=2)
    assert lesion.suggestion.category == "4-cm-or-more"


def test_a_large_mass_with_no_sound_outline_gets_a_least_size_from_its_box():
    mass = Ellipsoid((60, 60, 60))
    lesion = measure(Scanner((1.5, 1.5), 5).stack(mass), replace(mass, diameters_mm=(0.1, 0.1, 0.1)), box_mm=61)

    assert (lesion.at_least_mm, lesion.unmeasured) == (54, "no nodule could be outlined")


def test_a_flat_oval_is_a_nodule_and_no_thickening():
    oval = Ellipsoid((36, 15, 30))
    assert measure(Scanner().stack(oval), oval, box_mm=28).long_axis_mm == pytest.approx(36, abs=1)


@pytest.mark.parametrize("scanner", [Scanner(), Scanner(tilt_deg=15, turn_deg=90, mirrored=True)])
def test_the_coronal_section_has_the_head_up_and_the_box_on_the_lesion(scanner):
    above_and_to_the_left = Ellipsoid((9, 20, 9), 300, (56, -7.6, 116))
    stack = scanner.stack(NODULE, above_and_to_the_left)

    section = coronal_section(measure(stack, NODULE), sighted(stack, NODULE)[0])

    near_bright = ndimage.binary_dilation(section.hu > 60, iterations=8)
    xy_px = np.argwhere((section.hu > -35) & (section.hu < 40) & ~near_bright)
    assert section.box_px == pytest.approx([*xy_px.min(axis=0)[::-1], *xy_px.max(axis=0)[::-1]], abs=3.5)
    bright_px = np.argwhere(section.hu > 200).mean(axis=0)[::-1]
    assert (bright_px - section.box_px.centre) * section.pixel_mm == pytest.approx((14.7, -15.6), abs=2)


@pytest.mark.parametrize(("others", "second_mm"), [([], None), ([Ellipsoid((13, 13, 13), 5, (45, -5, 123))], 13)])
def test_a_separate_nodule_is_measured_as_a_second_lesion(monkeypatch, others, second_mm):
    stack = Scanner().stack(replace(NODULE, diameters_mm=(50, 50, 50), hu=-100), NODULE, *others)
    volume, lesion = sighted(stack, NODULE)
    monkeypatch.setattr(Measurer, "_expectation", staticmethod(outliner(volume, NODULE, *others)))
    nothing = Boxes(np.zeros((1, 5)), np.zeros((1, 5, 4)))
    hu = np.zeros((1, GLAND_GRID.rows, GLAND_GRID.columns), np.float32)
    detections = SimpleNamespace(side=Side.LEFT, hu=hu, z_mm=np.zeros(1), lesion=nothing)

    main = Measurer(None, None, InferenceSettings()).measure(lesion, detections, stack, volume, whole=True)

    assert main.long_axis_mm == pytest.approx(24, abs=1)
    assert (main.second and main.second.long_axis_mm) == pytest.approx(second_mm, abs=1)


LIMBS = [Ellipsoid((36, 9, 30), turn_deg=turn) for turn in (0, 70)]


@pytest.mark.parametrize(
    ("shapes", "options", "reason", "outlined"),
    [
        ([NODULE], {"edge_mm": 3}, "its outline is too uncertain", False),
        ([NODULE], {"box_mm": 44}, "its outline and its box disagree", False),
        ([Ellipsoid((5.5, 5.5, 6))], {"edge_mm": 0.1}, "it is too small", True),
        (LIMBS, {"box_mm": 34}, "it is shaped like a thickened gland and not like a nodule", True),
        ([Ellipsoid((0.1, 0.1, 0.1))], {"box_mm": 20}, "no nodule could be outlined", False),
    ],
)
def test_no_number_without_a_sound_outline(shapes, options, reason, outlined):
    lesion = measure(Scanner().stack(Ellipsoid((40, 40, 40), -100), *shapes), *shapes, **options)

    assert (lesion.unmeasured, bool(lesion.outline)) == (reason, outlined)
    assert lesion.thickening is (shapes is LIMBS)
    assert (lesion.long_axis_mm, lesion.measurement, lesion.suggestion) == (None, None, None)


def test_slices_that_overlap_leave_a_small_lesion_no_density():
    shape = Ellipsoid((14, 14, 14))
    stack = Scanner().stack(shape)

    assert measure(stack, shape).measurement.density.mean_hu == pytest.approx(30, abs=1)
    assert measure(replace(stack, thickness_mm=10), shape).measurement.density is None
