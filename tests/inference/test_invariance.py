"""However a scan of the phantom is ordered, turned or encoded, the same nodule is found in the same place."""

import functools

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pydicom import uid

from mmga.inference.data.findings import Side, Verdict
from mmga.training.data.body import LESION
from mmga.training.data.dicom_export import export_series
from support import scans

TOLERANCE_MM = 2
NODULE_MM = 25

SAME_VOXELS = {
    "shuffled": scans.shuffled,
    "rows flipped": functools.partial(scans.flipped, rows=True),
    "transposed": functools.partial(scans.flipped, transpose=True),
    "prone": scans.prone,
    "feet first": scans.feet_first,
    "jittered": scans.jittered,
    "rescaled": scans.rescaled,
    "padded": functools.partial(scans.padded, value=-2000),
    "monochrome1": functools.partial(scans.changed, PhotometricInterpretation="MONOCHROME1"),
    "jpeg-ls": functools.partial(scans.compressed, syntax=uid.JPEGLSLossless),
    "enhanced": lambda images: scans.enhanced(scans.shuffled(images)),
}
TILTS = {
    "gantry 15": {"degrees": 15},
    "gantry -25": {"degrees": -25},
    "angled and turned": {"degrees": 6, "gantry": False, "turn_degrees": 20},
}


def body_with(side):
    return scans.phantom(**{side.value: NODULE_MM})


def box_centre_mm(lesion):
    """Where a viewer would show the box: from the source pixels, and not from the pipeline's own centre."""
    return lesion.key_slice.plane.to_patient(lesion.box_px.centre)


@pytest.fixture(scope="module")
def analyze(pipeline, tmp_path_factory):
    return lambda images: scans.analyze(pipeline, images, tmp_path_factory.mktemp("scan"))


@pytest.fixture(scope="module")
def plain(analyze):
    return {side: analyze(export_series(body_with(side))) for side in Side}


def assert_same(found, expected, side):
    assert {key: each.verdict for key, each in found.sides.items()} == {
        key: Verdict.FLAGGED if key is side else Verdict.NOT_FLAGGED for key in Side
    }
    shift_mm = box_centre_mm(found.sides[side].lesion) - box_centre_mm(expected.sides[side].lesion)
    assert np.linalg.norm(shift_mm[:2]) <= TOLERANCE_MM, shift_mm
    assert abs(shift_mm[2]) <= 3, shift_mm  # one slice


@pytest.mark.parametrize("side", Side)
def test_the_plain_scan_is_boxed_on_its_nodule(plain, side):
    nodule_mm = body_with(side).points_mm(LESION[side]).mean(axis=0)

    assert [key for key, each in plain[side].sides.items() if each.verdict is Verdict.FLAGGED] == [side]
    assert np.linalg.norm(box_centre_mm(plain[side].sides[side].lesion) - nodule_mm) < NODULE_MM / 4


@pytest.mark.parametrize(("name", "side"), list(zip(SAME_VOXELS, [*Side] * 9, strict=False)))
def test_the_same_voxels_stored_another_way(analyze, plain, name, side):
    found = analyze(SAME_VOXELS[name](export_series(body_with(side))))

    assert_same(found, plain[side], side)
    assert found.sides[side].lesion.long_axis_mm == pytest.approx(plain[side].sides[side].lesion.long_axis_mm, abs=1)


@pytest.mark.parametrize(("name", "side"), list(zip(TILTS, [*Side] * 2, strict=False)))
def test_the_same_body_cut_at_an_angle(analyze, plain, name, side):
    assert_same(analyze(scans.tilted(body_with(side), **TILTS[name])), plain[side], side)


@settings(max_examples=6, phases=[Phase.generate])
@given(
    side=st.sampled_from(Side),
    degrees=st.integers(-25, 25),
    flips=st.fixed_dictionaries(dict.fromkeys(("rows", "columns", "transpose"), st.booleans())),
    slope=st.sampled_from([0.25, 0.5, 1, 2]),
    intercept=st.integers(-2000, 0),
    seed=st.integers(0, 1000),
)
def test_any_mix_of_tilt_flips_rescale_and_order(analyze, plain, side, degrees, flips, slope, intercept, seed):
    images = scans.flipped(scans.tilted(body_with(side), degrees=degrees), **flips)
    images = scans.rescaled(images, slopes=[slope], intercepts=[intercept])

    assert_same(analyze(scans.shuffled(images, seed=seed)), plain[side], side)
