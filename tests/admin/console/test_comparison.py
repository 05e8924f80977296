"""The comparison of a shadow with the served bundle, the switch and a reload, by page, API and command."""

import json

import pytest

from mmga.scp.ledger.signing_tables import SignatureRow
from support.console import open_console
from support.node_bundles import BundleAnalyser, toy_bundle
from support.node_peers import Pacs
from support.node_toy import scan
from support.node_with_file import FiledRig


@pytest.fixture
def site(tmp_path):
    """The served bundle flags nodules from 20 mm, and the one in ``new`` from 10 mm."""
    pacs = Pacs()
    toy_bundle(tmp_path / "old", least_mm=20)
    toy_bundle(tmp_path / "new", least_mm=10)
    rig = FiledRig(tmp_path, [pacs.destination]).start(BundleAnalyser, inference={"bundle": "old"})
    with open_console(rig.settings, clock=rig.clock) as console:
        yield console, rig
    rig.close()
    pacs.stop()


def read(person, study, side, answer):
    analysis = person.get(f"/api/studies/{study}").json()["analysis"]["id"]
    form = {"analysis_id": analysis, "answer": answer}
    assert person.post(f"/studies/{study}/sides/{side}/read", data=form).status_code == 303


def test_the_comparison_has_disagreements_first_and_counts_errors_by_reads_and_signatures(site, tmp_path, mmga):
    console, rig = site
    admin = console.person()
    rig.send(scan(1, left=15), then_s=1)
    assert admin.post("/bundles/shadow", data={"folder": f" {tmp_path / 'new'} "}).status_code == 303
    for number, left_mm in enumerate((15, 12, 11, 30, 0), start=2):
        rig.send(scan(number, left=left_mm, StationName="<b>CT</b>"), then_s=1)
    rig.advance(0)
    read(admin, 1, "left", "disagree")
    read(admin, 2, "left", "disagree")
    read(admin, 3, "left", "disagree")
    read(admin, 5, "left", "agree")
    with console.site.writing.begin() as tx:  # It overrules the read.
        sides = {side: {"finding": {"verdict": "not_flagged"}} for side in ("left", "right")}
        tx.add(SignatureRow(study_id=3, at=tx.now, actor="test", name="Doe", sides=sides, flags_seen_mm={}))

    comparison = console.program("reader").get("/api/bundles/comparison").json()

    assert [study["id"] for study in comparison["studies"]] == [4, 3, 2, 1, 6, 5]
    assert comparison["new"] == {
        "studies": 5,
        "disagreements": 3,
        "unread_disagreements": 1,
        "lesions": 2,
        "normal_glands": 2,
        "served": {"flagged": 1, "not_assessed": 0, "missed": 1, "false_flags": 0},
        "shadow": {"flagged": 4, "not_assessed": 0, "missed": 0, "false_flags": 1},
        "shadow_better": 1,
        "served_better": 1,
        "p_value": 1,
    }
    assert (comparison["earlier"]["studies"], comparison["earlier"]["shadow_better"]) == (1, 1)
    page = admin.get("/bundles").text
    assert "That may be chance" in page and "&lt;b&gt;CT" in page and "SECRET" not in page.upper()
    assert json.loads(mmga("shadow", "--json").stdout)["comparison"] == comparison
    assert "Shadow, in glands: flagged 4, not assessed 0, missed 0 of 2, false flags 1 of 2" in mmga("shadow").stdout


def test_one_action_promotes_or_rolls_back_but_not_from_a_page_that_is_out_of_date(site, tmp_path, mmga):
    console, rig = site
    admin = console.person()
    program = console.program()

    def served():
        return program.get("/api/bundles").json()["served"]["source"].rpartition("/")[2]

    stale = program.get("/api/bundles").json()["revision"]
    assert program.put("/api/bundles/shadow", json={"folder": "new"}).status_code == 422
    assert "It sends nothing" in mmga("shadow", "new").stdout
    assert (admin.post("/bundles/promote", params={"seen": stale}).status_code, served()) == (409, "old")
    assert (rig.beside(admin.post, "/bundles/promote").status_code, served()) == (303, "new")
    assert "Roll back" in admin.get("/bundles").text
    assert "/api/bundles/promote" in admin.get("/reference").text
    assert (rig.beside(program.post, "/api/bundles/rollback").status_code, served()) == (200, "old")
    assert (rig.beside(mmga, "promote", "new").returncode, served()) == (0, "new")
    assert "which was promoted" in mmga("check").stdout
    rig.close()
    assert "holds from its next start" in mmga("rollback").stdout
    assert served() == "old"
    actors = [actor for actor, action, _ in console.events() if action.startswith("bundle")]
    assert actors[:2] == ["console ada", "token admin"]


def test_the_health_page_reloads_the_config_and_names_what_needs_a_restart(site):
    console, rig = site
    admin = console.person()
    assert "Reload the config" in admin.get("/health").text
    rig.configure(node={"silent": True, "ae_title": "NEW"}, inference={"bundle": "old"})

    page = rig.beside(admin.post, "/health/reload").text

    assert "Changed: node.silent." in page and "restart the node: node.ae_title." in page
    rig.path.write_text("[node")
    refusal = rig.beside(console.program().post, "/api/reload")
    assert (refusal.status_code, "is not valid TOML" in refusal.json()["detail"]) == (409, True)
