"""Ordinary traffic that brings a study more than once. Each scan has a nodule, whose flag must reach its own order."""

import pytest
from pydicom import dcmread

from mmga.scp.operations.actions import analyse_again
from mmga.scp.workflow import operating_point
from support.console import open_console
from support.node_peers import cited_by, text_of
from support.node_toy import scan
from support.node_views import console_views, hl7_view, sr_view

DAY_S = 86400
FLAGGED = ("SECRET-1", "A1", "flagged", "flagged", "not_flagged")
SCOUT = {"series": 9, "ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}


@pytest.fixture
def rig(idle_rig, pacs, ris):
    idle_rig.destinations = [pacs.destination, ris.destination]
    return idle_rig.start()


def sent(pacs, ris):
    """What each report said, once the PACS and the RIS are seen to agree."""
    views = [sr_view(report) for report in pacs.reports]
    assert [hl7_view(message) for message in ris.messages] == views
    return views


def shown(rig):
    with open_console(rig.settings) as console:
        return console_views(console.program(), scan()[0].StudyInstanceUID)


def test_a_copy_to_which_the_pacs_added_an_issuer_is_the_same_study(rig, pacs, ris):
    rig.send(scan(left=20)[:6])
    rig.send(scan(left=20, IssuerOfPatientID="HOME"))
    rig.send(scan(left=20)[6:], then_s=100)
    assert (sent(pacs, ris), pacs.reports[0].IssuerOfPatientID) == ([FLAGGED], "HOME")
    assert (rig.status().studies, rig.status().problems) == ({"reported": 1}, ())


def test_a_report_bears_details_that_no_one_image_has(rig, pacs):
    rig.send(scan(left=20, IssuerOfPatientID="Köln", AccessionNumber="", SpecificCharacterSet="ISO_IR 100"))
    rig.send(scan(left=20, PatientName=""), then_s=1)
    details = {(each.IssuerOfPatientID, each.AccessionNumber, str(each.PatientName)) for each in pacs.stored}
    assert details == {("Köln", "A1", "Secret^Name")}


@pytest.mark.parametrize("accession", ["SCOUT", ""])
@pytest.mark.parametrize("first", [True, False], ids=["before", "after"])
def test_a_scout_does_not_give_the_report_its_accession_number(rig, pacs, ris, accession, first):
    parts = [scan(AccessionNumber=accession, **SCOUT)[:1], scan(left=20)]
    for images in parts if first else parts[::-1]:
        rig.send(images, then_s=100)
    assert (sent(pacs, ris), shown(rig), rig.status().problems) == ([FLAGGED], {FLAGGED}, ())


def test_an_old_image_does_not_undo_a_correction(rig, pacs, ris):
    rig.send(scan(left=20, PatientID="SECRET-X"), then_s=1)
    rig.send(scan(left=20), then_s=1)
    counts = len(pacs.stored), len(ris.messages)
    rig.send(scan(left=20, PatientID="SECRET-X")[2:3], then_s=100)
    assert (len(pacs.stored), len(ris.messages)) == counts
    assert {sr_view(pacs.reports[-1]), hl7_view(ris.messages[-1])} == shown(rig) == {FLAGGED}


@pytest.mark.parametrize("after_s", [0, 4 * DAY_S], ids=["held", "purged"])
def test_a_blank_accession_number_takes_no_flag_from_its_order(rig, pacs, ris, after_s):
    rig.send(scan(left=20), then_s=1)
    rig.advance(after_s)
    rig.send(scan(left=20, AccessionNumber="")[2:3], then_s=100)
    assert (sent(pacs, ris), shown(rig), rig.status().problems) == ([FLAGGED], {FLAGGED}, ())


def test_an_accession_number_that_comes_late_takes_the_flag_to_its_order(rig, pacs, ris):
    rig.send(scan(left=20, AccessionNumber=""), then_s=1)
    rig.send(scan(left=20), then_s=1)
    first, second = pacs.reports
    assert (sr_view(second), cited_by(second)) == (FLAGGED, first.SOPInstanceUID)
    assert [hl7_view(message) for message in ris.messages] == [FLAGGED]
    assert "corrected" not in text_of(second)


@pytest.mark.parametrize("after_s", [0, 4 * DAY_S], ids=["held", "purged"])
def test_a_study_of_silent_mode_is_reported_when_it_is_sent_again_after_going_live(rig, pacs, ris, after_s):
    rig.start(node={"silent": True}).send(scan(left=20), then_s=1)
    rig.advance(after_s)
    rig.start().advance(100)
    assert pacs.stored == []
    rig.send(scan(left=20), then_s=1)
    assert (sent(pacs, ris), cited_by(pacs.reports[0])) == ([FLAGGED], None)
    assert "Possible left" in text_of(pacs.reports[0])


@pytest.mark.parametrize("after_s", [0, 4 * DAY_S], ids=["held", "purged"])
def test_a_study_of_silent_mode_stays_unsent_until_its_whole_series_has_come_again(rig, pacs, ris, after_s):
    rig.start(node={"silent": True}).send(scan(left=20), then_s=1)
    rig.advance(after_s)
    rig.start().send(scan(**SCOUT)[:1], then_s=60)
    for _ in range(2):
        rig.send(scan(left=20)[4:], then_s=60)
    assert sent(pacs, ris) == []
    rig.send(scan(left=20)[:4], then_s=60)
    assert sent(pacs, ris) == [FLAGGED]


def test_a_flag_that_was_withheld_and_purged_is_sent_when_another_series_shows_it(rig, pacs, ris):
    rig.start(node={"silent": True}).send(scan(left=20), then_s=1)
    rig.advance(4 * DAY_S)
    rig.start().send(scan(series=2, left=20), then_s=60)
    assert sent(pacs, ris) == [FLAGGED]


def test_a_retraction_is_not_the_last_word_on_an_order_whose_own_report_has_not_changed(rig, pacs, ris):
    rig.send(scan(left=20, PatientID="SECRET-X")[:1], then_s=60)
    rig.send(scan(left=20)[1:], then_s=60)
    rig.send(scan(left=20)[:1], then_s=60)
    assert {sr_view(pacs.reports[-1]), hl7_view(ris.messages[-1])} == shown(rig) == {FLAGGED}


@pytest.mark.parametrize("content", [None, b"", b"no DICOM"], ids=["missing", "empty", "garbled"])
def test_an_unreadable_newest_file_in_another_series_costs_no_report(rig, pacs, ris, content):
    rig.store(scan(left=20) + scan(**SCOUT)[:1])
    rig.start().advance(0)
    newest = max(rig.images())
    newest.unlink()
    if content is not None:
        newest.write_bytes(content)
    rig.advance(60)
    assert (sent(pacs, ris), rig.status().studies) == ([FLAGGED], {"reported": 1})


@pytest.mark.parametrize(("images", "left"), [(scan(left=20)[2:], "not_assessed"), (scan(left=20), "not_flagged")])
@pytest.mark.parametrize("resent", [False, True])
def test_a_higher_threshold_withdraws_a_flag_in_every_view(rig, pacs, ris, images, left, resent):
    rig.send(images, then_s=60)
    if resent:
        rig.advance(4 * DAY_S)
        rig.send(images, then_s=60)
    operating_point.apply(rig.settings, 0.95)
    analyse_again(rig.settings, study_id=1, clock=rig.clock)
    rig.advance(0)
    withdrawn = ("SECRET-1", "A1", left, left, "not_flagged")
    assert (sent(pacs, ris), shown(rig)) == ([FLAGGED, withdrawn], {withdrawn})
    assert "flag on the left adrenal gland is withdrawn" in text_of(pacs.reports[1])


def test_two_patients_share_no_report_folder_after_the_ledger_is_lost(rig):
    rig.start(destinations=[]).send(scan(1, left=20), then_s=1)
    rig.advance(4 * DAY_S)
    rig.close()
    for path in rig.data_dir.glob("ledger.sqlite*"):
        path.unlink()
    rig.start(destinations=[]).send(scan(2, left=20), then_s=1)
    rig.send(scan(2, left=30), then_s=1)
    results = rig.data_dir / "results"
    filed = {(str(path.parent.relative_to(results)), dcmread(path).PatientID) for path in results.rglob("*.dcm")}
    assert filed == {
        ("study-1/report-1", "SECRET-1"),
        ("study-1-2/report-1", "SECRET-2"),
        ("study-1-2/report-2", "SECRET-2"),
    }


def test_a_flag_that_stands_is_flagged_in_every_view_and_is_drawn_when_its_images_return(rig, pacs, ris):
    rig.send(scan(left=20)[:4], then_s=60)
    rig.advance(4 * DAY_S)
    operating_point.apply(rig.settings, 0.95)
    rig.send(scan(left=20)[4:], then_s=60)
    assert (sent(pacs, ris)[1:], shown(rig)) == ([FLAGGED], {FLAGGED})
    assert "flag on the left adrenal gland STANDS" in text_of(pacs.reports[1])
    rig.send(scan(left=20)[:4], then_s=60)
    assert (sent(pacs, ris)[2:], "Possible left" in text_of(pacs.reports[2])) == ([FLAGGED], True)
