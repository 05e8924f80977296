"""What a claim does in the node: it keeps an old study off the live route, and never a live one."""

import pytest
from sqlalchemy import select

from mmga.common.errors import MmgaError
from mmga.scp.ledger.connect import ledger_of, open_transaction
from mmga.scp.ledger.tables import BackfillClaimState, StudyRow, StudyState
from mmga.scp.operations.actions import resend
from mmga.scp.workflow import backfill_claims, study_state
from support.backfill import old_scan
from support.node_peers import cited_by, text_of
from support.node_toy import ROOT

DAY_S = 86400


@pytest.fixture
def rig(idle_rig):
    return idle_rig.start(backfill={"reserve_mb": 1})


def claim(rig, study=1, *, send_to=(), awaited=()):
    with open_transaction(rig.settings, clock=rig.clock, writing=True) as tx:
        placed = backfill_claims.place(tx, f"{ROOT}.{study}", senders=["PACS"], send_to=list(send_to), actor="test")
        if placed:
            placed.awaited = [f"{ROOT}.{study}.{series}" for series in awaited]
        return placed


def move(rig, images, *, calling="PACS"):
    assert set(rig.store(images, calling=calling)) == {0}
    rig.advance(0)


def release(rig, study=1):
    with open_transaction(rig.settings, clock=rig.clock, writing=True) as tx:
        backfill_claims.pace(
            tx, backfill_claims.find(tx, f"{ROOT}.{study}"), BackfillClaimState.ANALYSING, rig.settings.timing
        )


def close(rig, study=1):
    with open_transaction(rig.settings, clock=rig.clock, writing=True) as tx:
        (found := backfill_claims.find(tx, f"{ROOT}.{study}")).awaited = []
        backfill_claims.close(tx, found, BackfillClaimState.DONE)


def backfill(rig, study=1, *, send_to=(), **attributes):
    claim(rig, study, send_to=send_to)
    move(rig, old_scan(study, **attributes))
    for step in (release, close):
        step(rig, study)
        rig.advance(0)


def studies(rig):
    with open_transaction(rig.settings) as tx:
        rows = tx.scalars(select(StudyRow).order_by(StudyRow.id))
        return [(study.backfill, str(study.state), study.verdict) for study in rows]


def test_an_answer_to_a_killed_command_goes_nowhere_raises_no_alarm_and_is_deleted(rig, pacs):
    claim(rig, awaited=[1])
    move(rig, old_scan(1, left=20), calling="PACS-NODE-2")
    rig.start().advance(3600)
    assert (studies(rig), rig.status().problems) == ([(True, "waiting", None)], ())
    rig.advance(5 * DAY_S)
    assert (studies(rig), rig.images()) == ([(True, "failed", "not_assessed")], [])
    assert (pacs.stored, rig.status().problems) == ([], ())


def test_neither_the_archive_nor_resend_sends_a_study_that_was_not_asked_for(rig, pacs):
    backfill(rig, left=20)
    with pytest.raises(MmgaError, match="is backfill"):
        resend(rig.settings, study_uid=f"{ROOT}.1", clock=rig.clock)
    move(rig, old_scan(1, left=20, PatientID="SECRET-2"))
    rig.advance(60)
    assert (studies(rig)[1], pacs.stored, rig.status().problems) == ((True, "reported", "flagged"), [], ())
    rig.advance(DAY_S)
    assert rig.images() == []


@pytest.mark.parametrize("when", ["being fetched", "held", "deleted", "sent"])
def test_a_claimed_study_that_comes_from_a_scanner_is_reported_as_live(rig, pacs, when):
    if when == "being fetched":
        claim(rig)
        move(rig, old_scan(1, left=20)[:3])
    else:
        backfill(rig, left=20, send_to=["pacs"] * (when == "sent"))
        rig.advance(DAY_S * (when != "held"))
    earlier = [report.SOPInstanceUID for report in pacs.reports]
    rig.send(old_scan(1, left=20), then_s=1)
    assert (len(earlier), len(pacs.reports)) == (when == "sent", len(earlier) + 1)
    assert (cited_by(pacs.reports[-1]), "Possible left" in text_of(pacs.reports[-1])) == (*(earlier or [None]), True)
    assert (studies(rig), claim(rig)) == ([(False, "reported", "flagged")], None)
    move(rig, old_scan(1, PatientID="SECRET-2"), calling=backfill_claims.SENDER)
    move(rig, old_scan(2), calling=backfill_claims.SENDER)
    assert studies(rig) == [(False, "reported", "flagged")]


@pytest.mark.parametrize(("study_date", "is_old"), [("20190304", True), ("20270115", False)])
def test_an_old_study_that_its_report_sets_a_pacs_forwarding_stays_off_the_live_route(
    idle_rig, pacs, study_date, is_old
):
    worklist = {"kind": "folder", "path": idle_rig.data_dir.with_name("worklist")}
    rig = idle_rig.start(destinations=[pacs.destination, worklist], backfill={"reserve_mb": 1})
    pacs.stop()
    backfill(rig, left=20, send_to=["pacs"], StudyDate=study_date)
    pacs.start()
    rig.advance(2 * DAY_S)
    move(rig, old_scan(1, left=20, StudyDate=study_date), calling="PACS-ROUTER")
    rig.advance(60)
    assert (studies(rig), worklist["path"].exists()) == ([(is_old, "reported", "flagged")], not is_old)


def test_a_screened_prior_that_a_rule_skips_stays_the_backfills_to_send(idle_rig, pacs):
    rig = idle_rig.start(rules=[{"name": "priors", "action": "skip", "sender": "FETCH"}], backfill={"reserve_mb": 1})
    backfill(rig, left=20)
    move(rig, old_scan(1, left=20), calling="FETCH")
    rig.advance(60)
    with pytest.raises(MmgaError, match="is backfill"):
        resend(rig.settings, study_uid=f"{ROOT}.1", clock=rig.clock)
    assert (pacs.stored, claim(rig).state) == ([], BackfillClaimState.FETCHING)


def test_a_flag_whose_images_come_live_after_others_is_drawn_then(rig, pacs):
    backfill(rig, left=20)
    rig.advance(DAY_S)
    rig.send(old_scan(1, 2)[:5], then_s=60)
    assert "could not be analysed again" in text_of(*pacs.reports)
    for _ in range(2):
        rig.send(old_scan(1, left=20), then_s=60)
    assert ["Possible left" in text_of(report) for report in pacs.reports] == [False, True]


def test_only_rules_on_headers_apply_and_a_prior_that_a_rule_skipped_is_screened(idle_rig, pacs):
    rules = [
        {"name": "priors", "action": "skip", "older_than_days": 30},
        {"name": "research", "action": "skip", "header": {"StudyDescription": "research*"}},
        {"name": "scanner", "action": "analyse", "sender": "CT"},
        {"name": "others", "action": "skip"},
    ]
    rig = idle_rig.start(rules=rules, backfill={"reserve_mb": 1})
    rig.send(old_scan(1, left=20), then_s=1)
    assert studies(rig) == [(False, "skipped", "skipped")]
    backfill(rig, 1, left=20)
    backfill(rig, 2, StudyDescription="Research")
    assert studies(rig) == [(True, "reported", "flagged"), (True, "skipped", "skipped")]
    rig.send(old_scan(1, left=20), then_s=60)
    assert (studies(rig)[0][2], pacs.stored) == ("flagged", [])


def test_old_studies_leave_the_workers_to_live_ones(rig):
    for study in (1, 2, 3):
        claim(rig, study)
        move(rig, old_scan(study)[:1])
    for study in (1, 2, 3):
        release(rig, study)

    def next_up():
        with ledger_of(rig.settings, clock=rig.clock) as ledger:
            return [study_state.due(ledger, StudyState.WAITING, count=workers) for workers in (1, 2, 4)]

    assert next_up() == [[1], [1], [1, 2, 3]]
    rig.store(old_scan(4)[:1])
    rig.node._ingest.step()
    assert [[number for number in due if number < 4] for due in next_up()] == [[], [], [1, 2]]


def test_a_live_report_leaves_before_an_old_one_that_has_waited_longer(rig, pacs):
    pacs.stop()
    backfill(rig, 1, send_to=["pacs"])
    rig.advance(0.5)
    rig.store(old_scan(2))
    rig.advance(0)
    pacs.start()
    rig.advance(10)
    assert [report.PatientID for report in pacs.reports] == ["SECRET-2", "SECRET-1"]
