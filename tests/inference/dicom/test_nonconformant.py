"""Files that break the standard and can still be read, and the names of series that are not conventional."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid
from pydicom.encaps import encapsulate

from mmga.inference.data.study import ContrastTags, Kernel
from mmga.inference.dicom.contrast import classify_contrast
from mmga.inference.dicom.frames import SIGN_ASSUMED
from mmga.inference.dicom.kernels import classify_kernel
from mmga.inference.dicom.reader import SERIES_ASSUMED
from support import odd_inputs, scans


@pytest.mark.parametrize("padding", [bytes(1024), b"\xff" * 5000, bytes(2880), bytes(range(200))], ids=len)
def test_padding_after_the_pixels(read, body, images, padding):
    assert_array_equal(scans.volume(read(odd_inputs.with_padding(images, padding))), body.hu)


def test_decimal_commas(tmp_path, images):
    odd_inputs.write(odd_inputs.with_commas(images), tmp_path / "odd")
    scans.save(images, tmp_path / "clean")

    odd, clean = (scans.read_study(tmp_path / name) for name in ("odd", "clean"))

    assert b"-1024,0000" in next((tmp_path / "odd").iterdir()).read_bytes()
    assert [each.plane for each in odd.stacks[0].slices] == [each.plane for each in clean.stacks[0].slices]
    assert odd.stacks[0].thickness_mm == 2.5
    assert_array_equal(scans.volume(odd), scans.volume(clean))


@pytest.mark.parametrize(("bits", "bits_stored"), [(12, 12), (12, 16), (13, 13), (16, 16)])
def test_signed_values_labelled_unsigned(read, body, images, bits, bits_stored):
    study = read(odd_inputs.wrapped(images, bits=bits, bits_stored=bits_stored))

    assert_array_equal(scans.volume(study), body.hu)
    assert study.stacks[0].assumptions == (SIGN_ASSUMED,)


@pytest.mark.parametrize(
    "syntax",
    [odd_inputs.PHILIPS, odd_inputs.GE, uid.JPEGLosslessSV1, uid.JPEG2000, uid.JPEGLSLossless, uid.RLELossless],
)
def test_plain_pixels_under_another_label(tmp_path, body, images, syntax):
    odd_inputs.write(images, tmp_path, syntax=syntax)

    assert_array_equal(scans.volume(scans.read_study(tmp_path)), body.hu)


def test_fragments_with_a_defined_length_are_not_taken_for_plain_pixels(tmp_path, images):
    odd_inputs.write(scans.changed(images, PixelData=encapsulate([bytes(2880)])), tmp_path, syntax=uid.RLELossless)

    assert "not in its transfer syntax" in scans.read_study(tmp_path).unreadable[0]


def test_unknown_sequences_in_big_endian(tmp_path, body, images):
    odd_inputs.write_with_unknown_sequences(images, tmp_path)

    assert_array_equal(scans.volume(scans.read_study(tmp_path)), body.hu)


def test_a_series_uid_for_each_image_keeps_two_kernels_apart(read, body, images):
    bone = scans.renewed(odd_inputs.revalued(images, np.negative), ConvolutionKernel="BONE")

    soft, _ = sorted(read(odd_inputs.series_for_each(images + bone)).stacks, key=lambda stack: stack.kernel)

    assert_array_equal([each.hu() for each in soft.slices], body.hu)
    assert soft.assumptions == (SERIES_ASSUMED,)


def test_one_position_for_all_is_named(read, images):
    (stack,) = read(scans.changed(images, ImagePositionPatient=[0, 0, 0])).stacks

    assert stack.flaw == "has 6 images that all have the same position"


@pytest.mark.parametrize(
    ("kernel", "names"),
    [
        (Kernel.SOFT, ["B_VSOFT_A", "B_SOFT_F", "H_SOFT_B", "DETAIL", "DETAIL#"]),
        (Kernel.BONE, ["B_VSHARP_C", "B_SHARP_A", "H_VSHARP_B", "Y-Detail", "Y-Sharp"]),
    ],
)
def test_kernel_names(kernel, names):
    assert {classify_kernel(name, manufacturer="Philips" if name[0] == "Y" else "") for name in names} == {kernel}


@pytest.mark.parametrize(
    ("tags", "descriptions"),
    [
        (ContrastTags.MATERIAL, ["Calcium Suppression 75 Index[HU*]", "CaSupp 25", "DE_VNCa", "Bone Marrow"]),
        (ContrastTags.MATERIAL, ["Water(HAP)", "Iodine no Water [mg/ml]", "Z Effective", "New result [HU*]"]),
        (ContrastTags.MATERIAL, ["Virtual non-calcium", "Uric Acid Removed [HU]"]),
        (ContrastTags.VIRTUAL, ["VNC [HU*] , VNC, Spectral (3)", "VUE 2.5mm", "Water(Iodine)", "Liver VNC"]),
        (ContrastTags.SPECTRAL, ["MonoE 40keV[HU]", "VMI70", "ME_70keV", "Mono+ 55", "GSI 68 keV"]),
        (ContrastTags.SILENT, ["Conventional [HU], Spectral (3)", "L-spine 2.0 Br40", "Calcium score", "Ax [HU]"]),
    ],
)
def test_names_of_spectral_results(tags, descriptions):
    assert {each: classify_contrast(each) for each in descriptions} == dict.fromkeys(descriptions, tags)


def test_a_removed_material_is_iodine_unless_another_is_named():
    kinds = [classify_contrast(series, image_type="DERIVED MAT_REMOVED") for series in ("Abdomen", "Calcium Removed")]
    assert kinds == [ContrastTags.VIRTUAL, ContrastTags.MATERIAL]
