"""Incomplete and odd scans through the real pipeline: a gland that was not seen whole is never called clear."""

import functools
from contextlib import closing

import pydicom
import pytest
from pydicom import uid

from mmga.inference.data.findings import Side, Verdict
from mmga.scp.node import Node
from mmga.training.data.body import GLAND
from mmga.training.data.dicom_export import export_series
from support import results, scans
from support.node import Rig
from support.node_peers import association, store
from support.scans import verdicts, z_of

CLEAR = ("not_flagged", "not_flagged")
LEFT_FLAGGED = ("flagged", "not_flagged")
UNASSESSED = ("not_assessed", "not_assessed")


@functools.cache
def gland_mm(side):
    return scans.phantom().points_mm(GLAND[side])


def middle_z_mm():
    """A height at which both glands are in the slice."""
    return sum(gland_mm(side)[:, 2].mean() for side in Side) / 2


def normal():
    return export_series(scans.phantom())


def with_nodule():
    return export_series(scans.phantom(left=25))


def spoiled(images, spoil, *, count, z_mm=None):
    """The ``count`` slices nearest a height, by default the glands', are replaced with what ``spoil`` makes of them."""
    z_mm = middle_z_mm() if z_mm is None else z_mm
    nearest = sorted(images, key=lambda image: abs(z_of(image) - z_mm))
    return spoil(nearest[:count]) + nearest[count:]


def missing(images):
    return []


@pytest.fixture
def analyze(pipeline, tmp_path):
    return functools.partial(scans.analyze, pipeline, folder=tmp_path)


def test_the_whole_scan_is_clear(analyze):
    assert verdicts(analyze(normal())) == CLEAR


@pytest.mark.parametrize("count", [1, 4, 20])
def test_slices_missing_at_the_glands(analyze, count):
    findings = analyze(spoiled(normal(), missing, count=count))

    assert verdicts(findings) == UNASSESSED
    assert f"gap of {2.5 * (count + 1):.1f} mm" in findings.reason


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize(("spoil", "cause"), [(scans.shortened, "truncated"), (scans.blanked, "blank")])
def test_unreadable_slices_at_the_glands_are_named(analyze, spoil, cause, count):
    images = spoiled(normal(), spoil, count=count)

    findings = analyze(images)

    assert verdicts(findings) == UNASSESSED
    assert cause in findings.reason
    assert any(image.SOPInstanceUID in findings.reason for image in images[:count])


def test_a_slice_with_a_damaged_header_at_the_glands_is_a_gap(analyze):
    images = spoiled(normal(), functools.partial(scans.changed, ImagePositionPatient=None), count=1)

    assert verdicts(analyze(images)) == UNASSESSED


def test_damage_far_from_the_glands_changes_nothing(analyze):
    images = spoiled(spoiled(with_nodule(), missing, count=2, z_mm=-80), scans.blanked, count=1, z_mm=80)

    assert verdicts(analyze(images)) == LEFT_FLAGGED


@pytest.mark.parametrize("kept_share", [0, 0.5, 0.85])
@pytest.mark.parametrize("upwards", [1, -1], ids=["cut at the top", "cut at the bottom"])
def test_a_scan_that_ends_within_or_before_both_glands(analyze, upwards, kept_share):
    heights_mm = [gland_mm(side)[:, 2] * upwards for side in Side]
    end_mm = min(each.min() + kept_share * (each.max() - each.min()) for each in heights_mm)

    findings = analyze([image for image in normal() if z_of(image) * upwards < end_mm])

    assert verdicts(findings) == UNASSESSED


@pytest.mark.parametrize("side", Side)
@pytest.mark.parametrize("kept_share", [0, 0.7])
def test_a_narrow_field_that_cuts_one_gland(analyze, side, kept_share):
    outwards = 1 if side is Side.LEFT else -1
    x_mm = gland_mm(side)[:, 0] * outwards
    edge_mm = (x_mm.min() + kept_share * (x_mm.max() - x_mm.min())) * outwards

    findings = analyze(scans.cropped(normal(), x_mm=sorted([edge_mm, edge_mm - 160 * outwards]), y_mm=(-40, 120)))

    assert findings.sides[side].verdict is Verdict.NOT_ASSESSED


def test_a_narrow_field_that_cuts_the_front_of_both_glands(analyze):
    edge_mm = max(gland_mm(side)[:, 1].min() for side in Side) + 6

    assert verdicts(analyze(scans.cropped(normal(), x_mm=(-70, 70), y_mm=(edge_mm, edge_mm + 140)))) == UNASSESSED


def test_a_narrow_field_that_holds_both_glands(analyze):
    assert verdicts(analyze(scans.cropped(with_nodule(), x_mm=(-90, 90), y_mm=(-45, 135)))) == LEFT_FLAGGED


def test_the_whole_acquisition_is_used_when_another_in_its_series_is_cut(analyze):
    whole = with_nodule()
    cut = scans.renewed([image for image in whole if z_of(image) < middle_z_mm()], AcquisitionNumber=0)

    findings = analyze(cut + scans.localizer(whole) + whole)

    assert verdicts(findings) == LEFT_FLAGGED
    assert findings.left.lesion.key_slice.image.sop_instance_uid in scans.uids_of(whole)


def test_a_wrong_body_part_does_not_hide_a_nodule(analyze):
    assert verdicts(analyze(scans.changed(with_nodule(), BodyPartExamined="HEAD"))) == LEFT_FLAGGED


def test_a_scan_with_no_rescale_says_so(analyze):
    findings = analyze(scans.changed(normal()[30:50], RescaleSlope=None, RescaleIntercept=None))

    assert findings.verdict is Verdict.NOT_ASSESSED
    assert "has no Rescale Intercept" in findings.reason


def odd_studies():
    """Each with its verdicts."""
    japanese = {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": "Yamada^Tarou=山田^太郎"}
    bare = dict.fromkeys(["ImageType", "ConvolutionKernel", "Manufacturer", "PatientSex", "StudyID", "SliceThickness"])
    scouted = with_nodule()
    whole = with_nodule()
    cut = scans.renewed([image for image in whole if z_of(image) < middle_z_mm()], AcquisitionNumber=0)
    coarser_below = [image for index, image in enumerate(with_nodule()) if index % 2 or z_of(image) > -60]
    return [
        (scans.compressed(scans.prone(scans.shuffled(with_nodule())), uid.JPEGLSLossless), LEFT_FLAGGED),
        (scans.enhanced(scans.rescaled(scans.feet_first(with_nodule()))), LEFT_FLAGGED),
        (scans.changed(scans.padded(normal(), value=-2000), **japanese, **bare), CLEAR),
        (scans.localizer(scouted) + scouted + scouted[35:45], LEFT_FLAGGED),
        (scans.jittered(scans.tilted(scans.phantom(left=25), degrees=15)), LEFT_FLAGGED),
        (scans.changed(coarser_below, ImageType=["DERIVED", "SECONDARY"]), LEFT_FLAGGED),
        (cut + whole, LEFT_FLAGGED),
        (scans.compressed(spoiled(normal(), scans.blanked, count=1), uid.JPEGLSLossless), UNASSESSED),
        (spoiled(normal(), scans.shortened, count=1), UNASSESSED),
        (spoiled(normal(), missing, count=4), UNASSESSED),
    ]


def test_the_node_reports_odd_scans_as_the_pipeline_finds_them(pipeline, tmp_path):
    studies = odd_studies()
    rig = Rig(tmp_path, [])
    contexts = {
        "classes": (uid.CTImageStorage, uid.EnhancedCTImageStorage),
        "syntaxes": (uid.ExplicitVRLittleEndian, uid.JPEGLSLossless),
    }
    rig.node = Node(rig.configure(), clock=rig.clock)
    with closing(rig):
        for images, _ in studies:
            with association(rig.node.port, **contexts) as sender:
                assert store(sender, images) == [0] * len(images)
        rig.advance(0)
        rig.advance(61)

    written = map(pydicom.dcmread, (rig.data_dir / "results").rglob("*.dcm"))
    reports = [each for each in written if each.Modality == "SR"]
    codes = {"flagged": "Present", "not_flagged": "Absent", "not_assessed": "Undetermined"}
    for images, expected in studies:
        direct = scans.analyze(pipeline, images, tmp_path / images[0].StudyInstanceUID)
        (report,) = [each for each in reports if each.StudyInstanceUID == direct.study_uid]
        assert verdicts(direct) == expected
        assert results.flags(report) == {side: codes[each.verdict] for side, each in direct.sides.items()}
        assert report.PatientName == images[0].PatientName
        lesion = direct.left.lesion
        if lesion:
            cited, box_px = results.boxes(report)["left"]
            image = lesion.key_slice.image
            assert (cited.ReferencedSOPInstanceUID, cited.get("ReferencedFrameNumber")) == (
                image.sop_instance_uid,
                image.frame,
            )
            assert box_px == pytest.approx(lesion.box_px, abs=0.5)
