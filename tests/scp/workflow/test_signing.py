"""A signature among the other things that happen to a study, on a real node with the toy analyser."""

from datetime import date

import pytest

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Side
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.signing_tables import FollowUpRow, QueueRow
from mmga.scp.ledger.tables import StudyRow
from mmga.scp.operations.actions import analyse_again
from mmga.scp.policy.follow_up_plan import Plan
from mmga.scp.workflow import signing
from support.node_hl7 import observations
from support.node_peers import text_of
from support.node_toy import scan
from support.peers import dciodvfy
from support.results import flags

PLAN = Plan("Secret CT", date(2030, 1, 1), "Secret owner", "Secret note")
DAY_S = 86400


def seen(rig, number=1, **actions):
    with open_transaction(rig.settings) as tx:
        study = tx.get_one(StudyRow, number)
        return signing.Decisions(study.issued.id, study.revision, {Side(side): each for side, each in actions.items()})


def sign(rig, decisions, *, number=1, planned=None, name="Roentgen^Anna"):
    confirmed = [side for side, action in decisions.actions.items() if action == "confirm"]
    plans = dict.fromkeys(confirmed if planned is None else planned, PLAN)
    with open_transaction(rig.settings, clock=rig.clock, writing=True) as tx:
        signing.sign(tx, tx.get_one(StudyRow, number), decisions, plans, actor="console anna", name=name)
    rig.advance(0)
    rig.advance(60)


def queue(rig):
    with open_transaction(rig.settings) as tx:
        return [(row.study_id, row.reason) for row in tx.query(QueueRow)]


def follow_ups(rig):
    with open_transaction(rig.settings) as tx:
        return [(row.study_id, row.side, row.state) for row in tx.query(FollowUpRow)]


def sent(pacs):
    return [(report.VerificationFlag, *flags(report).values()) for report in pacs.reports]


def analyse_at(rig, threshold):
    rig.start(inference={"operating_point": threshold})
    analyse_again(rig.settings, study_id=1, clock=rig.clock)
    rig.advance(60)


@pytest.mark.parametrize(
    ("action", "left", "threshold"), [("confirm", "Present", 0.95), ("dismiss", "Absent", 0.2)], ids=str
)
def test_no_resend_analysis_or_purge_undoes_a_signature(rig, pacs, action, left, threshold):
    rig.send(scan(left=20), then_s=1)
    assert queue(rig) == [(1, "flag")]
    sign(rig, seen(rig, left=action))

    rig.send(scan(left=20), then_s=60)
    rig.send(scan(series=2, left=30), then_s=60)
    analyse_at(rig, threshold)
    rig.advance(40 * DAY_S)
    assert not rig.images()
    rig.send(scan(left=20)[:3], then_s=60)
    rig.send(scan(left=20), then_s=60)

    assert sent(pacs) == [("UNVERIFIED", "Present", "Absent"), ("VERIFIED", left, "Absent")]
    assert queue(rig) == []


def test_a_later_flag_on_the_other_side_is_reported_unverified_and_keeps_her_decision(rig, pacs):
    rig.send(scan(left=20), then_s=1)
    sign(rig, seen(rig, left="dismiss"))
    rig.send(scan(left=20, right=15), then_s=60)

    assert (sent(pacs)[-1], queue(rig)) == (("UNVERIFIED", "Absent", "Present"), [(1, "flag")])
    assert "left adrenal gland dismissed by a radiologist" in text_of(pacs.reports[-1])

    sign(rig, seen(rig, right="confirm"))
    assert (sent(pacs)[-1], queue(rig)) == (("VERIFIED", "Absent", "Present"), [])


def moved_scan(**options):
    """Its lesions lie 5 cm from those of ``scan``."""
    images = scan(**options)
    for image in images:
        image.ImagePositionPatient[0] = 50
    return images


def test_a_flag_at_another_place_on_a_dismissed_side_is_queued_and_not_sent(rig, pacs):
    rig.send(scan(left=20), then_s=1)
    sign(rig, seen(rig, left="dismiss"))
    moved = moved_scan(left=20)
    rig.send(moved, then_s=60)
    assert (len(pacs.reports), queue(rig)) == (2, [(1, "other_place")])

    sign(rig, seen(rig))
    rig.send(moved, then_s=60)
    assert queue(rig) == []


def test_a_flag_at_another_place_stays_queued_when_a_report_is_made_meanwhile(rig, pacs):
    rig.send(scan(left=20), then_s=1)
    sign(rig, seen(rig, left="dismiss"))
    rig.send(moved_scan(left=20, AccessionNumber="A2"), then_s=60)
    assert (pacs.reports[-1].AccessionNumber, queue(rig)) == ("A2", [(1, "other_place")])


def test_a_flag_at_another_place_stays_queued_when_a_remnant_comes_after_the_purge(rig, pacs):
    rig.send(scan(left=20), then_s=1)
    sign(rig, seen(rig, left="dismiss"))
    rig.send(moved_scan(left=20), then_s=60)
    rig.advance(40 * DAY_S)
    assert not rig.images()

    for _ in range(2):
        rig.send(moved_scan(left=20)[4:], then_s=60)
        assert (len(pacs.reports), queue(rig)) == (2, [(1, "other_place")])


def test_a_dismissed_flag_does_not_clear_a_gland_that_was_cut_off(rig, pacs):
    rig.send(scan(left=20)[2:], then_s=60)
    sign(rig, seen(rig, left="dismiss"))
    assert sent(pacs)[-1] == ("VERIFIED", "Undetermined", "Absent")


def test_what_is_out_of_date_or_incomplete_is_refused_and_changes_nothing(rig, pacs):
    rig.send(scan(left=20), then_s=1)
    stale = seen(rig, left="confirm")
    rig.send(scan(left=30), then_s=60)
    for decisions, planned, message in [
        (stale, None, "has changed since you opened it"),
        (seen(rig), None, "confirm or dismiss the flag on the left"),
        (seen(rig, left="dismiss", right="confirm"), None, "right gland has no flag"),
        (seen(rig, left="dismiss", right="add"), None, "not your latest measured point"),
        (seen(rig, left="confirm"), [], "needs a plan"),
    ]:
        with pytest.raises(MmgaError, match=message):
            sign(rig, decisions, planned=planned)
    colleagues = seen(rig, left="dismiss")
    sign(rig, seen(rig, left="confirm"))
    with pytest.raises(MmgaError, match="has changed"):
        sign(rig, colleagues)
    assert [flag for flag, *_ in sent(pacs)] == ["UNVERIFIED", "UNVERIFIED", "VERIFIED"]


def test_a_corrected_patient_inherits_neither_signature_nor_follow_up(rig, pacs):
    rig.send(scan(left=20), then_s=1)
    sign(rig, seen(rig, left="confirm"))
    rig.send(scan(left=20, PatientID="SECRET-RIGHT"), then_s=60)

    assert (pacs.reports[-1].PatientID, pacs.reports[-1].VerificationFlag) == ("SECRET-RIGHT", "UNVERIFIED")
    assert (queue(rig), follow_ups(rig)) == ([(2, "corrected")], [(1, "left", "cancelled")])
    assert any("signature void" in problem for problem in rig.status().problems)


def test_a_corrected_accession_number_keeps_the_signature(rig, pacs):
    rig.send(scan(left=20), then_s=1)
    sign(rig, seen(rig, left="confirm"))
    rig.send(scan(left=20, AccessionNumber="A2"), then_s=60)
    assert (pacs.reports[-1].AccessionNumber, pacs.reports[-1].VerificationFlag) == ("A2", "VERIFIED")
    assert (queue(rig), follow_ups(rig)) == ([], [(1, "left", "open")])


def test_a_destination_that_waits_gets_only_signed_lesions_and_their_withdrawal(idle_rig, pacs, ris):
    idle_rig.destinations.append(ris.destination | {"after": "signature"})
    rig = idle_rig.start()
    for number in (1, 2):
        rig.send(scan(number, left=20), then_s=1)
    rig.send(scan(3), then_s=1)
    sign(rig, seen(rig, 2, left="dismiss"), number=2)
    assert ris.messages == []

    sign(rig, seen(rig, left="confirm"))
    rig.send(scan(left=20, right=15), then_s=60)
    sign(rig, seen(rig, left="dismiss", right="dismiss"))

    confirmed, withdrawn = map(observations, ris.messages)
    assert (confirmed["MMGA-SIGNED-BY"], confirmed["MMGA-LEFT-DECISION"][:9]) == ("Roentgen^Anna", "confirmed")
    assert "MMGA-REPLACES" not in confirmed
    assert "left adrenal gland is withdrawn" in withdrawn["MMGA-IMPRESSION"]
    assert follow_ups(rig) == [(1, "left", "cancelled")]


def test_an_unsigned_flag_that_is_still_pending_is_not_sent_once_its_destination_waits(rig, pacs):
    pacs.stop()
    rig.send(scan(left=20), then_s=1)
    pacs.start()
    rig.start(destinations=[pacs.destination | {"after": "signature"}]).advance(600)
    assert (pacs.reports, rig.status().problems) == ([], ())

    sign(rig, seen(rig, left="confirm"))
    assert sent(pacs) == [("VERIFIED", "Present", "Absent")]


def test_the_admin_is_told_when_a_new_flag_keeps_a_withdrawal_from_a_destination_that_waits(idle_rig, pacs):
    rig = idle_rig.start(destinations=[pacs.destination | {"after": "signature"}])
    for number in (1, 2):
        rig.send(scan(number, left=20), then_s=1)
        sign(rig, seen(rig, number, left="confirm"), number=number)
    pacs.stop()
    sign(rig, seen(rig, left="dismiss"))
    for number in (1, 2):
        rig.send(scan(number, left=20, right=15), then_s=60)

    (problem,) = rig.status().problems
    assert problem.startswith("study 1 ") and "decided the new flag" in problem


@pytest.mark.parametrize(
    ("declared", "patient", "name", "written_in"),
    [
        ("ISO_IR 100", "Secret^Jürgen", "Müller^Zoë", "ISO_IR 100"),
        ("ISO_IR 100", "Secret^Jürgen", "Łukasiewicz^Ágnes", "ISO_IR 192"),
        ("ISO_IR 6", "Secret^Name", "Müller^Zoë", "ISO_IR 192"),
        ("ISO_IR 13", "Secret^ﾀﾛｳ", "山田^花子", "ISO_IR 192"),
    ],
)
def test_her_name_and_the_patients_both_survive_a_character_set(rig, pacs, declared, patient, name, written_in):
    rig.send(scan(left=20, SpecificCharacterSet=declared, PatientName=patient), then_s=1)
    sign(rig, seen(rig, left="confirm"), name=name)
    report = pacs.reports[-1]
    assert (report.VerifyingObserverSequence[0].VerifyingObserverName, report.PatientName) == (name, patient)
    assert report.SpecificCharacterSet == written_in
    assert dciodvfy(report) == []
