"""Requests to reload the config, and what reconcile remembers."""

import sqlalchemy as sa
from alembic import op

revision = "13"
down_revision = "12"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "running_config",
        sa.Column("id", _ID, nullable=False),
        sa.Column("path", sa.Text(), nullable=True),
        sa.Column("digests", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_running_config")),
    )
    op.create_table(
        "reloads",
        sa.Column("id", _ID, nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("is_answered", sa.Boolean(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("changed", sa.JSON(), nullable=False),
        sa.Column("needs_restart", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_reloads")),
    )
    op.create_index(op.f("ix_reloads_is_answered"), "reloads", ["is_answered"])
    op.create_table(
        "reconcile_state",
        sa.Column("id", _ID, nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("days", _ID, nullable=False),
        sa.Column("listed_at", sa.Double(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_reconcile_state")),
    )
    op.create_table(
        "listed_studies",
        sa.Column("id", _ID, nullable=False),
        sa.Column("uid_digest", sa.Text(), nullable=False),
        sa.Column("first_listed_at", sa.Double(), nullable=False),
        sa.Column("is_catch_up", sa.Boolean(), nullable=False),
        sa.Column("contents", sa.Text(), nullable=False),
        sa.Column("unchanged_since", sa.Double(), nullable=False),
        sa.Column("settled_as", sa.Text(), nullable=True),
        sa.Column("fetched", sa.JSON(), nullable=False),
        sa.Column("held_before", _ID, nullable=True),
        sa.Column("failures", _ID, nullable=False),
        sa.Column("failed_at", sa.Double(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_listed_studies")),
        sa.UniqueConstraint("uid_digest", name=op.f("uq_listed_studies_uid_digest")),
    )
