import csv
import html
import io
import re
import zipfile
from datetime import date

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from pydicom import dcmread
from sqlalchemy import update

from mmga.admin.console.studies import exports, listing
from mmga.admin.truth.table import read_truth
from mmga.common.errors import MmgaError
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.tables import ReportRow, StudyRow
from mmga.sr_writer.canvas import YELLOW
from support.console import fill, open_console
from support.node import Rig
from support.node_hl7 import Ris
from support.node_toy import scan

PAGES = ("/", "/operating-point", "/health", "/access", "/account", "/reference", "/mode", "/login", "/welcome")


def walk(client, **search):
    studies = []
    after = {}
    while after.get("after", True):
        page = client.get("/api/studies", params=search | after).json()
        studies = studies + page["studies"]
        after = {"after": page["next"]}
    return studies


def table(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


def test_pages_load_empty_and_full_with_nothing_inline_or_remote(console):
    client = console.person()
    assert "No study has arrived yet" in client.get("/").text
    for count, more in ((0, ()), (60, ("/studies/1", "/?q=&verdict=&since=&until=", "/operating-point?point=0.1"))):
        fill(console.site, count)
        for path in (*PAGES, *more):
            page = client.get(path)
            assert page.status_code == 200, path
            assert "`" not in page.text, path
            assert not re.search(r"https?://|<script>|<style| style=| on\w+=", page.text), path
    assert "/api/studies" in client.get("/api/openapi.json").json()["paths"]
    paths = ("/studies/99", f"/studies/{2**64}", "/?after=x", "/?since=soon", "/operating-point?point=D", "/?q=%00")
    assert [client.get(path).status_code for path in paths] == [404, 422, 422, 422, 422, 200]


@pytest.mark.parametrize("few", [0, 2000])
def test_searches_and_pages_find_each_study_once_by_either_plan(console, monkeypatch, time, few):
    monkeypatch.setattr(listing, "_FEW", few)
    monkeypatch.setattr(exports, "_PAGE", 40)
    fill(console.site, 30, apart_s=0)
    fill(console.site, 60, apart_s=7200)
    with console.site.writing.begin() as tx:
        tx.execute(update(StudyRow).where(StudyRow.id % 3 == 0).values(backfill=True))
    client = console.program("reader")
    every = walk(client, limit=1000)
    keys = [(study["verdict"] == "flagged", study["arrived_at"], study["id"]) for study in every]
    assert (len(every), keys) == (90, sorted(keys, reverse=True))
    family, given = every[0]["patient_name"].split("^")
    day = date.fromtimestamp(time.now - 2 * 86400)
    for search, holds in [
        ({}, lambda study: True),
        ({"q": " a000004"}, lambda study: 40 <= study["id"] < 50),
        ({"q": "P7"}, lambda study: study["patient_id"].startswith("P7")),
        ({"q": "2.25.5"}, lambda study: study["id"] == 5),
        ({"q": family.upper()}, lambda study: study["patient_name"].startswith(family)),
        ({"q": f"{given} {family}"}, lambda study: study["patient_name"].startswith(f"{family}^{given}")),
        ({"verdict": "not_assessed", "q": "A"}, lambda study: study["verdict"] == "not_assessed"),
        ({"origin": "live"}, lambda study: study["id"] % 3),
        ({"origin": "backfill", "q": "A"}, lambda study: study["backfill"]),
        ({"since": day, "until": day}, lambda study: study["study_date"] == f"{day:%Y%m%d}"),
    ]:
        assert walk(client, limit=17, **search) == [*filter(holds, every)] != [], search
    assert walk(client, q="%") == []
    newest = sorted(every, key=lambda it: (-it["arrived_at"], -it["id"]))
    assert walk(client, order="newest", limit=17) == newest
    assert walk(client, order="newest", origin="live", limit=17) == [it for it in newest if not it["backfill"]]
    assert [int(row["id"]) for row in table(client.get("/api/studies.csv"))] == [study["id"] for study in every]


def test_a_study_from_arrival_to_purge(live):
    console, rig, pacs = live
    name = '+HYPERLINK("x")<script>alert(1)</script>;+1'
    rig.send(scan(left=20, PatientName=name, AccessionNumber="@A1", SeriesDescription="<b>"), then_s=1)
    client = console.person()
    images = "/api/studies/1/sides/left/images"

    for path in ("/", "/studies/1"):
        text = client.get(path).text
        assert ("&lt;script&gt;" in text, "<script>" in text, "<b>" in text) == (True, False, False)
    assert all(words in text for words in ("20 \xd7 9 mm", "8 HU", "Used.", "delivered", "forest 0.750"))
    (row,) = table(client.get("/api/studies.csv"))
    assert (row["patient_name"], row["accession"]) == ("'" + name.replace(";", ";'"), "'@A1")
    left = client.get("/api/studies/1").json()["sides"]["left"]
    assert (left["images"], left["key_image"]) == (2, 1)

    def is_boxed(path):
        return (np.array(Image.open(io.BytesIO(client.get(path).content))) == YELLOW).all(axis=2).any()

    assert [is_boxed(f"{images}/{end}") for end in ("1", "1?boxes=false", "0")] == [True, False, False]
    assert client.get(f"{images}/2").status_code == 404
    archive = zipfile.ZipFile(io.BytesIO(client.get("/api/studies/1/reports/1/objects.zip").content))
    assert [dcmread(archive.open(file)).SOPInstanceUID for file in archive.namelist()] == [
        it.SOPInstanceUID for it in pacs.stored
    ]
    assert client.get(f"/api/studies/1/reports/1/objects/{archive.namelist()[0]}").content[128:132] == b"DICM"
    assert client.get("/api/studies/1/reports/1/objects/ledger.sqlite").status_code == 404

    assert [client.post(f"/studies/1/{what}").status_code for what in ("resend", "reanalyze")] == [303, 303]
    assert "Waiting for its analysis" in client.get("/studies/1").text
    rig.advance(1)
    assert len(pacs.reports) == 2
    mine = [action for actor, action, _ in console.events() if actor == "console ada"]
    assert mine[1:] == ["studies listed", "viewed", "studies exported", *["downloaded"] * 2, "resend", "analyse again"]
    assert "HYPERLINK" not in str(console.events())

    rig.advance(4 * 86400)
    client = console.person()
    assert "The images were deleted" in client.get("/studies/1").text
    assert [client.get(path).status_code for path in (f"{images}/1", "/api/studies/1/reports/1/objects.zip")] == [
        410
    ] * 2
    assert "no longer kept" in client.post("/studies/1/reanalyze").text


def test_a_read_is_of_the_verdict_that_was_seen(live):
    console, rig, _ = live
    rig.send(scan(left=20), then_s=1)
    admin = console.program()
    reader = console.person("rob", "reader")
    admin.put("/api/operating-point", json={"point": 0.95})
    admin.post("/api/studies/1/reanalyze")
    rig.advance(1)

    assert reader.post("/studies/1/sides/left/read", data={"analysis_id": 1, "answer": "agree"}).status_code == 303

    (study,) = walk(reader)
    assert (study["verdict"], study["read"]) == ("not_flagged", "verdict_changed")
    mine = r'You, [^<]*there is a lesion, when it was flagged. <button[^>]*value="withdraw"'
    assert re.search(mine, reader.get("/studies/1").text)
    (label,) = table(reader.get("/api/labels.csv"))
    assert [label[key] for key in ("side", "side_label", "verdict", "x0")] == ["left", "abnormal", "flagged", "4.0"]
    assert reader.put("/api/studies/1/sides/left/read", json={"analysis_id": 9, "agrees": True}).status_code == 409
    reader.put("/api/studies/1/sides/left/read", json={"analysis_id": 2, "agrees": None})
    assert table(reader.get("/api/labels.csv")) == []


def test_labels_of_sides_cannot_pass_for_the_truth_of_studies(console, tmp_path):
    fill(console.site, 1)
    client = console.person()
    client.put("/api/studies/1/sides/left/read", json={"analysis_id": 1, "agrees": True})
    (tmp_path / "labels.csv").write_bytes(client.get("/api/labels.csv").content)
    with pytest.raises(MmgaError, match="truth"):
        read_truth(tmp_path / "labels.csv")


def test_backfill_is_marked_and_crowds_out_no_live_study(console):
    fill(console.site, 230)
    with console.site.writing.begin() as tx:
        tx.execute(update(StudyRow).where(StudyRow.id.between(11, 120)).values(backfill=True))
        tx.execute(update(StudyRow).where(StudyRow.id > 120).values(verdict="skipped", flagged=False))
    client = console.person()

    assert client.get("/api/operating-point/preview").json()["recent"] == 10
    assert sorted(it["id"] for it in walk(client, origin="backfill")) == [*range(11, 121)]
    assert {row["backfill"] for row in table(client.get("/api/studies.csv?origin=live"))} == {"False"}
    live, old = (client.get(f"/studies/{number}").text for number in (10, 11))
    assert [words in live for words in ("keep_images_days", "An old study")] == [True, False]
    assert [words in old for words in ("keep_images_days", "An old study")] == [False, True]


def test_health_links_to_the_studies_that_reconcile_had_to_fetch(console):
    fill(console.site, 3)
    with open_transaction(console.site.settings, writing=True) as tx:
        tx.record("fetched", tx.get(StudyRow, 2), "from pacs, as it never came", alert=True)
    client = console.person()
    link = re.search(r'href="([^"]+)">Show the fetched studies', client.get("/health").text)[1]
    assert re.findall(r'href="/studies/(\d+)"', client.get(html.unescape(link)).text) == ["2"]


def test_the_viewer_says_why_it_does_not_open_a_reformat(tmp_path):
    images = scan(ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    for index, image in enumerate(images):
        image.ImagePositionPatient = [3 * index, 0, 0]
    rig = Rig(tmp_path, []).start()
    try:
        rig.send(images, then_s=1)
        with open_console(rig.settings, clock=rig.clock) as console:
            client = console.person()
            assert client.get("/studies/1").status_code == 200
            assert "View a reformat in your PACS" in client.get("/api/studies/1/sides/left/stack").json()["detail"]
    finally:
        rig.close()


def test_a_corrected_study_shows_no_image_and_says_whether_its_flag_still_stands(tmp_path):
    ris = Ris()
    rig = Rig(tmp_path, [ris.destination]).start()
    try:
        rig.send(scan(left=20), then_s=1)
        ris.answer = lambda message: message.create_ack("AE")
        rig.send(scan(left=20, PatientID="OTHER", AccessionNumber="A2"), then_s=1)
        with open_console(rig.settings, clock=rig.clock) as console:
            client = console.person()
            page = client.get("/studies/1").text
            assert all(words in page for words in ("its retraction", "may still stand there"))
            assert [client.get(f"/api/studies/{n}/sides/left/images/0").status_code for n in (1, 2)] == [410, 200]
            assert [client.get(f"/api/studies/{n}/sides/left/stack").status_code for n in (1, 2)] == [410, 200]
            ris.answer = lambda message: message.create_ack()
            rig.advance(600)
            page = client.get("/studies/1").text
            assert "was taken back" in page
    finally:
        rig.close()
        ris.stop()


def test_the_preview_names_the_studies_that_would_change_and_clears_no_unseen_gland(console):
    fill(console.site, 120)
    client = console.program()

    def preview(point):
        return client.get("/api/operating-point/preview", params={"point": point}).json()

    recent = walk(client, order="newest")[:100]
    assert (preview(0.3)["shifts"], preview(0.3)["recent"]) == ([], 100)
    high = preview(0.99)
    assert [shift["id"] for shift in high["shifts"]] == [it["id"] for it in recent if it["verdict"] == "flagged"]
    for shift in high["shifts"]:
        sides = client.get(f"/api/studies/{shift['id']}").json()["sides"].values()
        assert shift["would_be"] == ("not_flagged" if all(side["seen_whole"] for side in sides) else "not_assessed")
    assert {shift["would_be"] for shift in high["shifts"]} == {"not_flagged", "not_assessed"}
    assert preview(0.01)["flagged_then"] > high["flagged_now"] > high["flagged_then"] == 0
    assert f"would be flagged \xb7 as judged, {high['flagged_now']}" in client.get("/operating-point").text
    assert client.put("/api/operating-point", json={"point": "b"}).json()["set_by"] == "token admin"
    assert [client.post("/api/operating-point/undo").status_code for _ in range(2)] == [200, 409]


def test_health_shows_drift_tries_destinations_and_tells_monitors_of_no_patient(live):
    console, rig, pacs = live
    rig.send(scan(1, left=20, StationName="CT9"), then_s=1)
    rig.advance(7 * 86400)
    rig.send(scan(2, StationName="CT9")[:5], then_s=60)
    client = console.person()
    monitor = console.client()

    (scanner,) = client.get("/api/health").json()["scanners"]
    weeks = [(week["studies"], week["flagged"], week["not_assessed"]) for week in scanner["weeks"]]
    assert (scanner["name"], weeks[-3:]) == ("CT9", [(0, 0, 0), (1, 1, 0), (1, 0, 1)])
    assert ">works<" in client.post("/health", data={"destination": "pacs"}).text
    pacs.stop()
    assert client.post("/api/destinations/pacs/test").json()["ok"] is False
    rig.send(scan(3), then_s=1)
    rig.advance(8 * 86400)
    client = console.person()
    assert "Resend what was given up" in client.get("/health").text
    assert [client.post(f"/health/{what}").status_code for what in ("resend", "acknowledge")] == [303, 303]
    assert "is silent" in str(console.events()[-1])
    with console.site.writing.begin() as tx:
        tx.record("trouble", None, "<i> `mmga resend`", alert=True)
    assert "&lt;i&gt; <code>mmga resend</code>" in client.get("/health").text
    assert "Of 2 studies, 50% flagged and 50% not assessed" in client.get("/health").text
    text = monitor.get("/metrics").text
    gauges = {
        (it.name, *it.labels.values()): it.value for each in text_string_to_metric_families(text) for it in each.samples
    }
    assert (gauges["mmga_up",], gauges["mmga_studies", "reported"], gauges["mmga_problems",]) == (1, 3, 1)
    assert not re.search(r"(?i)secret|1\.2\.826|CT9", text)
    assert monitor.get("/healthz").status_code == 200
    rig.close()
    assert monitor.get("/healthz").status_code == 503


def test_objects_of_one_kind_have_links_that_can_be_told_apart(console):
    fill(console.site, 1)
    kinds = {"a": "sr", "b": "seg", "c": "seg"}
    with console.site.writing.begin() as tx:
        tx.execute(update(ReportRow).values(folder="report", files=list(kinds), kinds=kinds))
    links = re.findall(r'/objects/\w">(.*?)<', console.person().get("/studies/1").text)
    assert links == ["Report (SR)", "Segmentation 1", "Segmentation 2"]
