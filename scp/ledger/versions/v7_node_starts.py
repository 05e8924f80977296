"""The mode and the configured operating point with which each node started."""

import re

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"

_LAST_START = sa.text("SELECT at, detail FROM events WHERE action = 'started' ORDER BY id DESC LIMIT 1")
_CONFIGURED = re.compile(r"over the config's ([^\s;]+);|^operating point (\S+) \S+ \S+ from the config;")


def upgrade() -> None:
    starts = op.create_table(
        "node_starts",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("silent", sa.Boolean(), nullable=False),
        sa.Column("configured_point", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_node_starts")),
    )
    # Version 6 has these only in an audit sentence, and the node that wrote it may still be running.
    last = op.get_bind().execute(_LAST_START).first()
    if last:
        match = _CONFIGURED.search(last.detail)
        configured_point = (match[1] or match[2]) if match else None
        silent = "; silent mode is on" in last.detail
        op.execute(starts.insert().values(at=last.at, silent=silent, configured_point=configured_point))
