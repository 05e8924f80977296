"""What the ledger says, for an admin. It may be asked while the node runs, and imports no DICOM library."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import Select, func, select

from mmga.conf.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.scp.folders import DataFolder
from mmga.scp.ledger.database import Transaction, ledger_of
from mmga.scp.ledger.tables import OWED, DeliveryRow, DeliveryState, EventRow, ReportRow, SenderRow, StudyRow, TallyRow
from mmga.scp.logs import timestamp

Clock = Callable[[], float]
ALERTS = select(EventRow).filter_by(alert=True)
EXPIRED = select(DeliveryRow).filter_by(state=DeliveryState.EXPIRED)
IS_OLD = DeliveryRow.report.has(ReportRow.study.has(StudyRow.backfill))
"""Of a delivery: its study is backfill."""
SILENT = "silent mode is on: studies are analysed and kept, and nothing is sent"
_LAST_START_OR_STOP = (
    select(EventRow).where(EventRow.action.in_(("started", "stopped"))).order_by(EventRow.id.desc()).limit(1)
)


@dataclass(frozen=True)
class Status:
    running: bool = False
    studies: dict[str, int] = field(default_factory=dict)
    """How many are in each state."""
    deliveries: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each destination, how many are in each state."""
    problems: tuple[str, ...] = ()
    """What needs an admin, one line each."""
    silent: bool = False


@contextmanager
def visit(settings: Settings, *, clock: Clock = time.time, writing: bool = False) -> Iterator[Transaction]:
    """A transaction on the ledger, from outside the node."""
    folder = DataFolder(settings.node.data_dir)
    if not folder.has_ledger():
        raise MmgaError(f"no node has run in data_dir {folder.root}")
    with ledger_of(settings, clock=clock, writing=writing) as ledger, ledger.begin() as transaction:
        yield transaction


def read_status(settings: Settings, *, clock: Clock = time.time) -> Status:
    if not DataFolder(settings.node.data_dir).has_ledger():
        return Status(silent=settings.node.silent)
    with visit(settings, clock=clock) as ledger:
        return status_in(ledger, settings)


def status_in(ledger: Transaction, settings: Settings) -> Status:
    """It reads only what is owed or amiss, so it takes no longer as the ledger grows."""
    folder, problems = DataFolder(settings.node.data_dir), []
    running = folder.is_locked()
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for tally in ledger.scalars(select(TallyRow).where(TallyRow.count > 0).order_by(TallyRow.state)):
        counts[tally.destination][tally.state] = tally.count
    if folder.is_full(settings.limits.min_free_mb):
        problems.append(f"the disk has under {settings.limits.min_free_mb} MB free, so images are refused")
    if folder.unfiled_for_s() > (minutes := settings.health.backlog_minutes) * 60:
        problems.append(f"images have waited over {minutes:g} minutes to enter the ledger")
    problems += [*_backlog(ledger, settings), *_given_up(ledger), *_silence(ledger, settings), *_alerts(ledger)]
    if not running and (last := ledger.scalar(_LAST_START_OR_STOP)) and last.action == "started":
        problems.append("the node has ended without being stopped, and has not started again")
    studies = counts.pop("", {})
    return Status(running, studies, dict(counts), tuple(map(_printable, problems)), is_silent(ledger, settings))


def is_silent(ledger: Transaction, settings: Settings) -> bool:
    """A running node is as it was started, whatever the config file has come to say."""
    last = ledger.scalar(_LAST_START_OR_STOP)
    if last and last.action == "started" and DataFolder(settings.node.data_dir).is_locked():
        return last.detail.endswith(SILENT)
    return settings.node.silent


def _backlog(ledger: Transaction, settings: Settings) -> Iterator[str]:
    """Old studies are meant to wait. Only a destination that fails them is a problem."""
    minutes = settings.health.backlog_minutes
    since = ledger.now - minutes * 60
    owed = (StudyRow.state.in_(OWED), StudyRow.owed_since < since, ~StudyRow.backfill)
    if count := ledger.scalar(select(func.count()).where(*owed)):
        yield f"studies that have waited over {minutes:g} minutes for a report: {count}"
    late = (
        DeliveryRow.state == DeliveryState.PENDING,
        DeliveryRow.owed_since < since,
        ~IS_OLD | DeliveryRow.error.is_not(None),
    )
    query = select(DeliveryRow.destination, func.count(), func.max(DeliveryRow.error)).where(*late)
    for destination, count, error in ledger.execute(query.group_by(DeliveryRow.destination)):
        yield f"reports that have waited over {minutes:g} minutes for {destination}: {count} ({error or 'not tried'})"


def _given_up(ledger: Transaction) -> Iterator[str]:
    query = EXPIRED.with_only_columns(DeliveryRow.destination, func.count(), func.max(DeliveryRow.error))
    for destination, count, error in ledger.execute(query.group_by(DeliveryRow.destination)):
        yield f"deliveries to {destination} that were given up: {count} ({error}). `mmga resend` tries again"


def silent_senders(settings: Settings, *, now: float) -> Select[SenderRow]:
    return select(SenderRow).where(SenderRow.last_arrival_at < now - settings.health.silence_hours * 3600)


def _silence(ledger: Transaction, settings: Settings) -> Iterator[str]:
    for sender in ledger.scalars(silent_senders(settings, now=ledger.now)):
        yield f"{sender.ae_title} has sent nothing since {timestamp(sender.last_arrival_at)}"


def _alerts(ledger: Transaction) -> Iterator[str]:
    for event, uid in ledger.execute(ALERTS.add_columns(StudyRow.uid).outerjoin(EventRow.study).order_by(EventRow.id)):
        about = f"study {event.study_id} ({uid}): " if event.study_id else ""
        yield f"{about}{event.action}: {event.detail}"


def _printable(line: str) -> str:
    """A UID is whatever its sender made it, line breaks and terminal codes included."""
    return line if line.isprintable() else ascii(line)


def read_audit(settings: Settings, *, study_uid: str | None = None) -> Iterator[dict[str, object]]:
    """The audit trail, oldest first."""
    query = select(EventRow, StudyRow.uid).outerjoin(StudyRow).order_by(EventRow.id).execution_options(yield_per=1000)
    with visit(settings) as ledger:
        for event, uid in ledger.execute(query.where(StudyRow.uid == study_uid) if study_uid else query):
            about = {"study": event.study_id, "study_uid": uid, "detail": event.detail}
            yield {"time": timestamp(event.at), "actor": event.actor, "action": event.action, **about}
