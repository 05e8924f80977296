"""Storage commitment: from Orthanc on a new association, and from a PACS that answers on the same one."""

import threading

import pytest
from pydicom import Dataset
from pydicom.uid import ComprehensiveSRStorage, SecondaryCaptureImageStorage
from pynetdicom import evt

from mmga.scp.net.dimse import COMMITMENT
from mmga.scp.net.storage_commitment import INSTANCE
from mmga.scp.operations.check import check_destination
from mmga.scp.operations.status import read_audit
from mmga.scp.send import store_scu
from support.node_peers import RESULT_CLASSES, association
from support.node_toy import scan
from support.peers import LOOPBACK, free_port, run_orthanc

ASKING = {"storage_commitment": True}


def result(request, *, failed=0):
    answer, items = Dataset(), list(request.ReferencedSOPSequence)
    answer.TransactionUID, answer.ReferencedSOPSequence = request.TransactionUID, items[failed:]
    for item in items[:failed]:
        item.FailureReason = 0x0112
    answer.FailedSOPSequence = items[:failed]
    return answer


def take_requests(pacs, classes=RESULT_CLASSES):
    requests = []
    pacs.start(classes=[*classes, COMMITMENT])
    pacs.server.bind(evt.EVT_N_ACTION, lambda event: (requests.append(event.action_information) or 0, None))
    return requests


def test_orthanc_commits_on_a_new_association(idle_rig, tmp_path):
    port = free_port()
    pacs = {"ae_title": "PACS", "host": LOOPBACK, "port": port} | ASKING
    rig = idle_rig.start(destinations=[pacs])
    with run_orthanc(tmp_path / "o", port=port, DicomModalities={"mmga": ["MMGA", LOOPBACK, rig.node.port]}):
        assert check_destination(rig.settings.effective_destinations[0], rig.settings).detail.endswith(
            "offers storage commitment"
        )
        rig.send(scan(left=20), then_s=1)
        rig.step_until(lambda: rig.status().deliveries == {"pacs": {"delivered": 1}})
    assert [*read_audit(rig.settings)][-1]["detail"] == "report 1 to pacs: 2 of 2 objects, committed"


def test_the_answer_may_come_on_the_same_association_and_name_the_plain_sr(idle_rig, pacs, monkeypatch):
    monkeypatch.setattr(store_scu, "LINGER_S", 60)
    requests = take_requests(pacs, [ComprehensiveSRStorage, SecondaryCaptureImageStorage])

    def answer(event):
        if requests and type(event.pdu).__name__ == "P_DATA_TF":
            report = (result(requests.pop()), 1, COMMITMENT, INSTANCE)
            asked.extend(item.ReferencedSOPInstanceUID for item in report[0].ReferencedSOPSequence)
            threading.Thread(target=event.assoc.send_n_event_report, args=report, daemon=True).start()

    asked = []
    pacs.server.bind(evt.EVT_PDU_SENT, answer)
    rig = idle_rig.start(destinations=[pacs.destination | ASKING])
    rig.send(scan(left=20), then_s=1)
    assert rig.status().deliveries == {"pacs": {"delivered": 1}}
    assert asked == [each.SOPInstanceUID for each in pacs.stored]


def test_silence_a_restart_and_a_failure_lose_nothing(idle_rig, pacs, monkeypatch):
    def tell(answer):
        with association(rig.node.port, classes=[COMMITMENT]) as assoc:
            assert assoc.send_n_event_report(answer, 1, COMMITMENT, INSTANCE)[0].Status == 0
        rig.advance(0)
        return rig.status().deliveries["pacs"]

    monkeypatch.setattr(store_scu, "LINGER_S", 0)
    requests, tables = take_requests(pacs), {"destinations": [pacs.destination | ASKING]}
    rig = idle_rig.start(**tables)
    rig.send(scan(left=20), then_s=1)
    rig.start(**tables).advance(3600)
    assert (len(pacs.stored), len({each.TransactionUID for each in requests})) == (2, 2)
    assert "has not answered storage commitment" in rig.status().problems[0]
    (stranger := result(requests[1])).TransactionUID = "1.2.3"
    assert tell(stranger) == tell(result(requests[1], failed=1)) == {"pending": 1}
    assert "committed to 1 of 2 objects, reason 0x0112" in rig.status().problems[0]
    rig.advance(1)
    assert [each.Modality for each in pacs.stored] == ["SR", "OT", "SR"]
    assert tell(result(requests[0])) == {"delivered": 1}


def test_a_new_report_leaves_before_commitment_is_asked_again(idle_rig, pacs, monkeypatch):
    monkeypatch.setattr(store_scu, "LINGER_S", 0)
    requests, rig = take_requests(pacs), idle_rig.start(destinations=[pacs.destination | ASKING])
    rig.send(scan(1), then_s=1)
    rig.send(scan(2), then_s=0)
    rig.advance(3600)
    first, second = (report.SOPInstanceUID for report in pacs.reports)
    assert [each.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for each in requests] == [first, second, first]


@pytest.mark.parametrize("offered", [False, True])
def test_a_pacs_that_will_not_commit_has_not_been_delivered_to(idle_rig, pacs, offered):
    if offered:
        take_requests(pacs)
        pacs.server.bind(evt.EVT_N_ACTION, lambda event: (0x0213, None))
    rig = idle_rig.start(destinations=[pacs.destination | ASKING])
    rig.send(scan(), then_s=1)
    rig.advance(3600)
    assert ("status 0x0213" if offered else "refuses Storage Commitment") in rig.status().problems[0]
    assert len(pacs.stored) == 1
