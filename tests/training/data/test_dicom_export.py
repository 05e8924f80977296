from dataclasses import replace

import pydicom
from numpy.testing import assert_array_equal

from mmga.training.data.dicom_export import export_series
from support import scans
from support.peers import dciodvfy


def test_an_instance_is_valid_and_named_as_a_phantom():
    image = export_series(replace(scans.block(), spacing_mm=(1.100000023841858, 1 / 3, 2.5)))[1]

    assert dciodvfy(image) == []
    assert "PHANTOM" in str(image.PatientName)


def test_pydicom_reads_back_the_hu_and_the_geometry(tmp_path):
    body = scans.block()

    images = list(map(pydicom.dcmread, scans.save(export_series(body), tmp_path)))

    assert_array_equal(list(map(scans.hu_of, images)), body.hu)
    assert images[2].ImagePositionPatient == [-20, 30, -95]
    assert images[2].PixelSpacing == [1.25, 0.8]


def test_uids_are_new_unless_given():
    body, given = scans.block(), {"study_uid": "1.2", "series_uid": "1.2.3"}

    assert len(set(scans.uids_of(export_series(body) + export_series(body)))) == 12
    assert export_series(body, **given) == export_series(body, **given)
