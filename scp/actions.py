"""What an admin can change in the ledger. A running node notices within a second."""

import os
import time

import psutil
from sqlalchemy import select

from mmga.conf.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.scp import studies
from mmga.scp.issuing import queue_delivery
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import DeliveryState, ReportRow, ReportState, StudyRow
from mmga.scp.status import ALERTS, EXPIRED, Clock, silent_senders, visit


def resend(settings: Settings, *, study_uid: str | None = None, clock: Clock = time.time) -> int:
    """Queue a study's current report for every destination, or else each given-up report for those that lack it.

    Returns how many deliveries were queued. The objects keep their UIDs.
    """
    names, count = [outlet.name for outlet in settings.outlets], 0
    with visit(settings, clock=clock, writing=True) as ledger:
        if study_uid:
            reports = _current_reports(ledger, study_uid)
        else:
            reports = list(dict.fromkeys(delivery.report for delivery in ledger.scalars(EXPIRED)))
        for report in reports:
            served = {old.destination for old in report.deliveries if old.state is DeliveryState.DELIVERED}
            wanted = [name for name in names if study_uid or name not in served]
            _requeue(ledger, report, wanted)
            count += len(wanted)
    return count


def _current_reports(ledger: Transaction, study_uid: str) -> list[ReportRow]:
    query = select(ReportRow).filter_by(state=ReportState.CURRENT).join(StudyRow).where(StudyRow.uid == study_uid)
    if not (reports := list(ledger.scalars(query))):
        raise MmgaError(f"study {study_uid!r} has no report")
    if not (reports := [report for report in reports if report.folder]):
        raise MmgaError(f"the report of study {study_uid!r} is no longer kept: see timing.keep_images_days")
    return reports


def _requeue(ledger: Transaction, report: ReportRow, destinations: list[str]) -> None:
    pending = {old.destination: old for old in report.deliveries if old.state is DeliveryState.PENDING}
    for old in report.deliveries:
        if old.state is DeliveryState.EXPIRED:
            old.state = DeliveryState.CANCELLED
    for name in destinations:
        if name in pending:
            pending[name].due_at = ledger.now
        else:
            queue_delivery(ledger, report, name)
    ledger.record("resend", report.study, f"report {report.id} to {', '.join(destinations)}", actor=_user())
    studies.settle(ledger, report.study)


def acknowledge(settings: Settings, *, clock: Clock = time.time) -> int:
    """Clear the alerts, drop the deliveries that were given up, and forget silent senders. Returns how many."""
    with visit(settings, clock=clock, writing=True) as ledger:
        alerts, expired = ledger.scalars(ALERTS).all(), ledger.scalars(EXPIRED).all()
        senders = ledger.scalars(silent_senders(settings, now=ledger.now)).all()
        for event in alerts:
            event.alert = False
            ledger.record("acknowledged", event.study, event.action, actor=_user())
        for delivery in expired:
            delivery.state, study = DeliveryState.CANCELLED, delivery.report.study
            lost = f"report {delivery.report_id} never reached {delivery.destination}"
            ledger.record("acknowledged", study, lost, actor=_user())
            studies.settle(ledger, study)
        for sender in senders:
            ledger.delete(sender)
            ledger.record("acknowledged", None, f"{sender.ae_title} is silent", actor=_user())
    return len(alerts) + len(expired) + len(senders)


def _user() -> str:
    account, person = psutil.Process().username(), os.environ.get("SUDO_USER")
    return f"user {person} as {account}" if person else f"user {account}"
