"""The same images under another identity."""

import pytest
from pydicom import dcmread

from mmga.common.errors import MmgaError
from mmga.scp.operations.actions import acknowledge, confirm_details
from mmga.scp.operations.status import read_audit
from support.console import open_console
from support.node_peers import cited_by, text_of
from support.node_toy import ROOT, scan

CORRECTIONS = [{"PatientID": "SECRET-2"}, {"IssuerOfPatientID": "OTHER"}, {"AccessionNumber": "A2"}]
FIRST = {"IssuerOfPatientID": "HOME"}


def bears(result, details):
    return all(result.get(keyword) == value for keyword, value in details.items())


@pytest.mark.parametrize("details", CORRECTIONS)
@pytest.mark.parametrize("after_s", [1, 4 * 86400], ids=["held", "purged"])
def test_a_correction_is_reported_again_and_the_admin_is_told(rig, pacs, details, after_s):
    rig.send(scan(left=20, **FIRST), then_s=1)
    rig.advance(after_s)
    before = len(pacs.stored)
    rig.send(scan(left=20, **details), then_s=1)
    wrong, right = pacs.reports
    assert all(bears(result, details) for result in pacs.stored[before:])
    assert "Possible left" in text_of(right)
    assert "details were corrected" in text_of(right)
    (alert,) = rig.status().problems
    assert f"SR {wrong.SOPInstanceUID} at pacs" in alert
    assert acknowledge(rig.settings, clock=rig.clock) == 1
    assert rig.status().problems == ()


@pytest.mark.parametrize("details", CORRECTIONS)
def test_a_correction_cancels_what_is_unsent(rig, pacs, details):
    pacs.stop()
    rig.send(scan(**FIRST), then_s=1)
    rig.send(scan(**details))
    pacs.start()
    rig.advance(100)
    (report,) = pacs.reports
    assert bears(report, details)
    assert (cited_by(report), rig.status().problems) == (None, ())


@pytest.mark.parametrize("after_s", [0, 1, 4 * 86400], ids=["draft", "reported", "purged"])
def test_a_copy_with_a_blanked_id_gets_no_report_beside_the_patients(rig, pacs, after_s):
    rig.send(scan(left=20), then_s=min(after_s, 1))
    rig.advance(after_s)
    rig.send(scan(left=20, PatientID="", PatientName=""), then_s=60)
    assert [(report.PatientID, "Possible left" in text_of(report)) for report in pacs.reports] == [("SECRET-1", True)]
    (alert,) = rig.status().problems
    assert "changed nothing" in alert


def test_a_flag_that_only_a_copy_with_a_blanked_id_shows_is_reported_until_the_patients_rest_comes(rig, pacs):
    rig.send(scan(left=20)[4:])
    rig.send(scan(left=20, PatientID=""), then_s=60)
    flags = {report.PatientID: "Possible left" in text_of(report) for report in pacs.reports}
    assert flags == {"SECRET-1": False, "": True}
    rig.send(scan(left=20)[:4], then_s=60)
    assert (pacs.reports[-1].PatientID, "Possible left" in text_of(pacs.reports[-1])) == ("SECRET-1", True)
    assert rig.status().studies == {"reported": 1, "corrected": 1}


def test_a_stray_part_is_not_recorded_as_a_correction(rig):
    rig.send(scan(left=20), then_s=1)
    rig.send(scan(left=20, PatientID="SECRET-2")[:2], then_s=60)
    assert "identity corrected" not in [event["action"] for event in read_audit(rig.settings)]
    with open_console(rig.settings) as console:
        assert console.program().get("/api/studies/1").json()["corrects_id"] is None


@pytest.mark.parametrize("after_s", [60, 4 * 86400], ids=["held", "purged"])
def test_a_stray_part_stays_one_when_the_study_that_it_strayed_from_is_corrected(rig, pacs, after_s):
    rig.send(scan(series=1, left=20) + scan(series=2, ConvolutionKernel="BONE"), then_s=1)
    rig.send(scan(series=2, ConvolutionKernel="BONE", PatientID="SECRET-STRAY")[:2], then_s=after_s)
    rig.send(scan(left=20, PatientID="SECRET-2"), then_s=1)
    rig.send(scan(left=20, PatientID="SECRET-2")[:1], then_s=60)
    assert [report.PatientID for report in pacs.reports] == ["SECRET-1", "SECRET-2"]
    assert rig.status().studies == {"reported": 1, "corrected": 2}


def test_series_that_a_correction_leaves_behind_are_not_dropped_in_silence(rig, pacs):
    rig.send(scan(series=1, left=20) + scan(series=2, ConvolutionKernel="BONE"))
    rig.send(scan(left=20, PatientID="SECRET-2"), then_s=1)
    assert [(report.PatientID, "Possible left" in text_of(report)) for report in pacs.reports] == [("SECRET-2", True)]
    assert "had 16 images, and 8 came again: send the whole study again" in rig.status().problems[0]
    rig.send(scan(series=2, ConvolutionKernel="BONE", PatientID="SECRET-2"), then_s=60)
    assert rig.status().problems == ()


def test_another_series_under_another_patient_corrects_nothing(rig, pacs):
    rig.send(scan(series=1, left=20) + scan(series=2, ConvolutionKernel="BONE"))
    rig.send(scan(series=2, ConvolutionKernel="BONE", PatientID="SECRET-2"), then_s=60)
    assert [(report.PatientID, "Possible left" in text_of(report)) for report in pacs.reports] == [("SECRET-1", True)]
    assert "confirm-details 2" in rig.status().problems[0]


@pytest.mark.parametrize(
    ("details", "accession"), [({"PatientID": "SECRET-2"}, None), ({"AccessionNumber": "A2"}, "A1")]
)
@pytest.mark.parametrize("after_s", [0, 4 * 86400], ids=["held", "purged"])
def test_details_that_were_corrected_away_return_only_on_an_admins_word(rig, pacs, details, accession, after_s):
    rig.send(scan(left=20), then_s=1)
    rig.send(scan(left=20, **details), then_s=1)
    rig.advance(after_s)
    acknowledge(rig.settings, clock=rig.clock)
    rig.send(scan(left=20), then_s=60)
    assert len(pacs.reports) == 2
    assert "mmga confirm-details 1" in rig.status().problems[0]

    confirm_details(rig.settings, 1, accession=accession, clock=rig.clock)
    rig.advance(0)
    _, wrong, right = pacs.reports
    assert (right.PatientID, right.AccessionNumber, cited_by(right)) == ("SECRET-1", "A1", wrong.SOPInstanceUID)
    assert "Possible left" in text_of(right)
    (alert,) = rig.status().problems
    assert f"SR {wrong.SOPInstanceUID} at pacs" in alert

    rig.send(scan(left=20, **details), then_s=60)
    assert len(pacs.reports) == 3


def test_the_command_confirms_a_patient_of_whom_only_a_part_came(rig, pacs, mmga, tmp_path):
    rig.send(scan(left=20), then_s=1)
    rig.send(scan(left=20, PatientID="SECRET-2")[:7], then_s=60)
    (tmp_path / "mmga.toml").write_text('[node]\ndata_dir = "data"')
    assert mmga("confirm-details", "2").stdout.startswith("Study 2 is queued")
    rig.advance(0)
    assert (pacs.reports[-1].PatientID, "Possible left" in text_of(pacs.reports[-1])) == ("SECRET-2", True)


@pytest.mark.parametrize(
    ("number", "accession", "cause"),
    [(2, None, "there is no study 2"), (1, None, "hold already"), (1, "A9", "no image of study 1 came with")],
)
def test_only_details_that_images_came_with_can_be_confirmed(rig, number, accession, cause):
    rig.send(scan(), then_s=1)
    with pytest.raises(MmgaError, match=cause):
        confirm_details(rig.settings, number, accession=accession)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"PatientID": "SECRET-1"}, {"PatientID": "SECRET-2"}),
        ({"PatientName": "Secret^A"}, {"PatientName": "Secret^B"}),
        ({"PatientName": ""}, {"PatientName": "", "PatientBirthDate": "19800101"}),
    ],
    ids=["two IDs", "blank IDs", "blank IDs and names"],
)
def test_two_patients_under_one_study_and_series_uid_are_never_merged(rig, pacs, one, other):
    blank = {"PatientID": ""}
    rig.send(scan(left=20, **blank | one)[:4] + scan(**blank | other)[4:], then_s=60)
    first, second = sorted(pacs.reports, key=lambda report: bears(report, other))
    assert "Possible left" in text_of(first) and "right adrenal gland not assessed" in text_of(first)
    assert "Left adrenal gland not assessed" in text_of(second) and "Possible" not in text_of(second)
    (alert,) = rig.status().problems
    assert "UID shared: study 1 " in alert


def test_a_series_that_is_moved_to_another_patients_study_is_reported_there_and_the_admin_is_told(rig, pacs):
    rig.send(scan(left=20), then_s=1)
    rig.send(scan(left=20, PatientID="SECRET-2", StudyInstanceUID=f"{ROOT}.2"), then_s=1)
    assert [report.PatientID for report in pacs.reports] == ["SECRET-1", "SECRET-2"]
    (alert,) = rig.status().problems
    assert f"UID shared: study 1 ({ROOT}.1)" in alert


@pytest.mark.parametrize(
    "forms",
    [
        [
            ("ISO_IR 100", "Secret^Jörg"),
            ("ISO_IR 192", "Secret^Jörg^^^"),
            ("ISO_IR 192", "Secret^Jo\u0308rg=="),
            ("ISO_IR 100", " SECRET ^ JÖRG ^ ^"),
            ("", "SECRET, JORG"),
        ],
        [
            ("ISO_IR 13", "ﾔﾏﾀﾞ^ﾀﾛｳ"),
            ("ISO_IR 192", "ヤマダ^タロウ=山田^太郎"),
            (["", "ISO 2022 IR 87"], "==ヤマダ^タロウ"),
        ],
    ],
    ids=["latin", "japanese"],
)
def test_the_forms_of_one_name_neither_split_a_study_nor_correct_it(rig, pacs, forms):
    copies = [scan(SpecificCharacterSet=character_set, PatientName=name) for character_set, name in forms]
    rig.send([copies[index % len(copies)][index] for index in range(8)], then_s=1)
    rig.send([copy[1] for copy in copies], then_s=60)
    assert "Neither adrenal gland is flagged" in text_of(*pacs.reports)
    assert (rig.status().studies, rig.status().problems) == ({"reported": 1}, ())


@pytest.mark.parametrize("details", CORRECTIONS)
@pytest.mark.parametrize("after_s", [0, 1, 4 * 86400], ids=["draft", "reported", "purged"])
def test_a_stray_part_changes_nothing_and_alerts_until_the_rest_comes(rig, pacs, details, after_s):
    rig.send(scan(left=20, **FIRST), then_s=min(after_s, 1))
    rig.advance(after_s)
    rig.send(scan(left=20, **details)[4:], then_s=59)
    assert rig.status().problems == ()
    rig.advance(1)
    (report,) = pacs.reports
    assert bears(report, FIRST | {"PatientID": "SECRET-1", "AccessionNumber": "A1"})
    assert "changed nothing" in rig.status().problems[0]

    rig.send(scan(left=20, **details)[:4], then_s=60)
    assert bears(pacs.reports[1], details) and "Possible left" in text_of(pacs.reports[1])
    (alert,) = rig.status().problems
    assert "identity corrected" in alert


@pytest.mark.parametrize("together", [False, True])
def test_a_truncated_copy_does_not_replace_a_whole_one(rig, together):
    (cut := scan(left=20)[2]).PixelData = bytes(10)
    for images in [[*scan(left=20), cut]] if together else [scan(left=20), [cut]]:
        rig.send(images)
    assert [len(dcmread(path).PixelData) for path in rig.images()] == [512] * 8
