"""The first ledger."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "senders",
        sa.Column("id", _WHOLE, nullable=False),
        sa.Column("ae_title", sa.Text(), nullable=False),
        sa.Column("last_arrival_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_senders")),
        sa.UniqueConstraint("ae_title", name=op.f("uq_senders_ae_title")),
    )
    op.create_table(
        "studies",
        sa.Column("id", _WHOLE, nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("issuer", sa.Text(), nullable=False),
        sa.Column("name_key", sa.Text(), nullable=False),
        sa.Column("patient_name", sa.Text(), nullable=False),
        sa.Column("accession", sa.Text(), nullable=False),
        sa.Column("study_date", sa.Text(), nullable=False),
        sa.Column("sender", sa.Text(), nullable=False),
        sa.Column("corrects_id", _WHOLE, nullable=True),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("revision", _WHOLE, nullable=False),
        sa.Column("released", sa.Boolean(), nullable=False),
        sa.Column("overtaken", sa.Boolean(), nullable=False),
        sa.Column("failures", _WHOLE, nullable=False),
        sa.Column("first_arrival_at", sa.Double(), nullable=False),
        sa.Column("quiet_since", sa.Double(), nullable=False),
        sa.Column("owed_since", sa.Double(), nullable=True),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("settled_at", sa.Double(), nullable=True),
        sa.Column("purged_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["corrects_id"], ["studies.id"], name=op.f("fk_studies_corrects_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_studies")),
    )
    op.create_index(op.f("ix_studies_accession"), "studies", ["accession"], unique=False)
    op.create_index(op.f("ix_studies_patient_id"), "studies", ["patient_id"], unique=False)
    op.create_index(op.f("ix_studies_settled_at"), "studies", ["settled_at"], unique=False)
    op.create_index(op.f("ix_studies_state"), "studies", ["state", "due_at"], unique=False)
    op.create_index(op.f("ix_studies_uid"), "studies", ["uid"], unique=False)
    op.create_table(
        "analyses",
        sa.Column("id", _WHOLE, nullable=False),
        sa.Column("study_id", _WHOLE, nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("bundle_hash", sa.Text(), nullable=False),
        sa.Column("operating_point", sa.Text(), nullable=False),
        sa.Column("threshold", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name=op.f("fk_analyses_study_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_analyses")),
    )
    op.create_index(op.f("ix_analyses_study_id"), "analyses", ["study_id"], unique=False)
    op.create_table(
        "events",
        sa.Column("id", _WHOLE, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("study_id", _WHOLE, nullable=True),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("alert", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name=op.f("fk_events_study_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_events")),
    )
    op.create_index(op.f("ix_events_alert"), "events", ["alert"], unique=False)
    op.create_index(op.f("ix_events_study_id"), "events", ["study_id"], unique=False)
    op.create_table(
        "series",
        sa.Column("id", _WHOLE, nullable=False),
        sa.Column("study_id", _WHOLE, nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("accession", sa.Text(), nullable=False),
        sa.Column("instance_count", _WHOLE, nullable=False),
        sa.Column("failures", _WHOLE, nullable=False),
        sa.Column("set_aside", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name=op.f("fk_series_study_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_series")),
        sa.UniqueConstraint("study_id", "uid", name=op.f("uq_series_study_id")),
    )
    op.create_index(op.f("ix_series_uid"), "series", ["uid"], unique=False)
    op.create_table(
        "instances",
        sa.Column("id", _WHOLE, nullable=False),
        sa.Column("series_id", _WHOLE, nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name=op.f("fk_instances_series_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_instances")),
        sa.UniqueConstraint("series_id", "uid", name=op.f("uq_instances_series_id")),
    )
    op.create_table(
        "reports",
        sa.Column("id", _WHOLE, nullable=False),
        sa.Column("study_id", _WHOLE, nullable=False),
        sa.Column("analysis_id", _WHOLE, nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("folder", sa.Text(), nullable=True),
        sa.Column("files", sa.JSON(), nullable=False),
        sa.Column("citation", sa.JSON(), nullable=False),
        sa.Column("replaces_id", _WHOLE, nullable=True),
        sa.Column("issued_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["analysis_id"], ["analyses.id"], name=op.f("fk_reports_analysis_id")),
        sa.ForeignKeyConstraint(["replaces_id"], ["reports.id"], name=op.f("fk_reports_replaces_id")),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name=op.f("fk_reports_study_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_reports")),
    )
    op.create_index(op.f("ix_reports_study_id"), "reports", ["study_id"], unique=False)
    op.create_table(
        "sides",
        sa.Column("id", _WHOLE, nullable=False),
        sa.Column("analysis_id", _WHOLE, nullable=False),
        sa.Column("side", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("score", sa.Double(), nullable=True),
        sa.Column("series_uid", sa.Text(), nullable=True),
        sa.Column("kernel", sa.Text(), nullable=False),
        sa.Column("seen_whole", sa.Boolean(), nullable=False),
        sa.Column("sop_instance_uid", sa.Text(), nullable=True),
        sa.Column("frame", _WHOLE, nullable=True),
        sa.Column("box_px", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("centre_mm", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("long_axis_mm", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["analysis_id"], ["analyses.id"], name=op.f("fk_sides_analysis_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_sides")),
        sa.UniqueConstraint("analysis_id", "side", name=op.f("uq_sides_analysis_id")),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", _WHOLE, nullable=False),
        sa.Column("report_id", _WHOLE, nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("owed_since", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("failures", _WHOLE, nullable=False),
        sa.Column("sends", _WHOLE, nullable=False),
        sa.Column("stored", sa.JSON(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["report_id"], ["reports.id"], name=op.f("fk_deliveries_report_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_deliveries")),
    )
    op.create_index(op.f("ix_deliveries_report_id"), "deliveries", ["report_id"], unique=False)
    op.create_index(op.f("ix_deliveries_state"), "deliveries", ["state", "destination", "due_at"], unique=False)
