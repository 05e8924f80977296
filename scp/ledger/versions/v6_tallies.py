"""Counts that triggers keep, the indexes that a long ledger needs, and where an HL7 message went."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"

_INDEXES = {
    "ix_studies_first_arrival_at": ("studies", ["first_arrival_at"]),
    "ix_studies_flagged_backfill": ("studies", ["flagged", "backfill", "first_arrival_at"]),
    "ix_studies_verdict_backfill": ("studies", ["verdict", "backfill", "first_arrival_at"]),
    "ix_reports_replaces_id": ("reports", ["replaces_id"]),
}
_INTO = "INSERT INTO tallies (destination, state, count)"
_OR_ADD = "ON CONFLICT (destination, state) DO UPDATE SET count = tallies.count + excluded.count"


def upgrade() -> None:
    op.add_column("deliveries", sa.Column("receiver", sa.Text()))
    op.drop_index(op.f("ix_studies_first_arrival_at"), "studies")
    for name, (table, columns) in _INDEXES.items():
        op.create_index(op.f(name), table, columns)
    whole = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "tallies",
        *(sa.Column(name, whole, nullable=False) for name in ("id", "count")),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("destination", "state")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tallies")),
        sa.UniqueConstraint("destination", "state", name=op.f("uq_tallies_destination")),
    )
    for table, destination, keys in (
        ("studies", "''", "state"),
        ("deliveries", "{}.destination", "state, destination"),
    ):
        came, went = (
            f"{_INTO} VALUES ({destination.format(row)}, {row}.state, {step}) {_OR_ADD};"
            for row, step in (("NEW", 1), ("OLD", -1))
        )
        _trigger(f"tally_{table}_insert", f"AFTER INSERT ON {table}", came)
        _trigger(f"tally_{table}_update", f"AFTER UPDATE OF {keys} ON {table}", f"{went} {came}")
        _trigger(f"tally_{table}_delete", f"AFTER DELETE ON {table}", went)
        op.execute(f"{_INTO} SELECT {destination.format(table)}, state, count(*) FROM {table} GROUP BY {keys}")


def _trigger(name: str, when: str, statements: str) -> None:
    body = f"BEGIN {statements} END"
    if op.get_bind().dialect.name == "postgresql":
        code = f"$$ BEGIN {statements} RETURN NULL; END $$"
        op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS {code}")
        body = f"EXECUTE FUNCTION {name}()"
    op.execute(f"CREATE TRIGGER {name} {when} FOR EACH ROW {body}")
