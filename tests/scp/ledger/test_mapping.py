"""What the ledger keeps of a study, its upgrade, and the change since an earlier study."""

import json
import sqlite3
from contextlib import closing

import pytest
from alembic import command, config
from sqlalchemy import create_engine, select

from mmga.common.patient import Patient
from mmga.inference.data.findings import Side
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.mapping import current_analysis, latest_analysis, stored_sides
from mmga.scp.ledger.tables import StudyRow
from mmga.scp.workflow import priors
from support.node_measurer import EVIDENCE, MeasuringAnalyser
from support.node_peers import cited_by, text_of
from support.node_toy import ROOT, scan


def left_of(rig, number):
    with open_transaction(rig.settings) as tx:
        study = tx.scalars(select(StudyRow).filter_by(uid=f"{ROOT}.{number}").order_by(StudyRow.id)).all()[-1]
        return stored_sides(current_analysis(tx, study))[Side.LEFT]


def test_all_that_a_studys_page_needs_is_kept_and_carried_over(idle_rig):
    rig = idle_rig.start(MeasuringAnalyser)
    scanner = {"Manufacturer": "M", "ManufacturerModelName": "N", "StationName": "S"}
    rig.send(scan(left=20, SeriesDescription="Soft", SeriesNumber=3, **scanner), then_s=1)
    left = left_of(rig, 1)
    assert (left.finding.evidence, left.finding.opinions, left.finding.gland_ml) == (EVIDENCE, {"forest": 0.75}, 4.5)
    assert (left.place.measurement.density.mean_hu, left.place.suggestion.category) == (8, "key")
    assert [(it.sop_instance_uid[-1], it.box_px) for it in left.place.slices] == [("2", None), ("1", (4, 4, 9, 9))]
    rig.advance(3 * 86400)
    rig.send(scan()[5:], then_s=60)
    assert left_of(rig, 1) == left
    with open_transaction(rig.settings) as tx:
        study = tx.get(StudyRow, 1)
        assert (study.verdict, study.score, study.flagged) == ("flagged", 0.9, True)
        assert study.manufacturer + study.model + study.station == "MNS"
        assert latest_analysis(tx, study).series[0]["note"] == "used"


def test_a_lesion_is_compared_with_the_same_patients_latest_earlier_measurement(idle_rig, pacs):
    rig, patient = idle_rig.start(MeasuringAnalyser), {"PatientID": "SECRET-P", "left": 30}
    priors = [
        {"StudyDate": "20190101", "left": 10},
        {"StudyDate": "20200101", "left": 12},
        {"StudyDate": "20210101", "left": 13},
        {"StudyDate": "20210101", "left": 0, "right": 30},
        {"StudyDate": "20210101", "PatientName": "Secret^Other"},
        {"StudyDate": "20210101", "IssuerOfPatientID": "X"},
        {"StudyDate": "20210101", "PatientBirthDate": "19800101"},
        {"StudyDate": "20210101", "PatientID": ""},
        {"StudyDate": ""},
        {"StudyDate": "20260101"},
        {"StudyDate": "20220101"},
    ]
    rig.send([image for number, it in enumerate(priors, 1) for image in scan(number, **patient | it)[:4]], then_s=60)
    rig.send(scan(11, left=30, PatientID="SECRET-Q")[:4], then_s=60)
    now = patient | {"StudyDate": "20250101"}
    rig.send(scan(21, **now | {"left": 13}) + scan(22, **now | {"PatientID": ""}), then_s=1)
    rig.send(scan(20, **now), then_s=1)
    change = left_of(rig, 20).place.change
    assert (change.study_uid, change.study_date, change.earlier_long_axis_mm) == (f"{ROOT}.2", "20200101", 12)
    assert "12 mm" in text_of(pacs.reports[-1])
    assert left_of(rig, 21).place.change is left_of(rig, 22).place.change is None


def test_a_first_version_ledger_opens_whole_and_its_debts_are_paid(rig, pacs, tmp_path):
    """The old ledger is made by its own migration, and holds only the columns and keys of its time."""
    pacs.stop()
    rig.send(scan(6, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:3], then_s=4 * 86400)
    localizer = scan(4, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:1]
    rig.send(scan(1, left=20) + scan(2) + scan(3)[:4] + localizer + scan(5) + scan(5, PatientID="B"), then_s=60)
    rig.close()
    path, rows = rig.data_dir / "ledger.sqlite", {}
    newer = path.rename(tmp_path / "newer.sqlite")
    with (engine := create_engine(f"sqlite:///{path}")).begin() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "mmga.scp:ledger")
        command.upgrade(settings, "1")
    engine.dispose()
    with closing(sqlite3.connect(path)) as old, old:
        old.execute("ATTACH ? AS newer", [str(newer)])
        tables = "SELECT name FROM main.sqlite_master WHERE type = 'table' AND name <> 'alembic_version'"
        for (table,) in old.execute(tables).fetchall():
            columns = ", ".join(column[1] for column in old.execute(f"PRAGMA main.table_info({table})"))
            old.execute(f"INSERT INTO main.{table} SELECT {columns} FROM newer.{table}")
            rows[f"SELECT {columns} FROM {table} ORDER BY id"] = None
        old.execute("UPDATE main.reports SET citation = json_remove(citation, '$.key_slices')")
        rows = {query: old.execute(query).fetchall() for query in rows}

    counted = rig.status().studies

    with closing(sqlite3.connect(path)) as upgraded, closing(sqlite3.connect(newer)) as native:
        assert counted == dict(upgraded.execute("SELECT state, count(*) FROM studies GROUP BY state"))
        assert {query: upgraded.execute(query).fetchall() for query in rows} == rows
        assert [*upgraded.execute("SELECT purged_count FROM series WHERE purged_count")] == [(3,)]
        added = "verdict, score, flagged FROM studies", "kinds FROM reports", "senders FROM series"
        for query in (*added, "accessions FROM instances"):
            assert [*upgraded.execute(f"SELECT {query} ORDER BY id")] == [
                *native.execute(f"SELECT {query} ORDER BY id")
            ]
        keys = "SELECT study_id, key FROM search_keys ORDER BY study_id, key"
        assert [*upgraded.execute(keys)] == [*native.execute(keys)] != []
        assert "no axial stack" in json.dumps([*upgraded.execute("SELECT reason FROM analyses")])
        plan = str(
            [*upgraded.execute("EXPLAIN QUERY PLAN SELECT * FROM studies ORDER BY flagged DESC, first_arrival_at DESC")]
        )
        assert "ix_studies_flagged" in plan and "TEMP" not in plan
    pacs.start()
    rig.start().advance(300)
    (flag,) = [report for report in pacs.reports if report.PatientID == "SECRET-1"]
    rig.send(scan(1), then_s=1)
    assert (len(pacs.reports), cited_by(pacs.reports[-1])) == (5, flag.SOPInstanceUID)


@pytest.mark.parametrize(
    ("issuer", "born", "alike"),
    [("", "19470203", True), ("", "19000101", False), ("", "", False), ("X", "19000101", True), ("X", "", True)],
)
def test_without_an_issuer_only_a_true_birth_date_vouches_for_an_earlier_study(issuer, born, alike):
    study = StudyRow(patient=Patient("ANON", issuer, "anon"), birth_date=born)
    assert priors._born_alike(study, study) is alike
