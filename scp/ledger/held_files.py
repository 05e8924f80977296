"""Find the files of a study's held images. Each name is that of a file in the study's folder."""

from sqlalchemy import Select, select

from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import InstanceRow, SeriesRow
from mmga.scp.policy.revision import StoredSideFinding


def series_files(tx: Transaction, study_id: int, series_uid: str | None) -> dict[str, str]:
    """By SOP Instance UID, the name of each file of a series, in the order of arrival. Empty if none is held."""
    query = _of_series(study_id, series_uid).add_columns(InstanceRow.uid)
    return {row.uid: row.file for row in tx.execute(query.order_by(InstanceRow.file))}


def side_files(study_id: int, stored: StoredSideFinding) -> Select[str]:
    """A query for the names of the files that show a side: its lesion's slices, or else its whole series.

    The key slice comes with its neighbours, since the reader would decline a reformat's image alone.
    """
    query = _of_series(study_id, stored.finding.series_uid)
    if not stored.place:
        return query
    shown = [stored.place.sop_instance_uid, *(each.sop_instance_uid for each in stored.place.slices)]
    return query.where(InstanceRow.uid.in_(shown))


def _of_series(study_id: int, series_uid: str | None) -> Select[str]:
    return select(InstanceRow.file).join(SeriesRow).where(SeriesRow.study_id == study_id, SeriesRow.uid == series_uid)
