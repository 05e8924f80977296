"""What needs an admin: each problem in words, with its remedy and the studies that it is about."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement, Select, func, select

from mmga.common.logs import timestamp
from mmga.conf.settings import Settings
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.delivery_health import AWAITING_COMMITMENT, IS_FAILING, IS_GIVEN_UP
from mmga.scp.ledger.node_state import IS_BACKFILL, is_started
from mmga.scp.ledger.reconcile_tables import FETCHED
from mmga.scp.ledger.tables import PENDING_STATES, DeliveryRow, DeliveryState, EventRow, SenderRow, StudyRow
from mmga.scp.net.errors import FailureCause
from mmga.scp.reconcile.status import reconcile_status
from mmga.scp.storage.data_dir import DataFolder

ALERTS = select(EventRow).filter_by(alert=True)
EXPIRED = select(DeliveryRow).where(IS_GIVEN_UP)

_REMEDIES = {
    FailureCause.NO_ANSWER: "Check that it runs, and that the config has its right address and TLS settings",
    FailureCause.REFUSED: "Read its log, and check that it knows the node and lets it store",
    FailureCause.FULL: "Make room there",
    FailureCause.BUSY: "If this lasts, check its load and its limit on requests",
    FailureCause.CLASS_NOT_ACCEPTED: "Let it accept this class, or take the object out of `objects` in the config",
    FailureCause.LOGIN_FAILED: "Check the credentials in the config, and their right to store",
    FailureCause.NOT_COMMITTED: "It must offer storage commitment, know the node's address, and be among [[senders]]",
    FailureCause.NOT_WRITABLE: "Check that the folder is there, and that the node's user may write in it",
    None: "Run `mmga check` to test it",
}

ProblemKind = Literal[
    "intake",
    "studies_late",
    "deliveries_late",
    "failing",
    "given_up",
    "silence",
    "alert",
    "ended",
    "fetched",
    "reconcile",
]


@dataclass(frozen=True)
class NodeProblem:
    """One line of ``mmga status``, with its parts for programs and for the console's links."""

    kind: ProblemKind
    text: str
    study_id: int | None = None
    destination: str | None = None
    count: int | None = None
    """Of the studies or deliveries that it is about."""
    cause: FailureCause | None = None
    next_try_at: float | None = None

    @property
    def can_be_acknowledged(self) -> bool:
        """The others end only when their cause does."""
        return self.kind in ("given_up", "silence", "alert", "fetched")


def find_problems(tx: Transaction, settings: Settings, *, running: bool) -> Iterator[NodeProblem]:
    """Every problem. ``running`` says whether a node holds the data folder."""
    yield from _intake(settings, running=running)
    yield from _failing(tx, running=running)
    yield from _backlog(tx, settings)
    yield from _given_up(tx, settings)
    for sender in tx.scalars(silent_senders(settings, now=tx.now)):
        yield NodeProblem("silence", f"{sender.ae_title} has sent nothing since {timestamp(sender.last_arrival_at)}")
    yield from _reconcile(tx)
    alerts = ALERTS.where(EventRow.action != FETCHED)
    for event, uid in tx.execute(alerts.add_columns(StudyRow.uid).outerjoin(EventRow.study).order_by(EventRow.id)):
        about = f"study {event.study_id} ({uid}): " if event.study_id else ""
        yield NodeProblem("alert", f"{about}{event.action}: {event.detail}", study_id=event.study_id)
    if not running and is_started(tx):
        yield NodeProblem("ended", "the node has ended without being stopped, and has not started again")


def remedy(error: str | None) -> str:
    """What an admin should do about a delivery that has this ``error``."""
    return _REMEDIES[FailureCause.of(error)]


def silent_senders(settings: Settings, *, now: float) -> Select[SenderRow]:
    """A query for the senders that have sent nothing for ``health.silence_hours``."""
    return select(SenderRow).where(SenderRow.last_arrival_at < now - settings.health.silence_hours * 3600)


def _intake(settings: Settings, *, running: bool) -> Iterator[NodeProblem]:
    folder = DataFolder(settings.node.data_dir)
    if folder.is_full(settings.limits.min_free_mb):
        yield NodeProblem("intake", f"the disk has under {settings.limits.min_free_mb} MB free, so images are refused")
    elif running:
        try:
            with tempfile.TemporaryFile(dir=folder.incoming, buffering=0) as file:
                file.write(b"\0")
        except OSError as error:
            advice = "Restart the node" if isinstance(error, FileNotFoundError) else "Check the disk and its inodes"
            text = f"no file can be written in {folder.incoming} ({error.strerror}), so images are refused. {advice}"
            yield NodeProblem("intake", text)
    minutes = settings.health.backlog_minutes
    if abs(folder.unindexed_for_s()) > minutes * 60:  # The age is negative if the clock was ahead.
        yield NodeProblem("intake", f"images have waited over {minutes:g} minutes to enter the ledger")


def _reconcile(tx: Transaction) -> Iterator[NodeProblem]:
    count = tx.scalar(select(func.count()).where(EventRow.alert, EventRow.action == FETCHED))
    if count:
        text = f"studies that the PACS did not send whole, and reconcile had to fetch: {count}. Check its routing rule"
        yield NodeProblem("fetched", text, count=count)
    status = reconcile_status(tx)
    if not status:
        return
    if status.error:
        text = f"reconcile with {status.source} is failing, so studies may be missed: {status.error}. Run `mmga check`"
        yield NodeProblem("reconcile", text, destination=status.source)
    if status.unfetched:
        text = (
            f"studies that reconcile could not fetch from {status.source}: {status.unfetched} ({status.fetch_error}). "
            "It tries again. The log names them"
        )
        yield NodeProblem("reconcile", text, destination=status.source, count=status.unfetched)


def _by_destination(tx: Transaction, condition: ColumnElement[bool]) -> Iterator[tuple[str, int, str | None, float]]:
    """Each destination's name and count, the error of the delivery that was tried last, and the first due time."""
    groups = select(DeliveryRow.destination, func.count(), func.min(DeliveryRow.due_at)).where(condition)
    for name, count, due_at in tx.execute(groups.group_by(DeliveryRow.destination).order_by(DeliveryRow.destination)):
        errors = select(DeliveryRow.error).filter_by(destination=name).where(condition)
        yield name, count, tx.scalar(errors.order_by(DeliveryRow.due_at.desc()).limit(1)), due_at


def _failing(tx: Transaction, *, running: bool) -> Iterator[NodeProblem]:
    for name, count, error, due_at in _by_destination(tx, IS_FAILING):
        next_try_at = max(due_at, tx.now) if running else None
        if next_try_at is None:
            when = "when the node starts"
        else:
            when = f"in {next_try_at - tx.now:.0f} s" if next_try_at >= tx.now + 1 else "now"
        text = f"deliveries to {name} that are failing: {count} ({error}). The next try is {when}. {remedy(error)}"
        cause = FailureCause.of(error)
        yield NodeProblem("failing", text, destination=name, count=count, cause=cause, next_try_at=next_try_at)


def _backlog(tx: Transaction, settings: Settings) -> Iterator[NodeProblem]:
    """Old studies are meant to wait."""
    minutes = settings.health.backlog_minutes
    since = tx.now - minutes * 60
    owed = (StudyRow.state.in_(PENDING_STATES), StudyRow.owed_since < since, ~StudyRow.backfill)
    count = tx.scalar(select(func.count()).where(*owed))
    if count:
        text = f"studies that have waited over {minutes:g} minutes for a report: {count}"
        yield NodeProblem("studies_late", text, count=count)
    has_not_failed = DeliveryRow.error.is_(None) | (DeliveryRow.error == AWAITING_COMMITMENT)
    is_late = (DeliveryRow.state == DeliveryState.PENDING) & (DeliveryRow.owed_since < since) & ~IS_BACKFILL
    for name, count, error, _ in _by_destination(tx, is_late & has_not_failed):
        text = f"reports that have waited over {minutes:g} minutes for {name}: {count} ({error or 'not tried'})"
        yield NodeProblem("deliveries_late", text, destination=name, count=count)


def _given_up(tx: Transaction, settings: Settings) -> Iterator[NodeProblem]:
    configured = {destination.name for destination in settings.effective_destinations}
    for name, count, error, _ in _by_destination(tx, IS_GIVEN_UP):
        cause = FailureCause.of(error)
        if name not in configured:
            advice = f"Put {name} back in the config and run `mmga resend`, or drop them with `mmga acknowledge`"
        elif cause:
            advice = f"{remedy(error)}. Then `mmga resend` tries again"
        else:
            advice = "`mmga resend` tries again"
        text = f"deliveries to {name} that were given up: {count} ({error}). {advice}"
        yield NodeProblem("given_up", text, destination=name, count=count, cause=cause)
