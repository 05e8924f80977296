"""The tables of the backfill."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("studies", sa.Column("backfill", sa.Boolean(), nullable=False, server_default=sa.false()))
