import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from io import BytesIO

import pytest
from sqlalchemy import UniqueConstraint, func, select, update
from typer.testing import CliRunner

from mmga.admin.cli.app import app
from mmga.common.errors import MmgaError
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.erased_studies import was_erased
from mmga.scp.ledger.signing_tables import FollowUpRow
from mmga.scp.ledger.tables import BackfillClaimRow, EventRow, ReportRow, Row, StudyRow
from mmga.scp.operations import actions, backup
from mmga.scp.operations import erase as erasures
from mmga.scp.operations.erase import erase, preview_erasure
from mmga.scp.policy.timing import DAY_S
from mmga.scp.storage.data_dir import is_held
from mmga.scp.workflow.local_import import local_import
from support.backfill import dimse, run_archive
from support.commands import write_config
from support.console import open_console
from support.erasure import TRACES, beside_steps, doomed_scan, files_with
from support.node_peers import association, store
from support.node_toy import ROOT, Trick, scan
from support.peers import free_port, wait_until
from support.servers import run_postgres
from support.shared import CHECKOUT

ERASED_BY_RULES_OF_THEIR_OWN = {"events", "marks"}
WITHOUT_PATIENT_DATA = {
    *("erased_studies", "erasure_key", "node_starts", "operating_points", "pairing", "passes", "senders", "tallies"),
    *("tokens", "users", "listed_studies", "reconcile_state", "reloads", "running_config", "bundle_choices"),
}

FOLDERS_THAT_ERASURE_SEARCHES = {"studies", "incoming", "handed", "jobs", "results"}
FOLDERS_WITHOUT_PATIENT_DATA = {"bundles"}


def numbers(rig):
    with open_transaction(rig.settings) as tx:
        return list(tx.scalars(select(StudyRow.id).order_by(StudyRow.id)))


def follow_up(study_id, state="open"):
    texts = {"what": "CT", "owner": "", "note": "Call Ann Quillfeather", "changed_by": "ada"}
    return FollowUpRow(study_id=study_id, side="left", state=state, version=1, changed_at=0, **texts)


def test_every_table_goes_with_its_study_or_is_known_to_hold_no_patient_data():
    """For a new table: give it a foreign key to its study that cannot be null, or name it above."""

    def goes_with_study(table):
        parents = [key.column.table for key in table.foreign_keys if not key.parent.nullable]
        return table.name == "studies" or any(map(goes_with_study, parents))

    uncovered = {name for name, table in Row.metadata.tables.items() if not goes_with_study(table)}
    assert uncovered - WITHOUT_PATIENT_DATA == ERASED_BY_RULES_OF_THEIR_OWN


def test_deleting_a_study_finds_each_of_its_rows_by_an_index():
    """Without one, the database reads the whole table for each study that is erased or forgotten."""
    unindexed = set()
    for table in Row.metadata.tables.values():
        unique = [each for each in table.constraints if isinstance(each, UniqueConstraint)]
        first_columns = {each.columns[0].name for each in (*table.indexes, *unique)}
        unindexed |= {str(key.parent) for key in table.foreign_keys if key.parent.name not in first_columns}
    assert unindexed == {"passes.user_id"}


def test_nothing_new_in_the_data_folder_lies_outside_the_folder_of_a_study():
    """Put a new file in ``DataFolder.study(number)``, where erasure, retention and backup find it."""
    sources = [path.read_text() for package in ("admin", "conf", "scp") for path in (CHECKOUT / package).rglob("*.py")]
    names = set(re.findall(r'(?:data_dir|\.root) / f?"([^"/]+)', "".join(sources)))
    folders = {name for name in names if not name.startswith(("lock", "ledger."))}
    assert folders - FOLDERS_WITHOUT_PATIENT_DATA == FOLDERS_THAT_ERASURE_SEARCHES
    assert folders - set(backup.FOLDERS) == {"jobs"}


@pytest.mark.parametrize("is_running", [True, False], ids=["running", "stopped"])
def test_an_erased_patient_is_in_no_byte_of_the_data_folder(idle_rig, is_running):
    rig = idle_rig.start(destinations=[])
    rig.send(scan(1, left=20), then_s=61)
    rig.send(doomed_scan(7), then_s=61)
    rig.advance(4 * DAY_S)
    rig.send(doomed_scan(8), then_s=61)
    rig.send(doomed_scan(8, series=2, left=20), then_s=61)
    with open_transaction(rig.settings, writing=True) as tx:
        lists = {"send_to": [], "senders": [], "awaited": [], "fetched": []}
        tx.add_all([follow_up(3), BackfillClaimRow(uid=f"{ROOT}.7", state="done", updated_at=0, note="", **lists)])
        tx.record("backfill abandoned", None, f"study {ROOT}.7")
    rig.store(doomed_scan(9) + scan(2))
    with local_import(rig.settings, sender="WEB", origin="test") as session:
        file = BytesIO()
        doomed_scan(6)[0].save_as(file, enforce_file_format=True)
        session.store(BytesIO(file.getvalue()))
    (rig.data_dir / "jobs/left").mkdir(parents=True)
    (rig.data_dir / "jobs/left/report.dcm").write_bytes(file.getvalue())
    if not is_running:
        rig.close()
        torn = file.getvalue().partition(b"GONE-77")[0]
        (rig.data_dir / f"incoming/{1:020}-torn.part").write_bytes(torn)
    before = {name.split("/")[0] for name in files_with(rig.data_dir)}
    assert before > FOLDERS_THAT_ERASURE_SEARCHES

    erased = erase(rig.settings, " GONE-77 ", actor="ada")

    uids = [f"{ROOT}.{study}".encode() for study in (6, 7, 8, 9)]
    assert files_with(rig.data_dir, [*TRACES, *uids]) == []
    assert ([study.id for study in erased.studies], erased.open_follow_ups) == ([2, 3], 1)
    with open_transaction(rig.settings) as tx:
        assert [study for study in range(10) if was_erased(tx, f"{ROOT}.{study}")] == [6, 7, 8, 9]
        assert tx.scalar(select(EventRow.actor).filter_by(action="patient erased")) == "ada"
    if not is_running:
        rig.start(destinations=[])
    rig.advance(0)
    rig.advance(61)
    assert (numbers(rig), rig.status().studies["reported"], rig.status().problems) == ([1, 4], 2, ())
    assert sorted(path.name for path in rig.data_dir.glob("results/*")) == ["study-1", "study-4"]
    assert files_with(rig.data_dir) == []


def test_the_pause_reads_only_the_reports_that_came_during_the_long_search(idle_rig, monkeypatch):
    rig = idle_rig.start(destinations=[])
    rig.send(scan(1), then_s=61)
    rig.send(doomed_scan(7), then_s=61)
    paused, read_instance = erasures.paused, erasures.read_instance
    read_in_pause = []

    def report_and_then_pause(settings):
        rig.send(doomed_scan(8), then_s=61)
        monkeypatch.setattr(erasures, "read_instance", lambda path: read_in_pause.append(path) or read_instance(path))
        return paused(settings)

    monkeypatch.setattr(erasures, "paused", report_and_then_pause)
    erase(rig.settings, "GONE-77")

    assert [path.parents[1].name for path in read_in_pause] == ["study-3"]
    assert files_with(rig.data_dir) == []
    assert [path.name for path in rig.data_dir.glob("results/*")] == ["study-1"]


def test_an_erasure_waits_for_the_analysis_under_way(rig, gate, pacs):
    rig.store(doomed_scan(trick=Trick.PAUSE))
    rig.step_until(lambda: numbers(rig) and rig.node.is_busy)
    with ThreadPoolExecutor(1) as thread:
        with gate.open("w"):
            erasing = thread.submit(erase, rig.settings, "GONE-77")
            wait_until(lambda: is_held(rig.data_dir / "lock.pause"))
            rig.store(scan(1))
            rig.node.step()
            assert (erasing.done(), numbers(rig)) == (False, [1])
        rig.step_until(erasing.done)
    rig.advance(0)
    rig.advance(61)
    assert len(erasing.result().studies) == 1
    assert (files_with(rig.data_dir), [report.PatientID for report in pacs.reports]) == ([], ["SECRET-1"])


@pytest.mark.parametrize(("patient_id", "left"), [("GONE-77", [2]), ("SECRET-7", [])], ids=["wrong", "right"])
def test_after_a_correction_the_images_go_with_the_patient_whose_they_are(rig, pacs, patient_id, left):
    rig.send(doomed_scan(left=20), then_s=61)
    rig.send(scan(7, left=20), then_s=61)

    erased = erase(rig.settings, patient_id)

    assert (files_with(rig.data_dir), numbers(rig)) == ([], left)
    assert "the reports that were sent to pacs" in erased.out_of_reach
    if left:
        assert actions.resend(rig.settings, study_id=2, clock=rig.clock) == 1
        rig.advance(1)
        assert [report.PatientID for report in pacs.reports] == ["GONE-77", "SECRET-7", "SECRET-7"]


def test_one_id_from_two_issuers_is_two_people(rig):
    rig.send(scan(1, PatientID="77", IssuerOfPatientID="NORTH"), then_s=61)
    rig.store(scan(2, PatientID="77", IssuerOfPatientID="SOUTH"))
    with pytest.raises(MmgaError, match=r"NORTH.*SOUTH"):  # One of them is only in the spool.
        erase(rig.settings, "77")
    rig.advance(0)
    rig.advance(61)
    rig.send(scan(3, PatientID=""), then_s=61)
    for patient_id, why in (("77", "NORTH.*SOUTH"), (" ", "give the Patient ID")):
        with pytest.raises(MmgaError, match=why):
            erase(rig.settings, patient_id)
    assert preview_erasure(rig.settings, "7").is_empty
    erase(rig.settings, "77", issuer="SOUTH")
    assert numbers(rig) == [1, 3]


def test_the_command_erases_only_when_told_to(rig, tmp_path):
    rig.send(doomed_scan(), then_s=61)
    command = ["erase", "--patient-id", "GONE-77", "--config", str(write_config(tmp_path, port=0))]
    asked = CliRunner().invoke(app, command)
    assert ("Quillfeather" in asked.output, "nothing was erased" in str(asked.exception)) == (True, True)
    assert numbers(rig) == [1]
    assert "backups" in CliRunner().invoke(app, [*command, "--yes"]).output
    assert files_with(rig.data_dir) == []
    assert "holds nothing" in str(CliRunner().invoke(app, command).exception)


def test_the_console_shows_what_is_held_and_then_erases_it(rig):
    rig.send(doomed_scan(), then_s=61)
    rig.send(scan(1), then_s=61)
    with open_console(rig.settings, clock=rig.clock) as console:
        admin = console.person()
        assert "Patient ID" in admin.get("/erase").text
        assert admin.post("/erase", data={"patient_id": "gone"}).status_code == 409
        assert "Quillfeather" in admin.post("/erase", data={"patient_id": "GONE-77"}).text
        assert admin.get("/studies/1").status_code == 200

        done = beside_steps(rig, lambda: admin.post("/erase", data={"patient_id": "GONE-77", "confirmed": True}))

        assert ("is erased" in done.text, "sent to pacs" in done.text, files_with(rig.data_dir)) == (True, True, [])
        assert [admin.get(path).status_code for path in ("/studies/1", "/", "/health")] == [404, 200, 200]
        program = console.program()
        answers = [program.post("/api/erasures", json={"patient_id": "SECRET-1"}) for _ in range(2)]
        assert (answers[0].json()["studies"][0]["id"], answers[1].status_code, numbers(rig)) == (2, 404, [])
    with open_transaction(rig.settings) as tx:
        with_rows = {name for name, table in Row.metadata.tables.items() if tx.execute(select(table)).first()}
    assert with_rows - WITHOUT_PATIENT_DATA == {"events"}


def test_reconcile_never_fetches_an_erased_study_again(idle_rig, tmp_path):
    recent = {"StudyDescription": "CT Lumbar Spine", "StudyDate": f"{date.fromtimestamp(idle_rig.now):%Y%m%d}"}
    doomed = doomed_scan(**recent)
    port = free_port()
    with run_archive(tmp_path / "orthanc", node_port=port) as orthanc:
        with association(orthanc.port, called=orthanc.ae_title) as assoc:
            assert set(store(assoc, doomed + scan(1, **recent))) == {0}
        rig = idle_rig.start(destinations=[])
        rig.send(doomed, then_s=61)
        erase(rig.settings, "GONE-77")

        rig.start(node={"port": port}, destinations=[dimse(orthanc)], reconcile={"source": "archive"})
        for _ in range(4):
            rig.advance(600)

        assert (numbers(rig), files_with(rig.data_dir)) == ([2], [])
        rig.close()


def test_on_postgresql_the_tables_and_the_old_ledger_are_cleared_and_no_erased_number_returns(rig):
    rig.send(doomed_scan(left=20), then_s=61)
    rig.send(scan(1), then_s=61)
    rig.send(scan(2), then_s=61)
    erase(rig.settings, "SECRET-2")
    with run_postgres() as server:
        rig.cluster = {"database_url": server.new_database()}
        rig.start().send(scan(3), then_s=61)
        server.ask("ANALYZE", "ledger0")
        server.ask("CHECKPOINT")
        [(oid,)] = server.ask("SELECT oid FROM pg_database WHERE datname = 'ledger0'")
        tables = server.folder / f"data/base/{oid}"
        assert files_with(tables) and "ledger.sqlite.moved" in files_with(rig.data_dir)

        erase(rig.settings, "GONE-77")

        server.ask("CHECKPOINT")
        assert (files_with(rig.data_dir), files_with(tables), numbers(rig)) == ([], [], [2, 4])
        assert {path.parent.name for path in rig.images()} == {"2", "4"}
        rig.close()


def test_old_studies_are_forgotten_unless_a_follow_up_is_open(idle_rig):
    rig = idle_rig.start(timing={"keep_details_days": 30})
    rig.send(doomed_scan(), then_s=61)
    rig.send(scan(1), then_s=61)
    with open_transaction(rig.settings, writing=True) as tx:
        tx.add(follow_up(1))
    rig.advance(4 * DAY_S)
    rig.advance(29 * DAY_S)
    assert numbers(rig) == [1, 2]
    rig.advance(2 * DAY_S)
    assert numbers(rig) == [1]

    with open_transaction(rig.settings, writing=True) as tx:
        tx.execute(update(FollowUpRow).values(state="done"))
        tx.execute(update(ReportRow).values(folder="spared"))
    (rig.data_dir / "studies/1/spared").mkdir(parents=True)
    (rig.data_dir / "studies/1/spared/key-image.dcm").write_text("Quillfeather")
    rig.advance(1)

    with open_transaction(rig.settings) as tx:
        assert (tx.scalar(select(func.count(StudyRow.id))), was_erased(tx, f"{ROOT}.7")) == (0, True)
    rig.close()
    assert files_with(rig.data_dir) == []
