"""The queue of flags, signatures, the points that radiologists mark, and follow-ups."""

import sqlalchemy as sa
from alembic import op

revision = "12"
down_revision = "11"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_STATE = sa.String(32)
_QUEUE_THE_FLAGS = """
    INSERT INTO flag_queue (study_id, reason, has_images, arrived_at, size_mm)
    SELECT studies.id, 'flag',
        EXISTS (SELECT 1 FROM series WHERE series.study_id = studies.id AND instance_count > 0),
        studies.first_arrival_at, MAX(COALESCE(long_axis_mm, at_least_mm, 0))
    FROM studies
    JOIN reports ON reports.study_id = studies.id AND reports.state = 'current'
    JOIN sides ON sides.analysis_id = reports.analysis_id AND sides.verdict = 'flagged'
    GROUP BY studies.id, studies.first_arrival_at
"""


def upgrade() -> None:
    op.add_column("users", sa.Column("full_name", sa.Text(), nullable=False, server_default=""))
    op.add_column("sides", sa.Column("decision", sa.Text(), nullable=True))
    op.add_column("reports", sa.Column("signature_id", _ID, nullable=True))
    op.add_column("reports", sa.Column("verified", sa.Boolean(), nullable=False, server_default=sa.false()))
    _create(
        "flag_queue",
        sa.Column("reason", _STATE, nullable=False),
        sa.Column("has_images", sa.Boolean(), nullable=False),
        sa.Column("arrived_at", sa.Double(), nullable=False),
        sa.Column("size_mm", sa.Double(), nullable=False),
        sa.UniqueConstraint("study_id", name=op.f("uq_flag_queue_study_id")),
    )
    op.create_index("ix_flag_queue_oldest", "flag_queue", ["has_images", "arrived_at", "study_id"])
    op.create_index("ix_flag_queue_largest", "flag_queue", ["has_images", "size_mm", "study_id"])
    op.execute(_QUEUE_THE_FLAGS)
    _create(
        "signatures",
        sa.Column("at", sa.Double(), nullable=False),
        *_texts("actor", "name"),
        sa.Column("sides", sa.JSON(), nullable=False),
        sa.Column("flags_seen_mm", sa.JSON(), nullable=False),
        sa.Column("is_void", sa.Boolean(), nullable=False),
    )
    op.create_index(op.f("ix_signatures_study_id"), "signatures", ["study_id"])
    _create(
        "lesion_points",
        *_texts("side", "actor", "series_uid", "sop_instance_uid"),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("frame", _ID, nullable=True),
        sa.Column("xy_px", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("state", _STATE, nullable=False),
        sa.Column("finding", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
    )
    op.create_index(op.f("ix_lesion_points_study_id"), "lesion_points", ["study_id"])
    op.create_index(op.f("ix_lesion_points_state"), "lesion_points", ["state"])
    _create(
        "follow_ups",
        *_texts("side", "what", "owner", "note", "changed_by"),
        sa.Column("state", _STATE, nullable=False),
        sa.Column("due_on", sa.Date(), nullable=True),
        sa.Column("version", _ID, nullable=False),
        sa.Column("changed_at", sa.Double(), nullable=False),
        sa.UniqueConstraint("study_id", "side", name=op.f("uq_follow_ups_study_id")),
    )
    op.create_index(op.f("ix_follow_ups_state"), "follow_ups", ["state", "due_on", "id"])


def _create(name: str, *parts: sa.schema.SchemaItem) -> None:
    """A table whose rows each belong to a study."""
    op.create_table(
        name,
        sa.Column("id", _ID, nullable=False),
        sa.Column("study_id", _ID, nullable=False),
        *parts,
        sa.PrimaryKeyConstraint("id", name=op.f(f"pk_{name}")),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name=op.f(f"fk_{name}_study_id"), ondelete="CASCADE"),
        sqlite_autoincrement=True,  # An old link must not open another patient's row after an erasure.
    )


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]
