"""The node asks Orthanc for recent studies, and fetches those that it lacks."""

from datetime import date

import pytest

from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.erased_studies import note_erased
from mmga.scp.operations.status import read_audit
from support.backfill import dicomweb, dimse, run_archive
from support.node_toy import ROOT, scan
from support.peers import free_port

ON = {"reconcile": {"source": "archive"}}


@pytest.mark.parametrize("source", [dimse, dicomweb])
def test_it_fetches_what_never_came_or_came_in_part_and_repeats_nothing(filed_rig, pacs, tmp_path, source):
    rig = filed_rig

    def recent(number, **attributes):
        today = {"StudyDate": f"{date.fromtimestamp(rig.now):%Y%m%d}", "StudyTime": f"{3 * number:02}00"}
        return scan(number, left=20, **today | {"StudyDescription": "CT Lumbar Spine"} | attributes)

    reported, silent, erased, partial, missing = range(1, 6)
    others = recent(6, StudyDescription="CT Head") + recent(7, StudyDate="20190304")
    port = free_port()
    with run_archive(tmp_path / "orthanc", node_port=port) as orthanc:
        rig.destinations = [pacs.destination, source(orthanc)]
        rig.start(port=port, node={"silent": True}).send(recent(silent)[:4], then_s=61)
        rig.start(port=port, **ON).send(recent(reported), then_s=1)
        rig.send(recent(partial)[4:], then_s=61)
        with open_transaction(rig.settings, writing=True) as tx:
            note_erased(tx, f"{ROOT}.{erased}", None)
        orthanc.store([image for number in range(1, 6) for image in recent(number)] + others)
        for _ in range(5):
            rig.advance(301)
        status = rig.status()
    rig.advance(301)

    fetched = {
        event["study_uid"]: event["detail"] for event in read_audit(rig.settings) if event["action"] == "fetched"
    }
    assert fetched == {
        f"{ROOT}.{partial}": "from archive, as it came only in part",
        f"{ROOT}.{missing}": "from archive, as it never came",
    }
    numbers = sorted(int(report.StudyInstanceUID.rpartition(".")[2]) for report in pacs.reports)
    assert numbers == [reported, partial, partial, missing]
    assert (status.studies, status.reconcile.fetched) == ({"reported": 4}, 2)
    assert [(problem.kind, problem.count) for problem in status.problem_details] == [("fetched", 2)]
    assert "reconcile with archive is failing" in rig.status().problems[-1]
