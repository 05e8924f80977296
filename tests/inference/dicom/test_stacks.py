"""True geometry, and which images make a stack."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mmga.inference.data.study import Kernel
from mmga.training.data.dicom_export import export_series
from support import scans
from support.scans import changed, numbered, renewed, uids_in, uids_of


def pixel_centres_mm(plane):
    return plane.to_patient(np.stack(np.meshgrid(np.arange(plane.columns), np.arange(plane.rows)), axis=-1) + 0.5)


def moved(images, mm):
    return [renewed([image], ImagePositionPatient=[-20, 30, scans.z_of(image) + mm])[0] for image in images]


def assert_stacks(study, *expected):
    assert sorted(map(uids_in, study.stacks)) == sorted(map(uids_of, expected))


@pytest.mark.parametrize(("rows", "columns", "transpose"), list(itertools.product([False, True], repeat=3)))
def test_every_pixel_lands_where_it_is_in_the_patient(read, body, images, rows, columns, transpose):
    (stack,) = read(scans.shuffled(scans.flipped(images, rows=rows, columns=columns, transpose=transpose))).stacks

    assert uids_in(stack) == uids_of(images)
    for each in stack.slices:
        voxels = (pixel_centres_mm(each.plane) - body.origin_mm) / body.spacing_mm
        assert_allclose(voxels, voxels.round(), atol=1e-4)
        x, y, z = np.moveaxis(voxels.round().astype(int), -1, 0)
        assert_array_equal(each.hu(), body.hu[z, y, x])


@pytest.mark.parametrize("gantry", [True, False])
@pytest.mark.parametrize("degrees", [-35, 3, 18.5])
def test_a_tilted_stack_keeps_its_true_positions(read, degrees, gantry):
    body = scans.block(24)
    z, y, x = np.indices(body.hu.shape) * np.array(body.spacing_mm)[::-1, None, None, None]
    body = replace(body, hu=(3 * x + 5 * y + 11 * z).astype(np.float32))

    (stack,) = read(scans.feet_first(scans.tilted(body, degrees=degrees, gantry=gantry))).stacks

    assert len(stack.slices) == 24
    assert (np.diff([each.plane.centre_mm[2] for each in stack.slices]) > 0).all()
    middle = stack.slices[12]
    assert_allclose(middle.hu()[4:-4], ((pixel_centres_mm(middle.plane) - body.origin_mm) @ (3, 5, 11))[4:-4], atol=0.6)


def test_a_stack_tilted_further_is_not_axial(read, body):
    study = read(scans.tilted(body, degrees=40))

    assert (study.stacks, len(study.reformats)) == ((), 1)


def test_blocks_angled_to_each_disc_are_a_stack_each(read, body):
    same = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.2.3"}
    blocks = [changed(scans.tilted(body, degrees=degrees, gantry=False), **same) for degrees in (-6, -3, 12, 28)]

    assert_stacks(read(scans.shuffled(list(itertools.chain(*blocks)))), *blocks)


def test_jitter_holes_and_a_change_of_spacing_keep_true_positions(read):
    images = export_series(scans.block(12))
    images = scans.jittered(images[:4] + changed(images[5::2], SliceThickness=5))

    (stack,) = read(scans.shuffled(images)).stacks

    assert [each.plane.origin_mm for each in stack.slices] == [tuple(image.ImagePositionPatient) for image in images]
    assert [each.thickness_mm for each in stack.slices] == [2.5] * 4 + [5] * 4


@pytest.mark.parametrize("number", [None, "", 1])
def test_instance_numbers_need_not_help(read, body, images, number):
    assert_array_equal(scans.volume(read(changed(scans.shuffled(images), InstanceNumber=number))), body.hu)


def test_one_slice_is_a_stack(read, images):
    assert_stacks(read(images[:1]), images[:1])


def test_a_localizer_and_images_without_geometry_are_dropped_and_the_stack_kept(read, images):
    nowhere = renewed(images[:1], ImagePositionPatient=None)
    note = renewed(nowhere, ImageType=["DERIVED", "SECONDARY"])

    study = read(scans.localizer(images) + note + nowhere + images)

    assert_stacks(study, images)
    assert study.declined == ("images with no position or orientation", "localizers")
    assert study.unreadable == (f"instance {nowhere[0].SOPInstanceUID} has no Image Position (Patient)",)
    assert study.reference.sop_instance_uid in uids_of(images)


@pytest.mark.parametrize("damaged_copy", [2, 6])
def test_a_resent_instance_counts_once_and_the_whole_copy_is_used(tmp_path, body, images, damaged_copy):
    scans.truncate(scans.save(images + images[2:5], tmp_path)[damaged_copy])

    assert_array_equal(scans.volume(scans.read_study(tmp_path)), body.hu)


def test_slices_that_an_anonymiser_gave_one_uid_are_all_kept(read, body, images):
    assert_array_equal(scans.volume(read(changed(images, SOPInstanceUID="1.2.3"))), body.hu)


def test_a_slice_resent_under_a_new_uid_does_not_split_the_stack(read, body, images):
    study = read(images + renewed(images[3:4]))

    longest = max(study.stacks, key=lambda stack: len(stack.slices))
    assert_array_equal([each.hu() for each in longest.slices], body.hu)


@pytest.mark.parametrize("shift_mm", [0, 0.01, 1, 1.25, 7.5])
def test_acquisitions_over_the_same_ground_are_separate_stacks(read, images, shift_mm):
    second = changed(moved(images, shift_mm), AcquisitionNumber=2)

    assert_stacks(read(scans.shuffled(images + second)), images, second)


@pytest.mark.parametrize(
    ("shift_mm", "first_numbers", "second_numbers"),
    [
        (0, range(1, 7), range(7, 13)),
        (0, range(1, 7), range(12, 6, -1)),
        (0, range(1, 13, 2), range(2, 13, 2)),
        (5, range(1, 7), range(7, 13)),
        (5, range(6, 0, -1), range(12, 6, -1)),
    ],
)
def test_phases_under_one_acquisition_number_are_told_apart(read, images, shift_mm, first_numbers, second_numbers):
    first = numbered(images, first_numbers)
    second = numbered(moved(images, shift_mm), second_numbers)

    assert_stacks(read(random.Random(0).sample(first + second, 12)), first, second)


def test_step_and_shoot_is_one_stack_for_each_phase_and_a_hole_is_not_filled_from_the_other(read, images):
    both = numbered(images + renewed(images), range(1, 13))
    for number, image in enumerate(both):
        image.AcquisitionNumber = number
    del both[3]

    assert_stacks(read(both), both[:5], both[5:])


@pytest.mark.parametrize("odd_ones", [[0, 5], [1, 3, 5], [2]], ids=str)
@pytest.mark.parametrize(
    "values",
    [{"AcquisitionNumber": 0}, {"ImageType": ["DERIVED", "PRIMARY"]}, {"PixelSpacing": ["1.25", "0.800"]}],
    ids=str,
)
def test_slices_whose_headers_differ_but_that_fill_each_others_holes_are_one_stack(read, images, values, odd_ones):
    mixed = [changed([image], **values)[0] if index in odd_ones else image for index, image in enumerate(images)]

    assert_stacks(read(scans.shuffled(mixed)), images)


def test_slabs_that_share_an_end_slice_are_one_stack(read, body, images):
    slabs = images[:3] + renewed(images[2:5], AcquisitionNumber=2) + renewed(images[4:], AcquisitionNumber=3)

    assert_array_equal(scans.volume(read(slabs)), body.hu)


def test_soft_and_bone_images_in_one_series_are_never_mixed(read, images):
    study = read(images[:4] + renewed(images[4:], ConvolutionKernel="BONE"))

    assert {stack.kernel: len(stack.slices) for stack in study.stacks} == {Kernel.SOFT: 4, Kernel.BONE: 2}


def test_series_are_never_joined(read, images):
    other = renewed(images[3:], SeriesInstanceUID="1.2.3")

    assert_stacks(read(images[:3] + other), images[:3], other)
