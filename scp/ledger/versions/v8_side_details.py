"""A side's seen share, orientation conflict and report sentence; a lesion's least size, thickening and second."""

import sqlalchemy as sa
from alembic import op

revision = "8"
down_revision = "7"


def upgrade() -> None:
    op.add_column("sides", sa.Column("seen_share", sa.Double(), nullable=True))
    op.add_column("sides", sa.Column("orientation_conflict", sa.Text(), nullable=True))
    op.add_column("sides", sa.Column("report_sentence", sa.Text(), nullable=True))
    op.add_column("sides", sa.Column("at_least_mm", sa.Double(), nullable=True))
    op.add_column("sides", sa.Column("thickening", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("sides", sa.Column("second", sa.JSON(none_as_null=True), nullable=True))
