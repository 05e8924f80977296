"""The data folder: spool, ledger, retention, audit trail and health."""

import resource
import sqlite3
import time
import zlib
from contextlib import closing
from multiprocessing import active_children

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import CTImageStorage, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian
from pynetdicom.dsutils import encode

from mmga.common.errors import MmgaError
from mmga.scp import ledger
from mmga.scp.ledger.database import VERSION, Transaction, open_ledger
from mmga.scp.ledger.tables import Row
from mmga.scp.net.dimse import PresentationContext
from mmga.scp.node import Node
from mmga.scp.operations.actions import acknowledge
from mmga.scp.operations.check import check
from mmga.scp.operations.status import NodeStatus, read_audit
from mmga.scp.policy.timing import SERIES_TRIES
from mmga.scp.storage.identifiers import HeaderError
from mmga.scp.storage.spool import Part, Upload
from mmga.scp.workflow import ingest, scheduler
from mmga.scp.workflow.indexing import IndexResult
from support.node_peers import RESULT_CLASSES, text_of
from support.node_toy import ROOT, Trick, scan

DAY_S = 86400
ENCODED = encode(scan()[0], False, True)


def header_of(content, folder, syntax=ExplicitVRLittleEndian):
    upload = Upload(Part(folder), PresentationContext(CTImageStorage, syntax), sop_uid=b"1.2", sender="CT")
    try:
        upload.write(content)
        return upload.end()[1]
    finally:
        upload.part.discard()


def fail(*arguments):
    raise OSError(28, "No space left on device")


def test_the_migrations_build_the_tables_that_the_code_uses(tmp_path):
    assert ScriptDirectory(ledger.__path__[0]).get_current_head() == VERSION
    with open_ledger(tmp_path / "ledger") as opened, opened.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []


def test_a_newer_or_damaged_ledger_is_refused(rig):
    rig.close()
    with closing(sqlite3.connect(path := rig.data_dir / "ledger.sqlite")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(MmgaError, match="from a newer release"):
        rig.start()
    path.write_text("not a database" * 100)
    with pytest.raises(MmgaError, match=r"cannot use the ledger .* not a database"):
        rig.status()


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(0, len(ENCODED)), st.binary(max_size=8), st.integers(0, len(ENCODED)))
def test_a_damaged_header_is_read_or_refused(tmp_path_factory, place, noise, length):
    try:
        content = (ENCODED[:place] + noise + ENCODED[place + len(noise) :])[:length]
        assert header_of(content, tmp_path_factory.getbasetemp()).study_uid
    except HeaderError as error:
        assert "secret" not in str(error).lower()


def test_only_the_head_of_a_deflated_instance_is_inflated(tmp_path):
    padded = ENCODED + bytes(1 << 25)
    buried = b"\x07\x00\x01\x10OB\0\0" + (1 << 24).to_bytes(4, "little") + bytes(1 << 24) + ENCODED
    padded, buried = (zlib.compress(content, 1, wbits=-15) for content in (padded, buried))
    assert header_of(padded, tmp_path, DeflatedExplicitVRLittleEndian).study_uid == f"{ROOT}.1"
    with pytest.raises(HeaderError):
        header_of(buried, tmp_path, DeflatedExplicitVRLittleEndian)


def test_a_restart_drops_a_torn_file_and_keeps_the_whole_one_before_it(rig, pacs):
    rig.store(scan(left=20)[:7] + scan(left=99)[2:3])
    torn = max(rig.images())
    torn.write_bytes(torn.read_bytes()[:-2] + b"\1\1")
    torn.with_suffix(".part").write_bytes(b"half")
    rig.start().advance(0)
    rig.advance(60)
    assert ("about 20 mm" in text_of(*pacs.reports), len(rig.images())) == (True, 7)


def test_a_file_that_someone_puts_in_the_incoming_folder_is_left_alone(rig):
    (stray := rig.data_dir / "incoming/my-scan.dcm").write_bytes(ENCODED)
    assert (rig.status().problems, rig.start().images()) == ((), [stray])


def test_a_report_that_the_disk_does_not_take_costs_the_study_no_try(idle_rig, pacs):
    others, rig = set(active_children()), idle_rig.start()
    for _ in range(SERIES_TRIES):
        (worker,) = set(active_children()) - others
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        rig.advance(30) if rig.images() else rig.send(scan(left=20))
    assert (rig.status().studies, list(rig.data_dir.glob("studies/1/report-*"))) == ({"waiting": 1}, [])
    rig.advance(30)
    assert "Possible left" in text_of(*pacs.reports)


def test_old_images_go_even_while_the_ledger_can_note_nothing(rig, monkeypatch):
    rig.may_fail = True
    rig.send(scan(), then_s=1)
    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "commit", fail)
        rig.advance(3 * DAY_S)
    assert rig.images() == []
    rig.advance(0)
    assert [*read_audit(rig.settings)][-1]["action"] == "purged"


def test_a_study_whose_answer_the_ledger_refuses_holds_up_no_other(rig, pacs, monkeypatch):
    rig.may_fail, take = True, scheduler.take_result
    with monkeypatch.context() as patch:
        patch.setattr(
            scheduler,
            "take_result",
            lambda tx, study, *rest: (fail if study.id == 1 else take)(tx, study, *rest),
        )
        rig.send(scan(1) + scan(2), then_s=1)
    assert [report.PatientID for report in pacs.reports] == ["SECRET-2"]
    rig.advance(30)
    assert (len(pacs.reports), len(list(rig.data_dir.glob("studies/1/report-*")))) == (2, 1)


@pytest.mark.parametrize(("owner", "name"), [(ingest, "index_instances"), (IndexResult, "move_files")])
@pytest.mark.parametrize("restart", [False, True])
def test_a_fault_before_or_after_the_commit_loses_nothing(rig, pacs, monkeypatch, owner, name, restart):
    rig.may_fail = True
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, fail)
        rig.send(scan(left=20), then_s=100)
    assert pacs.stored == []
    (rig.start() if restart else rig).advance(0)
    rig.advance(60)
    assert ("Possible left" in text_of(*pacs.reports), len(rig.images())) == (True, 8)


def test_the_data_folder_is_its_owners_alone_and_one_nodes(idle_rig):
    idle_rig.data_dir.mkdir(mode=0o755)
    assert idle_rig.start().data_dir.stat().st_mode & 0o777 == 0o700
    with pytest.raises(MmgaError, match="another node is using"):
        Node(idle_rig.settings)
    idle_rig.close()
    assert not idle_rig.status().running


def test_a_folder_in_other_use_is_not_taken_over(idle_rig):
    idle_rig.data_dir.mkdir()
    idle_rig.data_dir.chmod(0o755)
    (idle_rig.data_dir / "notes.txt").touch()
    with pytest.raises(MmgaError, match="holds other files"):
        idle_rig.start()
    assert idle_rig.data_dir.stat().st_mode & 0o777 == 0o755


def test_files_go_three_days_after_any_final_state(rig):
    rig.may_fail = True
    localizer = scan(2, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:1]
    rig.send(scan(1, left=20) + localizer + scan(3, trick=Trick.RAISE) + scan(4) + scan(4, PatientID="B"), then_s=60)
    assert rig.status().studies == {"reported": 2, "skipped": 1, "failed": 1, "corrected": 1}
    rig.advance(3 * DAY_S - 61)
    assert len(rig.images()) == 33
    rig.advance(61)
    assert list(rig.data_dir.glob("studies/*")) == []


def test_the_audit_trail_tells_a_studys_story_without_the_patient(rig):
    rig.send(scan(1) + scan(2), then_s=1)
    rig.advance(3 * DAY_S)
    events = list(read_audit(rig.settings, study_uid=f"{ROOT}.1"))
    assert [event["action"] for event in events] == ["received", "analysed", "reported", "delivered", "purged"]
    assert (events[0]["actor"], events[0]["time"]) == ("CT at 127.0.0.1", "2027-01-15T08:00:00.000+00:00")
    assert "secret" not in str(events).lower()


def test_status_shows_an_old_backlog_and_a_silent_sender(idle_rig):
    idle_rig.configure()
    assert (idle_rig.status(), idle_rig.data_dir.exists()) == (NodeStatus(), False)
    rig = idle_rig.start()
    rig.send(scan()[:4])
    assert rig.status().problems == ()
    rig.now += 31 * 60
    assert rig.status().problems == ("studies that have waited over 30 minutes for a report: 1",)
    rig.advance(4 * DAY_S)
    assert rig.status().problems == ("CT has sent nothing since 2027-01-15T08:00:00.000+00:00",)
    assert (acknowledge(rig.settings, clock=rig.clock), rig.status().problems) == (1, ())


@pytest.mark.parametrize("problem", [None, "minutes for a report", "were given up", "has sent nothing since"])
def test_the_status_command_fails_on_each_problem(idle_rig, pacs, mmga, tmp_path, problem):
    idle_rig.now = time.time() - 8 * DAY_S
    rig = idle_rig.start()
    if problem == "were given up":
        pacs.stop()
    rig.send(scan())
    if problem != "minutes for a report":
        rig.advance(1)
        rig.advance(7 * DAY_S)
    hours = 96 if problem == "has sent nothing since" else 1000
    config = f'[node]\ndata_dir = "data"\n[limits]\nmin_free_mb = 1\n[health]\nsilence_hours = {hours}'
    (tmp_path / "mmga.toml").write_text(config)
    run = mmga("status")
    assert (run.returncode, (problem or "") in run.stdout + run.stderr) == (1 if problem else 0, True)


def test_status_shows_a_node_that_died_and_not_one_that_was_stopped(rig):
    rig.close()
    assert "ended without being stopped" in rig.status().problems[0]
    rig.start().node.stop()
    rig.node.run()
    rig.close()
    assert rig.status() == NodeStatus()


def test_status_shows_images_that_no_node_has_filed(idle_rig):
    rig = idle_rig.start(health={"backlog_minutes": 1e-9})
    rig.store(scan()[:1])
    rig.close()
    assert "to enter the ledger" in rig.status().problems[0]


def test_check_tries_each_part_and_makes_nothing(idle_rig, pacs, tmp_path):
    settings = idle_rig.configure(inference={"bundle": tmp_path})
    assert {found.name: found.ok for found in check(settings)} == {
        "data folder": True,
        "port": True,
        "weights": False,
        "destination pacs": True,
    }
    assert list(tmp_path.iterdir()) == []
    pacs.start(classes=RESULT_CLASSES[:1])
    assert [*check(settings)][-1].detail == "it refuses Secondary Capture Image Storage"
