"""The ledger on PostgreSQL, and its move there."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, select

from mmga.common.errors import MmgaError
from mmga.scp.cluster.probe import probe_database
from mmga.scp.ledger.connect import ledger_of
from mmga.scp.ledger.mapping import latest_analysis, stored_sides
from mmga.scp.ledger.tables import EventRow, Row, SenderRow, StudyRow
from mmga.scp.storage.data_dir import DataFolder
from support.node_peers import cited_by
from support.node_toy import scan
from support.servers import PASSWORD


@pytest.fixture
def database(postgres):
    return {"database_url": postgres.new_database()}


def contents(settings, **options):
    with ledger_of(settings, **options) as ledger, ledger.engine.connect() as link:
        found = MetaData()
        found.reflect(link)
        rows = {name: link.execute(select(table).order_by(*table.primary_key)) for name, table in found.tables.items()}
        return {name: [dict(row) for row in each.mappings()] for name, each in rows.items()}


def test_the_migrations_build_the_tables_that_the_code_uses(idle_rig, database):
    with ledger_of(idle_rig.configure(cluster=database), writing=False) as ledger, ledger.engine.connect() as link:
        assert compare_metadata(MigrationContext.configure(link), Row.metadata) == []


def test_writers_go_one_at_a_time_and_a_reader_waits_for_none(idle_rig, database):
    settings = idle_rig.configure(cluster=database)

    def add(times):
        with ledger_of(settings) as ledger:
            for _ in range(times):
                with ledger.begin() as transaction:
                    transaction.scalar(select(SenderRow)).last_arrival_at += 1

    with ledger_of(settings) as writer, ledger_of(settings, writing=False) as reader:
        with writer.begin() as writing, reader.begin() as reading:
            writing.add(SenderRow(ae_title="CT", last_arrival_at=0))
            writing.flush()
            assert reading.scalar(select(SenderRow)) is None
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(add, [20] * 3))
        with reader.begin() as reading:
            assert reading.scalar(select(SenderRow)).last_arrival_at == 60


def test_a_node_takes_its_history_along_and_goes_on_from_it(rig, database, pacs):
    rig.send(scan(1, left=20) + scan(2, series=2, PatientID="SECRET-2b"), then_s=1)
    rig.send(scan(2) + scan(3), then_s=1)
    rig.send(scan(2, PatientID="SECRET-2b"), then_s=60)
    rig.close()
    before = contents(rig.settings)
    settings = rig.configure(cluster=database)
    assert any((study["corrects_id"] or 0) > study["id"] for study in before["studies"])
    with pytest.raises(MmgaError, match="moves to PostgreSQL when the node next starts"):
        rig.status()
    after = contents(settings, moving=True)
    assert (after["events"].pop()["action"], len(after.pop("pairing")), before.pop("pairing")) == (
        "ledger moved",
        1,
        [],
    )
    assert after == before
    assert [path.name for path in rig.data_dir.glob("ledger.sqlite*")] == ["ledger.sqlite.moved"]
    first = next(report for report in pacs.reports if report.PatientID == "SECRET-1")
    rig.start(cluster=database).send(scan(4), then_s=1)
    rig.send(scan(1, left=40), then_s=1)
    assert cited_by(pacs.reports[-1]) == first.SOPInstanceUID
    assert DataFolder(rig.data_dir).last_study() == len(before["studies"]) + 1


@pytest.mark.parametrize("committed", [False, True])
def test_a_move_that_was_cut_short_is_finished_by_the_next_start(rig, database, monkeypatch, committed):
    rig.send(scan(), then_s=1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pathlib.Path.rename" if committed else "mmga.scp.ledger.data_dir_key.sync", interrupt)
        rig.start(cluster=database)
    assert rig.start(cluster=database).status().studies == {"reported": 1}


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_a_folder_and_a_ledger_that_do_not_belong_together_are_refused(idle_rig, postgres, database, tmp_path):
    rig = idle_rig.start(cluster=database)
    rig.send(scan(), then_s=1)
    for tables, complaint in (
        ({}, "is on PostgreSQL: set cluster.database_url"),
        ({"cluster": {"database_url": postgres.new_database()}}, "is empty: name or restore the database"),
        ({"cluster": database, "node": {"data_dir": tmp_path / "other"}}, "is another data folder's"),
    ):
        with pytest.raises(MmgaError, match=complaint):
            rig.start(**tables)
    shutil.move(rig.data_dir / "ledger.key", tmp_path)
    for tables in ({"cluster": {"database_url": postgres.new_database()}}, {}):
        with pytest.raises(MmgaError, match="studies/1 is of a study that the ledger does not know"):
            rig.start(**tables)
    shutil.move(tmp_path / "ledger.key", rig.data_dir)
    assert rig.start(cluster=database).status().studies == {"reported": 1}


def test_it_stores_the_odd_values_that_sqlite_does(idle_rig, database):
    idle_rig.start(cluster=database).send(scan(), then_s=1)
    with ledger_of(idle_rig.settings) as ledger:
        with ledger.begin() as transaction:
            study = transaction.get_one(StudyRow, 1)
            transaction.record("odd", study, "a\0b")
            for side in latest_analysis(transaction, study).sides:
                side.evidence = {"score": math.nan, "clearable": False, "z_mm": [], "confidence": []}
        with ledger.begin() as transaction:
            assert transaction.scalar(select(EventRow.detail).filter_by(action="odd")) == "a\ufffdb"
            assert math.isnan(stored_sides(latest_analysis(transaction, study))["left"].finding.evidence.score)


def test_a_database_that_cannot_be_used_is_named_without_its_password(idle_rig, postgres, database):
    for url, complaint in (
        (database["database_url"].replace(PASSWORD, "hush@wrong"), "127.0.0.1:.*password authentication failed"),
        (postgres.new_database("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0"), "create it as UTF8"),
    ):
        with pytest.raises(MmgaError, match=complaint) as raised:
            idle_rig.start(cluster={"database_url": url})
        assert "hush" not in str(raised.value) and "wrong" not in str(raised.value)
        with pytest.raises(MmgaError) as probed:
            probe_database(idle_rig.settings)
        assert str(probed.value) == str(raised.value)
    assert probe_database(idle_rig.configure(cluster=database)).startswith("postgresql://127.0.0.1:")
