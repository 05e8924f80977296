"""What an admin can change in the ledger. A running node notices within a second."""

import time
from collections.abc import Sequence

from sqlalchemy import select

from mmga.common.errors import MmgaError
from mmga.common.os_user import local_user
from mmga.conf.destinations import Destination
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.node_state import Clock, is_silent
from mmga.scp.ledger.tables import DeliveryRow, DeliveryState, ReportRow, ReportState, StudyRow, StudyState
from mmga.scp.operations.problems import ALERTS, EXPIRED, silent_senders
from mmga.scp.workflow import corrections, report_routing, study_state
from mmga.scp.workflow.finalise_report import queue_delivery


def resend(
    settings: Settings,
    *,
    study_uid: str | None = None,
    study_id: int | None = None,
    actor: str | None = None,
    clock: Clock = time.time,
) -> int:
    """Queue the named study's current report for every destination that takes it. The objects keep their UIDs.

    With no study named, queue each report that was given up, for the destinations that lack it. A delivery that cannot
    be queued again stays given up. Returns how many were queued. Raises :class:`MmgaError` in silent mode, or if the
    study has no report that can be sent.
    """
    actor = actor or local_user()
    is_named = study_uid is not None or study_id is not None
    count = 0
    with open_transaction(settings, clock=clock, writing=True) as tx:
        if settings.node.silent or is_silent(tx, settings):
            raise MmgaError("silent mode is on, so nothing is sent: set node.silent = false, and run `mmga reload`")
        if is_named:
            reports = _current_reports(tx, study_uid, study_id, settings)
        else:
            expired = tx.scalars(EXPIRED).all()
            count += _requeue_retractions(tx, expired, settings, actor=actor)
            reports = list(dict.fromkeys(delivery.report for delivery in expired if not delivery.retracts))
        for report in reports:
            served = {old.destination for old in report.deliveries if old.state is DeliveryState.DELIVERED}
            served -= {old.destination for old in report.deliveries if old.state is DeliveryState.EXPIRED}
            wanted = [
                destination
                for destination in settings.effective_destinations
                if (is_named or destination.name not in served) and report_routing.takes(destination, report)
            ]
            count += _requeue(tx, report, wanted, actor=actor)
    return count


def _requeue_retractions(tx: Transaction, expired: Sequence[DeliveryRow], settings: Settings, *, actor: str) -> int:
    """Only those whose destination is still in the config. Returns how many."""
    names = {destination.name for destination in settings.effective_destinations}
    retractions = [delivery for delivery in expired if delivery.retracts and delivery.destination in names]
    for delivery in retractions:
        delivery.state = DeliveryState.PENDING
        delivery.owed_since = tx.now
        delivery.due_at = tx.now
        study = delivery.report.study
        tx.record("resend", study, f"retraction of report {delivery.report_id} to {delivery.destination}", actor=actor)
        study_state.settle(tx, study)
    return len(retractions)


def _named(tx: Transaction, study_uid: str | None, study_id: int | None) -> list[StudyRow]:
    """A UID may be that of several patients' studies. A ledger number is that of one."""
    wanted = StudyRow.uid == study_uid if study_id is None else StudyRow.id == study_id
    return list(tx.scalars(select(StudyRow).where(wanted, StudyRow.state != StudyState.CORRECTED)))


def _current_reports(
    tx: Transaction, study_uid: str | None, study_id: int | None, settings: Settings
) -> list[ReportRow]:
    issued = (study.issued for study in _named(tx, study_uid, study_id))
    reports = [report for report in issued if report and report.state is ReportState.CURRENT]
    if not reports:
        raise MmgaError(f"study {study_id or study_uid!r} has no report")
    if not any(
        report_routing.is_open_to(destination, report.study)
        for destination in settings.effective_destinations
        for report in reports
    ):
        raise MmgaError(f"study {study_id or study_uid!r} is backfill, which only `mmga backfill --send` sends")
    reports = [report for report in reports if report.folder]
    if not reports:
        raise MmgaError(f"the report of study {study_id or study_uid!r} is no longer kept: see timing.keep_images_days")
    return reports


def _requeue(tx: Transaction, report: ReportRow, destinations: list[Destination], *, actor: str) -> int:
    pending = {old.destination: old for old in report.deliveries if old.state is DeliveryState.PENDING}
    names = []
    for destination in destinations:
        if destination.name in pending:
            pending[destination.name].due_at = tx.now
            names.append(destination.name)
        elif queue_delivery(tx, report, destination):
            names.append(destination.name)
    for old in report.deliveries:
        if old.state is DeliveryState.EXPIRED and old.destination in names and not old.retracts:
            old.state = DeliveryState.CANCELLED
    if names:
        tx.record("resend", report.study, f"report {report.id} to {', '.join(names)}", actor=actor)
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
    """Queue a study whose images are held, for today's weights, rules and operating point. Returns how many were
    queued.

    As with any analysis, a new report follows only from a material change. Raises :class:`MmgaError` if there is no
    such study, or its images are gone.
    """
    with open_transaction(settings, clock=clock, writing=True) as tx:
        found = _named(tx, study_uid, study_id)
        if not found:
            raise MmgaError(f"there is no study {study_id or study_uid!r}, or it was corrected")
        held = [study for study in found if study.has_images]
        if not held:
            raise MmgaError(f"the images of study {study_id or study_uid!r} are no longer kept: send them again")
        for study in held:
            for series in study.series:
                if series.instance_count <= settings.limits.series_instances:
                    series.failures = 0
                    series.set_aside = None
            study.quiet_since = min(study.quiet_since, tx.now)  # The clock may have been ahead then.
            study.rerun = True
            study.failures = 0
            study_state.reopen(tx, study)
            study_state.schedule(study, settings.timing)
            study.due_at = max(study.due_at or 0, tx.now)  # Behind the studies that are waiting already.
            tx.record("analyse again", study, actor=actor or local_user())
    return len(held)


def confirm_details(
    settings: Settings,
    study_id: int,
    *,
    accession: str | None = None,
    actor: str | None = None,
    clock: Clock = time.time,
) -> None:
    """Give an admin's word that a study's patient details are right, or with ``accession`` that this number is.

    What was reported of its images under other details is then corrected. Raises :class:`MmgaError` if there is no
    such study, if its images are gone, or if there is nothing to confirm.
    """
    with open_transaction(settings, clock=clock, writing=True) as tx:
        study = tx.get(StudyRow, study_id) if 0 < study_id < 2**63 else None
        if not study:
            raise MmgaError(f"there is no study {study_id}: give the number that `mmga status` names")
        if not study.has_images:
            raise MmgaError(f"the images of study {study_id} are no longer kept: send them again first")
        is_overruled = study.state is StudyState.CORRECTED
        if accession is None:
            if not is_overruled:
                raise MmgaError(f"the patient details of study {study_id} hold already")
            corrections.confirm_patient(tx, study, settings)
        elif is_overruled:
            raise MmgaError(f"study {study_id} is closed: confirm its patient details first, without --accession")
        elif any(accession.strip() in series.accessions for series in study.series):
            corrections.confirm_accession(tx, study, accession.strip(), settings)
        else:
            raise MmgaError(f"no image of study {study_id} came with the accession number {accession!r}")
        study_state.reopen(tx, study)
        study_state.schedule(study, settings.timing)
        what = "patient" if accession is None else "accession number"
        tx.record("details confirmed", study, what, actor=actor or local_user())


def acknowledge(settings: Settings, *, actor: str | None = None, clock: Clock = time.time) -> int:
    """Clear the alerts, drop the deliveries that were given up, and forget silent senders. Returns how many."""
    actor = actor or local_user()
    with open_transaction(settings, clock=clock, writing=True) as tx:
        alerts = tx.scalars(ALERTS).all()
        expired = tx.scalars(EXPIRED).all()
        senders = tx.scalars(silent_senders(settings, now=tx.now)).all()
        for event in alerts:
            event.alert = False
            tx.record("acknowledged", event.study, event.action, actor=actor)
        for delivery in expired:
            delivery.state = DeliveryState.CANCELLED
            study = delivery.report.study
            what = "the retraction of report" if delivery.retracts else "report"
            lost = f"{what} {delivery.report_id} never reached {delivery.destination}"
            tx.record("acknowledged", study, lost, actor=actor)
            study_state.settle(tx, study)
        for sender in senders:
            tx.delete(sender)
            tx.record("acknowledged", None, f"{sender.ae_title} is silent", actor=actor)
    return len(alerts) + len(expired) + len(senders)
