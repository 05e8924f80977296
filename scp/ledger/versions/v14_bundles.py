"""Bundles in the shadow and promoted ones, and what a shadow found."""

import sqlalchemy as sa
from alembic import op

revision = "14"
down_revision = "13"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("running_config", sa.Column("bundle", sa.JSON(), nullable=True))
    op.add_column("reloads", sa.Column("swap", sa.JSON(), nullable=True))
    op.create_table(
        "bundle_choices",
        sa.Column("id", _ID, nullable=False),
        sa.Column("role", sa.String(32), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("configured", sa.Text(), nullable=False),
        sa.Column("chosen_at", sa.Double(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_bundle_choices")),
    )
    op.create_table(
        "shadow_results",
        sa.Column("id", _ID, nullable=False),
        sa.Column("study_id", _ID, nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("analysis_id", _ID, nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=False),
        sa.Column("threshold", sa.Double(), nullable=True),
        sa.Column("sides", sa.JSON(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], op.f("fk_shadow_results_study_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["analysis_id"], ["analyses.id"], op.f("fk_shadow_results_analysis_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_shadow_results")),
        sa.UniqueConstraint("study_id", "digest", name=op.f("uq_shadow_results_study_id")),
    )
    op.create_index(op.f("ix_shadow_results_digest"), "shadow_results", ["digest"])
    op.create_index(op.f("ix_shadow_results_analysis_id"), "shadow_results", ["analysis_id"])
