"""The texts by which a study is searched for, and a lesion's outline."""

import sqlalchemy as sa
from alembic import op

from mmga.scp.ledger.search_keys import key_rows

revision = "10"
down_revision = "9"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_NEXT_STUDIES = sa.text(
    "SELECT id, patient_name, patient_id, accession FROM studies WHERE id > :last ORDER BY id LIMIT 5000"
)


def upgrade() -> None:
    op.add_column("sides", sa.Column("outline", sa.JSON(), nullable=False, server_default="[]"))
    keys = op.create_table(
        "search_keys",
        sa.Column("id", _ID, nullable=False),
        sa.Column("study_id", _ID, nullable=False),
        sa.Column("key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_search_keys")),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name=op.f("fk_search_keys_study_id"), ondelete="CASCADE"),
    )
    connection = op.get_bind()
    studies = connection.execute(_NEXT_STUDIES, {"last": 0}).all()
    while studies:
        op.bulk_insert(keys, [row for study in studies for row in key_rows(*study)])
        studies = connection.execute(_NEXT_STUDIES, {"last": studies[-1].id}).all()
    op.create_index(op.f("ix_search_keys_study_id"), "search_keys", ["study_id"])
    op.create_index(op.f("ix_search_keys_key"), "search_keys", ["key"])
