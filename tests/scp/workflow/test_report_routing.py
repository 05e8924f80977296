"""Each destination's own objects, verdicts and corrections, and silent mode."""

import pytest
from pydicom import dcmread
from pydicom.uid import ComprehensiveSRStorage, SecondaryCaptureImageStorage

from mmga.common.errors import MmgaError
from mmga.scp.operations.actions import resend
from mmga.scp.operations.check import check
from support.node_peers import cited_by, text_of
from support.node_toy import ROOT, scan
from support.peers import LOOPBACK, dcmtk, free_port, serving

SILENT = {"silent": True}
PROFILE = f"""
[[TransferSyntaxes]]
[Plain]
TransferSyntax1 = LittleEndianImplicit
[[PresentationContexts]]
[Classes]
PresentationContext1 = {ComprehensiveSRStorage}\\Plain
PresentationContext2 = {SecondaryCaptureImageStorage}\\Plain
[[Profiles]]
[Old]
PresentationContexts = Classes
"""


def saved(folder):
    return [dcmread(path) for path in sorted(folder.glob("*/*/*.dcm"))]


def test_each_destination_gets_its_own_objects(idle_rig, pacs, tmp_path):
    folders = {"more": ["sr", "gsps", "kos"], "images": "sc"}
    tables = [{"kind": "folder", "name": key, "path": tmp_path / key, "objects": it} for key, it in folders.items()]
    rig = idle_rig.start(destinations=[pacs.destination, *tables])
    rig.send(scan(left=20), then_s=1)
    got = [
        {each.Modality for each in objects} for objects in (pacs.stored, *(saved(tmp_path / key) for key in folders))
    ]
    assert got == [{"SR", "OT"}, {"SR", "PR", "KO"}, {"OT"}]


def test_a_destination_for_flags_hears_only_of_reports_that_it_was_sent(idle_rig, pacs, tmp_path):
    everything = {"kind": "folder", "path": tmp_path / "all"}
    rig = idle_rig.start(destinations=[everything, pacs.destination | {"verdicts": ["flagged"]}])
    rig.send(scan(), then_s=1)
    assert (pacs.stored, resend(rig.settings, study_uid=f"{ROOT}.1", clock=rig.clock)) == ([], 1)
    rig.send(scan(left=20), then_s=1)
    assert (len(pacs.stored), cited_by(*pacs.reports), "replaces" in text_of(*pacs.reports)) == (2, None, False)
    rig.send(scan(), then_s=1)
    flag, withdrawal = pacs.reports
    assert (cited_by(withdrawal), "is withdrawn" in text_of(withdrawal)) == (flag.SOPInstanceUID, True)
    reports = [each for each in saved(tmp_path / "all") if each.Modality == "SR"]
    assert [cited_by(each) for each in reports] == [None, *(each.SOPInstanceUID for each in reports[:2])]


def test_a_renamed_destination_still_gets_the_withdrawal(rig, pacs):
    rig.send(scan(left=20), then_s=1)
    rig.start(destinations=[pacs.destination | {"name": "new", "verdicts": "flagged"}]).send(scan(), then_s=1)
    assert "is withdrawn" in text_of(pacs.reports[-1])


def test_a_dcmtk_that_refuses_3d_sr_gets_comprehensive_sr(idle_rig, tmp_path):
    (profile := tmp_path / "storescp.cfg").write_text(PROFILE)
    (out := tmp_path / "out").mkdir()
    port = free_port()
    rig = idle_rig.start(destinations=[{"ae_title": "PACS", "host": LOOPBACK, "port": port}])
    with serving([dcmtk("storescp"), "-xf", profile, "Old", "-od", out, str(port)], folder=tmp_path, ports=[port]):
        rig.send(scan(left=20), then_s=1)
        rig.send(scan(), then_s=1)
    reports = sorted(map(dcmread, out.glob("SR*")), key=lambda report: report.SeriesNumber)
    assert [each.SOPClassUID for each in reports] == [ComprehensiveSRStorage] * 2
    assert cited_by(reports[1]) == reports[0].SOPInstanceUID


def test_silent_mode_sends_nothing_and_leaves_no_backlog(idle_rig, pacs, caplog):
    rig = idle_rig.start(node=SILENT)
    rig.send(scan(1, left=20) + scan(2), then_s=1)
    assert (rig.status().studies, rig.status().silent, "silent mode" in caplog.text) == ({"reported": 2}, True, True)
    assert "silent mode is on" in [*check(rig.settings)][-1].detail
    for settings in (rig.settings, rig.configure()):  # The running node is silent, whatever the file has come to say.
        with pytest.raises(MmgaError, match="silent mode is on"):
            resend(settings, study_id=1)
    rig.start().advance(3600)
    assert (resend(rig.settings, clock=rig.clock), pacs.stored, rig.status().silent) == (0, [], False)
    resend(rig.settings, study_id=1, clock=rig.clock)
    rig.advance(0)
    assert "Possible left" in text_of(*pacs.reports)


def test_what_silent_mode_holds_back_from_a_live_site_is_shown(rig, pacs):
    rig.send(scan(left=20), then_s=1)
    pacs.stop()
    rig.send(scan(2), then_s=1)
    pacs.start()
    rig.start(node=SILENT).send(scan(), then_s=60)
    rig.start().advance(600)
    given_up, withheld = rig.status().problems
    assert (len(pacs.reports), "silent mode was turned on" in given_up, "resend" in withheld) == (1, True, True)
    resend(rig.settings, study_id=1, clock=rig.clock)
    rig.advance(0)
    assert "is withdrawn" in text_of(pacs.reports[-1])
