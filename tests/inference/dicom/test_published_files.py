"""The archives in ../shared/ct/dicom, as their publishers wrote them."""

import numpy as np
import pydicom
import pytest

from mmga.inference.data.study import Kernel
from mmga.inference.dicom.reader import find_files, read_studies
from support import scans
from support.shared import dicom_archive


@pytest.mark.parametrize(
    ("name", "count", "elsewhere"),
    [
        ("kits-00000-plain", 93, None),
        ("crlm-1004-contrast", 41, None),
        ("adrenal-slab-j2k", 20, None),
        ("head-tilted", 28, "head"),
    ],
)
def test_a_series_is_one_stack_with_the_hu_that_pydicom_gives(name, count, elsewhere):
    (study,), problems = read_studies(find_files([dicom_archive(name)]))

    (stack,) = study.stacks
    assert (len(stack.slices), stack.kernel, stack.other_body_part, problems) == (count, Kernel.SOFT, elsewhere, [])
    assert (np.diff([each.plane.centre_mm[2] for each in stack.slices]) > 0).all()
    assert all(pydicom.uid.UID(text).is_valid for text in (study.uid, stack.series_uid, *scans.uids_in(stack)))
    middle = stack.slices[count // 2]
    assert np.array_equal(middle.hu(), scans.hu_of(pydicom.dcmread(middle.image.path)).clip(-1024))


def test_one_slice_in_every_transfer_syntax():
    paths = sorted(dicom_archive("single-files").rglob("CTImage.dcm_*"))
    studies = {path.stem.rpartition("_")[2].removeprefix("1.2.840.10008.1.2"): scans.read_study(path) for path in paths}
    truth = scans.volume(studies[".1"])
    mean_error_hu = {".4.50": 16, ".4.51": 12, ".4.81": 1, ".4.91": 1}  # .50 has steps of 32 HU

    for retired in (studies.pop(".4.53"), studies.pop(".4.55")):
        assert retired.stacks == ()
        assert "is in a transfer syntax that cannot be decoded: 'JPEG" in retired.unreadable[0]
    assert len(studies) == 13
    for syntax, study in studies.items():
        assert np.abs(scans.volume(study) - truth).mean() <= mean_error_hu.get(syntax, 0), syntax
        (only,) = study.stacks[0].slices
        assert np.array_equal(only.form.decode(only.source, only.span), pydicom.dcmread(only.image.path).pixel_array)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("enhanced-ct-head", "images whose values are not HU"),
        ("CT0012", "images whose values are not HU"),
        ("coronal", "images that are not axial"),
        ("sagittal", "images that are not axial"),
        ("localizer", "localizers"),
        ("summary-screen", "objects that are not CT images"),
        ("chr", "objects that are not CT images"),
    ],
)
def test_the_other_single_files_are_declined_with_their_reasons(name, reason):
    studies, problems = read_studies(dicom_archive("single-files").rglob(f"{name}*.dcm"))

    assert {(study.stacks, study.declined) for study in studies} == {((), (reason,))}
    assert problems == []
