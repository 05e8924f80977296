import gzip
import itertools

import nibabel
import numpy as np
import pytest

from mmga.inference.data.study import UnreadableImageError
from mmga.inference.dicom.tags import InputError
from mmga.inference.files.nifti import NiftiVolume

AFFINE = np.array([[0.8, 0, 0, -10], [0, 0.9, 0, 20], [0, 0, 2.5, -300], [0, 0, 0, 1]])
HU = np.random.default_rng(0).integers(-1000, 1000, (6, 7, 5)).astype(np.int16)


def saved(tmp_path, image, name="ct.nii.gz"):
    image.to_filename(tmp_path / name)
    return tmp_path / name


def read(path):
    return NiftiVolume.open(path, uid="1").read()


def assert_same_patient(study, hu=HU):
    """Every pixel has the value of the voxel at its place, which NIfTI gives with x and y negated."""
    (stack,) = study.stacks
    assert [each.plane.origin_mm[2] for each in stack.slices] == pytest.approx(-300 + 2.5 * np.arange(5), abs=1e-3)
    for each in stack.slices:
        centres_px = np.moveaxis(np.indices((each.plane.rows, each.plane.columns))[::-1], 0, -1) + 0.5
        ras_mm = each.plane.to_patient(centres_px) * (-1, -1, 1)
        i, j, k = np.moveaxis(nibabel.affines.apply_affine(np.linalg.inv(AFFINE), ras_mm).round().astype(int), -1, 0)
        assert each.hu() == pytest.approx(hu[i, j, k])


def test_all_48_axis_orders_show_the_same_patient(tmp_path):
    for order, flips in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        image = nibabel.Nifti1Image(HU, AFFINE).as_reoriented(np.column_stack([order, flips]))
        assert_same_patient(read(saved(tmp_path, image)))


def test_other_ways_to_store_it(tmp_path):
    qform_only = nibabel.Nifti1Image(HU, None)
    qform_only.set_qform(AFFINE, 1)
    metres = nibabel.Nifti1Image(HU, np.diag([0.001] * 3 + [1]) @ AFFINE)
    metres.header.set_xyzt_units("meter")
    scaled = nibabel.Nifti1Image(((HU + 1024) * 2).astype(np.uint16), AFFINE)
    scaled.header.set_slope_inter(0.5, -1024)
    scaled.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"words"))
    big_endian = nibabel.Nifti1Image(HU, AFFINE, nibabel.Nifti1Header(endianness=">"))
    others = nibabel.Nifti2Image(HU, AFFINE), nibabel.Nifti1Image(HU[..., None].astype(float), AFFINE)
    for image in (qform_only, metres, scaled, big_endian, *others):
        assert_same_patient(read(saved(tmp_path, image, "ct.nii")))


def test_nan_is_air_and_a_blank_slice_is_unreadable(tmp_path):
    hu = HU.astype(np.float32)
    hu[0] = np.nan
    assert_same_patient(read(saved(tmp_path, nibabel.Nifti1Image(hu, AFFINE))), np.nan_to_num(hu, nan=-1024))
    hu[..., 2] = 0
    with pytest.raises(UnreadableImageError, match="slice 3"):
        read(saved(tmp_path, nibabel.Nifti1Image(hu, AFFINE))).stacks[0].slices[2].hu()


def mirrored_qform():
    image = nibabel.Nifti1Image(HU, AFFINE)
    image.set_qform(np.diag([-1, 1, 1, 1]) @ AFFINE, 1, update_affine=False)
    return image


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (nibabel.Nifti1Image(HU, None), "no orientation"),
        (nibabel.Nifti1Image(HU, np.eye(4)), "no orientation"),
        (mirrored_qform(), "disagree"),
        (nibabel.Nifti1Image(np.stack([HU, HU], -1), AFFINE), "not one 3D volume"),
        (nibabel.Nifti1Image(HU[..., 0], AFFINE), "not one 3D volume"),
        (nibabel.Nifti1Image(HU, AFFINE * (12, 1, 1, 1)), "9.6 mm wide"),
    ],
)
def test_what_could_give_a_wrong_side_or_hide_a_nodule_is_refused(tmp_path, image, cause):
    with pytest.raises(InputError, match=cause):
        NiftiVolume.open(saved(tmp_path, image), uid="1")


@pytest.mark.parametrize("values", [HU > 0, HU + 1024, HU / 1000])
def test_masks_and_normalised_values_are_declined(tmp_path, values):
    study = read(saved(tmp_path, nibabel.Nifti1Image(values.astype(np.float32), AFFINE)))
    assert (study.stacks, study.declined) == ((), ("images whose values are not HU",))


def test_damage_and_size_are_named(tmp_path):
    image = nibabel.Nifti1Image(HU, AFFINE)
    whole = image.to_bytes()
    packed = gzip.compress(whole)
    huge = nibabel.Nifti1Header(whole[:348])
    huge.set_data_shape((2000, 2000, 2000))
    for content, cause in (
        (packed[:-40], "truncated"),
        (gzip.compress(whole[:-2]), "truncated"),
        (packed[:-8] + bytes(4) + packed[-4:], "damaged"),
        (b"words", "no NIfTI"),
        (gzip.compress(huge.binaryblock), "the limit is 2048 MiB"),
    ):
        (tmp_path / "ct.nii.gz").write_bytes(content)
        with pytest.raises(InputError, match=cause):
            read(tmp_path / "ct.nii.gz")
