"""The queue, signatures and follow-ups through the API, on a real node with the toy analyser."""

import csv
from datetime import date, timedelta

import pytest
from sqlalchemy import update

from mmga.scp.ledger.scores import list_studies, scored_studies
from mmga.scp.ledger.signing_tables import FollowUpRow, SignatureRow
from mmga.scp.ledger.study_scores import current_scores
from mmga.scp.ledger.tables import AnalysisRow, SideRow
from mmga.scp.operations.erase import erase
from support.erasure import TRACES, doomed_scan, files_with
from support.node_toy import ROOT, scan
from support.peers import dciodvfy
from support.results import flags

DAY_S = 86400


def plan(rig, *, in_days):
    due_on = date.fromtimestamp(rig.now) + timedelta(in_days)
    return {"what": "Secret CT", "due_on": str(due_on), "owner": "Secret owner", "note": "Secret note"}


def request(client, number, **more):
    state = client.get(f"/api/studies/{number}").json()["signing"]
    return {"report_id": state["report_id"], "revision": state["revision"], **more}


def confirm(client, rig, number, left_plan):
    wanted = request(client, number, actions={"left": "confirm"}, plans={"left": left_plan})
    client.post(f"/api/studies/{number}/signature", json=wanted).raise_for_status()
    rig.advance(0)
    rig.advance(60)


def every_page(client, path, key):
    """One at a time, so that each cursor is used."""
    found = client.get(f"{path}&limit=1").json()
    yield from found[key]
    while found["next"]:
        found = client.get(f"{path}&limit=1&after={found['next']}").json()
        yield from found[key]


def test_the_queue_has_each_undecided_flag_once_in_either_order(live):
    console, rig, _ = live
    for number, size_mm in enumerate([20, 30, 0, 20], 1):
        rig.send(scan(number, left=size_mm), then_s=1)
    anna = console.person("anna", "radiologist")

    def numbers(order):
        return [entry["study"]["id"] for entry in every_page(anna, f"/api/queue?order={order}", "entries")]

    assert (numbers("largest"), numbers("oldest")) == ([2, 4, 1], [1, 2, 4])
    place = anna.get("/queue/next").headers["location"].partition("?")[2]
    confirm(anna, rig, 2, {})
    assert numbers("largest") == [4, 1]
    assert anna.get(f"/queue/next?{place}").headers["location"].startswith("/studies/4?")
    assert anna.get(f"/queue/previous?{place}").headers["location"].startswith("/queue?")


def test_an_undecided_flag_keeps_its_images_longer_but_only_for_a_radiologist(live):
    console, rig, _ = live

    def held():
        return {path.parent.name for path in rig.images()}

    rig.send(scan(1, left=20), then_s=1)
    rig.advance(4 * DAY_S)
    assert held() == set()

    for number, size_mm in ((2, 20), (3, 20), (4, 0)):
        rig.send(scan(number, left=size_mm), then_s=1)
    confirm(console.person("anna", "radiologist"), rig, 3, {})
    rig.advance(29 * DAY_S)
    assert held() == {"2"}
    rig.advance(2 * DAY_S)
    assert held() == set()
    deleted = every_page(console.person("anna"), "/api/queue?images=deleted", "entries")
    assert [entry["study"]["id"] for entry in deleted] == [2, 1]


def test_only_a_radiologist_signs_and_neither_a_read_nor_a_preview_sends(live):
    console, rig, pacs = live
    rig.send(scan(left=20), then_s=1)
    anna = console.person("anna", "radiologist")
    wanted = request(anna, 1, actions={"left": "dismiss"})
    for other in (console.person(), console.person("rob", "reader"), console.program()):
        assert other.post("/api/studies/1/signature", json=wanted).status_code == 403
    token = console.person().post("/access", data={"change": "add token", "name": "ris", "role": "radiologist"})
    assert "a user can be a radiologist" in token.text

    anna.put("/api/studies/1/sides/left/read", json={"analysis_id": 1, "agrees": False}).raise_for_status()
    (delivery,) = anna.post("/api/studies/1/signature/preview", json=wanted).json()["deliveries"]
    rig.advance(60)

    assert delivery["what"].endswith("withdraws the flag on the left")
    assert (len(pacs.reports), len(anna.get("/api/queue").json()["entries"])) == (1, 1)


def test_the_figures_on_the_model_count_its_own_flags_whatever_is_signed(live):
    console, rig, _ = live
    rig.send(scan(1, left=20), then_s=1)
    rig.send(scan(2, left=20)[2:], then_s=60)  # Once dismissed, this gland is not assessed.
    anna = console.person("anna", "radiologist")
    for number in (1, 2):
        wanted = request(anna, number, actions={"left": "dismiss"})
        anna.post(f"/api/studies/{number}/signature", json=wanted).raise_for_status()
    rig.advance(0)
    rig.advance(60)
    bundle_hash = console.site.points.bundle.hash
    with console.site.writing.begin() as tx:
        tx.execute(update(AnalysisRow).values(bundle_hash=bundle_hash))
        scores, _ = current_scores(tx, list_studies(tx), bundle_hash=bundle_hash)
        assert [(each.score, each.why_unassessed) for each in scores.values()] == [(0.9, None)] * 2
        assert scored_studies(tx, bundle_hash) == {1: True, 2: True}

    admin = console.person()
    assert [each["verdict"] for each in admin.get("/api/studies").json()["studies"]] == ["not_assessed", "not_flagged"]
    (scanner,) = admin.get("/api/health").json()["scanners"]
    assert (scanner["weeks"][-1]["flagged"], scanner["weeks"][-1]["not_assessed"]) == (2, 0)
    preview = admin.get("/api/operating-point/preview", params={"point": 0.5}).json()
    assert (preview["flagged_now"], preview["shifts"]) == (2, [])


def test_follow_ups_fall_due_are_counted_and_keep_their_key_images(live):
    console, rig, _ = live
    for number in (1, 2, 3, 4):
        rig.send(scan(number, left=20, StudyDate="20260105"), then_s=1)
    anna = console.person("anna", "radiologist")
    for number, in_days in ((1, 90), (2, 5), (3, 50)):
        confirm(anna, rig, number, plan(rig, in_days=in_days))
    confirm(anna, rig, 4, {"note": "Secret reason"})
    key_image = anna.get("/api/follow-ups/2/images/0").raise_for_status().content

    rig.advance(40 * DAY_S)
    assert not rig.images()
    rig.send(scan(5, left=26, PatientID="SECRET-2", StudyDate="20270105"), then_s=1)
    rig.send(scan(6, left=40, PatientID="SECRET-2", PatientName="Other^Name", StudyDate="20270106"), then_s=1)

    anna = console.person("anna")

    def listed(show):
        found = every_page(anna, f"/api/follow-ups?show={show}", "follow_ups")
        return [(each["study"]["id"], each["status"]) for each in found]

    assert listed("open") == [(2, "overdue"), (3, "due"), (1, "open")]
    assert [listed(show) for show in ("overdue", "due", "not_needed")] == [
        [(2, "overdue")],
        [(3, "due")],
        [(4, "not_needed")],
    ]
    assert anna.get("/api/follow-ups/2/images/0").content == key_image
    (later,) = anna.get("/api/follow-ups/2").json()["follow_up"]["later_studies"]
    assert (later["id"], later["change_mm"]) == (5, 6)
    rows = list(csv.DictReader(anna.get("/api/follow-ups.csv").content.decode("utf-8-sig").splitlines()))
    assert [(row["patient_id"], row["change_mm"]) for row in rows] == [
        ("SECRET-2", "6"),
        ("SECRET-3", ""),
        ("SECRET-1", ""),
    ]
    gauges = console.client().get("/metrics").text.splitlines()
    assert {"mmga_follow_ups_open 3.0", "mmga_follow_ups_overdue 1.0", "mmga_undecided_studies 2.0"} <= set(gauges)

    moved = {"version": 1, "plan": plan(rig, in_days=1)}
    assert [anna.put("/api/follow-ups/2/plan", json=moved).status_code for _ in range(2)] == [204, 409]
    assert anna.post("/api/follow-ups/3/done", json={"version": 1}).status_code == 204
    assert [listed(show) for show in ("overdue", "due", "done")] == [[], [(2, "due")], [(3, "done")]]
    actions = {action for actor, action, _ in console.events() if actor == "console anna"}
    assert {"signed", "follow-up planned", "follow-up changed", "follow-up done", "follow-ups exported"} <= actions
    assert "secret" not in str(console.events()).lower()


def test_key_images_are_kept_even_if_a_new_flag_left_the_signed_report_unverified(live):
    console, rig, pacs = live
    rig.send(scan(left=20), then_s=1)
    anna = console.person("anna", "radiologist")
    wanted = request(anna, 1, actions={"left": "confirm"}, plans={"left": plan(rig, in_days=90)})
    anna.post("/api/studies/1/signature", json=wanted).raise_for_status()
    rig.send(scan(left=20, right=15), then_s=60)
    rig.advance(40 * DAY_S)

    assert ({report.VerificationFlag for report in pacs.reports}, rig.images()) == ({"UNVERIFIED"}, [])
    assert console.person().get("/api/follow-ups/1/images/0").status_code == 200


def test_a_follow_up_is_compared_with_nothing_while_its_side_or_its_patient_is_in_doubt(live):
    console, rig, _ = live
    rig.send(scan(1, left=20, StudyDate="20260105"), then_s=1)
    anna = console.person("anna", "radiologist")
    confirm(anna, rig, 1, plan(rig, in_days=90))
    rig.send(scan(2, PatientID="SECRET-1", StudyDate="20270105"), then_s=1)

    def exported():
        (row,) = csv.DictReader(anna.get("/api/follow-ups.csv").content.decode("utf-8-sig").splitlines())
        return row["side"], row["later_study_date"], row["later_verdict"]

    assert exported() == ("left", "20270105", "not_flagged")
    with console.site.writing.begin() as tx:
        tx.execute(update(SideRow).filter_by(decision="confirmed").values(orientation_conflict="it looks mirrored"))
    assert exported() == ("uncertain", "20270105", "")
    assert "not compared" in anna.get("/follow-ups/1").text
    rig.send(scan(1, left=20, StudyInstanceUID=f"{ROOT}.9", PatientID="SECRET-9"), then_s=1)
    assert exported() == ("uncertain", "", "")


@pytest.mark.parametrize(
    ("left_plan", "status"),
    [
        ({"what": "CT", "owner": "Anna"}, 409),
        ({"due_on": "2030-01-01"}, 409),
        ({"what": "CT", "due_on": "20300-01-01", "owner": "Anna"}, 422),
    ],
)
def test_a_plan_that_is_not_whole_signs_nothing(live, left_plan, status):
    console, rig, _ = live
    rig.send(scan(left=20), then_s=1)
    anna = console.person("anna", "radiologist")
    wanted = request(anna, 1, actions={"left": "confirm"}, plans={"left": left_plan})

    assert anna.post("/api/studies/1/signature", json=wanted).status_code == status
    assert anna.get("/api/studies/1").json()["signing"]["signature"] is None


def test_a_marked_point_is_hers_alone_and_is_sent_only_once_she_signs(live):
    console, rig, pacs = live
    rig.send(scan(), then_s=1)
    anna = console.person("anna", "radiologist")
    ben = console.person("ben", "radiologist")

    def mark(**changes):
        point = {"series_uid": f"{ROOT}.1.1", "sop_instance_uid": f"{ROOT}.1.1.5", "x": 6, "y": 6} | changes
        answer = anna.put("/api/studies/1/sides/right/point", json=point)
        rig.advance(0)
        return anna.get("/api/studies/1").json()["signing"]["points"]["right"] if answer.is_success else answer.json()

    assert "does not hold this image" in mark(sop_instance_uid="1.2")["detail"]
    assert mark(x=17)["error"] == "the point lies outside the image"
    wanted = request(anna, 1, actions={"right": "add"}, point_ids={"right": mark()["id"]}, plans={"right": {}})
    assert ben.post("/api/studies/1/signature", json=wanted).status_code == 409
    rig.advance(60)
    assert len(pacs.reports) == 1

    anna.post("/api/studies/1/signature", json=wanted).raise_for_status()
    rig.advance(0)
    rig.advance(60)

    report = pacs.reports[-1]
    assert (report.VerificationFlag, flags(report), dciodvfy(report)) == (
        "VERIFIED",
        {"left": "Absent", "right": "Present"},
        [],
    )
    assert anna.get("/api/follow-ups/1/images/0").headers["content-type"] == "image/png"


def test_an_erasure_takes_the_signature_the_follow_up_and_its_key_images(live):
    console, rig, _ = live
    rig.send(doomed_scan(left=20), then_s=1)
    confirm(console.person("anna", "radiologist"), rig, 1, plan(rig, in_days=90))
    rig.advance(4 * DAY_S)
    assert not rig.images()
    assert console.person().get("/api/follow-ups/1/images/0").status_code == 200

    assert erase(rig.settings, "GONE-77").open_follow_ups == 1

    with console.site.reading.begin() as tx:
        assert (tx.query(SignatureRow).count(), tx.query(FollowUpRow).count()) == (0, 0)
    assert (list(rig.data_dir.glob("studies/*")), files_with(rig.data_dir, [*TRACES, b"secret note"])) == ([], [])

    rig.send(scan(left=20), then_s=1)
    confirm(console.person("berta", "radiologist"), rig, 2, plan(rig, in_days=90))
    assert [console.person().get(f"/api/follow-ups/{number}").status_code for number in (1, 2)] == [404, 200]
