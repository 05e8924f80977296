"""The bundle that scored a side which an analysis took over from an earlier one."""

import sqlalchemy as sa
from alembic import op

revision = "15"
down_revision = "14"

_ANALYSES = sa.table("analyses", sa.column("id"), sa.column("study_id"), sa.column("bundle_hash"))
_SIDES = sa.table(
    "sides",
    *map(sa.column, ("id", "analysis_id", "side", "series_uid", "score", "scored_by")),
    sa.column("evidence", sa.JSON()),
)


def upgrade() -> None:
    op.add_column("sides", sa.Column("scored_by", sa.Text(), nullable=True))
    _name_earlier_bundles()


def _name_earlier_bundles() -> None:
    """The bundles of 0.3.0 shared no network, so a score that recurs under another bundle was carried over."""
    several = sa.func.count(_ANALYSES.c.bundle_hash.distinct()) > 1
    rescored = sa.select(_ANALYSES.c.study_id).group_by(_ANALYSES.c.study_id).having(several).correlate(None)
    query = sa.select(_SIDES, _ANALYSES.c.study_id, _ANALYSES.c.bundle_hash).where(
        _SIDES.c.analysis_id == _ANALYSES.c.id, _ANALYSES.c.study_id.in_(rescored)
    )
    connection = op.get_bind()
    first_bundles: dict[tuple[object, ...], str] = {}
    for row in connection.execute(query.order_by(_ANALYSES.c.id)).all():
        score = (row.evidence or {}).get("score") if row.score is None else row.score
        first = first_bundles.setdefault((row.study_id, row.side, row.series_uid, score), row.bundle_hash)
        if score is not None and first != row.bundle_hash:
            connection.execute(sa.update(_SIDES).where(_SIDES.c.id == row.id).values(scored_by=first))
