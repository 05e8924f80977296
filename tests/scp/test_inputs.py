"""Odd scans over the network: the report has the right patient, side, source pixel and HU, with no weights."""

from functools import partial

import numpy as np
import pytest
from pydicom import dcmread, uid

from mmga.training.data.body import Body
from mmga.training.data.dicom_export import export_series
from support import results, scans
from support.node_marker import MarkerAnalyser
from support.node_peers import text_of
from support.scans import changed, renewed

MARKER_HU, MARKER_MM = 1700, (4.0, 55.0, -92.5)
NAME = "Secret^Tarou=山田^太郎"
TYPE_2 = ("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyTime", "SliceThickness")


def marked(**options):
    """Six slices of oblong pixels, with one bright voxel left of the patient's midline."""
    block = scans.block()
    hu = block.hu.copy()
    hu[3, 20, 30] = MARKER_HU
    body = Body(hu, np.zeros(hu.shape, np.uint8), block.spacing_mm, block.origin_mm)
    return export_series(body, patient_name=NAME, patient_id="SECRET-1", **options)


def sheared(images):
    """As from a gantry tilted by 20 degrees, with the marker where it was."""
    cos, sin = np.cos(np.radians(20)), np.sin(np.radians(20))
    images = changed(images, ImageOrientationPatient=[1, 0, 0, 0, round(cos, 6), round(sin, 6)])
    for image in images:
        image.ImagePositionPatient = [-20, round(55 - 25 * cos, 4), round(scans.z_of(image) - 25 * sin, 4)]
    return images


def respaced(images):
    return changed(images[:1], ImagePositionPatient=[-20, 30, -102.5]) + images[1:]


ODD = {
    "tilted": sheared,
    "prone": scans.prone,
    "feet first": scans.feet_first,
    "flipped": partial(scans.flipped, rows=True, transpose=True),
    "jitter and a change of spacing": lambda images: scans.jittered(respaced(images)),
    "shuffled": scans.shuffled,
    "unnumbered": lambda images: changed(images[::-1], InstanceNumber=None),
    "a localizer": lambda images: scans.localizer(images) + images,
    "an image with no geometry": lambda images: images + renewed(images[:1], ImagePositionPatient=None),
    "two acquisitions": lambda images: renewed(images[:3], AcquisitionNumber=2) + images,
    "resent": lambda images: images + images[2:4],
    "derived": partial(changed, ImageType=["DERIVED", "SECONDARY"]),
    "bare": partial(changed, **dict.fromkeys(("ImageType", "ConvolutionKernel", "Manufacturer", *TYPE_2))),
    "a rescale for each slice": scans.rescaled,
    "padded": partial(scans.padded, value=-3024, intercept=0),
    "monochrome1": partial(changed, PhotometricInterpretation="MONOCHROME1"),
    "no slope": partial(changed, RescaleSlope=None),
    "iso 2022": partial(changed, SpecificCharacterSet=["", "ISO 2022 IR 87"]),
    "jpeg 2000": partial(scans.compressed, syntax=uid.JPEG2000Lossless),
    "enhanced": lambda images: scans.enhanced(scans.shuffled(images)),
}
CASES = [*ODD, "implicit", "big-endian", "deflated", "jpeg-lossless", "jpeg-ls", "rle"]


def send(rig, images):
    contexts = {"classes": [images[0].SOPClassUID], "syntaxes": [images[0].file_meta.TransferSyntaxUID]}
    assert rig.store(images, **contexts) == [0] * len(images)
    rig.advance(0)
    rig.advance(60)


def position_mm(images, cited, box_px):
    """Where a viewer draws the box, from the source's own header (PS3.3 C.7.6.2.1.1)."""
    image = next(each for each in images if each.SOPInstanceUID == cited.ReferencedSOPInstanceUID)
    position = orientation = measures = image
    if frame := cited.get("ReferencedFrameNumber"):
        (shared,) = image.SharedFunctionalGroupsSequence
        (position,) = image.PerFrameFunctionalGroupsSequence[frame - 1].PlanePositionSequence
        (orientation,), (measures,) = shared.PlaneOrientationSequence, shared.PixelMeasuresSequence
    steps_mm = np.reshape(orientation.ImageOrientationPatient, (2, 3)) * np.array(measures.PixelSpacing)[::-1, None]
    return position.ImagePositionPatient + (np.reshape(box_px, (2, 2)).mean(axis=0) - 0.5) @ steps_mm


@pytest.mark.parametrize("case", CASES)
def test_the_report_boxes_the_right_voxel_of_the_right_patient(idle_rig, pacs, tmp_path, case):
    if case in ODD:
        images = ODD[case](marked())
    else:
        scans.recode(paths := scans.save(marked(), tmp_path / "ct"), case)
        images = [*map(dcmread, paths)]

    send(idle_rig.start(MarkerAnalyser), images)

    (report,) = pacs.reports
    assert {(result.PatientID, str(result.PatientName)) for result in pacs.stored} == {("SECRET-1", NAME)}
    assert results.flags(report) == {"left": "Present", "right": "Absent"}
    assert position_mm(images, *results.boxes(report)["left"]) == pytest.approx(MARKER_MM, abs=0.1)
    assert f"about {MARKER_HU} mm" in text_of(report)
    assert "It has 6 slices" in text_of(report)
    assert ("no Rescale Slope" in text_of(report)) == (case == "no slope")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"RescaleSlope": None, "RescaleIntercept": None}, "has no Rescale Intercept"),
        ({"Rows": 65535, "Columns": 65535}, "has 65535 x 65535 pixels, and the limits are 1 and 2048"),
    ],
)
def test_a_scan_that_cannot_be_read_is_reported_with_the_cause(idle_rig, pacs, values, cause):
    send(idle_rig.start(MarkerAnalyser), changed(marked(), **values))

    (report,) = pacs.reports
    assert results.flags(report) == {"left": "Undetermined", "right": "Undetermined"}
    assert cause in text_of(report)
