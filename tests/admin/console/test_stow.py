import tracemalloc
from io import BytesIO

from pydicom.uid import DeflatedExplicitVRLittleEndian

from mmga.admin.console.studies import stow
from mmga.conf.settings import Settings
from support.console import open_console
from support.node_peers import text_of
from support.node_toy import ROOT, scan

TYPE = {"content-type": 'multipart/related; type="application/dicom"; boundary="b"'}
FAILED = "00081198"
STORED = "00081199"
OTHER = "0008119A"


def body(images, *more):
    files = [BytesIO() for _ in images]
    for image, file in zip(images, files, strict=True):
        image.save_as(file, enforce_file_format=True)
    parts = [*(file.getvalue() for file in files), *more]
    return b"".join(b"--b\r\nContent-Type: application/dicom\r\n\r\n%b\r\n" % part for part in parts) + b"--b--"


def test_a_study_comes_in_by_stow_and_what_is_wrong_is_named(live):
    console, rig, pacs = live
    sender = console.program("sender", "CLOUD")

    def post(content, path="", headers=TYPE):
        answer = sender.post(f"/dicom-web/studies{path}", content=content, headers=headers)
        found = answer.json() if answer.status_code in (200, 202, 409) else {}
        return answer.status_code, {tag: len(element["Value"]) for tag, element in found.items()}

    assert post(body(scan(left=20))) == (200, {STORED: 8})
    rig.advance(0)
    rig.advance(1)
    assert "Possible left" in text_of(*pacs.reports)
    assert console.program().get("/api/studies/1").json()["study"]["sender"] == "CLOUD"

    assert post(body(scan(2)[:1] + scan(3)[:1]), f"/{ROOT}.2") == (202, {STORED: 1, FAILED: 1})
    assert post(body([], b"no DICOM")) == (409, {OTHER: 1})
    assert post(b"{}", headers={"content-type": "application/json"})[0] == 415
    assert [post(content)[0] for content in (b"", b"text", body(scan(4)[:3])[:-100])] == [400] * 3
    rig.advance(0)
    assert len(rig.images()) == 8 + 1 + 2


def test_a_request_is_bounded_and_a_damaged_one_is_not_taken_for_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(stow, "_MOST_PARTS", 3)
    large = scan(2)[0]
    data = tmp_path / "data"
    large.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    large.PixelData = bytes(40 << 20)
    deflated = body([large])
    with open_console(Settings(node={"data_dir": data}, limits={"min_free_mb": 1})) as console:
        sender = console.program("sender")

        def post(content):
            return sender.post(f"/dicom-web/studies/{ROOT}.1", content=content, headers=TYPE).status_code

        assert [post(body(scan()[:3], b"one more")), post(body(scan()[:2], b"no DICOM"))] == [413, 202]
        assert (len([*data.glob("handed/*/*.dcm")]), [*data.glob("handed/*/complete")]) == (5, [])
        tracemalloc.start()
        try:
            assert post(deflated) == 409
            assert tracemalloc.get_traced_memory()[1] < 30 << 20
        finally:
            tracemalloc.stop()
