"""What an admin can change in the ledger. A running node notices within a second."""

import time

from sqlalchemy import select

from mmga.common.errors import MmgaError
from mmga.common.os_user import local_user
from mmga.conf.destinations import Destination
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.node_state import Clock, is_silent
from mmga.scp.ledger.tables import DeliveryState, ReportRow, ReportState, StudyRow, StudyState
from mmga.scp.operations.status import ALERTS, EXPIRED, silent_senders
from mmga.scp.workflow import report_routing, study_state
from mmga.scp.workflow.finalise_report import queue_delivery


def resend(
    settings: Settings,
    *,
    study_uid: str | None = None,
    study_id: int | None = None,
    actor: str | None = None,
    clock: Clock = time.time,
) -> int:
    """Queue a study's current report wherever it is taken, or else each given-up report where it is lacking.

    Returns how many deliveries were queued. The objects keep their UIDs.
    """
    count, named = 0, study_uid is not None or study_id is not None
    with open_transaction(settings, clock=clock, writing=True) as tx:
        if settings.node.silent or is_silent(tx, settings):
            raise MmgaError("silent mode is on, so nothing is sent: set node.silent = false, and restart the node")
        if named:
            reports = _current_reports(tx, study_uid, study_id, settings)
        else:
            expired, names = (
                tx.scalars(EXPIRED).all(),
                {destination.name for destination in settings.effective_destinations},
            )
            for delivery in (each for each in expired if each.retracts and each.destination in names):
                delivery.state, delivery.owed_since, delivery.due_at = DeliveryState.PENDING, tx.now, tx.now
                study, count = delivery.report.study, count + 1
                detail = f"retraction of report {delivery.report_id} to {delivery.destination}"
                tx.record("resend", study, detail, actor=actor or local_user())
                study_state.settle(tx, study)
            reports = list(dict.fromkeys(delivery.report for delivery in expired if not delivery.retracts))
        for report in reports:
            served = {old.destination for old in report.deliveries if old.state is DeliveryState.DELIVERED}
            destinations = [
                destination
                for destination in settings.effective_destinations
                if named or destination.name not in served
            ]
            wanted = [destination for destination in destinations if report_routing.takes(destination, report)]
            count += _requeue(tx, report, wanted, actor=actor or local_user())
    return count


def _named(tx: Transaction, study_uid: str | None, study_id: int | None) -> list[StudyRow]:
    """A UID may be that of several patients' studies. A ledger number is that of one."""
    wanted = StudyRow.uid == study_uid if study_id is None else StudyRow.id == study_id
    return list(tx.scalars(select(StudyRow).where(wanted, StudyRow.state != StudyState.CORRECTED)))


def _current_reports(
    tx: Transaction, study_uid: str | None, study_id: int | None, settings: Settings
) -> list[ReportRow]:
    issued = (study.issued for study in _named(tx, study_uid, study_id))
    if not (reports := [report for report in issued if report and report.state is ReportState.CURRENT]):
        raise MmgaError(f"study {study_id or study_uid!r} has no report")
    if not any(
        report_routing.is_open_to(destination, report.study)
        for destination in settings.effective_destinations
        for report in reports
    ):
        raise MmgaError(f"study {study_id or study_uid!r} is backfill, which only `mmga backfill --send` sends")
    if not (reports := [report for report in reports if report.folder]):
        raise MmgaError(f"the report of study {study_id or study_uid!r} is no longer kept: see timing.keep_images_days")
    return reports


def _requeue(tx: Transaction, report: ReportRow, destinations: list[Destination], *, actor: str) -> int:
    pending = {old.destination: old for old in report.deliveries if old.state is DeliveryState.PENDING}
    for old in report.deliveries:
        if old.state is DeliveryState.EXPIRED:
            old.state = DeliveryState.CANCELLED
    names = [
        destination.name
        for destination in destinations
        if destination.name in pending or queue_delivery(tx, report, destination)
    ]
    for name in pending.keys() & names:
        pending[name].due_at = tx.now
    tx.record("resend", report.study, f"report {report.id} to {', '.join(names) or 'no destination'}", actor=actor)
    study_state.settle(tx, report.study)
    return len(names)


def analyse_again(
    settings: Settings,
    *,
    study_uid: str | None = None,
    study_id: int | None = None,
    actor: str | None = None,
    clock: Clock = time.time,
) -> int:
    """Queue a study whose images are held, for today's weights, rules and operating point. Returns how many.

    As with any analysis, a new report follows only from a material change.
    """
    with open_transaction(settings, clock=clock, writing=True) as tx:
        if not (found := _named(tx, study_uid, study_id)):
            raise MmgaError(f"there is no study {study_id or study_uid!r}, or it was corrected")
        if not (held := [study for study in found if any(series.instance_count for series in study.series)]):
            raise MmgaError(f"the images of study {study_id or study_uid!r} are no longer kept: send them again")
        for study in held:
            for series in study.series:
                if series.instance_count <= settings.limits.series_instances:
                    series.failures, series.set_aside = 0, None
            study.rerun, study.failures = True, 0
            study_state.reopen(tx, study)
            study_state.schedule(study, settings.timing)
            study.due_at = max(study.due_at or 0, tx.now)  # Behind the studies that are waiting already.
            tx.record("analyse again", study, actor=actor or local_user())
    return len(held)


def acknowledge(settings: Settings, *, actor: str | None = None, clock: Clock = time.time) -> int:
    """Clear the alerts, drop the deliveries that were given up, and forget silent senders. Returns how many."""
    actor = actor or local_user()
    with open_transaction(settings, clock=clock, writing=True) as tx:
        alerts, expired = tx.scalars(ALERTS).all(), tx.scalars(EXPIRED).all()
        senders = tx.scalars(silent_senders(settings, now=tx.now)).all()
        for event in alerts:
            event.alert = False
            tx.record("acknowledged", event.study, event.action, actor=actor)
        for delivery in expired:
            delivery.state, study = DeliveryState.CANCELLED, delivery.report.study
            what = "the retraction of report" if delivery.retracts else "report"
            lost = f"{what} {delivery.report_id} never reached {delivery.destination}"
            tx.record("acknowledged", study, lost, actor=actor)
            study_state.settle(tx, study)
        for sender in senders:
            tx.delete(sender)
            tx.record("acknowledged", None, f"{sender.ae_title} is silent", actor=actor)
    return len(alerts) + len(expired) + len(senders)
