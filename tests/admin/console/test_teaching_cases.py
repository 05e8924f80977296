"""Reads and signatures become teaching cases, on a real node with a toy analyser."""

import zipfile

import pytest

from mmga.admin.console.teaching.case_keeper import CaseKeeper
from mmga.admin.learn.cases import gather_cases
from mmga.scp.operations.erase import erase
from mmga.training.data.teaching_case import LesionMark, TeachingCase
from support.console import open_console
from support.erasure import TRACES, doomed_scan
from support.node import Rig
from support.node_placer import PlacingAnalyser
from support.node_toy import ROOT, scan

DAY_S = 86400


class Hospital:
    def __init__(self, rig, console):
        self.rig = rig
        self.console = console
        self.keeper = CaseKeeper(console.site)

    def read(self, side, agrees, *, reader="anna", number=1):
        client = self.console.person(reader, "radiologist")
        analysis_id = client.get(f"/api/studies/{number}").json()["analysis"]["id"]
        answer = client.put(
            f"/api/studies/{number}/sides/{side}/read", json={"analysis_id": analysis_id, "agrees": agrees}
        )
        assert answer.status_code == 204, answer.text

    def sign(self, **request):
        client = self.console.person("anna", "radiologist")
        seen = client.get("/api/studies/1").json()["signing"]
        request |= {"report_id": seen["report_id"], "revision": seen["revision"]}
        assert client.post("/api/studies/1/signature", json=request).status_code == 201
        self.rig.advance(0)
        self.rig.advance(60)

    def keep_cases(self, is_on):
        self.console.site.settings = self.rig.configure(learning={"keep_cases": is_on}, backfill={"reserve_mb": 0})

    def cases(self, *, disputed=0):
        """The side, the truth and the mark of each. No other file may be left."""
        self.keeper.step()
        sides, _ = gather_cases(self.rig.settings)
        assert len(self.files()) == len(sides) + disputed
        loaded = [(TeachingCase.load(side.path), side.lesion) for side in sides]
        return [(case.side, lesion, case.mark) for case, lesion in loaded]

    def files(self):
        return list(self.rig.data_dir.glob("studies/*/teaching/*"))


@pytest.fixture
def hospital(tmp_path):
    rig = Rig(tmp_path, []).start(PlacingAnalyser, timing={"keep_details_days": 100})
    with open_console(rig.settings, clock=rig.clock) as console:
        yield Hospital(rig, console)
    rig.close()


def test_a_case_is_kept_only_when_asked_for_and_follows_the_reads_after_the_images_are_gone(hospital):
    hospital.rig.send(scan(left=20), then_s=61)
    hospital.read("left", True)
    assert hospital.cases() == []

    hospital.keep_cases(True)
    assert hospital.cases() == [("left", True, LesionMark.OUTLINE)]
    hospital.read("right", False)
    assert hospital.cases() == [("left", True, LesionMark.OUTLINE), ("right", True, LesionMark.NONE)]

    hospital.rig.advance(40 * DAY_S)
    assert not hospital.rig.images()
    hospital.read("left", False)
    assert hospital.cases() == [("left", False, LesionMark.OUTLINE), ("right", True, LesionMark.NONE)]

    hospital.read("left", True, reader="ben")
    assert hospital.cases(disputed=1) == [("right", True, LesionMark.NONE)]
    hospital.read("left", None, reader="ben")
    assert hospital.cases() == [("left", False, LesionMark.OUTLINE), ("right", True, LesionMark.NONE)]

    hospital.keep_cases(False)
    hospital.read("right", None)
    assert hospital.cases() == [("left", False, LesionMark.OUTLINE)]

    hospital.rig.advance(101 * DAY_S)
    assert hospital.files() == []


def test_a_signature_gives_both_sides_and_settles_the_reads_before_it(hospital):
    hospital.keep_cases(True)
    images = scan(left=20)
    hospital.rig.send(images, then_s=61)
    hospital.read("left", True, reader="ben")
    hospital.rig.advance(1)
    hospital.sign(actions={"left": "dismiss"})
    assert hospital.cases() == [("left", False, LesionMark.NONE), ("right", False, LesionMark.NONE)]

    point = {"series_uid": images[5].SeriesInstanceUID, "sop_instance_uid": images[5].SOPInstanceUID, "x": 3, "y": 6}
    marked = hospital.console.person("anna", "radiologist").put("/api/studies/1/sides/right/point", json=point).json()
    hospital.rig.advance(1)
    hospital.sign(actions={"right": "add"}, point_ids={"right": marked["id"]}, plans={"right": {}})
    assert hospital.cases() == [("left", False, LesionMark.NONE), ("right", True, LesionMark.POINT)]


def test_a_case_names_nobody_and_goes_with_its_patient(hospital):
    hospital.keep_cases(True)
    hospital.rig.send(doomed_scan(left=20), then_s=61)
    hospital.rig.send(scan(2, left=20, PatientID=""), then_s=61)
    hospital.read("left", True)
    hospital.read("left", True, number=2)
    assert hospital.cases() == [("left", True, LesionMark.OUTLINE)]
    [path] = hospital.files()
    with zipfile.ZipFile(path) as archive:
        content = b"".join(map(archive.read, archive.namelist())).replace(b"\0", b"").lower()
    assert not [trace for trace in (*TRACES, ROOT.encode()) if trace in content]

    erase(hospital.rig.settings, "GONE-77")
    assert hospital.files() == []
    assert hospital.cases() == []


def test_a_correction_to_another_patient_takes_the_case_away(hospital):
    hospital.keep_cases(True)
    hospital.rig.send(scan(left=20), then_s=61)
    hospital.read("left", True)
    assert hospital.cases()
    hospital.rig.send(scan(left=20, PatientID="SECRET-OTHER", PatientName="Secret^Other"), then_s=61)
    assert hospital.cases() == []
