from io import BytesIO

from support.node_peers import text_of
from support.node_toy import ROOT, scan

TYPE = {"content-type": 'multipart/related; type="application/dicom"; boundary="b"'}
FAILED, STORED, OTHER = "00081198", "00081199", "0008119A"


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
