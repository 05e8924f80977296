"""A PACS that is down, slow, aborting, full or choosy."""

import threading

import pytest
from pydicom.uid import SecondaryCaptureImageStorage

from mmga.common.errors import MmgaError
from mmga.scp.operations.actions import acknowledge, resend
from mmga.scp.operations.status import read_audit
from support.node_peers import Pacs, cited_by, text_of
from support.node_toy import ROOT, scan

DAY_S = 86400


@pytest.fixture
def release():
    """Holds a peer until it is set."""
    event = threading.Event()
    yield event
    event.set()


def uids(objects):
    return [result.SOPInstanceUID for result in objects]


def test_a_dead_pacs_is_tried_with_back_off_and_a_restart_keeps_the_debt(rig, pacs):
    pacs.stop()
    rig.send(scan(), then_s=1)
    rig.advance(1)
    rig.advance(2)
    pacs.start()
    rig.start().advance(3)
    assert pacs.stored == []
    rig.advance(1)
    assert len(pacs.reports) == 1


@pytest.mark.parametrize("answer", [lambda event: 0xA700, lambda event: event.assoc.abort() or 0xC000])
def test_every_try_sends_the_same_uids(rig, pacs, answer):
    pacs.answer = answer
    rig.send(scan(left=20), then_s=1)
    refused = uids(pacs.offered)
    pacs.answer = lambda event: 0xB000
    rig.advance(1)
    assert refused and uids(pacs.stored)[: len(refused)] == refused
    assert rig.status().deliveries == {"pacs": {"delivered": 1}}


def test_a_pacs_that_says_it_has_the_object_already_is_believed(rig, pacs):
    pacs.answer = lambda event: 0x0111
    rig.send(scan(), then_s=1)
    assert rig.status().deliveries == {"pacs": {"delivered": 1}}


@pytest.mark.parametrize("arrived", [False, True])
def test_a_withdrawal_is_repeated_unless_it_arrived(rig, pacs, arrived):
    rig.send(scan(left=20, ConvolutionKernel="BONE"), then_s=60)
    pacs.answer = lambda event: 0 if arrived else 0xA700
    rig.send(scan(series=2)[:4], then_s=60)
    pacs.answer = lambda event: 0
    rig.send(scan(series=2, right=15)[4:], then_s=1)
    assert "Possible right" in text_of(pacs.reports[-1])
    assert sum("flag on the left adrenal gland is withdrawn" in text_of(report) for report in pacs.reports) == 1


def test_a_pacs_that_does_not_answer_is_left_and_tried_again(idle_rig, pacs, release):
    rig = idle_rig.start(destinations=[])
    rig.send(scan(), then_s=1)
    pacs.answer = lambda event: release.wait() and 0xA700
    resend(rig.start(timing={"idle_timeout_s": 1}).settings, study_uid=f"{ROOT}.1", clock=rig.clock)
    rig.advance(0)
    rig.now += 3600
    assert "did not answer in time" in rig.status().problems[0]
    pacs.answer = lambda event: 0
    rig.start().advance(0)
    assert len(pacs.reports) == 1


def test_a_refused_class_keeps_back_nothing_else_and_nothing_goes_twice(rig, pacs):
    pacs.start(classes=[SecondaryCaptureImageStorage])
    rig.send(scan(left=20), then_s=1)
    rig.advance(3600)
    assert "it refuses Comprehensive 3D SR Storage" in rig.status().problems[0]
    pacs.start()
    rig.advance(300)
    assert [result.Modality for result in pacs.stored] == ["OT", "SR"]


def test_a_hung_destination_holds_up_no_other(idle_rig, pacs, release):
    hung = Pacs("hung")
    hung.answer = lambda event: release.wait() and 0
    rig = idle_rig.start(destinations=[hung.destination, pacs.destination])
    rig.send(scan(1) + scan(2))
    rig.now += 1
    rig.step_until(lambda: len(pacs.reports) == 2)
    assert hung.stored == []
    release.set()
    rig.advance(0)
    hung.stop()
    assert uids(hung.stored) == uids(pacs.stored)


def test_a_replaced_report_that_has_not_left_never_does(rig, pacs):
    pacs.stop()
    rig.send(scan(left=10), then_s=1)
    rig.send(scan(left=25), then_s=1)
    pacs.start()
    rig.advance(600)
    (report,) = pacs.reports
    assert ("about 25 mm" in text_of(report), cited_by(report)) == (True, None)


def test_a_try_that_is_still_connecting_gives_way_to_a_newer_report(rig, pacs, release):
    connecting = threading.Event()
    pacs.greet = lambda event: connecting.set() or release.wait()
    rig.send(scan(left=10))
    rig.now += 1
    rig.step_until(connecting.is_set)
    rig.store(scan(left=25))
    rig.step_until(lambda: rig.status().studies == {"analysed": 1})
    rig.now += 1
    rig.node.step()
    release.set()
    rig.advance(0)
    assert "about 25 mm" in text_of(*pacs.reports)


def test_a_retry_that_wins_the_race_is_cited_by_the_newer_report(rig, pacs):
    pacs.stop()
    rig.send(scan(left=20, ConvolutionKernel="BONE")[:7], then_s=60)
    rig.send(scan(series=2)[:4])
    pacs.start()
    rig.advance(1)
    rig.advance(60)
    old, new = pacs.reports
    assert cited_by(new) == old.SOPInstanceUID
    assert "is withdrawn" in text_of(new)


def test_after_seven_days_the_failure_shows_and_can_be_resent(rig, pacs):
    pacs.stop()
    rig.send(scan(), then_s=1)
    rig.advance(7 * DAY_S - 10)
    assert (rig.status().deliveries, len(rig.images())) == ({"pacs": {"pending": 1}}, 8)
    rig.advance(10)
    pacs.start()
    rig.advance(3 * DAY_S)
    assert (pacs.stored, rig.images()) == ([], [])
    assert "given up: 1 (no answer: no association with 127.0.0.1" in rig.status().problems[0]
    assert resend(rig.settings, clock=rig.clock) == 1
    rig.advance(0)
    assert len(pacs.reports) == 1
    assert not any("given up" in problem for problem in rig.status().problems)
    assert [event["actor"][:5] for event in read_audit(rig.settings) if event["action"] == "resend"] == ["user "]
    rig.advance(3 * DAY_S)
    assert list(rig.data_dir.glob("studies/*")) == []


def test_a_delivery_to_a_removed_destination_shows_until_it_is_acknowledged(rig, pacs):
    pacs.stop()
    rig.send(scan(), then_s=1)
    rig.start(destinations=[])
    assert "no longer in the config" in rig.status().problems[0]
    assert acknowledge(rig.settings, clock=rig.clock) == 1
    assert rig.status().problems == ()


def test_one_study_can_be_resent_while_its_report_is_kept(rig, pacs):
    rig.send(scan(), then_s=1)
    assert resend(rig.settings, study_uid=f"{ROOT}.1", clock=rig.clock) == 1
    rig.advance(0)
    assert uids(pacs.reports) == uids(pacs.reports[:1]) * 2
    rig.advance(3 * DAY_S)
    with pytest.raises(MmgaError, match="no longer kept"):
        resend(rig.settings, study_uid=f"{ROOT}.1")
    with pytest.raises(MmgaError, match=r"'1\.2' has no report"):
        resend(rig.settings, study_uid="1.2")


def test_a_folder_that_cannot_be_written_is_tried_again(idle_rig, tmp_path):
    (out := tmp_path / "out").write_text("a file is in the way")
    rig = idle_rig.start(destinations=[{"kind": "folder", "path": out}])
    rig.send(scan(), then_s=1)
    out.unlink()
    rig.advance(1)
    assert [file.suffix for file in out.glob("*/*/*")] == [".dcm"]
