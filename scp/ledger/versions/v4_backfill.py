"""The marks of a backfill, and the retraction of an HL7 message."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    for name in ("backfill", "reissue"):
        op.add_column("studies", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("deliveries", sa.Column("retracts", sa.JSON(none_as_null=True), nullable=True))
    op.create_table(
        "marks",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("uid", "note")),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("send_to", "senders", "awaited", "fetched")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_marks")),
        sa.UniqueConstraint("uid", name=op.f("uq_marks_uid")),
    )
    op.create_index(op.f("ix_marks_state"), "marks", ["state"])
