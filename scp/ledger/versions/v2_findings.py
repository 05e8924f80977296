"""What a study's page and the list of studies need, editions, storage commitment and operating points."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_MAYBE_JSON = sa.JSON(none_as_null=True)
_COLUMNS: dict[str, list[tuple[str, Any, Any]]] = {
    "studies": [
        *((name, sa.Text(), "") for name in ("birth_date", "manufacturer", "model", "station")),
        ("verdict", sa.Text(), None),
        ("score", sa.Double(), None),
        ("flagged", sa.Boolean(), sa.false()),
        ("rerun", sa.Boolean(), sa.false()),
    ],
    "series": [("description", sa.Text(), ""), ("number", sa.Text(), ""), ("senders", sa.JSON(), "[]")],
    "analyses": [("reason", sa.Text(), None), ("series", sa.JSON(), "[]"), ("assumptions", sa.JSON(), "[]")],
    "sides": [
        ("gland_ml", sa.Double(), None),
        ("opinions", sa.JSON(), "{}"),
        ("slices", sa.JSON(), "[]"),
        *((name, sa.Text(), None) for name in ("unmeasured", "contrast")),
        *((name, _MAYBE_JSON, None) for name in ("evidence", "measurement", "suggestion", "change")),
    ],
    "reports": [("kinds", sa.JSON(), "{}"), ("sentences", sa.JSON(), "[]"), ("editions", sa.JSON(), "{}")],
    "deliveries": [("plain_uid", sa.Text(), None), ("commitment_root", sa.Text(), None)],
}
"""Name, type and default. A column with no default may be null."""
_INDEXES = (
    ("studies", "name_key"),
    ("studies", "study_date"),
    ("studies", "flagged", "first_arrival_at"),
    ("studies", "verdict", "first_arrival_at"),
    ("studies", "first_arrival_at", "manufacturer", "model", "station", "verdict"),
    ("deliveries", "commitment_root"),
)
_FILLS = (
    """UPDATE analyses SET reason = (SELECT max(reason) FROM sides WHERE analysis_id = analyses.id)
       WHERE verdict IN ('skipped', 'not_assessed')""",
    """UPDATE studies SET
         score = (SELECT max(score) FROM sides
                  WHERE analysis_id = (SELECT max(id) FROM analyses WHERE study_id = studies.id)),
         verdict = (SELECT CASE WHEN count(*) = 0 THEN NULL
                                WHEN min(verdict) = 'flagged' THEN 'flagged'
                                WHEN count(CASE WHEN verdict = 'not_flagged' THEN 1 END) = 2 THEN 'not_flagged'
                                ELSE 'not_assessed' END
                    FROM sides WHERE analysis_id = (SELECT max(id) FROM analyses WHERE study_id = studies.id))
       WHERE state <> 'corrected'""",
    "UPDATE studies SET verdict = 'skipped' WHERE state = 'skipped'",
    "UPDATE studies SET verdict = 'not_assessed' WHERE state = 'failed' AND verdict IS NULL",
    "UPDATE studies SET flagged = true WHERE verdict = 'flagged'",
)


def upgrade() -> None:
    for table, columns in _COLUMNS.items():
        for name, kind, default in columns:
            op.add_column(table, sa.Column(name, kind, nullable=default is None, server_default=default))
    op.create_table(
        "operating_points",
        sa.Column("id", _WHOLE, nullable=False),
        sa.Column("set_at", sa.Double(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("actor", "point", "configured", "bundle_hash")),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.Column("ended_by", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_operating_points")),
    )
    for statement in _FILLS:
        op.execute(statement)
    _refill("reports", "id, files, citation", {"files", "citation"}, _report)
    _refill("series", "id, (SELECT sender FROM studies WHERE id = study_id) AS sender", set(), _series)
    _refill("sides", "id, sop_instance_uid, frame, box_px", {"box_px"}, _side)
    for table, *names in _INDEXES:
        op.create_index(op.f(f"ix_{table}_{names[0]}"), table, names)


def _refill(table: str, selected: str, json_columns: set[str], fill: Any) -> None:
    """Give each row the JSON values that ``fill`` makes of it, a page of rows at a time."""
    link, last = op.get_bind(), 0
    page = sa.text(f"SELECT {selected} FROM {table} WHERE id > :last ORDER BY id LIMIT 5000")
    while rows := link.execute(page.columns(**dict.fromkeys(json_columns, sa.JSON())), {"last": last}).all():
        columns = (sa.column(name, sa.JSON()) for name in fill(rows[0]))
        target, last = sa.table(table, sa.column("id"), *columns), rows[-1].id
        update = target.update().where(target.c.id == sa.bindparam("row"))
        link.execute(update, [{"row": row.id, **fill(row)} for row in rows])


def _report(row: Any) -> dict[str, Any]:
    """Its first file is the SR, and the others are images."""
    verdicts = (f"The {side} adrenal gland is {row.citation[side].replace('_', ' ')}." for side in ("left", "right"))
    return {
        "kinds": {name: "sc" if index else "sr" for index, name in enumerate(row.files)},
        "sentences": [*verdicts, "This does not exclude a lesion.", "Research software, not a medical device."],
    }


def _series(row: Any) -> dict[str, Any]:
    return {"senders": [row.sender]}


def _side(row: Any) -> dict[str, Any]:
    key = {"sop_instance_uid": row.sop_instance_uid, "frame": row.frame, "box_px": row.box_px}
    return {"slices": [key] if row.sop_instance_uid else []}
