"""The routing rule in ``deploy/``, in a real Orthanc."""

import json
from contextlib import contextmanager
from itertools import count

from support.node_peers import association, store, text_of
from support.node_toy import scan
from support.peers import LOOPBACK, free_port, run_orthanc, wait_until
from support.shared import CHECKOUT

SPINE = {"StudyDescription": "CT Lumbar spine"}
CHEST_STUDIES = count(100)


@contextmanager
def routing(folder, node_port, **settings):
    pauses = folder.with_name("short-pauses.lua")
    pauses.write_text("MMGA_RETRY_S = 1 MMGA_REFUSED_RETRY_S = 1")
    rule = [str(CHECKOUT / "deploy/route-to-mmga.lua"), str(pauses)]
    known = {"mmga": ["MMGA", LOOPBACK, node_port]}
    with run_orthanc(folder, LuaScripts=rule, DicomModalities=known, SaveJobs=False, **settings) as orthanc:
        yield orthanc


def other_traffic_until(orthanc, condition):
    """This Orthanc has no heartbeat, so the rule acts when any image comes."""
    wait_until(lambda: condition() or orthanc.store(scan(next(CHEST_STUDIES), StudyDescription="Chest")[:1]))


def unsent(folder):
    path = folder / "mmga-unsent.txt"
    return path.read_text().split() if path.exists() else []


def logged(folder, text):
    return (folder / "server.log").read_text().count(text)


def test_spine_ct_goes_through_orthanc_and_back(idle_rig, tmp_path):
    port = free_port()
    pacs = {"ae_title": "PACS", "host": LOOPBACK, "port": port}
    rig = idle_rig.start(destinations=[pacs], senders=[{"ae_title": "PACS", "host": "*"}])
    with routing(tmp_path / "orthanc", rig.node.port, port=port) as orthanc:
        with association(port, called="PACS") as assoc:
            store(assoc, scan(2, StudyDescription="Chest")[:1] + scan(left=20, **SPINE))
        wait_until(lambda: len(rig.images()) == 8)
        rig.step_until(lambda: rig.advance(60) or orthanc.count() == 11)
        (report,) = [result for result in orthanc.datasets() if result.Modality == "SR"]
    assert (report.PatientID, "Possible left" in text_of(report)) == ("SECRET-1", True)
    assert rig.status().studies == {"reported": 1}


def test_what_comes_while_the_node_is_down_survives_a_killed_orthanc_and_is_sent_later(idle_rig, pacs, tmp_path):
    folder = tmp_path / "orthanc"
    port = free_port()
    with routing(folder, port) as orthanc:
        orthanc.store(scan(1, left=20, **SPINE) + scan(2, **SPINE))
        wait_until(lambda: len(unsent(folder)) == 16 and logged(folder, "mmga: no answer"))
    with routing(folder, port) as orthanc:
        wait_until(lambda: logged(folder, "mmga: no answer"))
        rig = idle_rig.start(node={"port": port})
        other_traffic_until(orthanc, lambda: not unsent(folder))
    rig.advance(0)
    rig.advance(60)
    assert sorted("Possible left" in text_of(report) for report in pacs.reports) == [False, True]


def test_a_refused_or_deleted_image_keeps_back_no_other_and_the_refused_one_is_kept(idle_rig, tmp_path):
    folder = tmp_path / "orthanc"
    port = free_port()
    with routing(folder, port) as orthanc:
        orthanc.store(scan(2, matrix=800, **SPINE)[:1] + scan(3, **SPINE)[:1] + scan(1, **SPINE))
        wait_until(lambda: len(unsent(folder)) == 10 and logged(folder, "mmga: no answer"))
        too_large, deleted = unsent(folder)[:2]
        orthanc.fetch("/tools/bulk-delete", json.dumps({"Resources": [deleted]}))
        rig = idle_rig.start(node={"port": port}, limits={"instance_mb": 1})
        other_traffic_until(orthanc, lambda: unsent(folder) == [too_large] and logged(folder, "was not taken"))
        rig.advance(0)
        assert len(rig.images()) == 8
        rig.start(node={"port": port})
        other_traffic_until(orthanc, lambda: not unsent(folder))
    assert len(rig.images()) == 9
