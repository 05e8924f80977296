"""Orthanc and a RIS go down and come back."""

import os
import signal

from support.node_toy import scan
from support.peers import LOOPBACK, dicomweb_plugin, is_listening, program, run_orthanc, serving, wait_until


def test_an_outage_shows_at_once_for_each_kind_of_destination_and_loses_nothing(idle_rig, ris, tmp_path):
    folder = tmp_path / "orthanc"
    port = idle_rig.start().node.port
    with run_orthanc(folder, DicomModalities={"mmga": ["MMGA", LOOPBACK, port]}, **dicomweb_plugin()) as orthanc:
        ports = [orthanc.port, orthanc.http_port]
        pacs = {"ae_title": "PACS", "host": LOOPBACK, "port": orthanc.port, "storage_commitment": True}
        web = {"kind": "dicomweb", "url": f"http://{LOOPBACK}:{orthanc.http_port}/dicom-web"}
        rig = idle_rig.start(node={"port": port}, destinations=[pacs, web, ris.destination])
        names = ("dicomweb", "pacs", "ris")
        rig.send(scan(1), then_s=1)
        rig.step_until(lambda: rig.status().deliveries == {name: {"delivered": 1} for name in names})
        assert rig.status().problems == ()

        os.kill(orthanc.pid, signal.SIGKILL)
        wait_until(lambda: not any(map(is_listening, ports)))
        ris.answer = lambda message: None
        rig.send(scan(2, left=20), then_s=1)
        failing = [(each.destination, each.cause, each.next_try_at) for each in rig.status().problem_details]
        assert failing == [(name, "no answer", rig.now + 1) for name in names]
        rig.advance(3600)
        assert len(rig.status().problems) == 3

        ris.answer = lambda message: message.create_ack()
        with serving([program("Orthanc", package="orthanc"), folder / "orthanc.json"], folder=folder, ports=ports):
            rig.advance(2)
            rig.step_until(lambda: rig.status().deliveries == {name: {"delivered": 2} for name in names})
            reports = [result.PatientID for result in orthanc.datasets() if result.Modality == "SR"]
    assert (sorted(reports), rig.status().problems) == (["SECRET-1", "SECRET-2"], ())
    assert len({str(message["MSH.10"]) for message in ris.messages}) == 2
