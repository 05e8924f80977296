"""What the ledger says, for an admin. It may be asked while the node runs, and imports no DICOM library."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlalchemy import Select, func, select

from mmga.common.logs import timestamp
from mmga.common.terminal import printable
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.node_state import IS_BACKFILL, Clock, is_silent, is_started
from mmga.scp.ledger.tables import (
    PENDING_STATES,
    DeliveryRow,
    DeliveryState,
    EventRow,
    SenderRow,
    StateCountRow,
    StudyRow,
)
from mmga.scp.storage.data_dir import DataFolder

ALERTS = select(EventRow).filter_by(alert=True)
EXPIRED = select(DeliveryRow).filter_by(state=DeliveryState.EXPIRED)


@dataclass(frozen=True)
class NodeStatus:
    running: bool = False
    studies: dict[str, int] = field(default_factory=dict)
    """How many are in each state."""
    deliveries: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each destination, how many are in each state."""
    problems: tuple[str, ...] = ()
    """What needs an admin, one line each."""
    silent: bool = False


def read_status(settings: Settings, *, clock: Clock = time.time) -> NodeStatus:
    """The node's status, which is empty if no node has run. Raises :class:`MmgaError` if the ledger cannot be used."""
    if not DataFolder(settings.node.data_dir).has_ledger():
        return NodeStatus(silent=settings.node.silent)
    with open_transaction(settings, clock=clock) as tx:
        return status_in(tx, settings)


def status_in(tx: Transaction, settings: Settings) -> NodeStatus:
    """The status, within the caller's transaction. It reads only what is pending or wrong, so it stays quick."""
    folder = DataFolder(settings.node.data_dir)
    running = folder.is_locked()
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for row in tx.scalars(select(StateCountRow).where(StateCountRow.count > 0).order_by(StateCountRow.state)):
        counts[row.destination][row.state] = row.count
    studies = counts.pop("", {})

    problems = []
    if folder.is_full(settings.limits.min_free_mb):
        problems.append(f"the disk has under {settings.limits.min_free_mb} MB free, so images are refused")
    minutes = settings.health.backlog_minutes
    if folder.unindexed_for_s() > minutes * 60:
        problems.append(f"images have waited over {minutes:g} minutes to enter the ledger")
    problems += [*_backlog(tx, settings), *_given_up(tx), *_silence(tx, settings), *_alerts(tx)]
    if not running and is_started(tx):
        problems.append("the node has ended without being stopped, and has not started again")
    # A UID is whatever its sender made it, line breaks and terminal codes included.
    lines = tuple(map(printable, problems))
    return NodeStatus(running, studies, dict(counts), lines, is_silent(tx, settings))


def _backlog(tx: Transaction, settings: Settings) -> Iterator[str]:
    """Old studies are meant to wait. Only a destination that fails them is a problem."""
    minutes = settings.health.backlog_minutes
    since = tx.now - minutes * 60
    owed = (StudyRow.state.in_(PENDING_STATES), StudyRow.owed_since < since, ~StudyRow.backfill)
    count = tx.scalar(select(func.count()).where(*owed))
    if count:
        yield f"studies that have waited over {minutes:g} minutes for a report: {count}"
    late = (
        DeliveryRow.state == DeliveryState.PENDING,
        DeliveryRow.owed_since < since,
        ~IS_BACKFILL | DeliveryRow.error.is_not(None),
    )
    query = select(DeliveryRow.destination, func.count(), func.max(DeliveryRow.error)).where(*late)
    for destination, count, error in tx.execute(query.group_by(DeliveryRow.destination)):
        yield f"reports that have waited over {minutes:g} minutes for {destination}: {count} ({error or 'not tried'})"


def _given_up(tx: Transaction) -> Iterator[str]:
    query = EXPIRED.with_only_columns(DeliveryRow.destination, func.count(), func.max(DeliveryRow.error))
    for destination, count, error in tx.execute(query.group_by(DeliveryRow.destination)):
        yield f"deliveries to {destination} that were given up: {count} ({error}). `mmga resend` tries again"


def silent_senders(settings: Settings, *, now: float) -> Select[SenderRow]:
    """A query for the senders that have sent nothing for ``health.silence_hours``."""
    return select(SenderRow).where(SenderRow.last_arrival_at < now - settings.health.silence_hours * 3600)


def _silence(tx: Transaction, settings: Settings) -> Iterator[str]:
    for sender in tx.scalars(silent_senders(settings, now=tx.now)):
        yield f"{sender.ae_title} has sent nothing since {timestamp(sender.last_arrival_at)}"


def _alerts(tx: Transaction) -> Iterator[str]:
    for event, uid in tx.execute(ALERTS.add_columns(StudyRow.uid).outerjoin(EventRow.study).order_by(EventRow.id)):
        about = f"study {event.study_id} ({uid}): " if event.study_id else ""
        yield f"{about}{event.action}: {event.detail}"


def read_audit(settings: Settings, *, study_uid: str | None = None) -> Iterator[dict[str, object]]:
    """The audit trail, oldest first: all of it, or that of ``study_uid``. Raises :class:`MmgaError` if there is no
    ledger.
    """
    query = select(EventRow, StudyRow.uid).outerjoin(StudyRow).order_by(EventRow.id).execution_options(yield_per=1000)
    with open_transaction(settings) as tx:
        for event, uid in tx.execute(query.where(StudyRow.uid == study_uid) if study_uid else query):
            about = {"study": event.study_id, "study_uid": uid, "detail": event.detail}
            yield {"time": timestamp(event.at), "actor": event.actor, "action": event.action, **about}
