"""Delete a study's files once nothing has been owed for it for long enough. Its rows stay."""

import shutil
from pathlib import Path

from sqlalchemy import ColumnElement, delete, exists, false, select

from mmga.common.roles import Role
from mmga.conf.settings import Settings
from mmga.scp.ledger.console_tables import UserRow
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.signing_tables import QueueRow
from mmga.scp.ledger.tables import OPEN_CLAIM_STATES, BackfillClaimRow, DeliveryState, InstanceRow, StudyRow
from mmga.scp.policy.timing import DAY_S
from mmga.scp.storage.data_dir import TEACHING, DataFolder
from mmga.scp.workflow import backfill_claims, flag_queue, follow_ups

_STUDIES_A_STEP = 8


def purge_due(settings: Settings, ledger: Ledger) -> bool:
    """Delete the files of a few studies whose time is up. Returns whether it purged any, so that more may be due."""
    numbers = []
    purged = False
    with ledger.begin_logging_errors("find studies to purge") as tx:
        old = StudyRow.settled_at <= tx.now - settings.timing.keep_images_days * DAY_S
        due = (old & ~_waits_for_radiologist(tx, settings)) | _is_spent_backfill(settings, now=tx.now)
        numbers = list(tx.scalars(select(StudyRow.id).where(due).limit(_STUDIES_A_STEP)))
        backfill_claims.close_abandoned(tx)
    for number in numbers:
        with ledger.begin_logging_errors("purge", study=number) as tx:
            study = tx.get_one(StudyRow, number)
            if study.settled_at is not None:  # A resend may just have come between.
                _purge(tx, study, DataFolder(settings.node.data_dir))
                tx.commit()
                purged = True
    return purged


def is_short_of_room(settings: Settings) -> bool:
    """The disk has no room for old studies: what is left is for the live ones."""
    return DataFolder(settings.node.data_dir).is_full(settings.limits.min_free_mb + int(settings.backfill.reserve_mb))


def _waits_for_radiologist(tx: Transaction, settings: Settings) -> ColumnElement[bool]:
    """She can sign only while the images are held. A node with no radiologist, or with little room, does not wait."""
    if not tx.scalar(select(UserRow.id).filter_by(role=Role.RADIOLOGIST).limit(1)) or is_short_of_room(settings):
        return false()
    is_recent = StudyRow.settled_at > tx.now - settings.timing.keep_undecided_days * DAY_S
    return is_recent & exists().where(QueueRow.study_id == StudyRow.id)


def _is_spent_backfill(settings: Settings, *, now: float) -> ColumnElement[bool]:
    """The archive still has an old study, so only a flagged one is kept a while, for someone to look at."""
    keep_s = 0 if is_short_of_room(settings) else settings.backfill.keep_flagged_hours * 3600
    is_open = StudyRow.uid.in_(select(BackfillClaimRow.uid).where(BackfillClaimRow.state.in_(OPEN_CLAIM_STATES)))
    is_due = ~StudyRow.flagged | (StudyRow.settled_at <= now - keep_s)
    return (StudyRow.settled_at <= now) & StudyRow.backfill & is_due & ~is_open


def _purge(tx: Transaction, study: StudyRow, data: DataFolder) -> None:
    """The files go first, since on a full disk the ledger can note nothing. After a crash the study is still due."""
    deliveries = (delivery for report in study.reports for delivery in report.deliveries)
    kept = {delivery.report.folder for delivery in deliveries if delivery.state is DeliveryState.EXPIRED}
    why_kept = "but for a report that was not delivered" if kept else ""
    if follow_ups.standing(tx, study):
        kept |= {report.folder for report in study.reports if report.signature_id and report.folder}
        why_kept = why_kept or "but for its signed reports, which hold the key images"
    _delete(data.study(study.id), but_for=kept | {TEACHING})
    for report in study.reports:
        if report.folder not in kept:
            report.folder = None
    tx.execute(delete(InstanceRow).where(InstanceRow.series_id.in_([series.id for series in study.series])))
    for series in study.series:
        series.purged_count = series.image_count
        series.instance_count = 0
    study.purged_at = tx.now
    study.settled_at = None
    flag_queue.refresh(tx, study)
    tx.record("purged", study, why_kept)


def _delete(folder: Path, *, but_for: set[str | None]) -> None:
    for path in folder.glob("*"):
        if path.is_file():
            path.unlink()
        elif path.name not in but_for:
            shutil.rmtree(path)
    if folder.exists() and not any(folder.iterdir()):
        folder.rmdir()
