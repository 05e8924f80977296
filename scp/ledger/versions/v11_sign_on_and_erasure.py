"""Users who come by single sign-on, what is kept of an erased study, and the indexes that deleting one needs."""

import sqlalchemy as sa
from alembic import op

revision = "11"
down_revision = "10"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("users", sa.Column("subject", sa.Text(), nullable=True))
    op.create_index(op.f("ix_users_subject"), "users", ["subject"], unique=True)
    op.create_table(
        "erased_studies",
        sa.Column("id", _ID, nullable=False),
        sa.Column("number", _ID, nullable=True),
        sa.Column("uid_hash", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_erased_studies")),
    )
    op.create_index(op.f("ix_erased_studies_number"), "erased_studies", ["number"])
    op.create_index(op.f("ix_erased_studies_uid_hash"), "erased_studies", ["uid_hash"])
    op.create_table(
        "erasure_key",
        sa.Column("id", _ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_erasure_key")),
    )
    for table, column in (("studies", "corrects_id"), ("reports", "analysis_id"), ("reads", "analysis_id")):
        op.create_index(op.f(f"ix_{table}_{column}"), table, [column])
