"""Under which details each image came, which details were corrected away, and how long a purged series was."""

import re
from collections import Counter

import sqlalchemy as sa
from alembic import op

revision = "9"
down_revision = "8"

_SERIES = sa.table("series", sa.column("id"), sa.column("accession"), sa.column("instance_count"))
_INSTANCES = sa.table("instances", sa.column("series_id"), sa.column("accessions", sa.JSON()))
_STUDIES = sa.table("studies", sa.column("id"), sa.column("purged_at"))
_ANALYSES = sa.table("analyses", sa.column("study_id"), sa.column("series", sa.JSON()))
_RECEIVED_BEFORE_PURGE = sa.text(
    "SELECT study_id, detail FROM events JOIN studies ON studies.id = study_id"
    " WHERE action = 'received' AND events.at <= purged_at"
)
_RECEIVED = re.compile(r"(\d+) instances of series (.*)", re.DOTALL)


def upgrade() -> None:
    op.add_column("studies", sa.Column("corrected_away", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("studies", sa.Column("former_accessions", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("studies", sa.Column("stray_due_at", sa.Double(), nullable=True))
    op.create_index(op.f("ix_studies_stray_due_at"), "studies", ["stray_due_at"])
    op.add_column("series", sa.Column("accessions", sa.JSON(), nullable=False, server_default="[]"))
    number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.add_column("series", sa.Column("purged_count", number, nullable=False, server_default="0"))
    op.add_column("instances", sa.Column("accessions", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("instances", sa.Column("came_live", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("reports", sa.Column("details", sa.JSON(none_as_null=True), nullable=True))

    op.execute("UPDATE studies SET corrected_away = TRUE WHERE state = 'corrected'")
    _note_accessions()
    _count_purged_images()


def _note_accessions() -> None:
    held = sa.select(_SERIES.c.id, _SERIES.c.accession).where(_SERIES.c.instance_count > 0, _SERIES.c.accession != "")
    for series_id, accession in op.get_bind().execute(held).all():
        op.execute(_INSTANCES.update().where(_INSTANCES.c.series_id == series_id).values(accessions=[accession]))


def _count_purged_images() -> None:
    """The audit trail counts an image again each time that it came, and an analysis counts each frame of a file.

    So the lesser count is taken.
    """
    connection = op.get_bind()
    counts: Counter[tuple[int, str]] = Counter()
    for study_id, detail in connection.execute(_RECEIVED_BEFORE_PURGE):
        received = _RECEIVED.fullmatch(detail)
        if received:
            counts[study_id, received[2]] += int(received[1])
    for series, slices in _most_slices().items():
        counts[series] = min(counts[series], slices)
    update = sa.text("UPDATE series SET purged_count = :count WHERE study_id = :study_id AND uid = :uid")
    rows = [{"study_id": study_id, "uid": uid, "count": count} for (study_id, uid), count in counts.items()]
    if rows:
        connection.execute(update, rows)


def _most_slices() -> Counter[tuple[int, str]]:
    """By purged study and series UID, the most slices that one analysis found in all of the series' stacks."""
    purged = sa.select(_STUDIES.c.id).where(_STUDIES.c.purged_at.is_not(None))
    most: Counter[tuple[int, str]] = Counter()
    for study_id, stacks in op.get_bind().execute(sa.select(_ANALYSES).where(_ANALYSES.c.study_id.in_(purged))):
        slices: Counter[tuple[int, str]] = Counter()
        for stack in stacks:
            slices[study_id, stack["series_uid"]] += stack["slices"]
        for series, count in slices.items():
            most[series] = max(most[series], count)
    return most
