"""What a transaction logs, and what the ledger keeps of a node's start."""

import json
import logging

import pytest

from mmga.scp.ledger import database
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.database import open_ledger
from mmga.scp.ledger.node_state import SILENT, last_start
from mmga.scp.ledger.tables import EventRow, StudyRow
from mmga.scp.workflow import operating_point, study_state


@pytest.fixture
def ledger(tmp_path, caplog):
    with open_ledger(tmp_path / "ledger.sqlite") as ledger:
        caplog.set_level(logging.INFO, logger="mmga")
        yield ledger


def test_an_event_is_logged_once_and_only_after_its_commit(ledger, caplog):
    with ledger.begin() as tx:
        tx.record("withheld", None)
        tx.rollback()
        tx.record("reported", None)
        assert caplog.messages == []
        tx.commit()
        assert caplog.messages == ["reported"]
    assert caplog.messages == ["reported"]


def test_a_commit_that_fails_logs_the_step_and_none_of_its_events(ledger, caplog):
    with ledger.begin_logging_errors("finalise report", study=7) as tx:
        tx.record("reported", None)
        tx.add(StudyRow(patient_name="Secret^Name"))
    (record,) = caplog.records
    assert (record.msg, record.fields["step"], record.fields["study"]) == ("step failed", "finalise report", 7)
    assert record.fields["error"].startswith("IntegrityError")
    assert "Secret" not in json.dumps(record.fields)


def test_a_failed_step_names_only_our_own_frames(ledger, caplog):
    with ledger.begin_logging_errors("settle") as tx:
        study_state.settle(tx, None)
    frames = caplog.records[0].fields["frames"]
    assert all(frame.startswith("mmga.") for frame in frames)
    assert frames[-1].startswith("mmga.scp.workflow.study_state:")
    assert frames[-1].endswith(" in settle")


@pytest.mark.parametrize(
    ("detail", "expected"),
    [
        (f"operating point B (threshold 0.410), from the config; {SILENT}", (True, "B")),
        ("operating point C (threshold 0.700), set by user x over the config's 0.4; to pacs", (False, "0.4")),
        ("operating point A; to pacs", (False, None)),
    ],
)
def test_the_last_start_of_a_version_6_ledger_is_carried_over(tmp_path, monkeypatch, detail, expected):
    with monkeypatch.context() as patch:
        patch.setattr(database, "VERSION", "6")
        with open_ledger(tmp_path / "ledger.sqlite") as ledger, ledger.begin() as tx:
            tx.record("started", None, detail)
    with open_ledger(tmp_path / "ledger.sqlite") as ledger, ledger.begin() as tx:
        start = last_start(tx)
        assert (start.silent, start.configured_point) == expected


def test_a_running_nodes_settings_do_not_depend_on_the_words_of_the_audit_trail(idle_rig):
    idle_rig.start(node={"silent": True}, inference={"operating_point": "B"})
    with open_transaction(idle_rig.settings, writing=True) as tx:
        tx.query(EventRow).update({"detail": ""})
    edited = idle_rig.configure(node={"silent": False}, inference={"operating_point": "C"})
    assert idle_rig.status().silent
    assert operating_point.current(edited).configured == "B"
